"""The data sets, by name."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from naopipe.annotations.ego4d import EGO4D, read_ego4d
from naopipe.annotations.ek100 import read_ek100
from naopipe.annotations.errors import InputError
from naopipe.annotations.samples import SampleTable


def read_dataset(
    name: str, path: Path, splits: Sequence[str] = (), at_hand: Callable[[], Collection[str]] = tuple
) -> tuple[SampleTable, list[str]]:
    """The table of every split at `path`, and the splits to work on: by default the labelled ones.

    `at_hand` gives the names of the videos that can be had, in lower case.
    """
    if name == EGO4D:
        return read_ego4d(path, splits, at_hand())
    if name == "ek100":
        return read_ek100(path, splits)
    raise InputError(f"There is no data set {name!r}. Choose ek100 or {EGO4D}.")
