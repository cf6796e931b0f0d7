"""One video's part of a product: a zarr group whose arrays have one row for each sample."""

import contextlib
import json
import math
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import Crc32cCodec

from naopipe.annotations.digests import file_digest, value_digest
from naopipe.annotations.errors import InputError
from naopipe.annotations.files import flush_to_disk, write_text
from naopipe.pipeline.store.records import FileRecord, Record, Source
from naopipe.pipeline.store.shards import read_rows

Arrays = dict[str, NDArray[Any]]
GROUP_FILE = "zarr.json"
_DAMAGE_FILE = "damaged.txt"
_REMEDY = "Run `naopipe status --verify`, then repeat the command that made it"
_CHUNK_BYTES = 256 * 2**10
_SHARD_BYTES = 32 * 2**20


class DamageError(InputError):
    """Stored data is missing or does not match its checksum."""

    def __init__(self, path: Path, finding: object, remedy: str = _REMEDY) -> None:
        super().__init__(f"{path} is damaged: {finding}. {remedy}.")


def write_group(path: Path, attributes: Mapping[str, Any]) -> None:
    write_text(path / GROUP_FILE, json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}))


def read_attributes(path: Path) -> dict[str, Any]:
    """Read as plain JSON, which is many times faster than opening the group."""
    try:
        return dict(json.loads((path / GROUP_FILE).read_bytes())["attributes"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise DamageError(path, f"{GROUP_FILE} is missing or unreadable") from None


@dataclass(frozen=True)
class Entry:
    path: Path
    record: Record
    files: dict[str, FileRecord]

    @classmethod
    def open(cls, path: Path) -> "Entry":
        """Raises `DamageError` if the record is altered, or a file is absent or of the wrong length."""
        attributes = read_attributes(path)
        if attributes.pop("sha256", None) != value_digest(attributes):
            raise DamageError(path, f"{GROUP_FILE} does not match its checksum")
        if (path / _DAMAGE_FILE).exists():
            raise DamageError(path, (path / _DAMAGE_FILE).read_text())
        files = attributes.pop("files")
        entry = cls(path, Record(**attributes), files)
        entry._check_lengths()
        return entry

    @property
    def digest(self) -> str:
        """Changes when the rows do."""
        return value_digest([self.record.sample_ids, self.files])

    @property
    def array_names(self) -> list[str]:
        return sorted({name.partition("/")[0] for name in self.files})

    @property
    def row_count(self) -> int:
        return self.shape(self.array_names[0])[0] if self.files else 0

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._metadata(name)["shape"])

    def read(self, name: str, rows: slice = slice(None)) -> NDArray[Any]:
        """Neighbouring rows of one array, checked against their chunks' checksums."""
        metadata = self._metadata(name)
        try:
            return read_rows(self.path / name, metadata, rows)
        except (OSError, ValueError, OverflowError) as error:
            raise DamageError(self.path / name, error) from None

    def verify(self) -> None:
        """Read every byte. Damage is noted in the entry, so that the next run makes it again."""
        for name, file in self.files.items():
            if file_digest(self.path / name) != file["sha256"]:
                finding = f"{name} does not match its checksum"
                with contextlib.suppress(OSError):  # a read-only store can still be checked
                    write_text(self.path / _DAMAGE_FILE, finding)
                raise DamageError(self.path, finding)

    def restamp(self, sources: Mapping[str, Source]) -> None:
        """Remember the new times of sources that were touched or copied, to spare reading them again."""
        if any(source.stamp != self.record.sources[role]["stamp"] for role, source in sources.items()):
            self.record.sources.update({role: source.record() for role, source in sources.items()})
            with contextlib.suppress(OSError):  # a read-only store does without
                self.save_record()

    def save_record(self) -> None:
        attributes = vars(self.record) | {"files": self.files}
        write_group(self.path, attributes | {"sha256": value_digest(attributes)})

    def _metadata(self, name: str) -> dict[str, Any]:
        file = f"{name}/{GROUP_FILE}"
        if (
            file not in self.files
            or not (self.path / file).is_file()
            or file_digest(self.path / file) != self.files[file]["sha256"]
        ):
            raise DamageError(self.path, f"{file} is missing or does not match its checksum")
        return dict(json.loads((self.path / file).read_bytes()))

    def _check_lengths(self) -> None:
        for name, file in self.files.items():
            path = self.path / name
            if not path.is_file() or path.stat().st_size != file["bytes"]:
                raise DamageError(self.path, f"{name} is missing or has the wrong length")


class EntryWriter:
    """Builds an entry out of sight, a shard at a time, and puts it in place with a rename.

    The caller holds the video's lock. Leaving the `with` block removes whatever was not published.
    """

    def __init__(self, path: Path, scratch: Path, row_count: int) -> None:
        self._path, self._scratch, self._row_count = path, scratch, row_count
        self._staged = scratch / "new"
        self._arrays: dict[str, _ShardedArray] = {}

    def __enter__(self) -> "EntryWriter":
        self._staged.mkdir(parents=True)
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)

    def append(self, arrays: Arrays) -> None:
        for name, rows in arrays.items():
            if name not in self._arrays:
                self._arrays[name] = _ShardedArray(self._staged / name, self._row_count, rows)
            self._arrays[name].append(rows)

    def publish(self, record: Record) -> None:
        assert all(array.written == self._row_count for array in self._arrays.values())
        files: dict[str, FileRecord] = {}
        for path in sorted(self._staged.rglob("*")):
            flush_to_disk(path)
            if path.is_file():
                name = path.relative_to(self._staged).as_posix()
                files[name] = {"bytes": path.stat().st_size, "sha256": file_digest(path)}
        Entry(self._staged, record, files).save_record()
        flush_to_disk(self._staged)
        if self._path.exists():
            self._path.rename(self._scratch / "old")
        self._staged.rename(self._path)
        flush_to_disk(self._path.parent)


class _ShardedArray:
    """Collects rows until a shard is full, because writing part of one rewrites all of it."""

    def __init__(self, path: Path, row_count: int, like: NDArray[Any]) -> None:
        row_shape, row_bytes = like.shape[1:], like[0].nbytes
        chunk_rows = min(row_count, max(1, _CHUNK_BYTES // row_bytes))
        chunks_per_shard = min(math.ceil(row_count / chunk_rows), max(1, _SHARD_BYTES // (chunk_rows * row_bytes)))
        self._shard = np.empty((chunk_rows * chunks_per_shard, *row_shape), like.dtype)
        self._array = zarr.create_array(
            path,
            shape=(row_count, *row_shape),
            dtype=like.dtype,
            chunks=(chunk_rows, *row_shape),
            shards=self._shard.shape,
            compressors=[Crc32cCodec()],
            fill_value=np.nan if like.dtype.kind == "f" else None,
            chunk_key_encoding={"name": "default", "separator": "."},
            config={"write_empty_chunks": True},
        )
        self._held = self.written = 0

    def append(self, rows: NDArray[Any]) -> None:
        for row in rows:
            self._shard[self._held] = row
            self._held += 1
            end = self.written + self._held
            if self._held == len(self._shard) or end == self._array.shape[0]:
                self._array[self.written : end] = self._shard[: self._held]
                self._held, self.written = 0, end
