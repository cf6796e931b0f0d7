"""The data sets, by name."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from naopipe.annotations.ego4d import EGO4D, read_ego4d
from naopipe.annotations.egtea import read_egtea
from naopipe.annotations.ek55 import read_ek55
from naopipe.annotations.ek100 import read_ek100
from naopipe.annotations.errors import InputError
from naopipe.annotations.rulstm import is_rulstm, read_rulstm
from naopipe.annotations.samples import SampleTable

_READERS = {"ek100": read_ek100, "ek55": read_ek55, "egtea": read_egtea}
DATASETS = [*_READERS, EGO4D]


def read_dataset(
    name: str, path: Path, splits: Sequence[str] = (), at_hand: Callable[[], Collection[str]] = tuple
) -> tuple[SampleTable, list[str]]:
    """The table of every split at `path`, and the splits to work on: by default the labelled ones.

    `at_hand` gives the names of the videos that can be had, in lower case. RULSTM's splits are known by their
    `actions.csv`.
    """
    if name == EGO4D:
        return read_ego4d(path, splits, at_hand())
    if name not in _READERS:
        raise InputError(f"There is no data set {name!r}. Choose from: {', '.join([*_READERS, EGO4D])}.")
    return read_rulstm(name, path, splits) if is_rulstm(path) else _READERS[name](path, splits)
