"""Which frames an action's clip has: steps from the last observed frame to the start, then seven of the action."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from naopipe.annotations.samples import Sample

_STEP_SECONDS = 0.25
_REACH_SECONDS = (1.0, 2.0)  # the least and the most of an action that is watched
_ACTION_FRAMES = 7
_MAX_LEAD_FRAMES = 16
LOOKS = (0, -7, -5, -3, -1)
"""The frames on which the object is looked for: the observed one, then the action's. The others carry the tracker."""
HANDLING = slice(-_ACTION_FRAMES - 2, None)
"""The frames on which the object may be on the move. What is put down is often under way before its action starts."""


def clip_seconds(samples: Sequence[Sample], gap_seconds: float, last_seconds: float) -> NDArray[np.float64]:
    """Samples x frames, none after the video's last frame at `last_seconds`.

    A short action is watched past its stop, when a thing that was taken moves and one that was put down lies free.
    """
    lead_frames = min(math.ceil(gap_seconds / _STEP_SECONDS), _MAX_LEAD_FRAMES)
    clips = []
    for sample in samples:
        start, stop = sample.start_seconds, math.inf if sample.stop_seconds is None else sample.stop_seconds
        end = start + np.clip(stop - start + _STEP_SECONDS, *_REACH_SECONDS)
        lead = np.linspace(sample.cutoff_seconds(gap_seconds), start, lead_frames, endpoint=False)
        clips.append([*lead, *np.linspace(start, min(end, last_seconds), _ACTION_FRAMES)])
    return np.minimum(clips, last_seconds)
