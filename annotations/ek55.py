"""EPIC-KITCHENS-55's official CSV files. Its class ids differ from EK-100's."""

from collections.abc import Sequence
from pathlib import Path

from naopipe.annotations.ek100 import read_classes
from naopipe.annotations.layout import Folder, choose_splits
from naopipe.annotations.samples import TRAIN, VALIDATION, Sample, SampleTable, Subsets, Vocabulary, unique_samples
from naopipe.annotations.tables import Row, read_rows
from naopipe.annotations.texts import read_text

_SPLIT_FILES = {
    TRAIN: "EPIC_train_action_labels.csv",
    "test_seen": "EPIC_test_s1_timestamps.csv",
    "test_unseen": "EPIC_test_s2_timestamps.csv",
}


def read_ek55(path: Path, splits: Sequence[str] = ()) -> tuple[SampleTable, list[str]]:
    """There is no official validation split. RULSTM's `validation_videos.csv`, if it is in the folder, makes one."""
    folder = Folder(path, _SPLIT_FILES[TRAIN])
    files = {split: folder[name] for split, name in _SPLIT_FILES.items()} | {
        VALIDATION: folder["validation_videos.csv"]
    }
    present, chosen = choose_splits(folder, files, splits)
    held_out = set(read_text(files[VALIDATION]).upper().split()) if VALIDATION in present else set()
    vocabulary = read_vocabulary(folder)

    def read(row: Row, split: str) -> Sample:
        video_id, labelled = row.identifier("video_id").upper(), split == TRAIN
        return Sample(
            str(row.class_id("uid")),
            VALIDATION if labelled and video_id in held_out else split,
            video_id,
            video_id.partition("_")[0],
            row.seconds("start_timestamp"),
            row.class_id("verb_class", len(vocabulary.verbs)) if labelled else None,
            row.class_id("noun_class", len(vocabulary.nouns)) if labelled else None,
            row.seconds("stop_timestamp"),
            row.text("narration"),
        )

    columns = ("uid", "video_id", "start_timestamp", "stop_timestamp")
    rows = (
        (row, read(row, split))
        for split in present
        if split != VALIDATION
        for row in read_rows(files[split], (*columns, "verb_class", "noun_class") if split == TRAIN else columns)
    )
    lengths = folder.optional_rows("EPIC_video_info.csv", "video", "duration")
    seconds = {row.identifier("video").upper(): row.number("duration") for row in lengths}
    samples = unique_samples(rows, "uid")
    return SampleTable(
        "ek55",
        samples,
        vocabulary,
        Subsets([], [], []),
        seconds,
        many_shot=read_many_shot(folder),
        submission_version="0.1",
    ), chosen


def read_vocabulary(folder: Folder) -> Vocabulary:
    verbs, nouns = (read_classes(folder[f"EPIC_{kind}_classes.csv"]) for kind in ("verb", "noun"))
    return Vocabulary(list(verbs), list(nouns), list(nouns.values()))


def read_many_shot(folder: Folder) -> dict[str, list[list[int]]]:
    """By head, the classes that the official class averages are over: a verb, a noun, or both."""
    columns = {"verb": ["verb_class"], "noun": ["noun_class"], "action": ["verb_class", "noun_class"]}
    return {
        head: [list(map(row.class_id, names)) for row in rows]
        for head, names in columns.items()
        if (rows := folder.optional_rows(f"EPIC_many_shot_{head}s.csv", *names))
    }
