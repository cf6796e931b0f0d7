"""The runs that a store knows of, wherever they lie, and the entries that each needs."""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from naopipe.annotations.digests import value_digest
from naopipe.annotations.files import discard, write_text
from naopipe.pipeline.store.root import Store

RUNS, RUN_INDEX = "runs", "run-index"
_PRODUCT = re.compile(r"\w+/[0-9a-f]{12}\b")
_MAX_HEADER_BYTES = 100 * 2**20  # safetensors' own limit


@dataclass(frozen=True)
class KnownRun:
    name: str
    """Its folder: relative for a run inside the store, and otherwise absolute."""
    needs: Mapping[str, list[str] | None] | None
    """By product, the versions of the entries that it reads, or None for any. None if its record is damaged."""
    id: str = ""
    """The digest of its settings and data, which it keeps when it is moved."""


def register_run(store: Store, folder: Path, run_id: str, needs: Mapping[str, Iterable[str]]) -> None:
    """Notes that the run in `folder` reads these versions of each product's entries, beside those it read before."""
    name, merged = name_of(store, folder), {product: set(versions) for product, versions in needs.items()}
    with store.lock(RUN_INDEX):
        for run in _registered(store):
            if run.id == run_id and (run.name == name or not is_present(store, run)):  # itself, or before it moved
                for product, versions in (run.needs or {}).items():
                    merged.setdefault(product, set()).update(versions or ())
                if run.name != name:
                    forget_run(store, run.name)
            elif run.name == name and Path(name).is_absolute():  # the run that lay here may have been renamed
                _write(store, replace(run, name=f"{name}@{run.id[:8]}"))
        _write(store, KnownRun(name, {product: sorted(own) for product, own in merged.items()}, run_id))


def forget_run(store: Store, name: str) -> None:
    discard(_file(store, name))


def known_runs(store: Store) -> list[KnownRun]:
    """The registered runs, and any others in the store's own `runs` folder.

    A run that is gone from the store's folder was deleted. One that is gone from elsewhere may have been moved, or lie
    on a disk that is not mounted, so it counts until it is forgotten.
    """
    runs = {run.name: run for run in _registered(store) if Path(run.name).is_absolute() or is_present(store, run)}
    for checkpoint in (store.path / RUNS).glob("**/last.safetensors"):
        name = checkpoint.parent.relative_to(store.path).as_posix()
        runs[name] = runs.get(name) or KnownRun(name, _products_in(checkpoint))
    return [runs[name] for name in sorted(runs)]


def is_present(store: Store, run: KnownRun) -> bool:
    return os.path.lexists(store.path / run.name)


def name_of(store: Store, folder: Path) -> str:
    """What the store calls the run in this folder."""
    folder, root = folder.resolve(), store.path.resolve()
    return (folder.relative_to(root) if folder.is_relative_to(root) else folder).as_posix()


def _write(store: Store, run: KnownRun) -> None:
    write_text(_file(store, run.name), json.dumps(vars(run)))


def _file(store: Store, name: str) -> Path:
    return store.path / RUN_INDEX / f"{value_digest(name)[:16]}.json"


def _registered(store: Store) -> list[KnownRun]:
    def read(path: Path) -> KnownRun:
        try:
            return KnownRun(**json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            return KnownRun(path.relative_to(store.path).as_posix(), None)

    return list(map(read, (store.path / RUN_INDEX).glob("*.json")))


def _products_in(checkpoint: Path) -> dict[str, None] | None:
    """A checkpoint's metadata names the products that it was trained on."""
    with contextlib.suppress(OSError, ValueError), checkpoint.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        return dict.fromkeys(_PRODUCT.findall(str(json.loads(file.read(min(length, _MAX_HEADER_BYTES))))))
    return None
