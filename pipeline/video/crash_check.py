"""Decoding a suspect video in a process of its own first, where a crash costs nothing else."""

import math
import signal
import subprocess
import sys
from pathlib import Path

from naopipe.pipeline.video.index import crashed, open_video

_SCRIPT = f"import pathlib, sys; from {__name__} import decode; decode(pathlib.Path(sys.argv[1]), int(sys.argv[2]))"


def try_decoding(path: Path, deadline_seconds: float) -> None:
    """Raises `VideoError` if FFmpeg crashes or stalls. Its ordinary errors are left for the real pass to report."""
    command = [sys.executable, "-P", "-c", _SCRIPT, str(path), str(math.ceil(deadline_seconds))]
    if (status := subprocess.run(command, capture_output=True).returncode) < 0:
        raise crashed(path, -status)


def decode(path: Path, deadline_seconds: int) -> None:
    signal.alarm(deadline_seconds)
    with open_video(path) as (container, stream):
        stream.thread_type = "AUTO"
        for _ in container.decode(stream):
            signal.alarm(deadline_seconds)
