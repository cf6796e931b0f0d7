"""Decodes a suspect video in a process of its own first, where a crash costs nothing else."""

import contextlib
import math
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from naopipe.annotations.numbered_images import holds_images
from naopipe.pipeline.video.containers import open_video
from naopipe.pipeline.video.errors import crashed
from naopipe.pipeline.video.index import read_index

_SCRIPT = f"import pathlib, sys; from {__name__} import decode; decode(pathlib.Path(sys.argv[1]), int(sys.argv[2]))"


def try_decoding(path: Path, deadline_seconds: float) -> None:
    """Raises `VideoError` if a decoder crashes or stalls. Ordinary errors are left for the real pass to report.

    Args:
        path: A video file, or a folder or tar of images.
        deadline_seconds: The longest wait for one frame.
    """
    command = [sys.executable, "-P", "-c", _SCRIPT, str(path), str(math.ceil(deadline_seconds))]
    if (status := subprocess.run(command, capture_output=True).returncode) < 0:
        raise crashed(path, -status)


def decode(path: Path, deadline_seconds: int) -> None:
    """Decodes the whole video at `path`. An alarm ends the process if a frame takes over `deadline_seconds`."""
    for _ in _decode_images(path) if holds_images(path) else _decode_stream(path, deadline_seconds):
        signal.alarm(deadline_seconds)


def _decode_stream(path: Path, deadline_seconds: int) -> Iterator[None]:
    signal.alarm(deadline_seconds)
    with open_video(path) as (container, stream):
        stream.thread_type = "AUTO"
        for packet in container.demux(stream):
            with contextlib.suppress(av.FFmpegError):  # the real pass goes on after a bad picture too
                packet.decode()
            yield


def _decode_images(path: Path) -> Iterator[object]:
    from naopipe.pipeline.video import image_reader, plan  # which import torch

    index = read_index(path, frame_rate=1)
    present = np.delete(index.frame_positions, index.known_damaged)
    return image_reader.find_damaged(index, plan.plan_segments(index, present))
