"""torch.compile, kept only where it proves both right and faster on the machine at hand."""

import time
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from naopipe.pipeline.runtime.progress import console

Network = Callable[[Tensor], Sequence[Tensor]]
_TOLERANCE = 0.03  # of an output's norm: what half precision is allowed
_MAX_SHAPES = 4


class Compiled:
    """Compiles for the largest batch of each frame size. The smaller ones at a video's end run as they are."""

    def __init__(self, name: str, network: Network) -> None:
        self._name, self._plain = name, network
        self._chosen: dict[torch.Size, Network] = {}
        self._largest = self._repeats = 0

    def __call__(self, batch: Tensor) -> Sequence[Tensor]:
        self._repeats = self._repeats + 1 if len(batch) == self._largest else 0
        self._largest = max(self._largest, len(batch))
        if self._repeats and batch.shape not in self._chosen and len(self._chosen) < _MAX_SHAPES:
            self._chosen[batch.shape] = self._race(batch)
        return self._chosen.get(batch.shape, self._plain)(batch)

    def _race(self, batch: Tensor) -> Network:
        console.print(f"Compiling the {self._name}")
        compiled = torch.compile(self._plain, dynamic=False)
        try:
            pairs = zip(self._plain(batch), compiled(batch), strict=True)
            agrees = all((a.float() - b.float()).norm() <= _TOLERANCE * a.float().norm() for a, b in pairs)
            gain = _seconds(self._plain, batch) / _seconds(compiled, batch)
        except Exception as error:  # most often, there is no C++ compiler
            console.print(f"The {self._name} goes on uncompiled: {str(error).strip().splitlines()[0]}")
            return self._plain
        if not agrees or gain < 1:
            console.print(f"The {self._name} goes on uncompiled, which is {'faster' if agrees else 'more exact'}.")
            return self._plain
        console.print(f"The {self._name} runs {gain:.2f}x as fast.")
        return compiled


def _seconds(network: Network, batch: Tensor) -> float:
    """The best of three."""

    def once() -> float:
        start = time.perf_counter()
        network(batch)[-1].sum().item()  # waits for the device
        return time.perf_counter() - start

    return min(once() for _ in range(3))
