"""A tiny generated data set in EK-100's layout: pans over scikit-image's coffee photo (Rachel Michetti, CC0).

The cup, the spoon and the saucer are real, so real detectors find them. The actions are made up.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from skimage.data import coffee

from naopipe.annotations.files import replacing
from naopipe.annotations.nao import write_rows
from naopipe.pipeline.video.writing import write_video

_SIZE = (360, 540)
_RATE = 30
_SECONDS = 8
_VERBS = ("take", "put", "wash", "stir", "open", "pour", "dry", "move")
_NOUNS = ("cup", "spoon", "saucer", "knife", "pan", "sponge", "bottle", "onion")
_SPLITS = {"train": ("P01_01", "P01_02", "P02_01"), "validation": ("P03_01",)}
# Start in seconds, verb and noun. The first starts too early to be observed, and the last has no object in view.
_ACTIONS = (
    (0.5, "move", "saucer"),
    (2.5, "take", "cup"),
    (4.0, "stir", "spoon"),
    (5.5, "wash", "saucer"),
    (7.0, "take", "knife"),
)


def generate(folder: Path) -> tuple[Path, Path]:
    """Returns the folders of the videos and of the annotations."""
    videos, annotations = folder / "EPIC-KITCHENS", folder / "annotations"
    for number, video_id in enumerate(video_id for ids in _SPLITS.values() for video_id in ids):
        if not (path := videos / video_id[:3] / "videos" / f"{video_id}.MP4").exists():
            with replacing(path) as scratch:
                write_video(
                    scratch, pan(_SIZE, _RATE * _SECONDS, _RATE, phase=number), _SIZE, _RATE, container_format="mp4"
                )
    for split, video_ids in _SPLITS.items():
        actions = [
            (f"{video_id}_{number}", video_id, start, _VERBS.index(verb), _NOUNS.index(noun))
            for video_id in video_ids
            for number, (start, verb, noun) in enumerate(_ACTIONS)
        ]
        write_actions(annotations, split, actions)
    write_classes(annotations, _VERBS, _NOUNS)
    write_rows(annotations / "EPIC_100_tail_verbs.csv", [["verb"], [_VERBS.index("stir")]])
    write_rows(annotations / "EPIC_100_tail_nouns.csv", [["noun"], [_NOUNS.index("saucer")]])
    write_rows(annotations / "EPIC_100_unseen_participant_ids_validation.csv", [["participant_id"], ["P03"]])
    return videos, annotations


def pan(size: tuple[int, int], count: int, rate: float, phase: float = 0) -> Iterator[NDArray[np.uint8]]:
    """RGB frames of a camera that sways over the photo."""
    photo = Image.fromarray(coffee())
    for number in range(count):
        angle = phase + number / rate
        share = 0.92 + 0.04 * math.sin(0.7 * angle)
        left = photo.width * (1 - share) * (1 + math.sin(angle)) / 2
        top = photo.height * (1 - share) * (1 + math.cos(1.3 * angle)) / 2
        view = (left, top, left + share * photo.width, top + share * photo.height)
        yield np.asarray(photo.resize(size[::-1], Image.Resampling.BILINEAR, view))


def write_actions(folder: Path, split: str, actions: Iterable[tuple[str, str, float, int, int]]) -> None:
    """Each action is its id, its video, its start in seconds, its verb and its noun."""
    header = ("narration_id", "participant_id", "video_id", "start_timestamp", "verb_class", "noun_class")
    rows = [(name, video_id[:3], video_id, _timestamp(start), *label) for name, video_id, start, *label in actions]
    write_rows(folder / f"EPIC_100_{split}.csv", [header, *rows])


def write_classes(folder: Path, verbs: Sequence[str], nouns: Sequence[str]) -> None:
    for kind, names in {"verb": verbs, "noun": nouns}.items():
        rows = [(number, name, [name]) for number, name in enumerate(names)]
        write_rows(folder / f"EPIC_100_{kind}_classes.csv", [("id", "key", "instances"), *rows])


def _timestamp(seconds: float) -> str:
    minutes, hundredths = divmod(round(100 * seconds), 6000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{hundredths / 100:05.2f}"
