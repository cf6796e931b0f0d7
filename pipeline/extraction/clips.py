"""Which frames each sample's clip holds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from naopipe.pipeline.settings import ClipSettings
from naopipe.pipeline.video.index import TIME_TOLERANCE_SECONDS, VideoIndex


@dataclass(frozen=True)
class Clips:
    """Each array is samples x frames, oldest frame first."""

    frame_indices: NDArray[np.intp]
    frame_seconds: NDArray[np.float64]
    padded: NDArray[np.bool_]
    """The time lies before the video, whose first frame stands in."""


def plan_clips(index: VideoIndex, cutoff_seconds: Sequence[float], settings: ClipSettings) -> Clips:
    """Evenly spaced times that end at each cut-off, and the frames on screen at them."""
    times = np.array(cutoff_seconds)[:, None] - np.arange(settings.frames)[::-1] / settings.frames_per_second
    frame_indices = index.frames_at(times.clip(min=0))
    return Clips(frame_indices, index.frame_seconds[frame_indices], times < -TIME_TOLERANCE_SECONDS)
