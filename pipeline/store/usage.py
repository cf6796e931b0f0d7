"""What takes up a store's disk, and who needs it."""

import contextlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from naopipe.annotations.files import is_scratch
from naopipe.pipeline.store.entries import GROUP_FILE
from naopipe.pipeline.store.manifests import Manifest
from naopipe.pipeline.store.root import Store

_KEY = re.compile(r"[0-9a-f]{12}")
_MAX_HEADER_BYTES = 100 * 2**20  # safetensors' own limit


@dataclass(frozen=True)
class ProductUsage:
    name: str
    videos: int
    bytes: int
    jobs: list[str]
    runs: list[str]
    """Of those in the store."""

    @property
    def is_used(self) -> bool:
        return bool(self.jobs or self.runs)


@dataclass(frozen=True)
class Usage:
    products: list[ProductUsage]
    leftovers: dict[Path, int]
    """The bytes of what killed commands were writing, and of what running ones are."""
    folders: dict[str, int]
    """The bytes of the labels, the runs and the manifests."""
    unreadable: list[str]
    """The jobs and runs whose files do not tell which products they need."""


def read_usage(store: Store) -> Usage:
    jobs = {name: Manifest.product_names(store, name) for name in Manifest.names(store)}
    runs = {path.relative_to(store.path).as_posix(): _header(path) for path in store.path.glob("runs/**/*.safetensors")}

    def usage(path: Path) -> ProductUsage:
        name = path.relative_to(store.path).as_posix()
        return ProductUsage(
            name,
            sum(each.is_dir() for each in path.iterdir()),
            _bytes_below(path),
            [job for job, products in jobs.items() if name in (products or ())],
            sorted({str(Path(file).parent) for file, header in runs.items() if name in (header or "")}),
        )

    products = _product_folders(store)
    folders = [store.path / name for name in ("annotations", "runs", "jobs")]
    # Inside an entry nothing is ever half written but its record.
    places = [store.path.glob(".*"), *(each.rglob(".*") for each in folders)]
    places += [product.glob(pattern) for product in products for pattern in (".*", "*/.*")]
    leftovers = [*store.staging.glob("*"), *(path for paths in places for path in paths if is_scratch(path))]
    return Usage(
        list(map(usage, products)),
        {path: _bytes_below(path) for path in sorted(leftovers)},
        {folder.name: _bytes_below(folder) for folder in folders if folder.exists()},
        sorted(name for name, needs in [*jobs.items(), *runs.items()] if needs is None),
    )


def _product_folders(store: Store) -> list[Path]:
    kinds = [group.parent for group in store.path.glob(f"[!.]*/{GROUP_FILE}")]
    return sorted(path for kind in kinds for path in kind.iterdir() if _KEY.fullmatch(path.name) and path.is_dir())


def _header(checkpoint: Path) -> str | None:
    """A checkpoint's metadata names the products that it was trained on, wherever its model keeps them."""
    with contextlib.suppress(OSError, ValueError), checkpoint.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        return str(json.loads(file.read(min(length, _MAX_HEADER_BYTES))))
    return None


def _bytes_below(path: Path) -> int:
    files = [Path(folder, name) for folder, _, names in os.walk(path) for name in names] if path.is_dir() else [path]
    total = 0
    for file in files:
        with contextlib.suppress(FileNotFoundError):  # a running command has moved it
            total += file.lstat().st_size
    return total
