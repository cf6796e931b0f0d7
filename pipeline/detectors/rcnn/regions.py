"""The second stage's shared steps: pooling regions, and choosing the final boxes."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torchvision.ops import roi_align

from naopipe.pipeline.detectors import boxes
from naopipe.pipeline.detectors.base import MAX_DETECTIONS, Detections, take
from naopipe.pipeline.detectors.rcnn.conventions import Convention

BINS = 7
_FIRST_CANDIDATES = 1024


def pool(maps: Tensor, stride: int, regions: Tensor, convention: Convention) -> Tensor:
    """RoIAlign of R x 5 regions (frame, x1, y1, x2, y2): R x C x 7 x 7, in the maps' precision."""
    # torchvision wants the regions in the maps' type, and half precision would move them by a pixel.
    exact = maps.to(torch.float32, memory_format=torch.contiguous_format)
    pooled: Tensor = roi_align(exact, regions, BINS, 1 / stride, convention.roi_samples, not convention.caffe)
    return pooled.to(maps.dtype)


def pool_pyramid(maps: Sequence[Tensor], proposals: Tensor, convention: Convention) -> Tensor:
    """Each of N x R proposals from the level that suits its size, strides 4 to 32: (N R) x C x 7 x 7."""
    regions = numbered(proposals)
    sides = boxes.areas(convention.with_last_pixel(regions[:, 1:])).sqrt()
    levels = (4 + torch.log2(sides / 224 + (1e-6 if convention.caffe else 1e-8))).floor().clamp(2, 5) - 2
    counts = (levels[:, None] == torch.arange(len(maps), device=levels.device)).sum(0).tolist()
    pooled = maps[0].new_empty((len(regions), maps[0].shape[1], BINS, BINS))
    for level, members in enumerate(levels.argsort(stable=True).split(counts)):
        pooled[members] = pool(maps[level], 4 << level, regions[members], convention)
    return pooled


def numbered(boxes_xyxy: Tensor) -> Tensor:
    """N x R x 4 boxes as (N R) x 5 regions that start with their frame's number."""
    frames = torch.arange(len(boxes_xyxy), device=boxes_xyxy.device, dtype=boxes_xyxy.dtype)
    return torch.cat((frames.view(-1, 1, 1).expand(-1, boxes_xyxy.shape[1], 1), boxes_xyxy), -1).flatten(0, 1)


def unweighted(deltas: Tensor) -> Tensor:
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
        decoded = convention.decode(take(proposals, sources), unweighted(take(deltas.flatten(1, 2), pairs)))
        placed = place(decoded)
        valid = (best > threshold) & decoded.isfinite().all(-1)
        keep = convention.survivors(placed, valid, convention.final_nms_iou, classes)
        unsettled = (keep.sum(1) < MAX_DETECTIONS) & (best[:, -1] > threshold)
        if candidates >= scores[0].numel() or not unsettled.any():
            best = best.where(keep, 0)
            return Detections.best_of(placed, best, classes), Detections.best_of(placed, best, sources).classes
        candidates *= 2
