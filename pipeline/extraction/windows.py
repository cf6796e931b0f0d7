"""Extraction of sliding windows: over whole videos, or over the seconds before each annotated action."""

import contextlib
import functools
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from naopipe.annotations.errors import InputError, VideoError
from naopipe.pipeline.config.settings import WindowSettings
from naopipe.pipeline.extraction.base import BaseExtraction
from naopipe.pipeline.extraction.job import Extraction
from naopipe.pipeline.extraction.sampling import ends_before, plan_clips, sliding_ends
from naopipe.pipeline.jobs.job import Request, Work
from naopipe.pipeline.store.kinds import WINDOW_DETECTIONS, WINDOWS

if TYPE_CHECKING:
    from torch import Tensor

    from naopipe.pipeline.detectors.base import Detector
    from naopipe.pipeline.extraction.encoder import Encoder
    from naopipe.pipeline.video.frames import Frames
    from naopipe.pipeline.video.index import VideoIndex

_POOLED_ROW_BYTES = 8192  # at most, for 2,048 channels
_USUAL_CLASSES = 353


def plan_extraction(request: Request) -> BaseExtraction:
    """Windows if there is a stride or no annotation, and otherwise a clip for each sample."""
    windows = request.config.read(WindowSettings)
    if windows.stride or not request.annotations:
        return WindowExtraction(request)
    if windows != WindowSettings():
        raise InputError("--maps and the settings under [windows] are for sliding windows. Add --stride.")
    return Extraction(request)


class WindowExtraction(BaseExtraction):
    feature_kind, detection_kind = WINDOWS, WINDOW_DETECTIONS

    def __init__(self, request: Request) -> None:
        self.windows = request.config.read(WindowSettings)
        super().__init__(request)
        self._stride = self.windows.stride or max(1, self.clip.frames // 2)
        if self.settings.views:
            raise InputError("Views are of annotated clips. Leave out --views, or give --annotations and no --stride.")

    @cached_property
    def recipes(self) -> dict[str, dict[str, Any]]:
        sampling = {"stride": self._stride, "span_seconds": self.windows.span_seconds}
        recipes = self.recipes_for(
            sampling if self.request.annotations else sampling | {"span_seconds": None, "gap_seconds": None}
        )
        recipes[WINDOWS] |= {"pooled": self.windows.pooled, "crop": self.windows.crop}
        return recipes

    @property
    def models(self) -> str:
        return f"{super().models}, {'pooled' if self.windows.pooled else 'maps'} every {self._stride} frames"

    def row_bytes(self, kind: str) -> int:
        if kind == WINDOW_DETECTIONS:
            return 24 * self.settings.detections_per_step + 4 * _USUAL_CLASSES
        return 9 * self.clip.frames + (_POOLED_ROW_BYTES if self.windows.pooled else self.map_bytes[0])

    def row_count(self, kind: str, video_id: str, cutoff_seconds: list[float], index: "VideoIndex | None") -> int:
        if self.request.annotations:
            return len(self._ends(cutoff_seconds, 0))
        return len(self._ends([], index.duration_seconds if index else _listed_seconds(self.videos[video_id])))

    def build_encoder(self) -> "Encoder":
        from naopipe.pipeline.extraction.encoder import Encoder

        stride, pooled = self.settings.temporal_stride, self.windows.pooled
        backbone = self.backbone.load(self.clip.frames, stride, self.engine.hardware, whole=pooled)
        names = ("pooled" if pooled else "maps",)
        return Encoder(self.backbone, backbone, stride, self.engine.batch_size, names, self.windows.crop == "centre")

    def compute_rows(self, work: Work) -> dict[str, Any]:
        clips = plan_clips(work.index, self._ends(work.cutoff_seconds, work.index.duration_seconds), self.clip)
        feeds, made_with = [], self.describe_backbone()
        if writer := work.writers.get(WINDOWS):
            writer.append({"frame_seconds": clips.frame_seconds, "padded": clips.padded})
            feeds.append(self.encoder.feed(clips.frame_indices, writer.append))
        if writer := work.writers.get(WINDOW_DETECTIONS):
            writer.append({"frame_seconds": clips.frame_seconds[:, -1:]})
            detector = self.detector.for_video(self.video_facts(work))
            models = (detector, self.settings.detections_per_step, self.detector.class_count)
            feeds.append(self.engine.frame_feed(_detect_and_sum, models, clips.frame_indices[:, -1], writer.append))
            made_with |= self.describe_detector()
        self.engine.feed(work.index, feeds, work.stopwatch)
        return made_with

    def _ends(self, cutoff_seconds: list[float], duration_seconds: float) -> NDArray[np.float64]:
        if self.request.annotations:
            return ends_before(cutoff_seconds, self.windows.span_seconds, self._stride / self.clip.frames_per_second)
        return sliding_ends(duration_seconds, self.clip, self._stride)


def _detect_and_sum(detector: "Detector", count: int, class_count: int, frames: "Frames") -> dict[str, "Tensor"]:
    """The best detections, and for each class the sum of all its scores, which is RULSTM's object feature."""
    found = detector.detect(frames)
    sums = found.scores.new_zeros(len(frames), class_count).scatter_add_(1, found.classes.clamp(min=0), found.scores)
    return found.top(count).as_columns() | {"class_scores": sums}


@functools.cache
def _listed_seconds(path: Path) -> float:
    """What the header says, for estimates. A bad file is reported when its turn comes."""
    from naopipe.pipeline.video.index import open_video

    with contextlib.suppress(VideoError), open_video(path) as (container, _):
        return (container.duration or 0) / 1e6
    return 0
