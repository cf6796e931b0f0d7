"""Which frames each sample's clip holds, and each sliding window."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from naopipe.annotations.samples import TIME_TOLERANCE_SECONDS
from naopipe.pipeline.config.settings import ClipSettings

if TYPE_CHECKING:
    from naopipe.pipeline.video.index import VideoIndex


@dataclass(frozen=True)
class Clips:
    """Each array is clips x frames, oldest frame first."""

    frame_indices: NDArray[np.intp]
    frame_seconds: NDArray[np.float64]
    padded: NDArray[np.bool_]
    """The time lies before the video, whose first frame stands in."""


def plan_clips(index: "VideoIndex", end_seconds: ArrayLike, settings: ClipSettings) -> Clips:
    """Evenly spaced times up to each end, and the frames on screen at them."""
    times = np.array(end_seconds)[:, None] - np.arange(settings.frames)[::-1] / settings.frames_per_second
    frame_indices = index.frames_at(times.clip(min=0))
    return Clips(frame_indices, index.frame_seconds[frame_indices], times < -TIME_TOLERANCE_SECONDS)


def step_ends(frame_indices: NDArray[np.intp], temporal_stride: int) -> NDArray[np.intp]:
    """The last frame of each step, counted back from the clip's last."""
    return frame_indices[:, (frame_indices.shape[1] - 1) % temporal_stride :: temporal_stride]


def sliding_ends(duration_seconds: float, settings: ClipSettings, stride: int) -> NDArray[np.float64]:
    """Windows over a whole video. The first starts with it, and the last is moved back to end with it."""
    count = max(1, math.ceil((duration_seconds - 2 * TIME_TOLERANCE_SECONDS) * settings.frames_per_second))
    return (
        np.array([*range(settings.frames - 1, count - 1, stride), count - 1], np.float64) / settings.frames_per_second
    )


def ends_before(cutoff_seconds: Sequence[float], span_seconds: float, period_seconds: float) -> NDArray[np.float64]:
    """The multiples of the period that lie within the span before any cut-off."""
    cutoffs = np.array(cutoff_seconds)
    firsts = np.ceil((cutoffs - span_seconds - TIME_TOLERANCE_SECONDS) / period_seconds).clip(min=0)
    lasts = np.floor((cutoffs + TIME_TOLERANCE_SECONDS / 2) / period_seconds)
    spans = [np.arange(min(first, last), last + 1) for first, last in zip(firsts, lasts, strict=True)]
    return np.unique(np.concatenate([np.empty(0), *spans]) * period_seconds)
