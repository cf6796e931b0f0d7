"""What a video's entry says about itself: where it came from, what its rows are, and how it was made."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypedDict

from naopipe.annotations.digests import file_digest


class FileRecord(TypedDict):
    bytes: int
    sha256: str


class SourceRecord(FileRecord):
    name: str
    stamp: list[int]
    """Modification and change times. While they hold, the file need not be read to know its digest."""


@dataclass(frozen=True)
class Source:
    """An input file as it is now."""

    path: Path
    bytes: int
    stamp: list[int]

    @classmethod
    def at(cls, path: Path) -> Self:
        stat = path.stat()
        return cls(path, stat.st_size, [stat.st_mtime_ns, stat.st_ctime_ns])

    def matches(self, record: SourceRecord) -> bool:
        """A file that was only touched or copied still matches."""
        return self.bytes == record["bytes"] and (self.stamp == record["stamp"] or self.sha256 == record["sha256"])

    @property
    def sha256(self) -> str:
        return _digest(self.path, self.bytes, *self.stamp)

    def record(self) -> SourceRecord:
        return {"name": self.path.name, "bytes": self.bytes, "stamp": self.stamp, "sha256": self.sha256}


@functools.cache
def _digest(path: Path, *_version: int) -> str:
    return file_digest(path)


@dataclass(frozen=True)
class Record:
    sources: dict[str, SourceRecord]
    """By role: `video`, and any file of precomputed detections."""
    sample_ids: list[str]
    """One for each row."""
    cutoff_seconds: dict[str, float]
    """Of every sample that was asked for, including those that lie after the video's end and have no row."""
    height: int
    width: int
    frame_count: int
    duration_seconds: float
    made_with: dict[str, Any]
    """Decoder, device, precision, batch size and what the models say of themselves."""
    labels: str = ""
    """A digest of the labels that shaped the rows; empty for the products that no label touches."""

    def covers(self, cutoff_seconds: Mapping[str, float]) -> bool:
        return cutoff_seconds.items() <= self.cutoff_seconds.items()

    def is_from(self, sources: Mapping[str, Source]) -> bool:
        """Once the video itself is no longer at hand, its other files may be gone as well."""
        complete = sources.keys() == self.sources.keys() or "video" not in sources
        return complete and all(
            role in self.sources and each.matches(self.sources[role]) for role, each in sources.items()
        )
