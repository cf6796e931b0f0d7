"""The store's folder and its products. docs/store.md describes the format."""

import contextlib
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from naopipe.annotations.errors import InputError
from naopipe.pipeline.digests import value_digest
from naopipe.pipeline.store.entries import GROUP_FILE, DamageError, Entry, EntryWriter, read_attributes, write_group

FORMAT_VERSION = 1
_VERSION_ATTRIBUTE = "naopipe_format_version"


@dataclass(frozen=True)
class Store:
    path: Path

    def exists(self) -> bool:
        """Raises `InputError` if the path holds something that this release must not write into."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"The store {self.path} is a file. Name a folder.")
        if not (self.path / GROUP_FILE).exists():
            return False
        version = read_attributes(self.path).get(_VERSION_ATTRIBUTE)
        if version is None:
            raise InputError(f"{self.path} is a zarr store that naopipe did not make. Name another folder.")
        if version != FORMAT_VERSION:
            raise InputError(f"{self.path} has format {version}; this release reads {FORMAT_VERSION}. Upgrade naopipe.")
        return True

    def require(self) -> None:
        if not self.exists():
            raise InputError(f"There is no store at {self.path}. Check --store, or run `naopipe extract-features`.")

    def create(self) -> None:
        if not self.exists():
            write_group(self.path, {_VERSION_ATTRIBUTE: FORMAT_VERSION})

    def video_ids(self) -> set[str]:
        """Of the videos that any product has an entry for."""
        return {path.parent.name for path in self.path.glob(f"*/*/*/{GROUP_FILE}")}

    def free_bytes(self) -> int:
        path = self.path.absolute()
        return shutil.disk_usage(next(folder for folder in (path, *path.parents) if folder.exists())).free

    def lock(self, name: str) -> contextlib.AbstractContextManager[object]:
        """The system releases it when its holder dies, so a killed run leaves nothing to clear."""
        if not os.access(self.path, os.W_OK):  # nothing can be written, so there is nothing to guard
            return contextlib.nullcontext()
        return FileLock(self.path / ".locks" / name)

    def scratch(self, kind: str, video_id: str) -> Path:
        """Where an entry is built. It belongs to whoever holds the video's lock."""
        return self.path / ".staging" / f"{kind}-{video_id}"

    def label_file(self, dataset: str, split: str) -> Path:
        return self.path / "annotations" / f"{dataset}_nao_{split}.csv"


@dataclass(frozen=True)
class Product:
    """One kind of result made in one way: a zarr group with an entry for each finished video."""

    store: Store
    name: str
    """`<kind>/<key>`, which is also its place in the store."""

    @classmethod
    def of(cls, store: Store, kind: str, recipe: Mapping[str, Any]) -> "Product":
        """`recipe` holds everything that decides the values, except the video and its samples."""
        return cls(store, f"{kind}/{value_digest(recipe)[:12]}")

    @property
    def path(self) -> Path:
        return self.store.path / self.name

    def create(self, recipe: Mapping[str, Any]) -> None:
        write_group(self.path.parent, {})
        write_group(self.path, recipe)

    def entry(self, video_id: str) -> Entry | None:
        """None if the video is not stored; raises `DamageError` if it is stored in part."""
        path = self.path / video_id
        return Entry.open(path) if path.exists() else None

    def sound_entry(self, video_id: str) -> Entry | None:
        """None also if the entry is damaged."""
        try:
            return self.entry(video_id)
        except DamageError:
            return None

    def writer(self, video_id: str, row_count: int) -> EntryWriter:
        return EntryWriter(self.path / video_id, self.store.scratch(self.path.parent.name, video_id), row_count)
