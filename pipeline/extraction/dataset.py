"""A store's extracted clips as a torch Dataset."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from naopipe.annotations.errors import InputError
from naopipe.annotations.samples import Reason, Sample
from naopipe.pipeline.digests import value_digest
from naopipe.pipeline.extraction.job import Extraction
from naopipe.pipeline.extraction.shapes import DETECTIONS, FEATURES
from naopipe.pipeline.store.manifests import Manifest, State
from naopipe.pipeline.store.root import Store
from naopipe.pipeline.video.index import TIME_TOLERANCE_SECONDS


class Clip(NamedTuple):
    """What a model may see of one sample: F frames in T steps, with Q detections a step. Batches add a dimension."""

    maps: Tensor
    """float16, T x 7 x 7 x 768."""
    last_map: Tensor
    """float16, 14 x 14 x 384: the last step before the final patch merging."""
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


def open_extraction(store: Store, name: str | None = None, gap_seconds: float | None = None) -> Manifest:
    """The store's extraction. `name` is one's name, or a part that only it has.

    Of several, those that hold no video or have another gap are passed over.
    """
    store.require()
    names = Manifest.names(store, Extraction.command)
    if not names:
        raise InputError(f"{store.path} holds no features. Run `naopipe extract-features` first.")
    named = [Manifest.load(store, each) for each in names if (name or "") in each]
    fitting = named
    if len(named) > 1:
        stored = [each for each in named if any(standing.entries for standing in each.standings().values())]
        fitting = [each for each in stored if gap_seconds in (None, each.gap_seconds)] or named
    if len(fitting) != 1:
        problem = f"{len(fitting)} sets of features" + (f" named like {name!r}" if name else "")
        listed = fitting or [Manifest.load(store, each) for each in names]
        choices = "".join(f"\n  {each.name}: {each.description}" for each in listed)
        raise InputError(f"{store.path} holds {problem}. Choose one with --features:{choices}")
    return fitting[0]


class ClipDataset(Dataset[Clip]):
    """The stored clips of one split. `samples[i]` has the labels of item i; `left_out` says why others have none."""

    def __init__(self, store: str | Path, split: str, features: str | None = None) -> None:
        self.manifest = open_extraction(Store(Path(store)), features)
        if split not in self.manifest.splits:
            raise InputError(f"{store} has no features of the split {split!r}. Extract them with --split {split}.")
        self._standings = self.manifest.standings()
        places = self.manifest.locate(split, self._standings)
        for video_id in {sample.video_id for sample in places} & self._standings.keys():
            state, _, message = self._standings[video_id]
            if state in (State.DAMAGED, State.PENDING):
                raise InputError(message or f"{video_id} is not extracted yet. Run `naopipe extract-features` again.")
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

    def read(self, samples: Sequence[Sample]) -> Clip:
        """Neighbouring samples of one video in one read, which is far faster than item by item."""
        video_id = samples[0].video_id
        features = self._read(FEATURES, samples, ("maps", "last_map", "padded", "frame_seconds"))
        detections = self._read(DETECTIONS, samples, ("boxes_xyxy", "scores", "classes", "frame_seconds"))
        frame_size = torch.tensor(self.frame_size(video_id), dtype=torch.float32).expand(len(samples), 2)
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
