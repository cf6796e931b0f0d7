"""The past action that CA-EAA's recogniser is trained towards."""

import bisect
import itertools
from collections.abc import Sequence

from naopipe.annotations.samples import Sample, by_video
from naopipe.model.caeaa.snippets import SPAN_SECONDS


def find_past_actions(samples: Sequence[Sample], gap_seconds: float) -> dict[Sample, Sample | None]:
    """For each sample, the latest action that began by the cut-off and reaches into the observed seconds."""
    past = {}
    for group in by_video(samples).values():
        starts = [each.start_seconds for each in group]
        reach = list(itertools.accumulate((each.stop_seconds or each.start_seconds for each in group), max))
        for sample in group:
            cutoff = sample.cutoff_seconds(gap_seconds)
            begun = min(bisect.bisect_right(starts, cutoff), bisect.bisect_left(starts, sample.start_seconds))
            earlier = (group[n] for n in range(begun - 1, bisect.bisect_left(reach, cutoff - SPAN_SECONDS) - 1, -1))
            past[sample] = next(
                (each for each in earlier if (each.stop_seconds or each.start_seconds) >= cutoff - SPAN_SECONDS), None
            )
    return past
