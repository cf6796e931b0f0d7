"""Extraction: Video Swin maps and the top detections of every sample, as two products from one pass."""

import math
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from naopipe.annotations.errors import InputError
from naopipe.pipeline.detectors.specs import DetectorSource
from naopipe.pipeline.extraction.shapes import DETECTIONS, FEATURES, INPUT_SIDE, LAST_MAP_SHAPE, MAP_SHAPE
from naopipe.pipeline.job import Job, Request, Work
from naopipe.pipeline.settings import ExtractionSettings
from naopipe.pipeline.weights import Weights, find_weights

if TYPE_CHECKING:
    from naopipe.pipeline.videopass import Consumer


class Extraction(Job):
    command = "extract-features"
    kinds = (FEATURES, DETECTIONS)

    def __init__(self, request: Request) -> None:
        self.settings = request.config.read(ExtractionSettings)
        if not self.settings.detector:
            raise InputError(
                f"The {request.config.preset} preset runs your own detector. "
                "Add --detector faster-rcnn:WEIGHTS with Ego4D's or EK-55's checkpoint."
            )
        self._detector_spec = self.settings.detector
        super().__init__(request)

    @cached_property
    def recipes(self) -> dict[str, dict[str, Any]]:
        sampling = self.clip.model_dump() | {"temporal_stride": self.settings.temporal_stride}
        return {
            DETECTIONS: sampling
            | {"detector": self._detector_source.recipe, "count": self.settings.detections_per_step},
            FEATURES: sampling | {"backbone": "video-swin-t", "weights": self._backbone.digest, "side": INPUT_SIDE},
        }

    @property
    def models(self) -> str:
        clip, settings = self.clip, self.settings
        frames = f"{clip.frames} frames at {clip.frames_per_second:g} fps, stride {settings.temporal_stride}"
        return f"{settings.backbone}, top {settings.detections_per_step} of {settings.detector}, {frames}"

    def row_bytes(self, kind: str) -> int:
        steps = self.clip.frames // self.settings.temporal_stride
        if kind == FEATURES:
            return 2 * (steps * math.prod(MAP_SHAPE) + math.prod(LAST_MAP_SHAPE)) + 9 * self.clip.frames
        return steps * (24 * self.settings.detections_per_step + 8)

    def detection_files(self, kind: str, video_id: str) -> dict[str, Path]:
        file = self._detector_source.files.get(video_id)
        return {"detections": file} if kind == DETECTIONS and file else {}

    def load_models(self, kind: str) -> None:
        from naopipe.pipeline.extraction.swin import VideoSwin

        hardware = self.engine.hardware
        if kind == FEATURES:
            self._swin = VideoSwin(self._backbone.path, self.clip.frames, self.settings.temporal_stride, hardware)
        else:
            self._detector = self._detector_source.load(hardware)

    def compute_rows(self, work: Work) -> dict[str, Any]:
        from naopipe.pipeline.extraction.clips import plan_clips
        from naopipe.pipeline.extraction.encoder import ClipEncoder
        from naopipe.pipeline.videopass import FrameBatcher, video_facts

        clips, batch_size = plan_clips(work.index, work.cutoff_seconds, self.clip), self.engine.batch_size
        consumers: list[Consumer] = []
        if FEATURES in work.writers:
            consumers.append(ClipEncoder(self._swin, clips, batch_size, work.writers[FEATURES]))
        if DETECTIONS in work.writers:
            detector = self._detector.for_video(video_facts(work.video_id, work.index))
            stride, count = self.settings.temporal_stride, self.settings.detections_per_step
            consumers.append(
                FrameBatcher(
                    lambda frames: detector.detect(frames).top(count).as_columns(),
                    work.index,
                    clips.frame_indices[:, stride - 1 :: stride],  # the last frame of each step
                    batch_size,
                    work.writers[DETECTIONS],
                )
            )
        self.engine.feed(work.index, consumers)
        return {}

    @cached_property
    def _backbone(self) -> Weights:
        return find_weights(self.settings.backbone, download=not self.request.dry_run)

    @cached_property
    def _detector_source(self) -> DetectorSource:
        return self.find_detector(self._detector_spec)
