"""The packet index: when each frame of a video is on screen, and what decoding it takes.

A *position* counts packets in decoding order. A *frame index* counts displayed frames in display order.
"""

import functools
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import Type as SideDataType
from av.video.stream import VideoStream
from numpy.typing import ArrayLike, NDArray

from naopipe.annotations.errors import VideoError
from naopipe.annotations.samples import TIME_TOLERANCE_SECONDS
from naopipe.pipeline.video import bitstream
from naopipe.pipeline.video.prefetching import Prefetcher

MAX_FRAME_PIXELS = 8192 * 8192
MAX_FRAMES = 10_000_000  # 46 hours at 60 a second
_LARGE_FILE_BYTES = _BYTES_PER_DEADLINE = 256 * 2**20
_SCAN_SCRIPT = (
    f"import pathlib, pickle, sys; from {__name__} import scan;"
    "pickle.dump(scan(pathlib.Path(sys.argv[1])), sys.stdout.buffer)"
)
# Cameras write tags that are not UTF-8. PyAV 19, which needs Python 3.12, passes them without being told.
_LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}


class Orientation(NamedTuple):
    """How a stored frame turns upright: transpose it, then flip rows and columns."""

    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False


class Picture(NamedTuple):
    """How the frames are stored."""

    height: int
    width: int
    pixel_format: str
    colorspace: int
    """FFmpeg's number for the YUV matrix."""
    full_range: bool
    orientation: Orientation


@dataclass(frozen=True, eq=False)
class VideoIndex:
    path: Path
    codec: str
    picture: Picture
    packet_pts: NDArray[np.int64]
    """By position, in the stream's ticks."""
    disposable: NDArray[np.bool_]
    """By position: no other frame refers to this one."""
    keyframes: NDArray[np.intp]
    """The positions at which decoding can start."""
    closed_gops: bool
    """Known to hold: no frame refers back across a keyframe."""
    frame_positions: NDArray[np.intp]
    frame_seconds: NDArray[np.float64]
    duration_seconds: float
    """When the last frame leaves the screen."""
    has_holes: bool = False
    """A packet holds a run of zeros: padding, or damage that only a decoder which reports errors can tell."""

    @property
    def size(self) -> tuple[int, int]:
        """Height and width of an upright frame."""
        height, width = self.picture.height, self.picture.width
        return (width, height) if self.picture.orientation.transpose else (height, width)

    def covers(self, seconds: float) -> bool:
        return 0 <= seconds + TIME_TOLERANCE_SECONDS < self.duration_seconds

    def frames_at(self, seconds: ArrayLike) -> NDArray[np.intp]:
        """The index of the frame on screen at each time."""
        times = np.asarray(seconds, dtype=np.float64)
        for time in (times.min(), times.max()) if times.size else ():
            if not self.covers(time):
                raise VideoError(
                    f"{self.path} has no frame at {time:g} s. "
                    f"Ask for times from 0 to just under {self.duration_seconds:g} s."
                )
        return np.searchsorted(self.frame_seconds, times + TIME_TOLERANCE_SECONDS, side="right") - 1


def damaged(path: Path, finding: object) -> VideoError:
    return VideoError(f"{path} is damaged or unsupported: {finding}. Download it again, or re-encode it as MP4.")


def crashed(path: Path, signal_number: int) -> BaseException:
    """What to raise when a signal has ended the process that read a video."""
    if signal_number == signal.SIGINT:  # a terminal sends it to every process of the command
        return KeyboardInterrupt()
    return damaged(path, f"the decoder crashed or stalled on it ({signal.strsignal(signal_number)})")


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Any FFmpeg error inside the block becomes a `VideoError`."""
    try:
        # The prefix and the whitelist keep a file's name or content from sending FFmpeg to the network.
        options = {"protocol_whitelist": "file"}
        with av.open(f"file:{path}", container_options=options, **_LENIENT_TAGS) as container:
            if not container.streams.video or not container.streams.video[0].codec_context:
                raise damaged(path, "it has no video stream that FFmpeg can decode")
            yield container, container.streams.video[0]
    except av.FFmpegError as error:
        raise damaged(path, error.strerror) from None


def read_index(path: Path, *, apart: bool = False, deadline_seconds: float = 120) -> VideoIndex:
    """Reads the whole file once; the last few indexes are remembered while their files stay the same.

    `apart` scans a large file in another process. Done here, a packet at a time, the scan would keep taking the GIL
    from threads that feed a GPU. The deadline is for each 256 MiB.
    """
    if not path.is_file():
        raise VideoError(f"{path} is not a file. Check the path.")
    stat = path.stat()
    version = (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    allowed_seconds = deadline_seconds * (1 + stat.st_size // _BYTES_PER_DEADLINE)
    try:
        return _index(path.absolute(), apart and stat.st_size > _LARGE_FILE_BYTES, allowed_seconds, *version)
    except (TimeoutError, subprocess.TimeoutExpired):
        raise VideoError(
            f"{path} was not indexed within {allowed_seconds:g} s. "
            "Check the file and its disk, or raise [compute] deadline_seconds."
        ) from None


@functools.lru_cache(maxsize=16)
def _index(path: Path, apart: bool, allowed_seconds: float, *_version: int) -> VideoIndex:
    if apart:
        command = [sys.executable, "-P", "-c", _SCAN_SCRIPT, str(path)]
        child = subprocess.run(command, capture_output=True, timeout=allowed_seconds)
        if child.returncode < 0:
            raise crashed(path, -child.returncode)
        if child.returncode == 0:  # otherwise the scan below meets the same error, and raises it
            index: VideoIndex = pickle.loads(child.stdout)
            return index
    return Prefetcher.of(lambda: scan(path)).take(allowed_seconds)


def scan(path: Path) -> VideoIndex:
    with open_video(path) as (container, stream):
        if any(entry.pos + entry.size > path.stat().st_size for entry in stream.index_entries[-1:]):
            raise damaged(path, "it is shorter than its header says")
        codec, tick = stream.codec_context.codec.canonical_name, stream.time_base or Fraction(1)
        width, height = stream.codec_context.width, stream.codec_context.height
        if width * height > MAX_FRAME_PIXELS:
            raise VideoError(f"{path} has frames of {width}x{height}, over 8192x8192. Scale it down.")
        first, rows = _read_packets(path, container, stream)
    if first is None or first.pts is None:
        raise damaged(path, "no frame can be decoded")

    pts, ticks, hidden, is_key, is_idr, is_intra, is_leaf, layer, has_hole = np.array(rows, dtype=np.int64).T
    shown = np.flatnonzero((hidden == 0) & (pts >= first.pts))
    positions = shown[np.argsort(pts[shown])]
    if len(np.unique(pts)) < len(pts):
        raise VideoError(f"{path} has two frames with one timestamp. Re-encode it, for example with ffmpeg.")
    seconds = (pts[positions] - first.pts) * tick.numerator / tick.denominator
    # The final frame often has no duration of its own.
    last_duration = float(ticks[positions[-1]] * tick) or float(np.diff(seconds[-2:], prepend=0)[-1])
    keyframes = np.flatnonzero(is_key & is_intra)
    return VideoIndex(
        path=path,
        codec=codec,
        picture=_describe_frame(first),
        packet_pts=pts,
        disposable=(is_leaf == 1) & (layer == layer.max()),
        keyframes=keyframes if len(keyframes) else np.zeros(1, np.intp),
        closed_gops=codec == "vp9" or bool(is_idr[is_key == 1].all()),
        frame_positions=positions,
        frame_seconds=seconds,
        has_holes=bool(has_hole.any()),
        duration_seconds=float(seconds[-1]) + max(last_duration, 2 * TIME_TOLERANCE_SECONDS),
    )


def _read_packets(
    path: Path, container: InputContainer, stream: VideoStream
) -> tuple[av.VideoFrame | None, list[tuple[int, ...]]]:
    """The first frame that a player would show, and a row of facts for each packet."""
    codec = stream.codec_context.codec.canonical_name
    length_bytes = bitstream.length_field_bytes(codec, stream.codec_context.extradata)
    stream.codec_context.thread_count = 1
    first = None
    rows: list[tuple[int, ...]] = []
    for packet in container.demux(stream):
        if packet.size:
            if packet.pts is None:
                raise VideoError(f"{path} has frames without timestamps. Re-encode it as MP4, for example with ffmpeg.")
            coding = bitstream.describe(codec, bytes(packet), length_bytes) if length_bytes else bitstream.Coding()
            if coding is None or packet.is_corrupt:
                raise damaged(path, f"the packet at byte {packet.pos} is broken")
            rows.append((packet.pts, packet.duration or 0, packet.is_discard, packet.is_keyframe, *coding))
            if len(rows) > MAX_FRAMES:
                raise VideoError(f"{path} has over {MAX_FRAMES:,} frames. Cut it into parts.")
        if first is None:
            first = next(iter(packet.decode()), None)
    return first, rows


def _describe_frame(frame: av.VideoFrame) -> Picture:
    orientation = Orientation()
    if matrix := frame.side_data.get(SideDataType.DISPLAYMATRIX):
        # The matrix sends the point (x, y) to (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        orientation = Orientation(True, b < 0, c < 0) if abs(b) > abs(a) else Orientation(False, d < 0, a < 0)
    full_range = frame.color_range == av.video.reformatter.ColorRange.JPEG
    return Picture(frame.height, frame.width, frame.format.name, frame.colorspace, full_range, orientation)
