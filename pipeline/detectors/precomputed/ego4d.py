"""Ego4D's `object_detections.json`: the annotated frames of all videos, under `<video>_<frame, 7 digits>`."""

import functools
import json
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from naopipe.annotations.errors import VideoError
from naopipe.annotations.texts import read_text
from naopipe.pipeline.detectors import boxes
from naopipe.pipeline.detectors.base import Detections, VideoFacts
from naopipe.pipeline.detectors.precomputed.base import StoredDetections
from naopipe.pipeline.detectors.precomputed.clocks import SLACK_SECONDS, entries_at
from naopipe.pipeline.video.frames import Frames

_RATE = 30
_ROUNDING_SECONDS = 1e-3  # of a copy with millisecond timestamps
_UID = re.compile(r"(.+)_(\d{7})")


class Ego4dFile(StoredDetections):
    """A frame that the file does not list has no detections, even where it lists none of the video's."""

    def __init__(self, path: Path, video: VideoFacts) -> None:
        by_video, _ = _read(path, path.stat().st_ctime_ns)
        video_id, self._first = video.origin or (video.video_id, 0)
        self._tables, self._size = by_video.get(video_id.upper(), {}), video.annotated_size
        if not video.origin and (last := max(self._tables, default=0)) / _RATE > video.duration_seconds + SLACK_SECONDS:
            raise VideoError(
                f"{path} lists frame {last} of {video.video_id}, which lasts {video.duration_seconds:.2f} s. "
                "Use the full-scale video that the file was made for, not a clip."
            )

    @classmethod
    def count_classes(cls, path: Path) -> int:
        return _read(path, path.stat().st_ctime_ns)[1]

    def has_seen(self, frame_seconds: NDArray[np.float64]) -> bool:
        return set(self._entries(torch.from_numpy(frame_seconds).flatten())) <= self._tables.keys()

    def detect(self, frames: Frames) -> Detections:
        found = Detections.from_rows(
            [self._tables.get(entry, torch.empty(0, 6)) for entry in self._entries(frames.seconds)]
        )
        (height, width), (full_height, full_width) = frames.size, self._size or frames.size
        scaled = boxes.scale(found.boxes_xyxy, height / full_height, width / full_width)
        return Detections(boxes.clip(scaled, height, width), found.scores, found.classes)

    def _entries(self, seconds: Tensor) -> list[int]:
        return [self._first + entry for entry in entries_at(seconds + _ROUNDING_SECONDS, _RATE)]


@functools.lru_cache(maxsize=1)
def _read(path: Path, _version: int) -> tuple[dict[str, dict[int, Tensor]], int]:
    """Tables by video and frame, and the number of classes that the file shows."""
    by_video: dict[str, dict[int, Tensor]] = defaultdict(dict)
    class_count, uid = 1, None
    try:
        for uid, objects in json.loads(read_text(path)).items():
            rows = [(*each["box"], each["score"], each["noun_category_id"]) for each in objects]
            class_count = max([class_count, *(row[5] + 1 for row in rows)])
            video_id, frame = _UID.findall(uid)[0]
            by_video[video_id.upper()][int(frame)] = torch.tensor(rows).view(len(rows), 6)
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise VideoError(
            f"{path} cannot be read{f' at {uid!r}' if uid else ''}: {error!r}. It must map <video>_<frame, 7 digits> "
            "to a list of objects with box, score and noun_category_id."
        ) from None
    return by_video, class_count
