"""The store's sample tables, side by side, each under the digest of its content. None is ever replaced."""

import functools
import hashlib
from pathlib import Path

import msgspec

from naopipe.annotations.files import write_text
from naopipe.annotations.samples import SampleTable
from naopipe.pipeline.store.root import Store

TABLES = "tables"


def save_table(store: Store, table: SampleTable) -> str:
    """Returns the digest by which `read_table` finds it."""
    write_text(_path(store, table.digest), table.as_json)
    return table.digest


def read_table(store: Store, digest: str) -> SampleTable:
    """Raises `OSError` or `ValueError` if it is missing or damaged."""
    path = _path(store, digest)
    return _read(path, path.stat().st_mtime_ns)


def _path(store: Store, digest: str) -> Path:
    return store.path / TABLES / f"{digest}.json"


@functools.lru_cache(maxsize=2)  # most jobs of a store share one table
def _read(path: Path, _version: int) -> SampleTable:
    content = path.read_bytes()
    if not hashlib.sha256(content).hexdigest().startswith(path.stem):
        raise ValueError(f"{path} does not match its checksum")
    return msgspec.json.decode(content, type=SampleTable)
