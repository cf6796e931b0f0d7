"""Reads the index of a video file, or of a folder or tar of numbered images, within a deadline."""

import contextlib
import functools
import math
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np

from naopipe.annotations.errors import InputError, VideoError
from naopipe.annotations.numbered_images import holds_images
from naopipe.pipeline.video.containers import open_video
from naopipe.pipeline.video.errors import crashed, damaged
from naopipe.pipeline.video.image_sequences import ImageSequence, describe_images, epic_rate, read_sequence
from naopipe.pipeline.video.packet_table import PacketTable, read_packet_table
from naopipe.pipeline.video.picture import Picture
from naopipe.pipeline.video.prefetching import call_with_deadline
from naopipe.pipeline.video.stream_index import index_stream
from naopipe.pipeline.video.truncation import is_cut
from naopipe.pipeline.video.video_index import VideoIndex

__all__ = ["MAX_FRAMES", "Picture", "VideoIndex", "image_rate", "listed_seconds", "open_video", "read_index", "scan"]

MAX_FRAMES = 10_000_000  # 46 hours at 60 a second
_LARGE_FILE_BYTES = _BYTES_PER_DEADLINE = 256 * 2**20
_SCAN_SCRIPT = (
    f"import pathlib, pickle, sys; from {__name__} import scan;"
    "pickle.dump(scan(pathlib.Path(sys.argv[1])), sys.stdout.buffer)"
)


def read_index(
    path: Path, *, apart: bool = False, deadline_seconds: float = 120, frame_rate: float | None = None
) -> VideoIndex:
    """Reads a whole video once and returns its index. The last few are remembered while their files stay the same.

    Args:
        path: A video file, or a folder or uncompressed tar of numbered images.
        apart: Scan a large file in another process. Done here, a packet at a time, the scan would keep taking the GIL
            from threads that feed a GPU.
        deadline_seconds: The time allowed for each 256 MiB.
        frame_rate: The images per second of a folder or tar. See `image_rate`.

    Raises:
        VideoError: The video is missing, cut or unreadable, or its images have no rate.
    """
    if not path.is_file() and not path.is_dir():
        raise VideoError(f"{path} is not a file or a folder. Check the path.")
    stat, rate = path.stat(), image_rate(path, frame_rate)
    version = (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    allowed_seconds = deadline_seconds * (1 + stat.st_size // _BYTES_PER_DEADLINE)
    try:
        return _index(path.absolute(), apart and stat.st_size > _LARGE_FILE_BYTES, allowed_seconds, rate, *version)
    except (TimeoutError, subprocess.TimeoutExpired):
        raise VideoError(
            f"{path} was not indexed within {allowed_seconds:g} s. "
            "Check the file and its disk, or raise [compute] deadline_seconds."
        ) from None


def image_rate(path: Path, frame_rate: float | None = None) -> float | None:
    """Returns the rate at which a folder or tar of images is read, or None for a video file, which has its own times.

    Args:
        path: The video.
        frame_rate: The images per second. Without it, the name must be an EPIC-KITCHENS id, which has an official rate.
    """
    if not holds_images(path):
        return None
    if frame_rate is not None and not 0 < frame_rate < math.inf:
        raise InputError(f"The frame rate is {frame_rate!r}. Give the number of images per second, above 0.")
    if (rate := frame_rate or epic_rate(path)) is None:
        raise VideoError(
            f"{path} holds images, which do not tell their rate. Give the images per second as --image-rate or "
            "[clip] image_rate, or in Python as frame_rate."
        )
    return float(rate)


def listed_seconds(path: Path, frame_rate: float | None = None) -> float:
    """Estimates a video's length from its header or its file names. It is 0 for a video that cannot be read.

    Args:
        path: The video.
        frame_rate: As for `read_index`.
    """
    with contextlib.suppress(VideoError, OSError):
        if rate := image_rate(path, frame_rate):
            return float(read_sequence(path, MAX_FRAMES).frame_indices[-1] + 1) / rate
        with open_video(path) as (container, _):
            return (container.duration or 0) / 1e6
    return 0


def scan(path: Path) -> PacketTable | ImageSequence:
    """Lists the packets or images of the video at `path`, with no deadline."""
    if holds_images(path):
        return read_sequence(path, MAX_FRAMES)
    with open_video(path) as (container, stream):
        if is_cut(path, container, stream):
            raise damaged(path, "it is shorter than its header says")
        table = read_packet_table(path, container, stream, MAX_FRAMES + 1)
    if len(table) > MAX_FRAMES:
        raise VideoError(f"{path} has over {MAX_FRAMES:,} frames. Cut it into parts.")
    return table


@functools.lru_cache(maxsize=16)
def _index(path: Path, apart: bool, allowed_seconds: float, rate: float | None, *_version: int) -> VideoIndex:
    source = _scan_apart(path, allowed_seconds) if apart else None
    if source is None:
        source = call_with_deadline(lambda: scan(path), allowed_seconds)
    if isinstance(source, PacketTable):
        return index_stream(path, source, allowed_seconds)
    assert rate
    return call_with_deadline(functools.partial(_index_images, source, rate), allowed_seconds)


def _scan_apart(path: Path, allowed_seconds: float) -> PacketTable | ImageSequence | None:
    """Scans in another process. After an error it returns None, so that the scan here meets and raises the same."""
    command = [sys.executable, "-P", "-c", _SCAN_SCRIPT, str(path)]
    child = subprocess.run(command, capture_output=True, timeout=allowed_seconds)
    if child.returncode < 0:
        raise crashed(path, -child.returncode)
    return pickle.loads(child.stdout) if child.returncode == 0 else None


def _index_images(sequence: ImageSequence, rate: float) -> VideoIndex:
    frames = np.arange(sequence.frame_indices[-1] + 1)
    return VideoIndex(
        path=sequence.path,
        codec="images",
        picture=describe_images(sequence),
        packet_pts=frames,
        disposable=np.ones(len(frames), np.bool_),
        keyframes=frames,
        closed_gops=True,
        frame_positions=frames,
        frame_seconds=frames / rate,
        duration_seconds=len(frames) / rate,
        source=sequence,
        known_damaged=np.delete(frames, sequence.frame_indices),
        irregularity="it is made of images",
    )
