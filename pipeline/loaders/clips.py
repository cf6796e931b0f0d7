"""A store's extracted clips as a torch Dataset."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from naopipe.annotations.digests import value_digest
from naopipe.annotations.errors import InputError
from naopipe.annotations.samples import TIME_TOLERANCE_SECONDS, TRAIN, Reason, Sample
from naopipe.pipeline.detectors.base import Detections
from naopipe.pipeline.detectors.boxes import has_area
from naopipe.pipeline.store.catalogue import open_extraction
from naopipe.pipeline.store.kinds import DETECTIONS, FEATURES, VIEWS
from naopipe.pipeline.store.root import Store


class Clip(NamedTuple):
    """What a model may see of one sample: F frames in T steps, with Q detections a step. Batches add a dimension."""

    maps: Tensor
    """float16, T x 7 x 7 x C. Video Swin has 768 channels."""
    last_map: Tensor
    """float16, 14 x 14 x C': the last step, one stage earlier. Video Swin has 384 channels."""
    boxes_xyxy: Tensor
    """float32, T x Q x 4, in pixels of the video."""
    scores: Tensor
    """float32, T x Q, best first; 0 where there is no detection."""
    classes: Tensor
    """int32, T x Q, in the detector's numbering; -1 where there is no detection."""
    frame_seconds: Tensor
    """float64, F."""
    padded: Tensor
    """bool, F: the time lies before the video, whose first frame stands in."""
    frame_size: Tensor
    """float32: the video's height and width."""


class ClipDataset(Dataset[Clip]):
    """The stored clips of one split. `samples[i]` has the labels of item i; `left_out` says why others have none."""

    def __init__(self, store: str | Path, split: str, features: str | None = None) -> None:
        self.manifest = open_extraction(Store(Path(store)), features)
        if split not in self.manifest.splits:
            raise InputError(f"{store} has no features of the split {split!r}. Extract them with --split {split}.")
        self._standings = self.manifest.usable_standings({each.video_id for each in self.manifest.table.split(split)})
        places = self.manifest.locate(split, self._standings)
        self.left_out: dict[Sample, Reason] = {sample: why for sample, why in places.items() if isinstance(why, Reason)}
        self.samples = sorted(places.keys() - self.left_out.keys(), key=lambda each: (each.video_id, places[each]))

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, position: int) -> Clip:
        return Clip(*(column[0] for column in self.read([self.samples[position]])))

    @cached_property
    def digest(self) -> str:
        """Changes when any stored row or label does."""
        videos = sorted({sample.video_id for sample in self.samples})
        entries = [entry.digest for video in videos for entry in self._standings[video].entries.values()]
        return value_digest([entries, *([each.essence for each in group] for group in (self.samples, self.left_out))])

    def frame_size(self, video_id: str) -> tuple[int, int]:
        record = self._standings[video_id].entries[FEATURES].record
        return record.height, record.width

    @cached_property
    def view_count(self) -> int:
        """Augmented views of each clip, beside the plain one. Only the training split has any."""
        if VIEWS not in self.manifest.products or not self.samples or self.samples[0].split != TRAIN:
            return 0
        return self._standings[self.samples[0].video_id].entries[VIEWS].shape("maps")[1]

    @property
    def detector_classes(self) -> dict[str, Any]:
        """What the entries record of the detector, such as `class_names`."""
        entry = self._standings[self.samples[0].video_id].entries.get(DETECTIONS)
        return entry.record.made_with if entry else {}

    def read(self, samples: Sequence[Sample]) -> Clip:
        """Neighbouring samples of one video in one read, which is far faster than item by item."""
        return self._join(samples, self._read(FEATURES, samples, ("maps", "last_map", "padded", "frame_seconds")))

    def read_views(self, samples: Sequence[Sample]) -> list[tuple[Clip, Tensor]]:
        """Each view's clips, and their crops in pixels of the video. A view's boxes and size are those of its crop."""
        views = self._read(VIEWS, samples, ("maps", "last_map", "crops_xyxy", "frame_seconds"))
        times = self._read(FEATURES, samples, ("padded", "frame_seconds"))
        whole = self._join(samples, times | {"maps": views["maps"][:, 0], "last_map": views["last_map"][:, 0]})
        arrays = zip(*(views[name].unbind(1) for name in ("maps", "last_map", "crops_xyxy")), strict=True)
        return [(_crop(whole._replace(maps=maps, last_map=last_map), crops), crops) for maps, last_map, crops in arrays]

    def _join(self, samples: Sequence[Sample], features: dict[str, Tensor]) -> Clip:
        if DETECTIONS in self.manifest.products:
            detections = self._read(DETECTIONS, samples, ("boxes_xyxy", "scores", "classes", "frame_seconds"))
        else:
            detections = no_detections(*features["maps"].shape[:2])
        frame_size = torch.tensor(self.frame_size(samples[0].video_id), dtype=torch.float32).expand(len(samples), 2)
        return Clip(**detections | features, frame_size=frame_size)

    def _read(self, kind: str, samples: Sequence[Sample], names: Sequence[str]) -> dict[str, Tensor]:
        entry = self._standings[samples[0].video_id].entries[kind]
        row_of = {sample_id: row for row, sample_id in enumerate(entry.record.sample_ids)}
        rows = np.array([row_of[sample.id] for sample in samples])
        span = slice(int(rows.min()), int(rows.max()) + 1)
        picks = slice(None) if (np.diff(rows) == 1).all() else rows - span.start
        arrays = {name: entry.read(name, span)[picks] for name in names}
        for sample, seconds in zip(samples, arrays["frame_seconds"], strict=True):
            cutoff = sample.cutoff_seconds(self.manifest.gap_seconds)
            if not seconds.max() <= cutoff + TIME_TOLERANCE_SECONDS:
                raise InputError(
                    f"{entry.path}: {sample.id} has a frame at {seconds.max():g} s, past its cut-off at {cutoff:g} s. "
                    "Delete that folder and extract again."
                )
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _crop(clips: Clip, crops_xyxy: Tensor) -> Clip:
    """Moves the boxes into the crops. Those left outside become padding."""
    sizes = crops_xyxy[:, 2:] - crops_xyxy[:, :2]
    origins, limits = (each.repeat(1, 2)[:, None, None] for each in (crops_xyxy[:, :2], sizes))
    moved = (clips.boxes_xyxy - origins).clamp(min=0).minimum(limits)
    boxes, scores, classes = (each.flatten(0, 1) for each in (moved, clips.scores * has_area(moved), clips.classes))
    found = Detections.best_of(boxes, scores, classes, scores.shape[1])
    columns = {name: rows.unflatten(0, moved.shape[:2]) for name, rows in found.as_columns().items()}
    return clips._replace(frame_size=sizes.flip(1), **columns)


def no_detections(clips: int, steps: int) -> dict[str, Tensor]:
    """Padding alone, for features that were extracted without a detector."""
    scores = torch.zeros(clips, steps, 1)
    return {"boxes_xyxy": torch.zeros(*scores.shape, 4), "scores": scores, "classes": scores.int() - 1}
