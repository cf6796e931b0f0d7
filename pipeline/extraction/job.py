"""Extraction of clips: every sample's feature maps, top detections and augmented views, from one pass."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from naopipe.annotations.digests import value_digest
from naopipe.annotations.errors import InputError
from naopipe.annotations.labels import LabelSet
from naopipe.annotations.samples import TRAIN, Sample
from naopipe.pipeline.extraction import views
from naopipe.pipeline.extraction.base import BaseExtraction
from naopipe.pipeline.extraction.sampling import Clips, plan_clips, step_ends
from naopipe.pipeline.jobs.job import Request, Work
from naopipe.pipeline.store.kinds import DETECTIONS, FEATURES, VIEWS

if TYPE_CHECKING:
    from torch import Tensor

    from naopipe.pipeline.detectors.base import Detector
    from naopipe.pipeline.extraction.encoder import Encoder
    from naopipe.pipeline.inference.engine import Feed
    from naopipe.pipeline.video.frames import Frames
    from naopipe.pipeline.video.index import VideoIndex


class Extraction(BaseExtraction):
    feature_kind, detection_kind = FEATURES, DETECTIONS

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        if self.settings.views:
            self.kinds = (*self.kinds, VIEWS)
            self._labels = self._read_labels()

    @cached_property
    def recipes(self) -> dict[str, dict[str, Any]]:
        recipes = self.recipes_for({})
        return recipes | {VIEWS: recipes[FEATURES] | {"views": self.settings.views}}

    @property
    def models(self) -> str:
        return super().models + (f", {self.settings.views} views" if self.settings.views else "")

    def row_bytes(self, kind: str) -> int:
        if kind == DETECTIONS:
            return self.steps * (24 * self.settings.detections_per_step + 8)
        return sum(self.map_bytes) * (self.settings.views if kind == VIEWS else 1) + 9 * self.clip.frames

    def row_count(self, kind: str, video_id: str, cutoff_seconds: list[float], index: "VideoIndex | None") -> int:
        """Only training uses views."""
        splits = {self._samples[sample_id].split for sample_id in self.cutoff_seconds[video_id]}
        return 0 if kind == VIEWS and TRAIN not in splits else len(cutoff_seconds)

    def labels_digest(self, kind: str, video_id: str) -> str:
        if kind != VIEWS:
            return ""
        samples = (self._samples[sample_id] for sample_id in self.cutoff_seconds[video_id])
        return value_digest(
            [[each.box_xyxy for each in self._labels.objects(sample)] for sample in samples if sample.split == TRAIN]
        )

    def build_encoder(self) -> "Encoder":
        from naopipe.pipeline.extraction.encoder import Encoder

        stride = self.settings.temporal_stride
        backbone = self.backbone.load(self.clip.frames, stride, self.engine.hardware)
        return Encoder(self.backbone, backbone, stride, self.engine.batch_size)

    def compute_rows(self, work: Work) -> dict[str, Any]:
        clips, feeds, made_with = plan_clips(work.index, work.cutoff_seconds, self.clip), [], self.describe_backbone()
        if writer := work.writers.get(FEATURES):
            writer.append({"frame_seconds": clips.frame_seconds, "padded": clips.padded})
            feeds.append(self.encoder.feed(clips.frame_indices, writer.append))
        if DETECTIONS in work.writers:
            feed, last_step_only = self._detection_feed(
                work, step_ends(clips.frame_indices, self.settings.temporal_stride)
            )
            feeds.append(feed)
            made_with |= self.describe_detector() | {"last_step_only": last_step_only}
        if VIEWS in work.writers:
            feeds.append(self._view_feed(work, clips))
        self.engine.feed(work.index, feeds, work.stopwatch)
        return made_with

    def _detection_feed(self, work: Work, frame_indices: NDArray[np.intp]) -> tuple["Feed", bool]:
        writer, frame_seconds = work.writers[DETECTIONS], work.index.frame_seconds[frame_indices]
        writer.append({"frame_seconds": frame_seconds})
        detector = self.detector.for_video(self.video_facts(work))
        # Ego4D's file lists the annotated frames alone. Which earlier steps it has would betray the time to contact.
        is_sparse = self.table.has_objects and not detector.has_seen(frame_seconds)
        mask, models = keep_last_step if is_sparse else dict, (detector, self.settings.detections_per_step)
        return self.engine.frame_feed(
            top_detections, models, frame_indices, lambda row: writer.append(mask(row))
        ), is_sparse

    def _view_feed(self, work: Work, clips: Clips) -> "Feed":
        height, width = work.index.size
        extent = np.array([width, height] * 2)

        def crops_of(sample: Sample) -> Any:
            objects = self._labels.objects(sample, work.index.size) if sample.split == TRAIN else ()
            return views.draw_crops(sample.id, self.settings.views, [each.box_xyxy / extent for each in objects])

        crops = np.stack([crops_of(self._samples[sample_id]) for sample_id in work.sample_ids])
        writer = work.writers[VIEWS]
        writer.append(
            {"crops_xyxy": (crops / views.GRID * extent).astype(np.float32), "frame_seconds": clips.frame_seconds}
        )
        return self.encoder.view_feed(clips.frame_indices, crops, writer.append)

    @cached_property
    def _samples(self) -> dict[str, Sample]:
        return {sample.id: sample for sample in self.table.samples}

    def _read_labels(self) -> LabelSet:
        curated = self.store.label_file(self.table.dataset, TRAIN)
        paths = self.request.labels or [curated] * curated.is_file()
        if not paths and not self.table.has_objects:
            raise InputError(
                f"Views must keep the target in sight, and {curated} does not exist. "
                "Run `naopipe curate-ek100` first, or give --labels."
            )
        return LabelSet(paths).of(self.table)


def top_detections(detector: "Detector", count: int, frames: "Frames") -> dict[str, "Tensor"]:
    return detector.detect(frames).top(count).as_columns()


def keep_last_step(row: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    row["boxes_xyxy"][:, :-1], row["scores"][:, :-1], row["classes"][:, :-1] = 0, 0, -1
    return row
