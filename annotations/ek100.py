"""EPIC-KITCHENS-100's official CSV files.

Only the timestamps are read: `start_frame` counts resampled JPEGs and is no index into the video.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from naopipe.annotations.errors import InputError
from naopipe.annotations.layout import Folder, choose_splits
from naopipe.annotations.samples import Sample, SampleTable, Subsets, Vocabulary, unique_samples
from naopipe.annotations.tables import Row, read_rows

_SPLIT_FILES = {"train": "train", "validation": "validation", "test": "test_timestamps"}
_UNLABELLED_SPLITS = ("test",)
_MANY_ROWS = 10
_EK55_COLUMNS = {"verb_id": "id", "noun_id": "id", "class_key": "key", "nouns": "instances"}


def read_ek100(folder: Path, splits: Sequence[str] = ()) -> tuple[SampleTable, list[str]]:
    """The table of every split in `folder`, and the splits to work on: by default the labelled ones."""
    files = _Files(Folder(folder, "EPIC_100_train.csv"))
    present, chosen = choose_splits(files.folder, {split: files[name] for split, name in _SPLIT_FILES.items()}, splits)

    nouns = read_classes(files["noun_classes"])
    vocabulary = Vocabulary(list(read_classes(files["verb_classes"])), list(nouns), list(nouns.values()))
    rows = (pair for split in present for pair in _read_split(files[_SPLIT_FILES[split]], split, vocabulary))
    samples = unique_samples(rows, "narration_id")

    if empty := set(chosen) - {sample.split for sample in samples}:
        raise InputError(
            f"{files[_SPLIT_FILES[min(empty)]]} lists no action. Restore it, or leave it out with --split."
        )

    subsets = read_subsets(files.folder, len(vocabulary.verbs), len(vocabulary.nouns))
    lengths = files.optional_rows("video_info", "video_id", "duration")
    video_seconds = {row.identifier("video_id").upper(): row.number("duration") for row in lengths}
    table = SampleTable(
        "ek100",
        samples,
        vocabulary,
        subsets,
        video_seconds,
        needs_curation=True,
        objective="recall",
        named_in_keys=False,
    )
    return table, chosen


def read_subsets(folder: Folder, verb_count: int | None = None, noun_count: int | None = None) -> Subsets:
    files = _Files(folder)
    unseen = files.optional_rows("unseen_participant_ids_validation", "participant_id")
    return Subsets(
        [row.class_id("verb", verb_count) for row in files.optional_rows("tail_verbs", "verb")],
        [row.class_id("noun", noun_count) for row in files.optional_rows("tail_nouns", "noun")],
        [row.identifier("participant_id").upper() for row in unseen],
    )


def official_rate(video_id: str) -> int:
    """The rate of EPIC-KITCHENS' JPEG frames, whatever the video's own: 50 for `PXX_1YY`, otherwise 60."""
    return 50 if re.fullmatch(r"P\d+_1\d\d", video_id) else 60


def read_classes(path: Path) -> dict[str, list[str]]:
    """The names in one of EK-100's or EK-55's class files, in the order of their ids, each with its synonyms."""
    rows = sorted(read_rows(path, ("id", "key"), _EK55_COLUMNS), key=lambda row: row.class_id("id"))
    if not rows:
        raise InputError(f"{path} lists no class. Download it again.")
    classes: dict[str, list[str]] = {}
    for expected_id, row in enumerate(rows):
        name = row.text("key").lower()
        if row.class_id("id") != expected_id:
            raise row.error("id", f"expected {expected_id}: ids run from 0 without a gap or a repeat")
        if not name or name in classes:
            raise row.error("key", "give each class a name of its own")
        classes[name] = re.findall(r"'([^']+)'", row.text("instances").lower())
    return classes


def _read_split(path: Path, split: str, vocabulary: Vocabulary) -> Iterator[tuple[Row, Sample]]:
    labelled = split not in _UNLABELLED_SPLITS
    label_columns = ("verb_class", "noun_class") if labelled else ()
    rows = list(read_rows(path, ("narration_id", "video_id", "start_timestamp", *label_columns)))
    if len(rows) >= _MANY_ROWS and all(re.fullmatch(r"\d+:\d+:\d+", row.text("start_timestamp")) for row in rows):
        raise rows[0].error("start_timestamp", "a spreadsheet has rounded them all: restore the hundredths")
    for row in rows:
        video_id = row.identifier("video_id").upper()
        sample = Sample(
            id=row.identifier("narration_id"),
            split=split,
            video_id=video_id,
            participant_id=row.text("participant_id").upper() or video_id.partition("_")[0],
            start_seconds=row.seconds("start_timestamp"),
            verb=row.class_id("verb_class", len(vocabulary.verbs)) if labelled else None,
            noun=row.class_id("noun_class", len(vocabulary.nouns)) if labelled else None,
            stop_seconds=row.seconds("stop_timestamp") if row.text("stop_timestamp") else None,
            narration=row.text("narration"),
        )
        yield row, sample


class _Files:
    """The folder's `EPIC_100_<name>.csv` files, in any letter case."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    def __getitem__(self, name: str) -> Path:
        return self.folder[f"EPIC_100_{name}.csv"]

    def optional_rows(self, name: str, *columns: str) -> list[Row]:
        return self.folder.optional_rows(self[name].name, *columns)
