"""Greedy non-maximum suppression for many lists of boxes at once."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from naopipe.pipeline.runtime.kernels import kernels_for


def survivors(
    boxes: Tensor, valid: Tensor, iou_threshold: float, max_kept: int, classes: Tensor | None = None
) -> Tensor:
    """Returns which boxes are kept, as G x N booleans.

    Args:
        boxes: G x N x 4, each of the G lists best first.
        valid: G x N. The other boxes are ignored.
        iou_threshold: A box is suppressed if a better kept box of its class overlaps it by more than this.
        max_kept: The most boxes to keep in a list.
        classes: G x N. By default, all boxes are of one class.
    """
    if classes is None:
        classes = torch.zeros_like(valid, dtype=torch.int64)
    if (kernels := kernels_for(boxes.device)) and boxes.shape[1] <= kernels.MAX_NMS_BOXES:
        keep: Tensor = kernels.suppress(boxes, valid, classes, iou_threshold, max_kept)
        return keep
    lists, ranks = valid.nonzero(as_tuple=True)
    groups = classes[lists, ranks] * len(boxes) + lists
    # float64, because torchvision may part the groups by adding large offsets to their coordinates.
    kept = batched_nms(boxes[lists, ranks].double(), -ranks.double(), groups, iou_threshold)
    keep = torch.zeros_like(valid)
    keep[lists[kept], ranks[kept]] = True
    return keep & (keep.cumsum(1) <= max_kept)
