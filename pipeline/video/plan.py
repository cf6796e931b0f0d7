"""Plans which packets to decode for a set of frames. No library is involved, so every decoder shares the plan."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from naopipe.pipeline.video.image_sequences import ImageSequence
from naopipe.pipeline.video.video_index import VideoIndex, find_gops

_IMAGES_PER_SEGMENT = 4


@dataclass(frozen=True, eq=False)
class Segment:
    """A stretch of a video that decodes by itself: from a keyframe to the last packet that its frames need."""

    positions: NDArray[np.intp]
    """Ascending, starting with the keyframe, without the packets that no wanted frame depends on."""
    frame_indices: NDArray[np.intp]
    """The wanted frames, ascending."""


def plan_segments(index: VideoIndex, frame_indices: NDArray[np.intp]) -> list[Segment]:
    """Plans one segment for each keyframe that is needed.

    Args:
        index: The video.
        frame_indices: The wanted frames, ascending and without repeats.
    """
    if not len(frame_indices):
        return []
    if isinstance(index.source, ImageSequence):
        starts = range(0, len(frame_indices), _IMAGES_PER_SEGMENT)
        return [Segment(part, part) for part in (frame_indices[at : at + _IMAGES_PER_SEGMENT] for at in starts)]
    gops = find_gops(index.frame_positions[frame_indices], index.keyframes, index.packet_pts)
    firsts = np.flatnonzero(np.diff(gops, prepend=-1))
    return [
        _plan_segment(index, gop, wanted)
        for gop, wanted in zip(gops[firsts], np.split(frame_indices, firsts[1:]), strict=True)
    ]


def assign_segments(segments: Sequence[Segment], speeds: Sequence[float]) -> list[int]:
    """Gives each segment to the decoder that would finish it first. The same plan is always shared in the same way.

    Args:
        segments: The plan.
        speeds: Each decoder's speed, in any one unit.
    """
    loads, owners = np.zeros(len(speeds)), []
    for segment in segments:
        owners.append(int(((loads + len(segment.positions)) / speeds).argmin()))
        loads[owners[-1]] += len(segment.positions)
    return owners


def _plan_segment(index: VideoIndex, gop: int, frame_indices: NDArray[np.intp]) -> Segment:
    wanted = index.frame_positions[frame_indices]
    start, last = min(index.keyframes[gop], wanted.min()), wanted.max()
    if not index.is_one_to_one:
        # A packet that is no frame is numbered one above the packet before it, and may be that one's second field.
        has_second_field = index.codec == "h264" and np.diff(index.packet_pts[last : last + 2]).tolist() == [1]
        return Segment(np.arange(start, last + 1 + has_second_field), frame_indices)
    span = np.arange(start, last + 1)
    needed = ~index.disposable[span]
    if gop > 0 and not index.closed_gops:
        needed &= index.packet_pts[span] >= index.packet_pts[start]
    needed[wanted - start] = True
    return Segment(span[needed], frame_indices)
