"""Running the models in one thread, on batches that fill from every clip and video under way."""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from naopipe.pipeline.runtime.progress import console
from naopipe.pipeline.runtime.stopwatch import Stopwatch

Output = dict[str, NDArray[Any]]
"""A model's results for one input."""
_LINGER_SECONDS = 0.05


@dataclass(frozen=True)
class Model:
    """Inputs share a batch if their models are equal and their shapes are."""

    stage: str
    batch_size: int
    function: Callable[..., dict[str, Tensor]]
    """Takes `arguments`, the stacked pixels and their times, and gives tensors with a row for each input."""
    arguments: tuple[Hashable, ...] = ()


@dataclass(frozen=True, eq=False)
class Ticket:
    model: Model
    pixels: list[Tensor]
    """The input, until it has run."""
    seconds: ArrayLike
    """Or whatever other numbers the model needs with the pixels."""
    stopwatch: Stopwatch
    future: Future[Output] = field(default_factory=Future)


class Batcher:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "models")
        self._lock = threading.Lock()
        self._filling: dict[Hashable, list[Ticket]] = defaultdict(list)
        self._limits: dict[str, int] = {}  # of the stages that have run out of memory
        self._passes = 0

    @contextlib.contextmanager
    def feeding(self) -> Iterator[None]:
        """Around a video's pass, so that the others know that more inputs may come."""
        with self._lock:
            self._passes += 1
        try:
            yield
        finally:
            with self._lock:
                self._passes -= 1
                if not self._passes:  # only failed videos' inputs can be left
                    self._filling.clear()

    def batch_size(self, model: Model) -> int:
        return min(model.batch_size, self._limits.get(model.stage, model.batch_size))

    def submit(self, model: Model, pixels: Tensor, seconds: ArrayLike, stopwatch: Stopwatch) -> Ticket:
        ticket, key = Ticket(model, [pixels], seconds, stopwatch), (model, pixels.shape)
        with self._lock:
            self._filling[key].append(ticket)
            if len(self._filling[key]) >= self.batch_size(model):
                self._thread.submit(self._run, self._filling.pop(key))
        return ticket

    def result(self, ticket: Ticket) -> Output:
        """A batch that is not full runs once the other videos have had a moment to fill it."""
        if not wait([ticket.future], _LINGER_SECONDS if self._passes > 1 else 0).done:
            self._thread.submit(self._run_unfilled, ticket)
        return ticket.future.result()

    def _run_unfilled(self, ticket: Ticket) -> None:
        """In the models' thread, so the batch goes on filling for as long as that has other work."""
        with self._lock:
            key = next((key for key, batch in self._filling.items() if ticket in batch), None)
            batch = self._filling.pop(key, [])
        if batch:
            self._run(batch)

    def _run(self, batch: list[Ticket]) -> None:
        """A batch that fails is run again in halves. That frees memory, or leaves the bad input to fail alone."""
        model = batch[0].model
        if len(batch) <= self.batch_size(model):
            try:
                return _compute(batch)
            except BaseException as error:
                if len(batch) == 1:
                    return batch[0].future.set_exception(error)
                if _is_out_of_memory(error):
                    self._limits[model.stage] = len(batch) // 2
                    console.print(f"Out of memory: the {model.stage} goes on in batches of {len(batch) // 2}.")
        self._run(batch[: len(batch) // 2])  # outside the handler, whose traceback holds the memory
        return self._run(batch[len(batch) // 2 :])


@torch.inference_mode()
def _compute(batch: list[Ticket]) -> None:
    model, start = batch[0].model, time.perf_counter()
    pixels = torch.stack([ticket.pixels[0] for ticket in batch])
    seconds = torch.from_numpy(np.array([ticket.seconds for ticket in batch], np.float64))
    columns = {name: rows.cpu().numpy() for name, rows in model.function(*model.arguments, pixels, seconds).items()}
    outputs = [{name: rows[row] for name, rows in columns.items()} for row in range(len(batch))]
    share = (time.perf_counter() - start) / len(batch)
    for ticket, output in zip(batch, outputs, strict=True):
        ticket.pixels.clear()
        ticket.stopwatch.add(model.stage, share)
        ticket.future.set_result(output)


def _is_out_of_memory(error: BaseException) -> bool:
    """The CPU's allocator raises a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)
