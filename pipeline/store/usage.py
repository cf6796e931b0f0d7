"""What takes up a store's disk, and who needs it."""

import contextlib
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from naopipe.annotations.files import is_scratch
from naopipe.pipeline.store.entries import GROUP_FILE, SUPERSEDED
from naopipe.pipeline.store.labels import LABELS
from naopipe.pipeline.store.manifests import JOBS, Manifest
from naopipe.pipeline.store.root import Store
from naopipe.pipeline.store.run_index import RUN_INDEX, RUNS, known_runs
from naopipe.pipeline.store.tables import TABLES

_KEY = re.compile(r"[0-9a-f]{12}")


@dataclass(frozen=True)
class ProductUsage:
    name: str
    videos: int
    bytes: int
    jobs: list[str]
    runs: list[str]

    @property
    def is_used(self) -> bool:
        return bool(self.jobs or self.runs)


@dataclass(frozen=True)
class SupersededEntry:
    """An entry that a newer one has replaced."""

    path: Path
    bytes: int
    runs: list[str]


@dataclass(frozen=True)
class Usage:
    products: list[ProductUsage]
    superseded: list[SupersededEntry]
    leftovers: dict[Path, int]
    """The bytes of what killed commands were writing, and of what running ones are."""
    folders: dict[str, int]
    """The bytes of the labels, the runs, the manifests and the sample tables."""
    unreadable: list[str]
    """The jobs and runs whose files do not tell which products they need."""


def read_usage(store: Store, without_runs: Collection[str] = ()) -> Usage:
    """Measures the store, as if the runs that are named were forgotten."""
    jobs = {name: Manifest.product_names(store, name) for name in Manifest.names(store)}
    runs = {run.name: run.needs for run in known_runs(store) if run.name not in without_runs}

    def usage(path: Path) -> ProductUsage:
        name = path.relative_to(store.path).as_posix()
        return ProductUsage(
            name,
            sum(each.is_dir() for each in path.iterdir()),
            _bytes_below(path),
            [job for job, products in jobs.items() if name in (products or {}).values()],
            [run for run, needs in runs.items() if name in (needs or ())],
        )

    def superseded(path: Path) -> SupersededEntry:
        product = "/".join(path.parts[-4:-2])
        read = {run: needs[product] for run, needs in runs.items() if needs and product in needs}
        users = [run for run, versions in read.items() if versions is None or path.name in versions]
        return SupersededEntry(path, _bytes_below(path), users)

    products = _product_folders(store)
    folders = [store.path / name for name in (LABELS, RUNS, JOBS, TABLES)]
    # Inside an entry nothing is ever half written but its record.
    places = [store.path.glob(".*"), *(each.rglob(".*") for each in (*folders, store.path / RUN_INDEX))]
    places += [product.glob(pattern) for product in products for pattern in (".*", "*/.*")]
    leftovers = [*store.staging.glob("*"), *(path for paths in places for path in paths if is_scratch(path))]
    return Usage(
        list(map(usage, products)),
        list(map(superseded, sorted((store.path / SUPERSEDED).glob("*/*/*/*")))),
        {path: _bytes_below(path) for path in sorted(leftovers)},
        {folder.name: _bytes_below(folder) for folder in folders if folder.exists()},
        sorted(name for name, needs in [*jobs.items(), *runs.items()] if needs is None),
    )


def _product_folders(store: Store) -> list[Path]:
    kinds = [group.parent for group in store.path.glob(f"[!.]*/{GROUP_FILE}")]
    return sorted(path for kind in kinds for path in kind.iterdir() if _KEY.fullmatch(path.name) and path.is_dir())


def _bytes_below(path: Path) -> int:
    files = [Path(folder, name) for folder, _, names in os.walk(path) for name in names] if path.is_dir() else [path]
    total = 0
    for file in files:
        with contextlib.suppress(FileNotFoundError):  # a running command has moved it
            total += file.lstat().st_size
    return total
