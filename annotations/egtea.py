"""EGTEA Gaze+'s official splits. The times are of the whole sessions' videos, not of the cropped clips."""

import re
from collections.abc import Sequence
from pathlib import Path

from naopipe.annotations.layout import Folder, choose_splits
from naopipe.annotations.lists import read_list
from naopipe.annotations.samples import TRAIN, VALIDATION, Sample, SampleTable, Subsets, Vocabulary, unique_samples
from naopipe.annotations.tables import Row
from naopipe.annotations.texts import read_text

_CLIP = re.compile(r"(.+)-(\d+)-(\d+)-F\d+-F\d+")
_SPACES = r"[\s,;]+"
_CLASSES = {"verb": 19, "noun": 53}


def read_egtea(path: Path, splits: Sequence[str] = ()) -> tuple[SampleTable, list[str]]:
    """The official test split, whose labels are public, is `validation`. Ids count from 0 here, and from 1 there."""
    folder, number = choose_fold(path, "train_split1.txt")
    files = {TRAIN: folder[f"train_split{number}.txt"], VALIDATION: folder[f"test_split{number}.txt"]}
    present, chosen = choose_splits(folder, files, splits)
    columns = ("clip", "action", "verb", "noun")
    rows = ((row, _read_sample(row, split)) for split in present for row in read_list(files[split], columns, _SPACES))
    verbs, nouns = (_read_names(folder[f"{kind}_idx.txt"], kind) for kind in _CLASSES)
    vocabulary = Vocabulary(verbs, nouns, [[name] for name in nouns])
    return SampleTable(f"egtea{number}", unique_samples(rows, "clip"), vocabulary, Subsets([], [], []), {}), chosen


def choose_fold(path: Path, example: str) -> tuple[Folder, str]:
    """A folder means the first of EGTEA's three splits, and a file the one whose number ends its name."""
    if path.is_file():
        return Folder(path.parent, example), path.stem[-1] if path.stem[-1].isdigit() else "1"
    return Folder(path, example), "1"


def _read_sample(row: Row, split: str) -> Sample:
    if not (clip := _CLIP.fullmatch(row.identifier("clip"))):
        raise row.error("clip", "write <session>-<start ms>-<end ms>-F<frame>-F<frame>")
    verb, noun = (row.class_id(kind, count + 1) - 1 for kind, count in _CLASSES.items())
    if min(verb, noun) < 0:
        raise row.error("verb" if verb < 0 else "noun", "EGTEA's ids count from 1")
    session, start, stop = clip[1], int(clip[2]) / 1000, int(clip[3]) / 1000
    return Sample(clip[0], split, session, session.partition("-")[0], start, verb, noun, stop)


def _read_names(path: Path, kind: str) -> list[str]:
    """From lines of a name and an id, if the file is there."""
    lines = read_text(path).splitlines() if path.is_file() else []
    names = {number: name for name, _, number in (line.strip().rpartition(" ") for line in lines)}
    return [names.get(str(number + 1), f"{kind} {number}").lower() for number in range(_CLASSES[kind])]
