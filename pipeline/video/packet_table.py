"""Reads a video's packets once, and keeps a row of facts about each.

A *position* counts a stream's non-empty packets in decoding order.
"""

import itertools
import math
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream
from numpy.typing import NDArray

from naopipe.pipeline.video import bitstream
from naopipe.pipeline.video.containers import container_name
from naopipe.pipeline.video.errors import damaged
from naopipe.pipeline.video.picture import Picture, check_frame_size, describe_picture

# These formats store when each picture is shown. For the others, such as AVI, FFmpeg makes the times up.
_TIMED_CONTAINERS = ("mov", "matroska", "mpegts", "flv", "nut")
_MAX_MATROSKA_OVERHEAD_BYTES = 128  # of a cluster's and a block's headers
_COLUMNS = {
    **dict.fromkeys(("pts", "dts"), np.float64),
    **dict.fromkeys(("duration", "byte_offset", "size"), np.int64),
    **dict.fromkeys(("is_key", "is_discard", "is_corrupt", "follows_unread_bytes"), np.bool_),
    **{name: np.int8 if name == "layer" else np.bool_ for name in bitstream.Coding._fields},
}


@dataclass(frozen=True, eq=False)
class PacketTable:
    """A video stream's packets, as its container lists them."""

    container: str
    codec: str
    stream_number: int
    """Its place among the file's video streams."""
    stream_count: int
    """How many video streams the file has."""
    tick_seconds: Fraction
    nominal_step_ticks: float
    """From one frame to the next, by the header's frame rate."""
    header_seconds: float
    """The file's duration by its header, or 0."""
    can_reorder: bool
    """The codec can show pictures in another order than it stores them."""
    reorder_depth: int
    """How many pictures the decoder holds back to do so, by the header."""
    is_parsed: bool
    """The columns of `bitstream.Coding` come from the packets' headers, and are not defaults."""
    is_interlaced: bool
    picture: Picture
    first_position: int
    """Of the first frame that the decoder gives."""
    refused_packets: int
    """How many packets lead up to the last one that the decoder refused before that frame."""
    rows: NDArray[np.void]
    """By position. Times are in ticks, and NaN where the file has none. `byte_offset` is -1 where unknown."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.rows[column]

    @property
    def has_display_times(self) -> bool:
        """Whether the container's format stores when each picture is shown."""
        return self.container in _TIMED_CONTAINERS

    @property
    def keyframes(self) -> NDArray[np.intp]:
        """The positions at which decoding can start."""
        keyframes = np.flatnonzero(self["is_key"] & self["is_intra"])
        if len(keyframes) and keyframes[0] <= self.first_position:
            return keyframes
        # The stream opens without a whole picture, as one with intra refresh does when it is cut.
        return np.append(min(self.refused_packets, self.first_position), keyframes)


def read_packet_table(path: Path, container: InputContainer, stream: VideoStream, limit: int) -> PacketTable:
    """Reads a stream's packets, and decodes only as many as its first frame needs.

    Args:
        path: The file, for errors.
        container: The same file, open at its start.
        stream: The video stream.
        limit: The most packets to read.
    """
    context = stream.codec_context
    check_frame_size(path, context.height, context.width)
    codec, reorder_depth = context.codec.canonical_name, context.reorder_depth
    parse, unknown = bitstream.choose_parser(codec, context.extradata), bitstream.Coding()
    listed_packets = len(stream.index_entries)
    context.thread_count = 1
    first, refused_packets, values = None, 0, array("d")
    for position, (packet, follows_unread_bytes) in enumerate(itertools.islice(_demux(container, stream), limit)):
        pts, dts, byte_offset = packet.pts, packet.dts, packet.pos
        values.fromlist(
            [
                math.nan if pts is None else pts,
                math.nan if dts is None else dts,
                packet.duration or 0,
                -1 if byte_offset is None else byte_offset,
                packet.size,
                packet.is_keyframe,
                packet.is_discard,
                packet.is_corrupt,
                follows_unread_bytes,
                *(parse(bytes(packet)) if parse else unknown),
            ]
        )
        if first is None:
            packet.pts = position  # which the frame will carry
            try:
                first = next(iter(context.decode(packet)), None)
            except av.FFmpegError:  # a recording can start in the middle of a GOP, or with a bad picture
                refused_packets = position + 1
    first = first or next(iter(context.decode(None)), None)
    if first is None:
        raise damaged(path, "no frame can be decoded")

    columns = np.frombuffer(values).reshape(-1, len(_COLUMNS)).T
    rows = np.asarray(np.rec.fromarrays(list(columns), np.dtype(list(_COLUMNS.items()))))
    # FFmpeg unmarks a keyframe that it cannot parse. If that is the first, time would count from the next.
    if rows["is_intra"][0] and container_name(container) in ("mov", "avi", "matroska"):
        rows["is_key"][0] |= rows["is_idr"][0] or any(entry.is_keyframe for entry in stream.index_entries[:1])
    # In an AVI without an index FFmpeg calls every packet a keyframe, and a palette is not repeated at keyframes.
    are_keys_guessed = container_name(container) == "avi" and listed_packets < len(rows) and rows["is_key"].all()
    if (are_keys_guessed and not parse and not context.codec.intra_only) or first.format.name == "pal8":
        rows["is_key"][1:] = False
    time_base, rate = stream.time_base or Fraction(1), stream.guessed_rate or Fraction(25)
    tick_seconds = Fraction(time_base.numerator, time_base.denominator)
    return PacketTable(
        container=container_name(container),
        codec=codec,
        stream_number=[each.index for each in container.streams.video].index(stream.index),
        stream_count=len(container.streams.video),
        tick_seconds=tick_seconds,
        nominal_step_ticks=float(Fraction(rate.denominator, rate.numerator) / tick_seconds),
        header_seconds=(container.duration or 0) / av.time_base,
        can_reorder=context.codec.reorder,
        reorder_depth=reorder_depth,
        is_parsed=parse is not None,
        is_interlaced=bool(first.interlaced_frame),
        picture=describe_picture(first, stream),
        first_position=first.pts or 0,
        refused_packets=refused_packets,
        rows=rows,
    )


def _demux(container: InputContainer, stream: VideoStream) -> Iterator[tuple["av.Packet[Any]", bool]]:
    """Yields the stream's packets, each with whether the demuxer skipped bytes on its way there."""
    if container_name(container) != "matroska":
        yield from ((packet, False) for packet in container.demux(stream) if packet.size)
        return
    # After a damaged block, Matroska's demuxer goes on at the next cluster without an error.
    end, has_skipped = math.inf, False
    for packet in container.demux():
        if packet.size and (start := packet.pos) is not None:
            has_skipped = has_skipped or start - end > _MAX_MATROSKA_OVERHEAD_BYTES
            size = packet.size + sum(each.data_size for each in packet.iter_sidedata())
            end = (start if end == math.inf else max(start, end)) + size  # laced packets share a start
        if packet.size and packet.stream_index == stream.index:
            yield packet, has_skipped
            has_skipped = False
