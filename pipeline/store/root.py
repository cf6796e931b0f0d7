"""The store's folder and its products. docs/store.md describes the format."""

import contextlib
import fcntl
import os
import shutil
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from naopipe.annotations.digests import value_digest
from naopipe.annotations.errors import InputError
from naopipe.pipeline.store.entries import GROUP_FILE, DamageError, Entry, EntryWriter, read_attributes, write_group

FORMAT_VERSION = 1
_VERSION_ATTRIBUTE = "naopipe_format_version"
_MAX_ID_BYTES = 200


@dataclass(frozen=True)
class Store:
    path: Path

    def exists(self) -> bool:
        """Raises `InputError` if the path holds something that this release must not write into.

        From here on, and for as long as this object lives, the store is in use and cannot be pruned.
        """
        if found := self._check_format():
            descriptor = os.open(self.path / GROUP_FILE, os.O_RDONLY)
            weakref.finalize(self, os.close, descriptor)
            with contextlib.suppress(OSError):  # a file system without locks can still be read
                fcntl.flock(descriptor, fcntl.LOCK_SH)
        return found

    def require(self) -> None:
        if not self.exists():
            raise InputError(f"There is no store at {self.path}. Check --store, or run `naopipe extract-features`.")

    def require_writable(self) -> None:
        if not os.access(self._nearest_folder(), os.W_OK):
            raise InputError(f"{self._nearest_folder()} is read-only. Allow writing, or choose another --store.")

    def create(self) -> None:
        if not self.exists():
            write_group(self.path, {_VERSION_ATTRIBUTE: FORMAT_VERSION})
            self.require()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Refuses while the store is in use. Whoever comes meanwhile waits."""
        Store(self.path).require()
        self.require_writable()
        with (self.path / GROUP_FILE).open("r+b") as file:  # NFS locks only what is open for writing
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"A command or a Python program is using {self.path}. Wait for its end.") from None
            yield

    def video_ids(self) -> set[str]:
        """Of the videos that any product has an entry for."""
        return {path.parent.name for path in self.path.glob(f"*/*/*/{GROUP_FILE}")}

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._nearest_folder()).free

    def lock(self, name: str, *, blocking: bool = True) -> contextlib.AbstractContextManager[object]:
        """The system releases it when its holder dies, so a killed run leaves nothing to clear."""
        if not os.access(self.path, os.W_OK):  # nothing can be written, so there is nothing to guard
            return contextlib.nullcontext()
        return FileLock(self.path / ".locks" / name, blocking=blocking)

    @property
    def staging(self) -> Path:
        return self.path / ".staging"

    def scratch(self, kind: str, video_id: str) -> Path:
        """Where an entry is built. It belongs to whoever holds the video's lock."""
        return self.staging / f"{kind}-{video_id}"

    def label_file(self, dataset: str, split: str) -> Path:
        return self.path / "annotations" / f"{dataset}_nao_{split}.csv"

    def _nearest_folder(self) -> Path:
        path = self.path.absolute()
        return next(folder for folder in (path, *path.parents) if folder.exists())

    def _check_format(self) -> bool:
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


def check_video_id(video_id: str) -> None:
    """An id becomes a folder's name. It must stay inside its product, and leave room for prefixes."""
    if "/" in video_id or video_id.lower() in ("", ".", "..", GROUP_FILE) or len(os.fsencode(video_id)) > _MAX_ID_BYTES:
        raise InputError(
            f"{video_id!r} cannot name a video in the store. "
            f"Rename it, with up to {_MAX_ID_BYTES} bytes, no '/', and not {GROUP_FILE}."
        )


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
        check_video_id(video_id)
        return EntryWriter(self.path / video_id, self.store.scratch(self.path.parent.name, video_id), row_count)
