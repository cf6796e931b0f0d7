"""Which frames each sample's clip holds, and each sliding window."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from naopipe.annotations.samples import TIME_TOLERANCE_SECONDS
from naopipe.pipeline.config.settings import ClipSettings

if TYPE_CHECKING:
    from naopipe.pipeline.video.index import VideoIndex


def clip_frames(
    index: "VideoIndex", end_seconds: ArrayLike, settings: ClipSettings
) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """The frames on screen at evenly spaced times up to each end, and which of those times lie before the video."""
    times = np.array(end_seconds)[:, None] - np.arange(settings.frames)[::-1] / settings.frames_per_second
    return index.frames_at(times.clip(min=0)), times < -TIME_TOLERANCE_SECONDS


def step_ends(frame_indices: NDArray[np.intp], temporal_stride: int) -> NDArray[np.intp]:
    """The last frame of each step, counted back from the clip's last."""
    return frame_indices[:, (frame_indices.shape[1] - 1) % temporal_stride :: temporal_stride]


def sliding_ends(duration_seconds: float, settings: ClipSettings, stride: int) -> NDArray[np.float64]:
    """Windows over a whole video. The first starts with it, and the last is moved back to end with it."""
    count = max(1, math.ceil((duration_seconds - 2 * TIME_TOLERANCE_SECONDS) * settings.frames_per_second))
    return (
        np.array([*range(settings.frames - 1, count - 1, stride), count - 1], np.float64) / settings.frames_per_second
    )


def ends_before(
    cutoff_seconds: Sequence[float], span_seconds: float, period_seconds: float
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """The multiples of the period that lie within the span before any cut-off, and each cut-off's range of them."""
    cutoffs = np.array(cutoff_seconds)
    lasts = np.floor((cutoffs + TIME_TOLERANCE_SECONDS / 2) / period_seconds)
    firsts = np.ceil((cutoffs - span_seconds - TIME_TOLERANCE_SECONDS) / period_seconds).clip(0, lasts)
    multiples = np.unique(np.concatenate([np.empty(0), *map(np.arange, firsts, lasts + 1)]))
    return np.asarray(multiples * period_seconds, np.float64), multiples.searchsorted(
        np.column_stack([firsts, lasts + 1])
    )
