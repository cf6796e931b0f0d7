"""Hindsight as curation sees it: its key, its models, and what it asks of the pass over a video."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from naopipe.annotations.digests import file_digest, value_digest
from naopipe.annotations.samples import Reason, Sample, SampleTable
from naopipe.pipeline.curation.classes import ClassMap, find_class_file
from naopipe.pipeline.curation.hindsight import verdict
from naopipe.pipeline.curation.hindsight.moments import clip_seconds
from naopipe.pipeline.curation.hindsight.wording import ActionObject
from naopipe.pipeline.curation.method import Box, BoxFinder, Method
from naopipe.pipeline.curation.settings import CurationSettings
from naopipe.pipeline.jobs.request import Inputs
from naopipe.pipeline.jobs.stage import Work
from naopipe.pipeline.store.entries import Arrays, Entry
from naopipe.pipeline.weights.finding import Weights, find_weights

if TYPE_CHECKING:
    from naopipe.pipeline.detectors.base import Detector
    from naopipe.pipeline.inference.engine import Engine, Feed
    from naopipe.pipeline.video.index import VideoIndex

_REVISION = 2  # rises with any change to the cues, their weights or the frames, since those shape the cached rows
_LONGEST_SIDE = 1280  # more than any of the models takes in, and half the memory of 1080p


class Hindsight(Method):
    own_settings = ("tracker", "crop_classifier", "hindsight_threshold")

    def __init__(self, inputs: Inputs, settings: CurationSettings) -> None:
        self._inputs, self._settings, self._vocabulary = inputs, settings, inputs.table.vocabulary
        self.description = f", in hindsight with {settings.crop_classifier} and {settings.tracker}"

    def recipe(self) -> dict[str, Any]:
        assert self._inputs.request.annotations
        class_file = find_class_file(self._settings, self._inputs.request.annotations)
        names = [self._vocabulary.nouns, self._vocabulary.noun_synonyms, class_file and file_digest(class_file)]
        rest = {"revision": _REVISION, "class_names": value_digest(names), "class_offset": self._settings.class_offset}
        return {"hindsight": {role: weights.digest for role, weights in self._weights.items()} | rest}

    def labels_digest(self, samples: Sequence[Sample]) -> str:
        labelled = [sample for sample in samples if sample.noun is not None]
        return value_digest(
            [(each.id, each.stop_seconds, ActionObject.of(each, self._vocabulary)) for each in labelled]
        )

    def load(self, engine: "Engine", class_map: ClassMap) -> None:
        import torch

        from naopipe.pipeline.curation.hindsight.crops import CropClassifier
        from naopipe.pipeline.curation.hindsight.tracker import Tracker

        nouns, self._batch_size = self._vocabulary.nouns, engine.batch_size
        self._tracker = Tracker(self._weights["tracker"].path, engine.hardware)
        self._classifier = CropClassifier(self._weights["crop_classifier"].path, engine.hardware, nouns)
        # The vote on an unknown class offset needs all videos, so a class counts under either offset.
        meanings = np.stack(list(class_map.nouns_by_offset.values()))[:, :-1]
        self._classes = torch.from_numpy((meanings == np.arange(len(nouns))[:, None, None]).any(1))

    def frame_seconds(self, samples: Sequence[Sample], index: "VideoIndex") -> NDArray[np.float64]:
        return clip_seconds(samples, self._inputs.clip.gap_seconds, index.frame_seconds[-1])

    def feed(self, work: Work, detector: "Detector", hands: "Detector", write: Callable[[Arrays], None]) -> "Feed":
        from torch import Tensor

        from naopipe.pipeline.curation.hindsight.gathering import Gatherer
        from naopipe.pipeline.inference.batching import Model
        from naopipe.pipeline.inference.engine import Feed
        from naopipe.pipeline.video.frames import resize_frame

        samples, index = work.rows.samples, work.index
        height, width = (max(1, min(side, side * _LONGEST_SIDE // max(index.size))) for side in index.size)
        to_video = np.array([index.size[1] / width, index.size[0] / height] * 2, np.float32)
        gatherer = Gatherer(detector, hands, self._classifier, self._tracker, self._classes)
        sought = [ActionObject.of(sample, self._vocabulary) for sample in samples]

        def gather(clips: Tensor, notes: Tensor) -> dict[str, Tensor]:
            return gatherer.gather(
                clips.permute(0, 1, 4, 2, 3), notes[:, 1:], [sought[int(row)] for row in notes[:, 0]]
            )

        def write_row(parts: list[Arrays]) -> None:
            write({name: (row * to_video if "xyxy" in name else row)[None] for name, row in parts[0].items()})

        return Feed(
            Model("hindsight", self._batch_size, gather),
            work.rows.frame_indices,
            np.arange(len(samples))[:, None],
            write_row,
            shrink=lambda pixels: resize_frame(pixels, (height, width)),
            notes=np.column_stack([np.arange(len(samples)), work.frame_seconds]),
        )

    def box_finder(
        self, entries: Mapping[str, Entry], table: SampleTable, class_map: ClassMap
    ) -> tuple[BoxFinder, dict[str, Any]]:
        evidence = {video_id: verdict.Evidence.read(entry) for video_id, entry in entries.items()}

        def find_box(sample: Sample, row: int) -> Box | Reason:
            return verdict.find_box(evidence[sample.video_id], row, self._settings.hindsight_threshold)

        return find_box, {"offset": None, "agreement": {}}

    @cached_property
    def _weights(self) -> dict[str, Weights]:
        sources = {"tracker": self._settings.tracker, "crop_classifier": self._settings.crop_classifier}
        return {
            role: find_weights(source, download=not self._inputs.request.dry_run) for role, source in sources.items()
        }
