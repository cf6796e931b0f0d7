"""RoIAlign for all frames and levels in one call, on channels-last maps in any precision.

A bin is a weighted sum of a small block of cells, and each weight is a row's times a column's. That makes it an
embedding bag. torchvision's `roi_align`, which the tests compare with, needs float32 with the channels first,
one call for each level, and works the weights out again for every channel.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from naopipe.pipeline.detectors.rcnn.conventions import Convention
from naopipe.pipeline.runtime.kernels import kernels_for

BINS = 7


class _Spans(NamedTuple):
    """The cells that bins cover along one axis: regions x (x, y) x bins."""

    first: Tensor
    length: Tensor
    weights: Tensor
    """Each cell's weight, along a further dimension that starts at `first`."""


def pool(maps: Sequence[Tensor], stride: int, boxes_xyxy: Tensor, levels: Tensor, convention: Convention) -> Tensor:
    """Runs RoIAlign, and returns N x R x 7 x 7 x C.

    Args:
        maps: N x C x h x w for each level.
        stride: The first level's stride. It doubles from level to level.
        boxes_xyxy: N x R x 4, in pixels of the network's input.
        levels: N x R, the level to pool each box from.
        convention: The framework's alignment and number of samples.
    """
    if kernels := kernels_for(levels.device):
        pooled: Tensor = kernels.pool(
            maps, stride, boxes_xyxy, levels, BINS, convention.roi_samples, not convention.caffe
        )
        return pooled
    table = torch.cat([level.permute(0, 2, 3, 1).flatten(0, 2) for level in maps])
    sizes = torch.tensor([(level.shape[3], level.shape[2]) for level in maps]).to(table.device, non_blocking=True)
    cells = sizes.prod(1)
    frames = torch.arange(len(levels), device=table.device)[:, None]
    origins = (len(levels) * (cells.cumsum(0) - cells))[levels] + frames * cells[levels]

    corners = boxes_xyxy / (stride << levels)[..., None] - (0 if convention.caffe else 0.5)
    spans = _find_spans(corners.flatten(0, 1), sizes[levels].flatten(0, 1), convention)
    members, offsets, shares = _fill_bags(spans, origins.view(-1, 1, 1), sizes[levels, 0].view(-1, 1, 1))
    pooled = functional.embedding_bag(members, table, offsets, mode="sum", per_sample_weights=shares.to(table.dtype))
    return pooled.view(*levels.shape, BINS, BINS, -1)


def _find_spans(corners: Tensor, lengths: Tensor, convention: Convention) -> _Spans:
    """Adds up the bilinear weights of each bin's samples. `corners` and the maps' `lengths` are in cells."""
    starts, sides = corners[:, :2, None, None], (corners[:, 2:] - corners[:, :2])[..., None, None]
    bin_sides = (sides.clamp(min=1) if convention.caffe else sides) / BINS
    samples = torch.full_like(sides, convention.roi_samples) if convention.roi_samples else bin_sides.ceil()
    numbers = torch.arange(max(1, int(samples.max())), device=corners.device)
    bins = torch.arange(BINS, device=corners.device)[:, None]
    # Samples beyond a region's own number repeat its last one, with no weight.
    places = starts + bins * bin_sides + (numbers.minimum(samples - 1) + 0.5) * bin_sides / samples.clamp(min=1)
    lengths = lengths[..., None, None]
    shares = ((numbers < samples) & (places >= -1) & (places <= lengths)) / samples.clamp(min=1)
    places = places.clamp(min=0).minimum(lengths - 1)
    before = places.long()
    after, fraction = (before + 1).minimum(lengths - 1), places - before
    first = before[..., :1]
    weights = shares.new_zeros((*places.shape[:3], int((after - first).max()) + 1))
    weights.scatter_add_(3, before - first, shares * (1 - fraction)).scatter_add_(3, after - first, shares * fraction)
    return _Spans(first[..., 0], (after - first)[..., -1] + 1, weights)


def _fill_bags(spans: _Spans, origins: Tensor, widths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns `embedding_bag`'s indices, offsets and weights, with a bag for each bin's block of cells."""

    def across_and_down(values: Tensor) -> tuple[Tensor, Tensor]:
        return values[:, 0, None, :], values[:, 1, :, None]

    (left, top), (columns, rows) = across_and_down(spans.first), across_and_down(spans.length)
    weights, room = spans.weights.flatten(), spans.weights.shape[-1]
    weight_starts = torch.arange(0, len(weights), room, device=weights.device).view_as(spans.first)
    sizes = (rows * columns).flatten().int()
    offsets = sizes.cumsum(0, dtype=torch.int32) - sizes
    bags = torch.repeat_interleave(sizes)

    def per_member(values: Tensor) -> Tensor:
        return values.int().expand(-1, BINS, BINS).flatten().index_select(0, bags)

    number = torch.arange(len(bags), dtype=torch.int32, device=bags.device) - offsets.index_select(0, bags)
    row_length = per_member(columns)
    row, column = number // row_length, number % row_length
    x_start, y_start = map(per_member, across_and_down(weight_starts))
    shares = weights.index_select(0, x_start + column) * weights.index_select(0, y_start + row)
    return per_member(origins + top * widths + left) + row * per_member(widths) + column, offsets, shares
