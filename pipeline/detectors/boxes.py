"""Box arithmetic on any number of leading dimensions. Boxes are x1, y1, x2, y2."""

import torch
from torch import Tensor


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def areas(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersections(first: Tensor, second: Tensor) -> Tensor:
    """The common area of boxes that broadcast against each other."""
    widths = torch.minimum(first[..., 2], second[..., 2]) - torch.maximum(first[..., 0], second[..., 0])
    heights = torch.minimum(first[..., 3], second[..., 3]) - torch.maximum(first[..., 1], second[..., 1])
    return widths.clamp(min=0) * heights.clamp(min=0)


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union of boxes that broadcast against each other; 0 if both are empty."""
    common = intersections(first, second)
    return common / (areas(first) + areas(second) - common).clamp(min=1e-12)


def clip(boxes: Tensor, height: float, width: float) -> Tensor:
    return _from_axes(boxes[..., 0::2].clamp(0, width), boxes[..., 1::2].clamp(0, height))


def scale(boxes: Tensor, vertically: float, horizontally: float) -> Tensor:
    return _from_axes(boxes[..., 0::2] * horizontally, boxes[..., 1::2] * vertically)


def has_area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] > boxes[..., :2]).all(-1)


def _from_axes(xs: Tensor, ys: Tensor) -> Tensor:
    return torch.stack((xs, ys), -1).flatten(-2)
