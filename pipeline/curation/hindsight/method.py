"""Hindsight's part in the curation job: its key, its models, and what it asks of the pass over a video."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from naopipe.annotations.digests import file_digest, value_digest
from naopipe.annotations.samples import Sample, SampleTable, by_video
from naopipe.pipeline.curation.classes import ClassMap
from naopipe.pipeline.curation.hindsight.moments import clip_seconds
from naopipe.pipeline.curation.hindsight.wording import Sought
from naopipe.pipeline.curation.settings import CurationSettings
from naopipe.pipeline.store.entries import Arrays
from naopipe.pipeline.weights.finding import Weights, find_weights

if TYPE_CHECKING:
    from naopipe.pipeline.detectors.base import Detector
    from naopipe.pipeline.inference.engine import Feed
    from naopipe.pipeline.jobs.job import Work
    from naopipe.pipeline.runtime.hardware import Hardware

_REVISION = 2  # rises with any change to the cues, their weights or the frames, since those shape the cached rows
_LONGEST_SIDE = 1280  # more than any of the models takes in, and half the memory of 1080p


class Hindsight:
    def __init__(self, settings: CurationSettings, table: SampleTable, gap_seconds: float, *, download: bool) -> None:
        self._settings, self._table, self._gap_seconds, self._download = settings, table, gap_seconds, download

    def recipe(self, class_file: Path | None) -> dict[str, Any]:
        vocabulary = self._table.vocabulary
        names = [vocabulary.nouns, vocabulary.noun_synonyms, class_file and file_digest(class_file)]
        return {role: weights.digest for role, weights in self._weights.items()} | {
            "revision": _REVISION,
            "class_names": value_digest(names),
            "class_offset": self._settings.class_offset,
        }

    def labels_digest(self, video_id: str) -> str:
        samples, vocabulary = self._samples[video_id], self._table.vocabulary
        labelled = [sample for sample in samples if sample.noun is not None]
        return value_digest([(sample.id, sample.stop_seconds, Sought.of(sample, vocabulary)) for sample in labelled])

    def load(self, hardware: "Hardware", class_map: ClassMap) -> None:
        import torch

        from naopipe.pipeline.curation.hindsight.crops import CropClassifier
        from naopipe.pipeline.curation.hindsight.tracker import Tracker

        nouns = self._table.vocabulary.nouns
        self._tracker = Tracker(self._weights["tracker"].path, hardware)
        self._classifier = CropClassifier(self._weights["crop_classifier"].path, hardware, nouns)
        # The vote on an unknown class offset needs all videos, so a class counts under either offset.
        meanings = np.stack(list(class_map.nouns_by_offset.values()))[:, :-1]
        self._classes = torch.from_numpy((meanings == np.arange(len(nouns))[:, None, None]).any(1))

    def feed(
        self, work: "Work", detector: "Detector", hands: "Detector", batch_size: int, write: Callable[[Arrays], None]
    ) -> "Feed":
        from torch import Tensor

        from naopipe.pipeline.curation.hindsight.gathering import Gatherer
        from naopipe.pipeline.inference.batching import Model
        from naopipe.pipeline.inference.engine import Feed
        from naopipe.pipeline.video.frames import resize_frame

        samples, index = self._samples_of(work), work.index
        frame_indices = index.frames_at(clip_seconds(samples, self._gap_seconds, index.frame_seconds[-1]))
        height, width = (max(1, min(side, side * _LONGEST_SIDE // max(index.size))) for side in index.size)
        to_video = np.array([index.size[1] / width, index.size[0] / height] * 2, np.float32)
        gatherer = Gatherer(detector, hands, self._classifier, self._tracker, self._classes)
        sought = [Sought.of(sample, self._table.vocabulary) for sample in samples]

        def gather(clips: Tensor, notes: Tensor) -> dict[str, Tensor]:
            return gatherer.gather(
                clips.permute(0, 1, 4, 2, 3), notes[:, 1:], [sought[int(row)] for row in notes[:, 0]]
            )

        def write_row(parts: list[Arrays]) -> None:
            write({name: (row * to_video if "xyxy" in name else row)[None] for name, row in parts[0].items()})

        return Feed(
            Model("hindsight", batch_size, gather),
            frame_indices,
            np.arange(len(samples))[:, None],
            write_row,
            shrink=lambda pixels: resize_frame(pixels, (height, width)),
            notes=np.column_stack([np.arange(len(samples)), index.frame_seconds[frame_indices]]),
        )

    def _samples_of(self, work: "Work") -> Sequence[Sample]:
        by_id = {sample.id: sample for sample in self._samples[work.video_id]}
        return [by_id[sample_id] for sample_id in work.sample_ids]

    @cached_property
    def _samples(self) -> dict[str, list[Sample]]:
        return by_video(self._table.samples)

    @cached_property
    def _weights(self) -> dict[str, Weights]:
        sources = {"tracker": self._settings.tracker, "crop_classifier": self._settings.crop_classifier}
        return {role: find_weights(source, download=self._download) for role, source in sources.items()}
