"""Timing the stages of a video. They run side by side, so their seconds add up to more than the elapsed time."""

import contextlib
import threading
import time
from collections.abc import Iterator


class Stopwatch:
    """Adds up seconds by stage, from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seconds: dict[str, float] = {}

    def add(self, stage: str, seconds: float) -> None:
        """Adds `seconds` to a stage's total."""
        with self._lock:
            self._seconds[stage] = self._seconds.get(stage, 0) + seconds

    @contextlib.contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        """Adds the time that the block takes to a stage's total."""
        start = time.perf_counter()
        yield
        self.add(stage, time.perf_counter() - start)

    def read(self) -> dict[str, float]:
        """Returns each stage's seconds so far."""
        with self._lock:
            return {stage: round(seconds, 3) for stage, seconds in self._seconds.items()}
