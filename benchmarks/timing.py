"""Timing and reporting, the same way for every benchmark."""

import os
import time
from collections.abc import Callable, Mapping

import torch


def seconds(work: Callable[[], object], *, warm_up: int = 0, repeats: int = 1) -> float:
    """The mean over the repeats, with the GPU's queue drained."""

    def run(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter() - start

    run(warm_up)
    return run(repeats) / repeats


def report(title: str, unit: str, rates: Mapping[str, float]) -> None:
    """The first rate is the peer's, and the ratios are to it."""
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    print(f"\n{title} ({len(os.sched_getaffinity(0))} cores{gpu}, torch {torch.__version__})")
    for name, rate in rates.items():
        print(f"  {name:<44}{rate:10.2f} {unit}{rate / next(iter(rates.values())):8.2f}x", flush=True)
