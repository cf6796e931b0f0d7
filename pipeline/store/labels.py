"""The store's label files: the latest of each split under its documented name, and every earlier one by content."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from naopipe.annotations.digests import file_digest
from naopipe.annotations.errors import InputError
from naopipe.annotations.files import replacing
from naopipe.annotations.samples import TRAIN, VALIDATION
from naopipe.pipeline.store.root import Store

LABELS = "annotations"


def label_file(store: Store, dataset: str, split: str) -> Path:
    """The latest curated labels of a split."""
    return store.path / LABELS / f"{dataset}_nao_{split}.csv"


def curated_files(store: Store, dataset: str) -> list[Path]:
    """The latest label files that the store has for a data set."""
    return [path for split in (TRAIN, VALIDATION) if (path := label_file(store, dataset, split)).is_file()]


def all_curated_files(store: Store) -> list[Path]:
    return [path for path in sorted((store.path / LABELS).glob("*_nao_*.csv")) if not path.name.startswith("edited-")]


def require_curated_files(store: Store, splits: Sequence[str] = ()) -> list[Path]:
    """The latest label files of these splits, by default of all. Of several data sets, the first by name is taken."""
    datasets = sorted({path.name.partition("_nao_")[0] for path in all_curated_files(store)})
    dataset = datasets[0] if datasets else "*"
    paths = [label_file(store, dataset, split) for split in splits] or curated_files(store, dataset)
    if absent := [path for path in paths or [label_file(store, dataset, "*")] if not path.is_file()]:
        raise InputError(f"There is no {absent[0]}. Check --store and --split, or run `naopipe curate-ek100`.")
    return paths


def keep_label_set(path: Path) -> Path:
    """Copies a label file and its JSON twin to `sets/<digest>/`, where no later curation changes them."""
    twin = path.with_suffix(".json")
    files = [each for each in (twin, path) if each.is_file()]  # the CSV last, since it marks the set as whole
    folder = path.parent / "sets" / "".join(file_digest(each)[:6] for each in files)
    for file in files:
        if not (folder / file.name).exists():
            with replacing(folder / file.name) as scratch:
                shutil.copyfile(file, scratch)
    return folder / path.name


def kept_label_sets(store: Store) -> list[Path]:
    """Every label file that curation has written, the oldest first."""
    return sorted((store.path / LABELS).glob("sets/*/*.csv"), key=lambda path: path.stat().st_mtime_ns)
