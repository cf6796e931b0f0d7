"""The region proposal network, for a batch of frames and all feature levels at once."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from naopipe.pipeline.detectors.base import take
from naopipe.pipeline.detectors.boxes import has_area
from naopipe.pipeline.detectors.rcnn.conventions import Convention
from naopipe.pipeline.detectors.rcnn.layers import LayerBuilder

HEAD = "proposal_generator.rpn_head"
_NMS_IOU = 0.7


class Level(NamedTuple):
    """A feature level's stride and the sides of its anchors, in pixels."""

    stride: int
    anchor_sides: tuple[int, ...]


class RegionProposalNetwork:
    """Proposes boxes from feature maps. `channels` are those of the maps and of the head's hidden layer."""

    def __init__(
        self, builder: LayerBuilder, convention: Convention, levels: Sequence[Level], channels: tuple[int, int]
    ) -> None:
        (inputs, hidden), anchors = channels, 3 * len(levels[0].anchor_sides)
        self._convention, self._anchor_count = convention, anchors
        self._hidden = builder.convolution(*builder.weight_and_bias(f"{HEAD}.conv", hidden, inputs, 3, 3))
        logits = builder.weight_and_bias(f"{HEAD}.objectness_logits", anchors, hidden, 1, 1)
        deltas = builder.weight_and_bias(f"{HEAD}.anchor_deltas", 4 * anchors, hidden, 1, 1)
        # One convolution gives both, with zeros that round its width up to what tensor cores take.
        filler = (part.new_zeros(-5 * anchors % 8, *part.shape[1:]) for part in logits)
        weight, bias = map(torch.cat, zip(logits, deltas, filler, strict=True))
        self._outputs = builder.pointwise(weight, bias)
        device = self._outputs.weight.device
        self._levels = [(level.stride, convention.cell_anchors(*level).to(device)) for level in levels]

    def __call__(
        self, maps: Sequence[Tensor], size: tuple[int, ...], *, per_level: int, count: int, drop_empty: bool
    ) -> tuple[Tensor, Tensor]:
        """Returns each frame's best boxes, N x count x 4, and which of them are real. The others are zeros.

        Args:
            maps: N x C x h x w for each level.
            size: The height and width to clip the boxes to.
            per_level: The candidates of each level that enter the NMS.
            count: The proposals per frame.
            drop_empty: True to leave out boxes that have no area after clipping.
        """
        candidates = [self._top_anchors(*pair, per_level) for pair in zip(maps, self._levels, strict=True)]
        logits, anchors, deltas = (torch.stack(parts, 1) for parts in zip(*candidates, strict=True))
        boxes = self._convention.decode(anchors, deltas)  # N x levels x per_level x 4
        valid = logits.isfinite() & boxes.isfinite().all(-1)
        boxes = self._convention.clip(boxes, size)
        if drop_empty:
            valid &= (boxes[..., 2:] >= boxes[..., :2]).all(-1) if self._convention.caffe else has_area(boxes)
        keep = self._convention.survivors(boxes.flatten(0, 1), valid.flatten(0, 1), _NMS_IOU, count)
        logits, best = logits.where(keep.view_as(logits), -torch.inf).flatten(1).topk(count)
        real = logits.isfinite()
        return take(boxes.flatten(1, 2), best).where(real[..., None], 0), real

    def _top_anchors(self, maps: Tensor, level: tuple[int, Tensor], count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the logits, anchors and deltas of one level's best anchors. Only these anchors are ever built."""
        (stride, cell_anchors), per_cell = level, self._anchor_count
        cells = self._outputs(self._hidden.with_relu(maps).permute(0, 2, 3, 1)).flatten(1, 2)
        logits = cells[..., :per_cell].flatten(1).float()
        logits, best = functional.pad(logits, (0, max(0, count - logits.shape[1])), value=-torch.inf).topk(count)
        cell, anchor = (best // per_cell).clamp(max=cells.shape[1] - 1), best % per_cell
        column, row = cell % maps.shape[3], cell // maps.shape[3]
        anchors = cell_anchors[anchor] + torch.stack((column, row, column, row), -1) * stride
        deltas = cells[..., per_cell : 5 * per_cell].unflatten(-1, (per_cell, 4))
        frames = torch.arange(len(maps), device=maps.device)[:, None]
        return logits, anchors, deltas[frames, cell, anchor].float()
