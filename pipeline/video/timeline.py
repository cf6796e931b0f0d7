"""Turns the timestamps of frames in display order into times that start at 0 and always rise."""

import numpy as np
from numpy.typing import NDArray

# In these formats a long jump forwards is a join of two recordings. The limit is the one that ffmpeg applies.
_JOINABLE_CONTAINERS = ("mpegts", "mpeg")
_MAX_PAUSE_SECONDS = 10
_MAX_JITTER_STEPS = 2


def usual_step(ticks: NDArray[np.float64], nominal_step: float) -> float:
    """Returns the median rise per frame in `ticks`, which may hold NaN, or `nominal_step` if there is none."""
    known = np.flatnonzero(~np.isnan(ticks))
    steps = np.diff(ticks[known]) / np.diff(known)
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else nominal_step


def longest_pause_seconds(container: str) -> float:
    """Returns how long a frame can stay on screen in a format, by FFmpeg's name for it, before that means a join."""
    return _MAX_PAUSE_SECONDS if container in _JOINABLE_CONTAINERS else np.inf


def repair(ticks: NDArray[np.float64], step: float, longest_pause: float) -> NDArray[np.float64]:
    """Returns rising times from 0. Sound timestamps are only shifted, and a flaw moves only the frames that have it.

    Args:
        ticks: The frames' timestamps in display order, NaN where there is none.
        step: The usual number of ticks between frames.
        longest_pause: The number of ticks above which a jump forwards is a join.
    """
    ticks = _replace_strays(_fill_missing(ticks, step), step)
    steps = np.diff(ticks, prepend=ticks[0])
    is_join = (steps < -_MAX_JITTER_STEPS * step) | (steps > max(longest_pause, _MAX_JITTER_STEPS * step))
    ticks = np.sort(ticks + np.cumsum(np.where(is_join, step - steps, 0)))
    return _spread_repeats(ticks - ticks[0], step)


def steady(ticks: NDArray[np.float64], durations: NDArray[np.int64], second: float) -> NDArray[np.float64]:
    """Times frames by their durations, if their timestamps slip back and forth around those times.

    A program stream stamps blocks of bytes, not frames, and FFmpeg sometimes gives a stamp to a neighbouring frame.

    Args:
        ticks: The frames' timestamps in display order, NaN where there is none.
        durations: How long each is on screen, by its own header.
        second: The ticks in a second. Longer jumps are kept.
    """
    steps = np.diff(_fill_missing(ticks, float(np.median(durations))))
    slips = steps - durations[:-1]
    is_slip = np.abs(slips) < second
    if not durations.all() or not (is_slip & (slips < -durations[:-1] / 2)).any() or abs(slips[is_slip].sum()) > second:
        return ticks
    return np.append(0.0, np.cumsum(np.where(is_slip, durations[:-1], steps)))


def _fill_missing(ticks: NDArray[np.float64], step: float) -> NDArray[np.float64]:
    """Counts on from the last timestamp that there is."""
    numbers, is_known = np.arange(len(ticks)), ~np.isnan(ticks)
    source = np.maximum.accumulate(np.where(is_known, numbers, is_known.argmax()))
    return np.asarray(np.nan_to_num(ticks[source]) + (numbers - source) * step)


def _replace_strays(ticks: NDArray[np.float64], step: float) -> NDArray[np.float64]:
    """Puts a lone timestamp that is far outside its two neighbours' between them."""
    before, own, after = ticks[:-2], ticks[1:-1], ticks[2:]
    slack = _MAX_JITTER_STEPS * step
    is_stray = (before < after) & ((own < before - slack) | (own > after + slack))
    repaired = ticks.copy()
    repaired[1:-1] = np.where(is_stray, (before + after) / 2, own)
    return repaired


def _spread_repeats(ticks: NDArray[np.float64], step: float) -> NDArray[np.float64]:
    """Shows frames that share a timestamp one after the other, so that none appears before its own."""
    distinct, firsts, groups, counts = np.unique(ticks, return_index=True, return_inverse=True, return_counts=True)
    spacing = np.minimum(step, np.diff(distinct, append=np.inf) / counts)
    return np.asarray(ticks + (np.arange(len(ticks)) - firsts[groups]) * spacing[groups])
