"""A store's sliding windows, or imported rows, as a torch Dataset."""

import bisect
import itertools
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import Dataset

from naopipe.annotations.errors import InputError
from naopipe.pipeline.store.catalogue import open_extraction
from naopipe.pipeline.store.kinds import WINDOWS
from naopipe.pipeline.store.root import Store


class WindowDataset(Dataset[dict[str, Tensor]]):
    """Every row of every stored video, as tensors by name. docs/store.md lists them."""

    def __init__(self, store: str | Path, features: str | None = None) -> None:
        self.manifest = open_extraction(Store(Path(store)), features, kinds=(WINDOWS,))
        standings = self.manifest.usable_standings()
        self._entries = {video_id: each.entries for video_id, each in sorted(standings.items()) if each.entries}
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
        # The windows' own times go last, and so replace those of the detections, which have only the last frame's.
        entries = sorted(self._entries[video_id].items(), key=lambda pair: pair[0] == WINDOWS)
        return {name: torch.from_numpy(entry.read(name, rows)) for _, entry in entries for name in entry.array_names}
