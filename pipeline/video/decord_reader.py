"""Decodes with decord, where the packet index shows that it is exact."""

import atexit
import contextlib
import importlib.util
import io
import itertools
import json
import math
import os
import subprocess
import sys
from collections.abc import Generator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from naopipe.annotations.errors import VideoError
from naopipe.pipeline.video import pyav_reader
from naopipe.pipeline.video.packet_table import PacketTable
from naopipe.pipeline.video.plan import Segment
from naopipe.pipeline.video.video_index import VideoIndex

_WORKER = Path(__file__).with_name("decord_worker.py")
_BATCH_BYTES = 200 * 2**20
_idle_workers: list[subprocess.Popen[bytes]] = []
os.register_at_fork(after_in_child=_idle_workers.clear)


def obstacle(index: VideoIndex) -> str | None:
    """Returns the reason why decord must not read the video of `index`, or None."""
    pts, picture = index.packet_pts[index.frame_positions], index.picture
    steps = np.diff(pts)
    obstacles = {
        "decord is not installed (it has wheels for x86-64 only)": not importlib.util.find_spec("decord"),
        f"decord is not used for this video, since {index.irregularity}": index.irregularity,
        "decord may choose another of the video streams": isinstance(index.source, PacketTable)
        and index.source.stream_count > 1,
        f"decord seeks to wrong frames in {index.codec}": index.codec not in ("h264", "vp9"),
        "decord returns frames from the future in open GOPs": not index.closed_gops,
        "decord counts the frames that an edit list hides": len(pts) < len(index.packet_pts),
        "decord is not known to be exact after a late start": pts[0] != 0 or index.frame_positions[0] != 0,
        "decord is not known to be exact on uneven timestamps": len(steps) and np.ptp(steps) > 1,
        "decord fails on a video of one frame": len(pts) == 1,
        "decord does not mirror frames": sum(picture.orientation) % 2 == 1,
        f"decord is not known to be exact on {picture.pixel_format}": picture.pixel_format
        not in ("yuv420p", "yuvj420p"),
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)


def read_segments(
    index: VideoIndex, segments: Sequence[Segment], threads: int, deadline_seconds: float
) -> Generator[Tensor]:
    """Yields the wanted frames in order: uint8, H x W x 3.

    Args:
        index: The video.
        segments: The plan.
        threads: How many decord may use.
        deadline_seconds: The longest wait for a batch of frames, after which decord's process is killed.
    """
    shape = (*index.size, 3)
    most = max(1, _BATCH_BYTES // math.prod(shape))
    batches = [
        segment.frame_indices[at : at + most].tolist()
        for segment in segments
        for at in range(0, len(segment.frame_indices), most)
    ]
    request = {
        "path": str(index.path),
        "threads": threads,
        "batches": batches,
        "frame_count": len(index.frame_seconds),
        "shape": shape,
        "deadline": math.ceil(deadline_seconds),
    }
    worker = _take_worker()
    assert worker.stdin and isinstance(worker.stdout, io.BufferedReader)
    try:
        worker.stdin.write(json.dumps(request).encode() + b"\n")
        worker.stdin.flush()
        for done in range(sum(map(len, batches))):
            if worker.stdout.readline().strip():
                # decord reads ahead, so its complaint may be of a picture that no wanted frame needs. PyAV can tell.
                _end(worker)
                yield from itertools.islice(pyav_reader.read_segments(index, segments, threads), done, None)
                return
            pixels = np.empty(shape, np.uint8)
            if worker.stdout.readinto(pixels.data) < pixels.size:
                raise VideoError(f"{index.path}: decord crashed or stalled. Try --decoder pyav.")
            yield torch.from_numpy(pixels)
    except BaseException:
        _end(worker)
        raise
    _idle_workers.append(worker)


def _take_worker() -> subprocess.Popen[bytes]:
    with contextlib.suppress(IndexError):
        while (worker := _idle_workers.pop()).poll() is not None:
            _end(worker)
        return worker
    return subprocess.Popen(
        [sys.executable, "-P", "-W", "ignore", _WORKER],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pipesize=1 << 20,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )


def _end(worker: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(BrokenPipeError), worker:  # leaving the block closes its pipes and waits for it
        worker.kill()


@atexit.register
def _end_idle_workers() -> None:
    while _idle_workers:
        _end(_idle_workers.pop())
