"""Handing videos, in their order, to whoever does them: this process or a cluster's workers."""

import contextvars
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Protocol

from rich.progress import MofNCompleteColumn

from naopipe.pipeline.runtime.progress import console, progress_bar

_MAX_VIDEOS_AT_ONCE = 1024
_RECOUNT_SECONDS = 5  # workers may join while every video under way is a long one


class Crew(Protocol):
    def load(self) -> None:
        """Raises `InputError` for weights that do not load completely."""

    def capacity(self) -> int:
        """How many videos it can work on at once, as of now."""

    def process(self, video_id: str) -> str | None:
        """Store one video. Returns the error, if it fails."""

    def stop(self) -> None:
        """Abandon the videos that are under way."""


def dispatch(title: str, rows: Mapping[str, int], crew: Crew) -> dict[str, str]:
    """Has the videos of `rows` processed, showing progress by their rows, and returns the errors by video."""
    errors: dict[str, str] = {}
    left = len(rows)
    with progress_bar(MofNCompleteColumn()) as progress:
        bar = progress.add_task(title, total=sum(rows.values()))

        def track(video_id: str, error: str | None) -> None:
            nonlocal left
            left -= 1
            progress.advance(bar, rows[video_id])
            if error:
                errors[video_id] = error
            if error or progress.disable:
                console.print(f"{video_id} {'failed' if error else 'stored'}, {left} to go")

        _keep_busy(crew, rows, track)
    return errors


def _keep_busy(crew: Crew, video_ids: Iterable[str], track: Callable[[str, str | None], None]) -> None:
    """A video is handed over only when there is room, so that the order holds however the crew changes."""
    waiting = deque(video_ids)
    running: dict[Future[str | None], str] = {}
    with ThreadPoolExecutor(_MAX_VIDEOS_AT_ONCE, "videos") as pool:
        try:
            while waiting or running:
                while waiting and len(running) < min(crew.capacity(), _MAX_VIDEOS_AT_ONCE):
                    video_id = waiting.popleft()
                    running[pool.submit(contextvars.copy_context().run, crew.process, video_id)] = video_id
                for future in wait(running, _RECOUNT_SECONDS, FIRST_COMPLETED).done:
                    track(running.pop(future), future.result())
        except BaseException:
            crew.stop()
            raise
