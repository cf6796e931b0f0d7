"""Deleting what nothing needs. Labels, corrections and runs are never touched."""

import contextlib
import shutil
from collections.abc import Collection
from pathlib import Path

from filelock import Timeout

from naopipe.annotations.errors import InputError
from naopipe.pipeline.store.manifests import Manifest
from naopipe.pipeline.store.root import Store
from naopipe.pipeline.store.usage import Usage, read_usage


def prune(path: Path, jobs: Collection[str] = (), *, dry_run: bool = False) -> dict[Path, int]:
    """Forgets the named jobs, then deletes the leftovers and the products that no job and no run in the store names.

    Returns the bytes of each product and leftover.
    """
    store = Store(path)
    if dry_run:
        store.require()
    with contextlib.nullcontext() if dry_run else store.alone():
        usage = read_usage(store)
        _check(store, usage, jobs)
        unused = [each for each in usage.products if not each.runs and set(each.jobs) <= set(jobs)]
        doomed = usage.leftovers | {path / each.name: each.bytes for each in unused}
        if dry_run:
            return doomed
        for each in usage.leftovers:
            try:
                # An entry under way is named like its lock, and a worker may have outlived its command.
                with store.lock(each.name, blocking=False) if each.is_dir() else contextlib.nullcontext():
                    _delete(each)
            except Timeout:
                raise InputError(f"A worker is still writing {each}. Wait for its end.") from None
        # Jobs go before their products, and each by a rename, so that a kill leaves nothing half there but leftovers.
        for each in (*(Manifest.folder(store, name) for name in set(jobs)), *(path / each.name for each in unused)):
            store.staging.mkdir(exist_ok=True)
            _delete(each.rename(store.scratch("pruned", each.name)))
    return doomed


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
                raise InputError(f"{store.path / run} was trained on {job}. Delete that run first.")
    if unreadable := [name for name in usage.unreadable if name not in jobs]:
        raise InputError(
            f"{unreadable[0]} in {store.path} is damaged, so nothing tells which products it needs. "
            "Repeat the command that made it, or remove it: a job with --job, a run by hand."
        )


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
