"""Opens a video file and chooses the stream that is the video."""

import itertools
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from naopipe.pipeline.video.errors import damaged

# Cameras write tags that are not UTF-8. PyAV 19 passes them without being told.
_LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
_STILLS = Disposition.attached_pic | Disposition.timed_thumbnails
_PACKETS_TO_COUNT = 200
_MIN_PACKET_SHARE = 0.1


@contextmanager
def open_container(path: Path) -> Iterator[InputContainer]:
    """Opens the file at `path` for reading. Any FFmpeg error inside the block becomes a `VideoError`."""
    try:
        # The prefix and the whitelist keep a file's name or content from sending FFmpeg to the network.
        with av.open(f"file:{path}", container_options={"protocol_whitelist": "file"}, **_LENIENT_TAGS) as container:
            yield container
    except av.FFmpegError as error:
        raise damaged(path, error.strerror) from None


@contextmanager
def open_video(path: Path, stream_number: int | None = None) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Opens a file at its start, and gives it with its video stream.

    Args:
        path: The file.
        stream_number: Which of its video streams to give. By default, the largest whose pictures move.
    """
    with open_container(path) as container:
        number = _choose_stream(path, container) if stream_number is None else stream_number
        yield container, container.streams.video[number]


def container_name(container: InputContainer) -> str:
    """Returns the first of FFmpeg's names for the container's format, such as `mov` for MP4."""
    return container.format.name.partition(",")[0]


def _choose_stream(path: Path, container: InputContainer) -> int:
    streams = dict(enumerate(container.streams.video))
    numbers = [number for number, each in streams.items() if each.codec_context and not each.disposition & _STILLS]
    if not numbers:
        raise damaged(path, "it has no video stream that FFmpeg can decode")
    if len(numbers) == 1:
        return numbers[0]
    # Stills often carry no mark, and are known by how few packets they have.
    with open_container(path) as probe:
        packets = probe.demux([probe.streams.video[number] for number in numbers])
        counts = Counter(packet.stream_index for packet in itertools.islice(packets, _PACKETS_TO_COUNT) if packet.size)
    most = max(counts.values(), default=0)

    def rank(number: int) -> tuple[bool, int, bool]:
        stream = streams[number]
        moves = counts[stream.index] > max(1, _MIN_PACKET_SHARE * most)
        area = stream.codec_context.width * stream.codec_context.height
        return moves, area, bool(stream.disposition & Disposition.default)

    return max(numbers, key=rank)
