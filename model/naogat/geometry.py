"""The geometry of boxes on feature maps. Coordinates are fractions of the frame's width and height."""

import math
from typing import cast

import torch
from torch import Tensor
from torchvision.ops import box_convert

from naopipe.pipeline.detectors import boxes

_SAMPLES = 14  # along each side of a box: as many as the finest map has cells


def cell_centres(side: int, device: torch.device) -> Tensor:
    """Returns the (x, y) centres of a square map's cells, row by row: side² x 2."""
    steps = (torch.arange(side, device=device) + 0.5) / side
    return torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1).flatten(0, 1)


def sine_positions(points_xy: Tensor, width: int) -> Tensor:
    """Returns DETR's fixed encoding of ... x 2 points as ... x width, with wavelengths from a tenth of the frame up."""
    frequencies = 20 * math.pi * 100 ** -torch.linspace(0, 1, width // 4, device=points_xy.device)
    angles = (points_xy[..., None] * frequencies).flatten(-2)
    return torch.cat((angles.sin(), angles.cos()), -1)


def footprints(boxes_xyxy: Tensor, side: int) -> Tensor:
    """Returns each box's bilinear weights over a square map's cells, ... x side², which sum to 1.

    Multiplied with a map they are RoIAlign into one bin. Transposed, they spread a box's token over the map.
    """
    steps = (torch.arange(_SAMPLES, device=boxes_xyxy.device) + 0.5) / _SAMPLES
    near, far = boxes_xyxy[..., :2, None], boxes_xyxy[..., 2:, None]
    samples = ((near + steps * (far - near)) * side - 0.5).clamp(0, side - 1)
    cells = torch.arange(side, device=boxes_xyxy.device)
    across, down = (1 - (samples[..., None] - cells).abs()).clamp(min=0).mean(-2).unbind(-2)
    return (down[..., :, None] * across[..., None, :]).flatten(-2)


def to_centre_size(boxes_xyxy: Tensor) -> Tensor:
    """Converts x1, y1, x2, y2 to cx, cy, width, height."""
    return cast(Tensor, box_convert(boxes_xyxy, "xyxy", "cxcywh"))


def to_corners(boxes_cxcywh: Tensor) -> Tensor:
    """Converts cx, cy, width, height to x1, y1, x2, y2."""
    return cast(Tensor, box_convert(boxes_cxcywh, "cxcywh", "xyxy"))


def generalised_iou(first: Tensor, second: Tensor) -> Tensor:
    """Returns the generalised IoU of x1, y1, x2, y2 boxes that broadcast against each other.

    torchvision's `generalized_box_iou` gives NaN for two empty boxes, which would reach the gradients through the
    padding. Its `generalized_box_iou_loss` indexes with a mask, which makes every step wait for the GPU.
    """
    common = boxes.intersections(first, second)
    union = (boxes.areas(first) + boxes.areas(second) - common).clamp(min=1e-12)
    hull = torch.maximum(first[..., 2:], second[..., 2:]) - torch.minimum(first[..., :2], second[..., :2])
    return common / union - 1 + union / (hull[..., 0] * hull[..., 1]).clamp(min=1e-12)
