"""Which of a job's entries are current, and who may write them."""

import contextlib
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from naopipe.annotations.files import discard
from naopipe.pipeline.store.entries import Entry
from naopipe.pipeline.store.records import Source
from naopipe.pipeline.store.root import Product, Store


@dataclass(frozen=True)
class Ledger:
    store: Store
    products: Mapping[str, Product]
    """By kind."""
    cutoff_seconds: Mapping[str, Mapping[str, float]]
    """What is asked for, by video and sample."""
    files: Callable[[str, str], Mapping[str, Path]]
    """For a kind and a video, the files at hand that its entry is made from, by role."""
    labels: Callable[[str, str], str]
    """For a kind and a video, the digest of the labels that its entry must be made from."""

    def sources(self, kind: str, video_id: str) -> dict[str, Source]:
        return {role: Source.at(path) for role, path in self.files(kind, video_id).items()}

    def stale_kinds(self, video_id: str) -> list[str]:
        return [kind for kind in self.products if not self._current_entry(kind, video_id)]

    def has_entries(self, video_id: str) -> bool:
        return all((product.path / video_id).exists() for product in self.products.values())

    @contextlib.contextmanager
    def holding(self, video_id: str) -> Iterator[None]:
        """Be the video's one writer, and clear away what a killed one left."""
        with contextlib.ExitStack() as locks:
            for kind in sorted(self.products):  # in one order, since jobs can share some kinds and not others
                locks.enter_context(self.store.lock(f"{kind}-{video_id}"))
                shutil.rmtree(self.store.scratch(kind, video_id), ignore_errors=True)
            yield

    @contextlib.contextmanager
    def attempt(self, video_id: str) -> Iterator[int]:
        """For the video's holder. Yields how many processes in a row have died while they worked on it."""
        tally = self._tally(video_id)
        tally.parent.mkdir(exist_ok=True)
        try:
            with tally.open("ab", buffering=0) as file:
                file.write(b"|")
            yield tally.stat().st_size - 1
        finally:
            tally.unlink(missing_ok=True)

    def restamp(self, video_id: str) -> None:
        """For the holder of a video that is done."""
        discard(self._tally(video_id))
        for kind in self.products:
            if entry := self._current_entry(kind, video_id):
                entry.restamp(self.sources(kind, video_id))

    def _tally(self, video_id: str) -> Path:
        return self.store.scratch(f"attempts-{min(self.products)}", video_id)

    def _current_entry(self, kind: str, video_id: str) -> Entry | None:
        entry = self.products[kind].sound_entry(video_id)
        if (
            entry
            and entry.record.covers(self.cutoff_seconds[video_id])
            and entry.record.labels == self.labels(kind, video_id)
        ):
            return entry if entry.record.is_from(self.sources(kind, video_id)) else None
        return None
