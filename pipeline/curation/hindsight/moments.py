"""Which frames an action's clip has: steps from the last observed frame to the start, then five in the action."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from naopipe.annotations.samples import Sample

STEP_SECONDS = 0.25
REACH_SECONDS = 1.0
"""How far into the action the object is looked for."""
_ACTION_FRAMES = 5
_MAX_LEAD_FRAMES = 16
LOOKS = (-5, -3, -1)
"""The frames of a clip on which the object is looked for. Those between only carry the tracker."""


def clip_seconds(samples: Sequence[Sample], gap_seconds: float, last_seconds: float) -> NDArray[np.float64]:
    """Samples x frames. No time is after the action's stop, or after the video's last frame at `last_seconds`."""
    lead_frames = min(math.ceil(gap_seconds / STEP_SECONDS), _MAX_LEAD_FRAMES)
    clips = []
    for sample in samples:
        start = sample.start_seconds
        stop = np.clip(math.inf if sample.stop_seconds is None else sample.stop_seconds, start, start + REACH_SECONDS)
        lead = np.linspace(sample.cutoff_seconds(gap_seconds), start, lead_frames, endpoint=False)
        clips.append([*lead, *np.linspace(start, min(stop, last_seconds), _ACTION_FRAMES)])
    return np.minimum(clips, last_seconds)
