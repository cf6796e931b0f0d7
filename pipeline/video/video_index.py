"""Defines the index of a video: when each frame is on screen, and what decoding it takes.

A *position* counts packets in decoding order. A *frame index* counts displayed frames in display order.
"""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from naopipe.annotations.errors import VideoError
from naopipe.annotations.samples import TIME_TOLERANCE_SECONDS
from naopipe.pipeline.video.image_sequences import ImageSequence
from naopipe.pipeline.video.packet_table import PacketTable
from naopipe.pipeline.video.picture import Picture


@dataclass(frozen=True, eq=False)
class VideoIndex:
    """The times and dependencies of a video's frames. In a folder or tar of images, each image is a keyframe."""

    path: Path
    codec: str
    picture: Picture
    packet_pts: NDArray[np.int64]
    """By position: a timestamp that no other packet has, and that rises in display order. Decoders are given it."""
    disposable: NDArray[np.bool_]
    """By position: no other frame refers to this one."""
    keyframes: NDArray[np.intp]
    """The positions at which decoding can start."""
    closed_gops: bool
    """Known to hold: no frame refers back across a keyframe."""
    frame_positions: NDArray[np.intp]
    frame_seconds: NDArray[np.float64]
    duration_seconds: float
    """When the last frame leaves the screen."""
    source: PacketTable | ImageSequence | None = None
    """Where the packets or images are in the file or folder."""
    known_damaged: NDArray[np.intp] = field(default_factory=lambda: np.zeros(0, np.intp))
    """The frames that indexing showed to be bad pictures or to depend on one. Decoding may find more."""
    has_holes: bool = False
    """A packet holds a run of zeros: padding, or damage that only a decoder which reports errors can tell."""
    is_one_to_one: bool = True
    """Each packet is one picture. Where it is not, no packet of a GOP can be left out."""
    irregularity: str | None = None
    """What makes this a video that only PyAV is known to read exactly."""

    @property
    def size(self) -> tuple[int, int]:
        """Height and width of a decoded frame, which is upright and has the stored pixels."""
        return self.picture.size

    @property
    def display_size(self) -> tuple[int, int]:
        """Height and width as a player shows a frame. They differ from `size` where pixels are not square."""
        return self.picture.display_size

    @cached_property
    def is_frame(self) -> NDArray[np.bool_]:
        """Marks, by position, the packets that are shown as frames."""
        marks = np.zeros(len(self.packet_pts), np.bool_)
        marks[self.frame_positions] = True
        return marks

    def covers(self, seconds: float) -> bool:
        """Tells whether a frame is on screen at a time."""
        return 0 <= seconds + TIME_TOLERANCE_SECONDS < self.duration_seconds

    def frames_at(self, seconds: ArrayLike) -> NDArray[np.intp]:
        """Returns the index of the frame on screen at each time. A time outside the video raises `VideoError`."""
        times = np.asarray(seconds, dtype=np.float64)
        for time in (times.min(), times.max()) if times.size else ():
            if not self.covers(time):
                raise VideoError(
                    f"{self.path} has no frame at {time:g} s. "
                    f"Ask for times from 0 to just under {self.duration_seconds:g} s."
                )
        return np.searchsorted(self.frame_seconds, times + TIME_TOLERANCE_SECONDS, side="right") - 1


def find_gops(
    positions: NDArray[np.intp], keyframes: NDArray[np.intp], packet_pts: NDArray[np.int64]
) -> NDArray[np.intp]:
    """Returns, for the packet at each of `positions`, which of the `keyframes` its decoding starts from."""
    gops = np.searchsorted(keyframes, positions, side="right") - 1
    # In an open GOP, frames that follow a keyframe but are shown before it depend on the GOP before.
    gops -= packet_pts[positions] < packet_pts[keyframes[gops]]
    return gops.clip(min=0)
