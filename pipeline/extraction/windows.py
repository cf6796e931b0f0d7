"""Extraction of sliding windows: over whole videos, or over the seconds before each annotated action."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from naopipe.annotations.errors import InputError
from naopipe.annotations.samples import Sample
from naopipe.pipeline.config.settings import WindowSettings
from naopipe.pipeline.extraction.base import Extraction
from naopipe.pipeline.extraction.sampling import clip_frames, ends_before, sliding_ends
from naopipe.pipeline.jobs.request import Inputs
from naopipe.pipeline.jobs.stage import Rows, Work
from naopipe.pipeline.store.kinds import WINDOW_DETECTIONS, WINDOWS

if TYPE_CHECKING:
    from naopipe.pipeline.extraction.encoder import Encoder
    from naopipe.pipeline.inference.engine import Feed
    from naopipe.pipeline.video.index import VideoIndex

_POOLED_ROW_BYTES = 8192  # at most, for 2,048 channels
_USUAL_CLASSES = 353


class WindowExtraction(Extraction):
    feature_kind, detection_kind = WINDOWS, WINDOW_DETECTIONS

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.windows = inputs.request.config.read(WindowSettings)
        self._stride = self.windows.stride or max(1, self.clip.frames // 2)
        if self.settings.views:
            raise InputError("Views are of annotated clips. Leave out --views, or give --annotations and no --stride.")

    @property
    def description(self) -> str:
        return f"{super().description}, {'pooled' if self.windows.pooled else 'maps'} every {self._stride} frames"

    def recipe(self, kind: str) -> dict[str, Any]:
        recipe = super().recipe(kind) | {"stride": self._stride, "span_seconds": self.windows.span_seconds}
        if not self.inputs.splits:
            recipe |= {"span_seconds": None, "gap_seconds": None}
        return recipe | ({"pooled": self.windows.pooled, "crop": self.windows.crop} if kind == WINDOWS else {})

    def row_bytes(self, kind: str) -> int:
        if kind == WINDOW_DETECTIONS:
            return 24 * self.settings.detections_per_step + 4 * _USUAL_CLASSES
        return 9 * self.clip.frames + (_POOLED_ROW_BYTES if self.windows.pooled else self.map_bytes[0])

    def estimate_rows(self, kind: str, video_id: str, samples: Sequence[Sample]) -> int:
        seconds = 0 if self.inputs.splits else _listed_seconds(self.inputs.videos[video_id], self.clip.image_rate)
        return len(self._ends(samples, seconds)[0])

    def was_misread(self, kind: str, video: Path) -> bool:
        """That revision also cropped as if every pixel were square."""
        from naopipe.pipeline.video.earlier_reader import has_square_pixels

        is_cropped = kind == WINDOWS and self.windows.crop == "centre"
        return (is_cropped and not has_square_pixels(video)) or super().was_misread(kind, video)

    def choose_rows(self, samples: Sequence[Sample], index: "VideoIndex") -> Rows:
        ends, spans = self._ends(samples, index.duration_seconds)
        return Rows(*clip_frames(index, ends, self.clip), list(samples), spans)

    def build_encoder(self) -> "Encoder":
        from naopipe.pipeline.extraction.encoder import Encoder

        stride, pooled = self.settings.temporal_stride, self.windows.pooled
        backbone = self.backbone.load(self.clip.frames, stride, self.engine.hardware, whole=pooled)
        names = ("pooled" if pooled else "maps",)
        return Encoder(self.backbone, backbone, stride, self.engine.batch_size, names, self.windows.crop == "centre")

    def detection_feed(self, work: Work) -> tuple["Feed", dict[str, Any]]:
        from naopipe.pipeline.extraction.detections import detection_feed

        writer, detector = work.writers[WINDOW_DETECTIONS], self.detector.for_video(work.facts)
        writer.append({"frame_seconds": work.frame_seconds[:, -1:]})
        count, frames, classes = (
            self.settings.detections_per_step,
            work.rows.frame_indices[:, -1],
            self.detector.class_count,
        )
        return detection_feed(self.engine, detector, count, frames, writer.append, summed_classes=classes), {}

    def _ends(self, samples: Sequence[Sample], duration_seconds: float) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """The time at which each window ends, and the range of windows that each sample needs."""
        if not self.inputs.splits:
            return sliding_ends(duration_seconds, self.clip, self._stride), np.empty((0, 2), np.intp)
        cutoffs = [sample.cutoff_seconds(self.clip.gap_seconds) for sample in samples]
        return ends_before(cutoffs, self.windows.span_seconds, self._stride / self.clip.frames_per_second)


@functools.cache
def _listed_seconds(path: Path, image_rate: float | None) -> float:
    from naopipe.pipeline.video.index import listed_seconds  # which imports FFmpeg

    return listed_seconds(path, image_rate)
