"""Which packets to decode for a set of frames. No library is involved, so every decoder shares the plan."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from naopipe.pipeline.video.index import VideoIndex


@dataclass(frozen=True, eq=False)
class Segment:
    """A stretch that decodes by itself: from a keyframe to the last packet that its frames need."""

    positions: NDArray[np.intp]
    """Ascending, starting with the keyframe, without the packets that no wanted frame depends on."""
    frame_indices: NDArray[np.intp]
    """The wanted frames, ascending."""


def plan_segments(index: VideoIndex, frame_indices: NDArray[np.intp]) -> list[Segment]:
    """One segment for each keyframe that is needed. `frame_indices` is ascending and has no repeats."""
    if not len(frame_indices):
        return []
    positions = index.frame_positions[frame_indices]
    gops = np.searchsorted(index.keyframes, positions, side="right") - 1
    # In an open GOP, frames that follow a keyframe but are shown before it depend on the GOP before.
    gops -= index.packet_pts[positions] < index.packet_pts[index.keyframes[gops]]
    gops = gops.clip(min=0)
    firsts = np.flatnonzero(np.diff(gops, prepend=-1))
    return [
        _plan_segment(index, gop, wanted)
        for gop, wanted in zip(gops[firsts], np.split(frame_indices, firsts[1:]), strict=True)
    ]


def assign_segments(segments: Sequence[Segment], speeds: Sequence[float]) -> list[int]:
    """For each segment, the decoder that would finish it first. The same plan is always dealt in the same way."""
    loads, owners = np.zeros(len(speeds)), []
    for segment in segments:
        owners.append(int(((loads + len(segment.positions)) / speeds).argmin()))
        loads[owners[-1]] += len(segment.positions)
    return owners


def _plan_segment(index: VideoIndex, gop: int, frame_indices: NDArray[np.intp]) -> Segment:
    wanted = index.frame_positions[frame_indices]
    start = min(index.keyframes[gop], wanted.min())
    span = np.arange(start, wanted.max() + 1)
    needed = ~index.disposable[span]
    if gop > 0 and not index.closed_gops:
        needed &= index.packet_pts[span] >= index.packet_pts[start]
    needed[wanted - start] = True
    return Segment(span[needed], frame_indices)
