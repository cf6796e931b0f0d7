"""A job's manifest: the samples that it was asked for and the products that hold them."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from naopipe.annotations.errors import InputError
from naopipe.annotations.files import discard, write_text
from naopipe.annotations.samples import Reason, Sample, SampleTable, by_video
from naopipe.pipeline.store.entries import DamageError, Entry
from naopipe.pipeline.store.root import Product, Store

_FOLDER = "jobs"
_FILE = "manifest.json"


class State(StrEnum):
    STORED = "stored"
    FAILED = "failed"
    MISSING = "missing"
    PENDING = "pending"
    DAMAGED = "damaged"


# Why a sample that could be observed has no row.
_REASONS = {
    State.STORED: Reason.AFTER_VIDEO_END,
    State.FAILED: Reason.VIDEO_FAILED,
    State.DAMAGED: Reason.VIDEO_FAILED,
    State.MISSING: Reason.VIDEO_MISSING,
    State.PENDING: Reason.VIDEO_PENDING,
}


class Standing(NamedTuple):
    """How far one video has come."""

    state: State
    entries: dict[str, Entry]
    """By kind of product, if it is stored."""
    message: str = ""


@dataclass(frozen=True)
class Manifest:
    store: Store
    name: str
    description: str
    """The models and the gap, in words."""
    products: dict[str, str]
    """Names by kind."""
    table: SampleTable
    splits: list[str]
    gap_seconds: float
    missing_videos: list[str]
    unlabelled_videos: list[str] = field(default_factory=list)
    """Those that a job without annotations was given."""

    @classmethod
    def load(cls, store: Store, name: str) -> "Manifest":
        path = cls.folder(store, name) / _FILE
        try:
            fields = json.loads(path.read_bytes())
            return cls(store, name, **fields | {"table": SampleTable.from_json(fields["table"])})
        except (ValueError, KeyError, TypeError):
            raise DamageError(path, "it cannot be read", "Repeat the command that made it") from None

    @classmethod
    def product_names(cls, store: Store, name: str) -> list[str] | None:
        """Without building the sample table. None if the manifest is damaged."""
        try:
            return list(json.loads((cls.folder(store, name) / _FILE).read_bytes())["products"].values())
        except (ValueError, KeyError, TypeError, AttributeError):
            return None

    @staticmethod
    def folder(store: Store, name: str) -> Path:
        return store.path / _FOLDER / name

    @staticmethod
    def names(store: Store, prefix: str = "") -> list[str]:
        return sorted(path.parent.name for path in (store.path / _FOLDER).glob(f"{prefix}*/{_FILE}"))

    def save(self) -> None:
        names = ("description", "products", "splits", "gap_seconds", "missing_videos", "unlabelled_videos")
        fields: dict[str, Any] = {name: getattr(self, name) for name in names}
        write_text(self._folder / _FILE, json.dumps(fields | {"table": self.table.to_json()}))

    @cached_property
    def cutoff_seconds(self) -> dict[str, dict[str, float]]:
        unlabelled: dict[str, dict[str, float]] = {video_id: {} for video_id in self.unlabelled_videos}
        return observable_cutoffs(self.table, self.splits, self.gap_seconds) | unlabelled

    def mark_unfinished(self, video_id: str, error: str = "") -> None:
        """Until `mark_finished`, whatever is stored for the video is out of date and is not used."""
        write_text(self._marker(video_id), error)

    def mark_pending(self, video_id: str) -> None:
        """A video without entries is pending as it is, which spares a first run a flush to disk for each."""
        if any((self.store.path / name / video_id).exists() for name in self.products.values()):
            self.mark_unfinished(video_id)
        else:
            self.mark_finished(video_id)

    def mark_finished(self, video_id: str) -> None:
        discard(self._marker(video_id))

    def video_sizes(self) -> dict[str, tuple[int, int]]:
        """The height and width of each stored video. Imported features do not say."""
        return {
            video_id: (entry.record.height, entry.record.width)
            for video_id, standing in self.standings().items()
            for entry in standing.entries.values()
            if entry.record.height
        }

    def standings(self, *, verify: bool = False) -> dict[str, Standing]:
        missing = set(self.missing_videos)
        return {
            video_id: Standing(State.MISSING, {}) if video_id in missing else self._standing(video_id, verify)
            for video_id in self.cutoff_seconds
        }

    def usable_standings(self, video_ids: Collection[str] | None = None) -> dict[str, Standing]:
        """Refuses to go on while any of these videos, by default all, is damaged or still to be done."""
        standings = self.standings()
        for video_id in standings.keys() & (standings if video_ids is None else video_ids):
            state, _, message = standings[video_id]
            if state in (State.DAMAGED, State.PENDING):
                raise InputError(message or f"{video_id} is not extracted yet. Run `naopipe extract-features` again.")
        return standings

    def locate(self, split: str, standings: dict[str, Standing]) -> dict[Sample, int | Reason]:
        """For each sample of a split, its row in its video's entries, or the reason why it has none."""
        rows = {
            (video_id, sample_id): row
            for video_id, standing in standings.items()
            for entry in standing.entries.values()
            for row, sample_id in enumerate(entry.record.sample_ids)
        }

        def place(sample: Sample) -> int | Reason:
            if sample.cutoff_seconds(self.gap_seconds) < 0:
                return Reason.STARTS_TOO_EARLY
            return rows.get((sample.video_id, sample.id), _REASONS[standings[sample.video_id].state])

        return {sample: place(sample) for sample in self.table.split(split)}

    @property
    def _folder(self) -> Path:
        return self.folder(self.store, self.name)

    def _marker(self, video_id: str) -> Path:
        return self._folder / "unfinished" / f"{video_id}.txt"

    def _standing(self, video_id: str, verify: bool) -> Standing:
        try:
            error = self._marker(video_id).read_text()
        except FileNotFoundError:
            pass
        else:
            return Standing(State.FAILED if error else State.PENDING, {}, error)
        entries = {}
        for kind, name in self.products.items():
            try:
                entry = Product(self.store, name).entry(video_id)
                if entry and verify:
                    entry.verify()
            except DamageError as damage:
                return Standing(State.DAMAGED, {}, str(damage))
            if not entry or not entry.record.covers(self.cutoff_seconds[video_id]):
                return Standing(State.PENDING, {})
            entries[kind] = entry
        return Standing(State.STORED, entries)


def observable_cutoffs(table: SampleTable, splits: list[str], gap_seconds: float) -> dict[str, dict[str, float]]:
    """For each video that the splits need, the cut-off of each sample with something to observe, in time order.

    A video brings its samples of every split, so that working on one split never displaces another's rows.
    """
    observable = [sample for sample in table.samples if sample.cutoff_seconds(gap_seconds) >= 0]
    return {
        video_id: {sample.id: sample.cutoff_seconds(gap_seconds) for sample in samples}
        for video_id, samples in by_video(observable).items()
        if any(sample.split in splits for sample in samples)
    }
