"""What the extraction of clips and of sliding windows share: a backbone, and a detector unless it is `none`."""

import math
import re
from abc import abstractmethod
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from naopipe.pipeline.backbones.shapes import LAST_MAP_SHAPE, MAP_SHAPE
from naopipe.pipeline.backbones.sources import BackboneSource, find_backbone
from naopipe.pipeline.config.settings import ExtractionSettings
from naopipe.pipeline.detectors.specs import DetectorSource
from naopipe.pipeline.jobs.job import Job, Request, own_detector
from naopipe.pipeline.weights.finding import NotDownloadedError

if TYPE_CHECKING:
    from naopipe.pipeline.extraction.encoder import Encoder


class BaseExtraction(Job):
    command = "extract-features"
    feature_kind: ClassVar[str]
    detection_kind: ClassVar[str]

    def __init__(self, request: Request) -> None:
        self.settings = request.config.read(ExtractionSettings)
        advice = "Ego4D's or EK-55's checkpoint, or --detector none"
        self._detector_spec = own_detector(self.settings.detector, request.config, advice)
        self._detects = self._detector_spec.lower() != "none"
        self.kinds = (self.feature_kind, self.detection_kind) if self._detects else (self.feature_kind,)
        super().__init__(request)

    @abstractmethod
    def build_encoder(self) -> "Encoder": ...

    @property
    def models(self) -> str:
        clip, settings = self.clip, self.settings
        detector = f"top {settings.detections_per_step} of {settings.detector}" if self._detects else "no detector"
        frames = f"{clip.frames} frames at {clip.frames_per_second:g} fps, stride {settings.temporal_stride}"
        return f"{settings.backbone}, {detector}, {frames}"

    def recipes_for(self, sampling: dict[str, Any]) -> dict[str, dict[str, Any]]:
        sampling = self.clip.model_dump() | {"temporal_stride": self.settings.temporal_stride} | sampling
        recipes = {self.feature_kind: sampling | self.backbone.recipe}
        if self._detects:
            detector = {"detector": self.detector_source.recipe, "count": self.settings.detections_per_step}
            recipes[self.detection_kind] = sampling | detector
        return recipes

    @property
    def steps(self) -> int:
        return math.ceil(self.clip.frames / self.settings.temporal_stride)

    @property
    def map_bytes(self) -> tuple[int, int]:
        """Of a clip's maps, and of its finer last one."""
        try:
            channels = self.backbone.channels
        except NotDownloadedError:
            channels = (MAP_SHAPE[-1], LAST_MAP_SHAPE[-1])
        return 2 * self.steps * MAP_SHAPE[0] ** 2 * channels[0], 2 * LAST_MAP_SHAPE[0] ** 2 * channels[1]

    def detection_files(self, kind: str, video_id: str) -> dict[str, Path]:
        file = self.detector_source.files.get(video_id) if kind == self.detection_kind else None
        return {"detections": file} if file else {}

    def load_models(self, kind: str) -> None:
        if kind == self.detection_kind:
            self.detector = self.detector_source.load(self.engine.hardware)
        elif not hasattr(self, "encoder"):
            self.encoder = self.build_encoder()

    def describe_backbone(self) -> dict[str, Any]:
        """For the entries, so that `predict` can find the weights again."""
        return {"backbone": _anchored(self.settings.backbone)}

    def describe_detector(self) -> dict[str, Any]:
        classes = {"class_count": self.detector.class_count, "class_names": self.detector.class_names}
        return {"detector": _anchored(self._detector_spec)} | classes

    @cached_property
    def backbone(self) -> BackboneSource:
        source = find_backbone(self.settings.backbone, self.settings.input_side, download=not self.request.dry_run)
        source.check(self.clip.frames, self.settings.temporal_stride)
        return source

    @cached_property
    def detector_source(self) -> DetectorSource:
        return self.find_detector(self._detector_spec)


def _anchored(spec: str) -> str:
    """With each local file in it named from the root. A URL stays as it is, less any credentials."""
    if "://" in spec:
        return re.sub(r"(?<=://)[^/]*@|\?.*", "", spec)
    return re.sub(
        r"[^:,@]++(?!:)", lambda part: str(path.resolve()) if (path := Path(part[0])).exists() else part[0], spec
    )
