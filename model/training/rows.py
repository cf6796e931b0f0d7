"""The stored windows or imported rows that precede each sample's cut-off."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from naopipe.annotations.samples import TIME_TOLERANCE_SECONDS
from naopipe.pipeline.store.entries import Entry


class TimedRows(NamedTuple):
    seconds: NDArray[np.float64]
    """The time of each row's last frame: ascending, and none past the sample's cut-off."""
    values: NDArray[Any]


def rows_before(entry: Entry, array: str, cutoff_seconds: Sequence[float], span_seconds: float) -> list[TimedRows]:
    """Reads the rows within the span before each of several neighbouring cut-offs, in one read."""
    seconds, cutoffs = entry.read("frame_seconds").max(1), np.array(cutoff_seconds)
    starts, stops = (
        seconds.searchsorted(cutoffs - span_seconds),
        seconds.searchsorted(cutoffs + TIME_TOLERANCE_SECONDS, "right"),
    )
    values = entry.read(array, slice(first := int(starts.min()), int(stops.max())))
    return [
        TimedRows(seconds[start:stop], values[start - first : stop - first])
        for start, stop in zip(starts, stops, strict=True)
    ]
