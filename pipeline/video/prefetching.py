"""Runs generators and functions in daemon threads, with bounded memory and a deadline."""

import contextlib
import queue
import threading
from collections.abc import Callable, Generator
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Prefetcher(Generic[Item]):
    """Runs the generator `items` in a thread, and keeps up to `depth` of its items ready."""

    def __init__(self, items: Generator[Item], depth: int) -> None:
        self._ready: queue.Queue[Item | Exception] = queue.Queue(depth)
        self._closed = threading.Event()
        # A daemon, so that a thread stuck inside a library cannot keep the program from ending.
        self._thread = threading.Thread(target=self._fill, args=(items,), daemon=True)
        self._thread.start()

    @classmethod
    def of(cls, work: Callable[[], Item]) -> "Prefetcher[Item]":
        """Starts `work` in a thread. Its result is the only item, and there is nothing to close."""
        return cls((work() for _ in range(1)), depth=2)

    def take(self, deadline_seconds: float | None) -> Item:
        """Returns the next item. Raises what the generator raised, or `TimeoutError` after `deadline_seconds`."""
        try:
            item = self._ready.get(timeout=deadline_seconds)
        except queue.Empty:
            raise TimeoutError from None
        if isinstance(item, Exception):
            raise item
        return item

    def finish(self, deadline_seconds: float) -> None:
        """Waits for the generator's end, once every item is taken: its last checks may still fail."""
        with contextlib.suppress(StopIteration):
            self.take(deadline_seconds)

    def close(self) -> None:
        """Stops the generator and drops the items that are ready."""
        self._closed.set()
        with contextlib.suppress(queue.Empty):  # makes room for a thread that waits to put an item
            while True:
                self._ready.get_nowait()
        self._thread.join(timeout=1)

    def _fill(self, items: Generator[Item]) -> None:
        try:
            with contextlib.closing(items):
                while not self._closed.is_set():
                    self._ready.put(next(items))
        except Exception as error:  # StopIteration too
            if not self._closed.is_set():
                self._ready.put(error)


def call_with_deadline(work: Callable[[], Item], deadline_seconds: float | None) -> Item:
    """Calls a function in a daemon thread, and returns its result or raises its error.

    Args:
        work: The function. If it hangs, its thread is left behind and cannot keep the program from ending.
        deadline_seconds: How long to wait before raising `TimeoutError`; None for no limit.
    """
    return Prefetcher.of(work).take(deadline_seconds)
