"""Batches from the store, by bulk reads, which are many times faster than those of single rows.

A split that fits its share of memory is read once and kept. A larger one is streamed: each epoch shuffles
its blocks, fills a window with them while the last window is in use, and shuffles the rows of that window.
"""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from naopipe.annotations.samples import Sample

Columns = Sequence[Tensor]
"""Tensors with a row for each sample."""

_BLOCK_ROWS = 32
_READERS = 8
_STREAMED_WINDOW_BYTES = 4 * 2**30
_DEVICE_SHARE, _HOST_SHARE = 0.75, 0.5


def memory_for_batches(device: torch.device, processes: int = 1) -> int:
    """The bytes that data may take: on the GPU or in the host, whichever has more to spare."""
    return max(_device_bytes(device), _host_bytes() // processes)


class Batches:
    def __init__(
        self,
        samples: Sequence[Sample],
        read: Callable[[Sequence[Sample]], Columns],
        device: torch.device,
        memory_bytes: int,
    ) -> None:
        """`read` takes neighbouring samples of one video, and gives the same number of rows for each.

        Which rows meet in a batch depends on `memory_bytes`.
        """
        self._read, self._device = read, device
        videos = (list(group) for _, group in itertools.groupby(samples, key=lambda sample: sample.video_id))
        self._blocks = [
            video[start : start + _BLOCK_ROWS] for video in videos for start in range(0, len(video), _BLOCK_ROWS)
        ]
        self._example = read(samples[:1])
        self._rows_per_sample = len(self._example[0])
        self.count = self._rows_per_sample * len(samples)
        sample_bytes = sum(column.nbytes for column in self._example)
        self.resident_bytes = 0
        self._resident: Columns | None = None
        if sample_bytes * len(samples) <= memory_bytes:
            self.resident_bytes = sample_bytes * len(samples)
            self._home = device if self.resident_bytes <= _device_bytes(device) else torch.device("cpu")
            self._resident = self._load(self._blocks)
        else:
            # Three windows are alive as one takes over from another and a third begins to load.
            window_bytes = min(memory_bytes // 3, _STREAMED_WINDOW_BYTES)
            self._home, self._window_blocks = torch.device("cpu"), max(1, window_bytes // (sample_bytes * _BLOCK_ROWS))

    def __call__(self, batch_size: int, shuffle: np.random.Generator | None = None) -> Iterator[Columns]:
        """Every row once, on the device; in the order of the samples unless `shuffle` is given."""
        left_over: Columns = []
        for window in [self._resident] if self._resident else self._windows(shuffle):
            rows = len(window[0])
            order = torch.from_numpy(shuffle.permutation(rows) if shuffle else np.arange(rows)).to(self._home)
            held = len(left_over[0]) if left_over else 0
            for picks in order.tensor_split(list(range(batch_size - held, rows, batch_size))):
                batch = [self._gather(column, picks) for column in window]
                if left_over:
                    batch = [torch.cat(pair) for pair in zip(left_over, batch, strict=True)]
                left_over = batch if len(batch[0]) < batch_size else []
                if not left_over:
                    yield batch
        if left_over:
            yield left_over

    def _gather(self, column: Tensor, picks: Tensor) -> Tensor:
        if self._home == self._device:
            return torch.index_select(column, 0, picks, out=_empty(column, len(picks), self._home))
        pinned = torch.empty((len(picks), *column.shape[1:]), dtype=column.dtype, pin_memory=True)
        return torch.index_select(column, 0, picks, out=pinned).to(self._device, non_blocking=True)

    def _windows(self, shuffle: np.random.Generator | None) -> Iterator[Columns]:
        order = shuffle.permutation(len(self._blocks)) if shuffle else range(len(self._blocks))
        blocks = [self._blocks[number] for number in order]
        shares = [blocks[start : start + self._window_blocks] for start in range(0, len(blocks), self._window_blocks)]
        with ThreadPoolExecutor(1) as ahead:
            coming = ahead.submit(self._load, shares[0])
            for share in shares[1:]:
                window = coming.result()
                coming = ahead.submit(self._load, share)
                yield window
            yield coming.result()

    def _load(self, blocks: Sequence[Sequence[Sample]]) -> Columns:
        *starts, rows = itertools.accumulate((self._rows_per_sample * len(block) for block in blocks), initial=0)
        window = [_empty(column, rows, self._home) for column in self._example]

        def fill(start: int, block: Sequence[Sample]) -> None:
            for column, part in zip(window, self._read(block), strict=True):
                column[start : start + len(part)] = part

        with ThreadPoolExecutor(_READERS) as readers:
            list(readers.map(fill, starts, blocks))
        return window


def _empty(like: Tensor, rows: int, device: torch.device) -> Tensor:
    """NumPy asks for huge pages. With torch's small ones, page faults take longer than the reading does."""
    if device.type == "cpu":
        return torch.from_numpy(np.empty((rows, *like.shape[1:]), like.numpy().dtype))
    return like.new_empty((rows, *like.shape[1:]), device=device)


def _device_bytes(device: torch.device) -> int:
    return int(_DEVICE_SHARE * torch.cuda.mem_get_info(device)[0]) if device.type == "cuda" else 0


def _host_bytes() -> int:
    """A container or a SLURM job may have less than the machine."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    membership = Path("/proc/self/cgroup")
    if membership.exists():
        group = Path("/sys/fs/cgroup" + membership.read_text().strip().rpartition(":")[2])
        files = [folder / "memory.max" for folder in (group, *group.parents)]
        limits += [int(text) for file in files if file.is_file() and (text := file.read_text().strip()).isdigit()]
    return int(_HOST_SHARE * min(limits))
