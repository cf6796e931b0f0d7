"""Greedy non-maximum suppression for many lists of boxes at once."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from naopipe.pipeline.detectors.boxes import iou

_MAX_PAIRS = 2**27  # compared in one step, which bounds the memory
_ROUNDS_PER_CHECK = 8


def survivors(boxes: Tensor, valid: Tensor, iou_threshold: float, classes: Tensor | None = None) -> Tensor:
    """Which boxes no better survivor of the same class overlaps by more than the threshold.

    `boxes` is G x N x 4, each list best first. `valid`, `classes` and the result are G x N.
    """
    suppress = suppress_in_turn if boxes.is_cpu else suppress_in_rounds
    return suppress(boxes, valid, iou_threshold, classes)


def suppress_in_turn(boxes: Tensor, valid: Tensor, iou_threshold: float, classes: Tensor | None) -> Tensor:
    """torchvision's kernel. A GPU would spend its time waiting for one list after another."""
    lists, ranks = valid.nonzero(as_tuple=True)
    groups = lists if classes is None else classes[lists, ranks] * len(boxes) + lists
    # float64, because torchvision may part the groups by adding large offsets to their coordinates.
    kept = batched_nms(boxes[lists, ranks].double(), -ranks.double(), groups, iou_threshold)
    keep = torch.zeros_like(valid)
    keep[lists[kept], ranks[kept]] = True
    return keep


def suppress_in_rounds(boxes: Tensor, valid: Tensor, iou_threshold: float, classes: Tensor | None) -> Tensor:
    """The same result from matrix products over all lists together.

    Each round keeps the boxes that no better box kept in the round before overlaps. After round r the first
    r boxes are final, so the only fixed point is the greedy result, and it comes after the longest chain of
    overlaps: some ten rounds.
    """
    count = boxes.shape[1]
    # beats[g, i, j]: box i is better than box j and overlaps it. Sums of its zeros and ones stay exact near 0.
    beats = boxes.new_empty((len(boxes), count, count), dtype=torch.bfloat16)
    step = max(1, _MAX_PAIRS // count**2)
    for start in range(0, len(boxes), step):
        part = slice(start, start + step)
        overlaps = iou(boxes[part, :, None], boxes[part, None]) > iou_threshold
        if classes is not None:
            overlaps &= classes[part, :, None] == classes[part, None]
        beats[part] = overlaps.triu_(1)
    keep = valid = valid[:, None]
    while True:
        for _ in range(_ROUNDS_PER_CHECK):
            before, keep = keep, valid & (torch.bmm(keep.to(beats.dtype), beats) == 0)
        if torch.equal(before, keep):
            return keep[:, 0]
