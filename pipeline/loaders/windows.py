"""A store's sliding windows, or imported rows, as a torch Dataset."""

import bisect
import itertools
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from naopipe.annotations.errors import InputError
from naopipe.pipeline.store.catalogue import choose_features
from naopipe.pipeline.store.kinds import WINDOW_DETECTIONS, WINDOWS
from naopipe.pipeline.store.root import Store


class WindowDataset(Dataset[dict[str, Tensor]]):
    """Every stored window of every video, as a torch Dataset of tensors by name. docs/extraction.md lists them.

    Args:
        store: The store's folder.
        features: The extraction's or import's name, or a part of it, if the store holds several.
    """

    def __init__(self, store: str | Path, features: str | None = None) -> None:
        self.manifest = choose_features(Store(Path(store)), features, kinds=(WINDOWS,))
        statuses = self.manifest.usable_statuses()
        self._entries = {video_id: each.entries for video_id, each in sorted(statuses.items()) if each.entries}
        counts = {video_id: entries[WINDOWS].row_count for video_id, entries in self._entries.items()}
        self.video_ids = [video_id for video_id, count in counts.items() if count]
        self._starts = list(itertools.accumulate(map(counts.__getitem__, self.video_ids), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, position: int) -> dict[str, Tensor]:
        video_id, row = self.locate(position)
        return {name: rows[0] for name, rows in self.read(video_id, slice(row, row + 1)).items()}

    def locate(self, position: int) -> tuple[str, int]:
        """An item's video, and its row there."""
        position = range(len(self))[position]
        video = bisect.bisect_right(self._starts, position) - 1
        return self.video_ids[video], position - self._starts[video]

    def read(self, video_id: str, rows: slice = slice(None)) -> dict[str, Tensor]:
        """One video's rows, earliest first, in one read."""
        if video_id not in self._entries:
            raise InputError(f"{self.manifest.name} has no video {video_id!r}. `video_ids` lists them.")
        windows, detections = self._entries[video_id][WINDOWS], self._entries[video_id].get(WINDOW_DETECTIONS)
        arrays = {name: windows.read(name, rows) for name in windows.array_names}
        if detections and arrays:
            picks: slice | NDArray[np.intp] = slice(None)
            if detections.row_count != windows.row_count:  # a damaged frame cost windows whose last frames are sound
                rows, picks = (
                    slice(None),
                    detections.read("frame_seconds")[:, 0].searchsorted(arrays["frame_seconds"][:, -1]),
                )
            arrays = {name: detections.read(name, rows)[picks] for name in detections.array_names} | arrays
        return {name: torch.from_numpy(array) for name, array in arrays.items()}
