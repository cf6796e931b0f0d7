"""What both methods decide from, and what they decide."""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from naopipe.pipeline.store.entries import Entry


@dataclass(frozen=True)
class Rows:
    """One video's cached rows. Each method adds its own arrays."""

    frame_seconds: NDArray[np.float64]
    frame_index: NDArray[np.intp]

    @classmethod
    def read(cls, entry: Entry) -> Self:
        return cls(*(entry.read(each.name) for each in fields(cls)))


class Box(NamedTuple):
    corners_xyxy: tuple[float, ...]
    score: float
    source: str

    @classmethod
    def rounded(cls, corners: NDArray[np.float32], score: float, source: str) -> Self:
        return cls(tuple(round(corner, 2) for corner in corners.tolist()), round(float(score), 4), source)
