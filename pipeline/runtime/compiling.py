"""Compiling a network with torch.compile, if that proves both correct and faster on this machine."""

import time
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from naopipe.pipeline.runtime.progress import console

Network = Callable[[Tensor], Sequence[Tensor]]
_TOLERANCE = 0.03  # of an output's norm: what half precision is allowed
_MAX_SHAPES = 4


class Compiled:
    """A network that is compiled once its largest batch repeats. The smaller batches at a video's end run eagerly."""

    def __init__(self, name: str, network: Network) -> None:
        self._name, self._eager = name, network
        self._by_shape: dict[torch.Size, Network] = {}
        self._largest = self._repeats = 0

    def __call__(self, batch: Tensor) -> Sequence[Tensor]:
        self._repeats = self._repeats + 1 if len(batch) == self._largest else 0
        self._largest = max(self._largest, len(batch))
        if self._repeats and batch.shape not in self._by_shape and len(self._by_shape) < _MAX_SHAPES:
            self._by_shape[batch.shape] = self._compile_if_better(batch)
        return self._by_shape.get(batch.shape, self._eager)(batch)

    def _compile_if_better(self, batch: Tensor) -> Network:
        """Returns the compiled network if it agrees with the eager one on `batch` and is faster, else the eager one."""
        console.print(f"Compiling the {self._name}")
        compiled = torch.compile(self._eager, dynamic=False)
        try:
            pairs = zip(self._eager(batch), compiled(batch), strict=True)
            agrees = all((a.float() - b.float()).norm() <= _TOLERANCE * a.float().norm() for a, b in pairs)
            gain = _seconds(self._eager, batch) / _seconds(compiled, batch)
        except Exception as error:  # most often, there is no C++ compiler
            console.print(f"The {self._name} goes on uncompiled: {str(error).strip().splitlines()[0]}")
            return self._eager
        if not agrees or gain < 1:
            console.print(f"The {self._name} goes on uncompiled, which is {'faster' if agrees else 'more exact'}.")
            return self._eager
        console.print(f"The {self._name} runs {gain:.2f}x as fast.")
        return compiled


def _seconds(network: Network, batch: Tensor) -> float:
    """Returns the shortest of three timings of the network on `batch`."""

    def once() -> float:
        start = time.perf_counter()
        network(batch)[-1].sum().item()  # waits for the device
        return time.perf_counter() - start

    return min(once() for _ in range(3))
