"""Box arithmetic on any number of leading dimensions. Boxes are x1, y1, x2, y2.

torchvision's `box_iou` always compares all pairs, and gives NaN for two of the empty boxes that pad a batch. The
overlaps here broadcast, so they also compare boxes one to one, and give 0 for padding.
"""

import torch
from torch import Tensor


def centres(boxes: Tensor) -> Tensor:
    """Returns each box's centre as x, y."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def areas(boxes: Tensor) -> Tensor:
    """Returns each box's area."""
    from torchvision.ops import box_area  # the loaders import this file, and torchvision takes a second to import

    area: Tensor = box_area(boxes)
    return area


def intersections(first: Tensor, second: Tensor) -> Tensor:
    """Returns the common area of boxes that broadcast against each other."""
    widths = torch.minimum(first[..., 2], second[..., 2]) - torch.maximum(first[..., 0], second[..., 0])
    heights = torch.minimum(first[..., 3], second[..., 3]) - torch.maximum(first[..., 1], second[..., 1])
    return widths.clamp(min=0) * heights.clamp(min=0)


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Returns the intersection over union of boxes that broadcast against each other, or 0 if both are empty."""
    common = intersections(first, second)
    return common / (areas(first) + areas(second) - common).clamp(min=1e-12)


def clip(boxes: Tensor, height: float, width: float) -> Tensor:
    """Returns the part of each box that lies inside a frame of this size."""
    from torchvision.ops import clip_boxes_to_image

    clipped: Tensor = clip_boxes_to_image(boxes, (height, width))
    return clipped


def scale(boxes: Tensor, vertically: float, horizontally: float) -> Tensor:
    """Returns the boxes with their y and x coordinates multiplied by these factors."""
    return torch.stack((boxes[..., 0::2] * horizontally, boxes[..., 1::2] * vertically), -1).flatten(-2)


def has_area(boxes: Tensor) -> Tensor:
    """Returns whether each box has a positive width and height."""
    return (boxes[..., 2:] > boxes[..., :2]).all(-1)
