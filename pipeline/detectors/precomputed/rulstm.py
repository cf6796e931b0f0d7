"""RULSTM's object detections: for each video, an array with a table for every frame."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib import format as npy
from numpy.typing import NDArray

from naopipe.annotations.ek100 import official_rate
from naopipe.annotations.errors import VideoError
from naopipe.pipeline.detectors import boxes
from naopipe.pipeline.detectors.base import Detections, VideoFacts
from naopipe.pipeline.detectors.precomputed.base import StoredDetections
from naopipe.pipeline.detectors.precomputed.clocks import entries_at, find_rate
from naopipe.pipeline.video.frames import Frames
from naopipe.pipeline.weights.checkpoints import load_pickle

# Boxes are in pixels of the published videos, whatever the size of the user's copies.
_USUAL_SIZE = (1080, 1920)
_OTHER_SIZES = {f"P12_0{number}": (720, 1280) if number <= 4 else (1440, 1920) for number in range(1, 7)}


class RulstmFile(StoredDetections):
    class_count = 353
    """EK-55's 352 nouns, counted from 0 or from 1: curation settles which."""

    def __init__(self, path: Path, video: VideoFacts) -> None:
        self._path, self._size = path, _OTHER_SIZES.get(video.video_id, _USUAL_SIZE)
        self._tables = self._load()
        # The files do not state their rate: it is the video's, that of RULSTM's copies, or the JPEG frames'.
        rates = (video.frame_count / video.duration_seconds, 30, official_rate(video.video_id))
        self._rate = find_rate(path, len(self._tables), video, rates)

    def detect(self, frames: Frames) -> Detections:
        entries = entries_at(frames.seconds, self._rate)
        found = Detections.from_rows([self._table(min(entry, len(self._tables) - 1)) for entry in entries])
        scaled = boxes.scale(found.boxes_xyxy, frames.size[0] / self._size[0], frames.size[1] / self._size[1])
        return Detections(boxes.clip(scaled, *frames.size), found.scores, found.classes)

    def _load(self) -> NDArray[Any]:
        try:
            with self._path.open("rb") as file:
                read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
                is_pickled = read_header(file)[2].hasobject
                tables = load_pickle(self._path, file.tell()) if is_pickled else np.load(self._path)
        except (ValueError, EOFError) as error:
            raise self._foreign(error) from None
        if not isinstance(tables, np.ndarray) or not tables.ndim:
            raise self._foreign("it holds no array of frames")
        return tables

    def _table(self, entry: int) -> torch.Tensor:
        table = np.asarray(self._tables[entry])
        if not table.size:
            return torch.empty(0, 6)
        if table.shape[1:] != (6,) or table.dtype.kind != "f" or not np.isfinite(table).all():
            raise self._foreign(f"frame {entry} is not a table of class, x1, y1, x2, y2 and score")
        if table[:, 0].min() < 0 or table[:, 0].max() >= self.class_count:
            raise self._foreign(f"frame {entry} has a class outside EK-55's")
        return torch.tensor(table).roll(-1, 1)

    def _foreign(self, finding: object) -> VideoError:
        return VideoError(f"{self._path} is not a file of RULSTM's detections ({finding}). Download it again.")
