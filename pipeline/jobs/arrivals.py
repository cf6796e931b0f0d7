"""Telling the files that are still being copied from those that are complete."""

import time
from collections.abc import Iterable
from pathlib import Path

from naopipe.pipeline.store.records import Source


def still_arriving(paths: Iterable[Path], settle_seconds: float) -> set[Path]:
    """Watches the files that changed lately until they have been quiet for that long, and returns those that were not.

    Age goes by the time of the last change, which a copy cannot set back as it can the modification time.
    """
    if not settle_seconds:
        return set()
    before = {path: _look_at(path) for path in paths}
    newest_seconds = max((source.stamp[1] / 1e9 for source in before.values() if source), default=0)
    # A file server's clock may be ahead of this one.
    time.sleep(min(settle_seconds, max(0, newest_seconds + settle_seconds - time.time())))
    return {path for path, source in before.items() if not source or source != _look_at(path)}


def _look_at(path: Path) -> Source | None:
    try:
        return Source.at(path)
    except FileNotFoundError:  # renamed or withdrawn meanwhile
        return None
