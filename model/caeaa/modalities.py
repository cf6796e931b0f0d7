"""CA-EAA's inputs: each kind of stored feature, as rows with times."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from naopipe.annotations.samples import TIME_TOLERANCE_SECONDS, Sample
from naopipe.model.caeaa import snippets
from naopipe.pipeline.extraction.sampling import step_ends
from naopipe.pipeline.loaders.clips import ClipDataset
from naopipe.pipeline.store.entries import read_attributes
from naopipe.pipeline.store.kinds import DETECTIONS, FEATURES, WINDOW_DETECTIONS, WINDOWS
from naopipe.pipeline.store.manifests import Manifest

SPAN_SECONDS = snippets.SPANNING_TICKS / snippets.RATE
_MEASURED_SAMPLES = 50
_MOST_CLASSES = 353  # for entries that do not say how many their detector has


class Rows(NamedTuple):
    seconds: NDArray[np.float64]
    """Of each row's last frame, ascending, and none past the sample's cut-off."""
    values: NDArray[np.float32]


class Modality(ABC):
    def __init__(self, name: str, manifest: Manifest, kind: str) -> None:
        self.name, self.manifest, self.kind = name, manifest, kind
        self.recipe = read_attributes(manifest.store.path / manifest.products[kind])

    @abstractmethod
    def rows(self, samples: Sequence[Sample]) -> list[Rows]:
        """Of neighbouring samples of one video."""

    def pooled(self, samples: Sequence[Sample]) -> torch.Tensor:
        """float16, N x 18 x D."""
        gap, pooled = self.manifest.gap_seconds, []
        for sample, (seconds, values) in zip(samples, self.rows(samples), strict=True):
            last_tick = snippets.ticks_of(sample.cutoff_seconds(gap))
            if self.recipe.get("format") == "rulstm":
                last_tick = snippets.published_last_tick(sample.start_seconds, gap)
            pooled.append(snippets.pool(snippets.ticks_of(seconds), values, last_tick))
        return torch.from_numpy(np.stack(pooled)).half()

    def measure(self, samples: Sequence[Sample]) -> dict[str, float]:
        """The medians, over evenly spread samples, of how far back the rows reach and how dense they are."""
        spans, rates = [], []
        for sample in samples[:: max(1, len(samples) // _MEASURED_SAMPLES)]:
            ((seconds, values),) = self.rows([sample])
            seconds = np.unique(seconds)
            spans.append(sample.cutoff_seconds(self.manifest.gap_seconds) - seconds[0] if len(seconds) else 0)
            rates.append((len(seconds) - 1) / np.ptp(seconds) if len(seconds) > 1 else 0)
        span, rate = (round(float(np.median(each)), 2) for each in (spans, rates))
        return {"width": values.shape[1], "span_seconds": span, "rows_per_second": rate}


class _Windows(Modality):
    """Sliding windows, their per-class detection scores, or imported rows."""

    def __init__(self, name: str, manifest: Manifest, kind: str) -> None:
        super().__init__(name, manifest, kind)
        self._standings = manifest.standings()

    def rows(self, samples: Sequence[Sample]) -> list[Rows]:
        entry = self._standings[samples[0].video_id].entries[self.kind]
        seconds = entry.read("frame_seconds").max(1)
        cutoffs = np.array([sample.cutoff_seconds(self.manifest.gap_seconds) for sample in samples])
        starts = seconds.searchsorted(cutoffs - SPAN_SECONDS - 2 / snippets.RATE)
        stops = seconds.searchsorted(cutoffs + TIME_TOLERANCE_SECONDS, "right")
        (name,) = {"class_scores", "pooled", "maps"}.intersection(entry.array_names)
        values = _vectors(entry.read(name, slice(first := int(starts.min()), int(stops.max()))), 1)
        return [
            Rows(seconds[start:stop], values[start - first : stop - first])
            for start, stop in zip(starts, stops, strict=True)
        ]


class _Clips(Modality):
    """NAOGAT's cache: a row for each step of the sample's own clip."""

    def rows(self, samples: Sequence[Sample]) -> list[Rows]:
        dataset, stride = self._dataset(samples[0].split), self.recipe["temporal_stride"]
        clips = dataset.read(samples)
        if self.kind == FEATURES:
            values = _vectors(clips.maps.numpy(), 2)
        else:
            count = dataset.detector_classes.get("class_count", _MOST_CLASSES)
            sums = clips.scores.new_zeros(*clips.scores.shape[:2], count)
            values = sums.scatter_add_(2, clips.classes.clamp(min=0).long(), clips.scores).numpy()
        seconds, padded = (step_ends(each.numpy(), stride) for each in (clips.frame_seconds, clips.padded))
        return [Rows(times[~early], rows[~early]) for times, rows, early in zip(seconds, values, padded, strict=True)]

    def _dataset(self, split: str) -> ClipDataset:
        if split not in self._datasets:
            self._datasets[split] = ClipDataset(self.manifest.store.path, split, self.manifest.name)
        return self._datasets[split]

    @functools.cached_property
    def _datasets(self) -> dict[str, ClipDataset]:
        return {}


def modalities_of(manifest: Manifest) -> list[Modality]:
    """An extraction gives `video`, and `objects` if it has detections. An import gives itself, by its name."""
    readers: dict[str, type[_Windows | _Clips]] = {
        WINDOWS: _Windows,
        WINDOW_DETECTIONS: _Windows,
        FEATURES: _Clips,
        DETECTIONS: _Clips,
    }
    modalities: list[Modality] = []
    for kind in filter(manifest.products.__contains__, readers):
        modality = readers[kind]("video" if kind in (WINDOWS, FEATURES) else "objects", manifest, kind)
        modality.name = modality.recipe.get("name", modality.name)
        modalities.append(modality)
    return modalities


def _vectors(values: NDArray[Any], row_axes: int) -> NDArray[np.float32]:
    """Maps are averaged over their cells."""
    means: NDArray[np.float32] = values.mean(tuple(range(row_axes, values.ndim - 1)), np.float32)
    return means
