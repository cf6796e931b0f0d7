"""Deleting what nothing needs. Labels, corrections and runs are never touched."""

import contextlib
import shlex
import shutil
from collections.abc import Collection
from pathlib import Path

from filelock import Timeout

from naopipe.annotations.errors import InputError
from naopipe.pipeline.store.manifests import Manifest
from naopipe.pipeline.store.root import Store
from naopipe.pipeline.store.run_index import forget_run, known_runs, name_of
from naopipe.pipeline.store.usage import Usage, read_usage


def prune(
    path: Path, jobs: Collection[str] = (), gone_runs: Collection[Path] = (), *, dry_run: bool = False
) -> dict[Path, int]:
    """Deletes leftovers, and the products and superseded entries that no job and no run needs.

    First, the named `jobs` are given up, and `gone_runs`, whose folders were deleted, are forgotten.
    Returns the bytes of each thing that goes.
    """
    store = Store(path)
    if dry_run:
        store.require()
    with contextlib.nullcontext() if dry_run else store.alone():
        forgotten = [_gone_run(store, folder) for folder in gone_runs]
        usage = read_usage(store, forgotten)
        _check(store, usage, jobs)
        unused = {
            path / each.name: each.bytes for each in usage.products if not each.runs and set(each.jobs) <= set(jobs)
        }
        unused |= {each.path: each.bytes for each in usage.superseded if not each.runs}
        doomed = usage.leftovers | unused
        if dry_run:
            return doomed
        for each in usage.leftovers:
            try:
                # An entry under way is named like its lock, and a worker may have outlived its command.
                with store.lock(each.name, blocking=False) if each.is_dir() else contextlib.nullcontext():
                    _delete(each)
            except Timeout:
                raise InputError(f"A worker is still writing {each}. Wait for its end.") from None
        for name in forgotten:
            forget_run(store, name)
        # Jobs go before their products, and each by a rename, so that a kill leaves nothing half there but leftovers.
        for each in (*(Manifest.folder(store, name) for name in set(jobs)), *unused):
            store.staging.mkdir(exist_ok=True)
            _delete(each.rename(store.scratch("pruned", each.name)))
    return doomed


def _gone_run(store: Store, folder: Path) -> str:
    names = [run.name for run in known_runs(store)]
    if (name := name_of(store, folder)) not in names:
        raise InputError(f"{store.path} knows no run at {folder}. It knows: {', '.join(names) or 'none'}.")
    if folder.exists():
        raise InputError(f"The run {folder} still exists. Delete it first.")
    return name


def _check(store: Store, usage: Usage, jobs: Collection[str]) -> None:
    names = Manifest.names(store)
    for job in jobs:
        if job not in names:
            raise InputError(f"{store.path} has no job {job!r}. It has: {', '.join(names) or 'none'}.")
        own = [each for each in usage.products if job in each.jobs]
        for run in sorted({run for each in own for run in each.runs}):
            # A run may share some products with this job, and have them from another that stays.
            read = [each for each in own if run in each.runs]
            if read == own or any(set(each.jobs) <= set(jobs) for each in read):
                raise InputError(f"{store.path / run} was trained on {job}. {_remedy(store, run)}")
    if unreadable := [name for name in usage.unreadable if name not in jobs]:
        raise InputError(
            f"{unreadable[0]} in {store.path} is damaged, so nothing tells which products it needs. "
            "Repeat the command that made it, or remove it: a job with --job, a run by hand."
        )


def _remedy(store: Store, run: str) -> str:
    if not Path(run).is_absolute():
        return "Delete that run first."
    option = f"--forget-run {shlex.quote(run)}"
    if (store.path / run).exists():
        return f"Delete that run first, and then add {option}."
    return f"That folder is gone. If the run was deleted, add {option}. If it was moved, evaluate it in its new place."


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
