"""Choosing the final boxes from the second stage's outputs."""

from collections.abc import Callable

import torch
from torch import Tensor

from naopipe.pipeline.detectors.base import MAX_DETECTIONS, Detections, take
from naopipe.pipeline.detectors.rcnn.conventions import Convention

_FIRST_CANDIDATES = 1024
_MOST_BOXES_OFFSET = 1000  # above this, torchvision's batched_nms on a CPU takes the classes one by one


def _unweighted(deltas: Tensor) -> Tensor:
    """The second stage's outputs as plain (dx, dy, dw, dh)."""
    return torch.cat((deltas[..., :2] / 10, deltas[..., 2:] / 5), -1)


def choose(
    scores: Tensor,
    proposals: Tensor,
    deltas: Tensor,
    threshold: float,
    convention: Convention,
    place: Callable[[Tensor], Tensor],
) -> tuple[Detections, Tensor]:
    """The best 100 pairs of proposal and class after NMS within each class, and the proposal of each.

    `scores` is N x R x C and `deltas` N x R x C x 4. `place` clips or rescales decoded boxes before the NMS.
    Only the best candidates are decoded and compared. Worse ones cannot displace them, so that is exact once
    100 survive or none is left over the threshold; until then the number of candidates grows.
    """
    class_count, candidates = scores.shape[2], _FIRST_CANDIDATES
    while True:
        best, pairs = scores.flatten(1).topk(min(candidates, scores[0].numel()))
        sources, classes = pairs // class_count, pairs % class_count
        decoded = convention.decode(take(proposals, sources), _unweighted(take(deltas.flatten(1, 2), pairs)))
        placed = place(decoded)
        valid = (best > threshold) & decoded.isfinite().all(-1)
        compared = placed if convention.caffe else _rounded_as_detectron2(placed, valid, classes)
        keep = convention.survivors(compared, valid, convention.final_nms_iou, MAX_DETECTIONS, classes)
        unsettled = (keep.sum(1) < MAX_DETECTIONS) & (best[:, -1] > threshold)
        if candidates >= scores[0].numel() or not unsettled.any():
            best = best.where(keep, 0)
            return Detections.best_of(placed, best, classes), Detections.best_of(placed, best, sources).classes
        candidates *= 2


def _rounded_as_detectron2(boxes_xyxy: Tensor, valid: Tensor, classes: Tensor) -> Tensor:
    """detectron2's NMS parts the classes by large offsets, whose float32 rounding decides overlaps near the limit."""
    step = boxes_xyxy.where(valid[..., None], 0).amax((1, 2)) + 1
    offsets = (classes * (step * (valid.sum(1) <= _MOST_BOXES_OFFSET))[:, None])[..., None]
    return boxes_xyxy + offsets - offsets
