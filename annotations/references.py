"""Boxes to measure labels against: from a CSV, or from the masks that VISOR's annotators drew."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from naopipe.annotations.ek100 import official_rate
from naopipe.annotations.errors import InputError
from naopipe.annotations.layout import find_files
from naopipe.annotations.nao import CORNERS, NaoLabel, read_box
from naopipe.annotations.tables import read_rows

Box = tuple[float, ...]
Truth = dict[str, list[Box]]
"""For each action that can be judged, the boxes that count as right: none if its object is out of view."""

_VISOR_SIZE = (1920, 1080)
_VISOR_TIMES = "frames_to_timestamps"
_SIDED_CLASSES = {300: 11, 301: 11, 303: 60, 304: 60}  # VISOR's left and right hand and glove, as EK-100's nouns


class _Frame(NamedTuple):
    seconds: float
    subsequence: str
    boxes: dict[int, list[Box]]
    """By noun."""


def read_truth_csv(path: Path, labels: Mapping[str, NaoLabel], within_seconds: float) -> Truth:
    """Rows for other actions, or with a `frame_seconds` of another frame, are passed over."""
    truth: Truth = {}
    for row in read_rows(path, ("narration_id", *CORNERS)):
        label, box = labels.get(row.identifier("narration_id")), read_box(row)
        seconds = row.number("frame_seconds") if row.text("frame_seconds") else None
        if label and label.frame_seconds is not None and _is_near(seconds, label.frame_seconds, within_seconds):
            truth.setdefault(label.sample_id, []).extend([box] if box else [])
    return truth


def read_visor(
    root: Path, labels: Iterable[NaoLabel], sizes: Mapping[str, tuple[int, int]], within_seconds: float
) -> Truth:
    """From the sparse annotations, `<video>.json`. `sizes` are the labelled videos' widths and heights.

    VISOR outlines only the objects that are active in a subsequence of a few actions. A frame without the noun
    therefore means that it is out of view if the subsequence has it elsewhere, and otherwise says nothing.
    """
    moments = defaultdict(list)
    for label in labels:
        if label.frame_seconds is not None:
            moments[label.video_id].append((label, label.frame_seconds))
    files = find_files(root, [*moments, _VISOR_TIMES], (".json",))
    times = _read_times(files.pop(_VISOR_TIMES, None))
    if not files:
        raise InputError(f"{root} has no <video>.json for any labelled video. Give VISOR's sparse annotations.")
    truth: Truth = {}
    for video_id, path in files.items():
        frames = _read_frames(path, video_id, times, sizes.get(video_id, _VISOR_SIZE))
        active = {(frame.subsequence, noun) for frame in frames for noun in frame.boxes}
        frame_seconds = np.array([frame.seconds for frame in frames])
        for label, seconds in moments[video_id] if frames else ():
            frame = frames[np.abs(frame_seconds - seconds).argmin()]
            if _is_near(frame.seconds, seconds, within_seconds) and (frame.subsequence, label.noun) in active:
                truth[label.sample_id] = frame.boxes.get(label.noun, [])
    return truth


def _is_near(seconds: float | None, other_seconds: float, within_seconds: float) -> bool:
    return seconds is None or round(abs(seconds - other_seconds), 6) <= within_seconds


def _read_times(path: Path | None) -> dict[str, float]:
    try:
        table = json.loads(path.read_bytes())["timestamps"] if path else {}
        return {name: float(seconds) for name, seconds in table.items()}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not VISOR's table of timestamps ({error!r}). Download it again.") from None


def _read_frames(path: Path, video_id: str, times: Mapping[str, float], size: tuple[int, int]) -> list[_Frame]:
    rate, frames = official_rate(video_id), []
    try:
        for entry in json.loads(path.read_bytes())["video_annotations"]:
            name, boxes = entry["image"]["name"], defaultdict(list)
            for mask in entry["annotations"]:
                if box := _enclose(mask["segments"], size):
                    boxes[_SIDED_CLASSES.get(mask["class_id"], mask["class_id"])].append(box)
            seconds = times[name] if name in times else (int(Path(name).stem.rpartition("_")[2]) - 1) / rate
            frames.append(_Frame(seconds, str(entry["image"]["subsequence"]), dict(boxes)))
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is not one of VISOR's sparse annotations ({error!r}). Download it again.") from None
    return frames


def _enclose(polygons: Collection[Any], size: tuple[int, int]) -> Box | None:
    """Around all parts of a mask, in pixels of a video of that size."""
    points = np.array([point for polygon in polygons for point in polygon], float).reshape(-1, 2)
    points = points.clip(0, _VISOR_SIZE) * size / _VISOR_SIZE
    return (*points.min(0).tolist(), *points.max(0).tolist()) if len(points) else None
