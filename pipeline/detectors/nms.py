"""Greedy non-maximum suppression for many lists of boxes at once."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from naopipe.pipeline.runtime.kernels import kernels_for


def survivors(boxes: Tensor, valid: Tensor, iou_threshold: float, enough: int, classes: Tensor | None = None) -> Tensor:
    """The first `enough` boxes that no better survivor of the same class overlaps by more than the threshold.

    `boxes` is G x N x 4, each list best first. `valid`, `classes` and the result are G x N.
    """
    if classes is None:
        classes = torch.zeros_like(valid, dtype=torch.int64)
    if (kernels := kernels_for(boxes.device)) and boxes.shape[1] <= kernels.MAX_NMS_BOXES:
        keep: Tensor = kernels.suppress(boxes, valid, classes, iou_threshold, enough)
        return keep
    lists, ranks = valid.nonzero(as_tuple=True)
    groups = classes[lists, ranks] * len(boxes) + lists
    # float64, because torchvision may part the groups by adding large offsets to their coordinates.
    kept = batched_nms(boxes[lists, ranks].double(), -ranks.double(), groups, iou_threshold)
    keep = torch.zeros_like(valid)
    keep[lists[kept], ranks[kept]] = True
    return keep & (keep.cumsum(1) <= enough)
