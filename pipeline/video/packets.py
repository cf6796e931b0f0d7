"""Fetches the packets of planned segments from a file, for the decoders that take packets."""

import contextlib
import itertools
from collections import deque
from collections.abc import Iterator
from typing import Self, TypeAlias

import av
import numpy as np
from av.video.stream import VideoStream

from naopipe.pipeline.video.containers import open_video
from naopipe.pipeline.video.errors import damaged
from naopipe.pipeline.video.packet_table import PacketTable
from naopipe.pipeline.video.video_index import VideoIndex

Packet: TypeAlias = "av.Packet[VideoStream]"
# In these formats timestamps can start again, or are absent, so only an offset in bytes names a place.
_SEEK_BY_BYTES = ("mpegts", "mpeg", "mpegvideo", "h264", "hevc", "m4v")
_KEYFRAMES_TO_TRY = 3
_PACKETS_KEPT = 64


class PacketReader(contextlib.ExitStack):
    """An open video file that gives packets by position.

    A seek lands only near its target, and timestamps may not tell packets apart. So the reader finds its place by a
    packet's offset and size, counts on from there, and checks each packet's size against the index. A file in which
    that fails is read from its start instead, and onwards without seeking.
    """

    def __init__(self, index: VideoIndex) -> None:
        super().__init__()
        assert isinstance(index.source, PacketTable)
        self._index, self._table = index, index.source
        self._can_seek = True
        self._kept: deque[tuple[int, Packet]] = deque(maxlen=_PACKETS_KEPT)

    def __enter__(self) -> Self:
        self._reopened = self.enter_context(contextlib.ExitStack())
        self._start(self)
        self.stream = self._stream  # stays open to the end, since its decoder is in use
        return self

    def read(self, positions: list[int]) -> Iterator[Packet]:
        """Yields the packets at ascending `positions`, each with the index's `packet_pts` as its timestamp."""
        self._go_to(positions[0])
        kept, sizes = dict(self._kept), self._table["size"]
        for wanted in positions:
            packet = kept.get(wanted)
            while self._next_position <= wanted:
                packet = next(self._packets, None)
                if packet is None or packet.size != sizes[self._next_position]:
                    raise damaged(self._index.path, f"packet {self._next_position} is not where it was at indexing")
                if not self._can_seek:  # in an open GOP, the next segment starts among these
                    self._kept.append((self._next_position, packet))
                self._next_position += 1
            assert packet is not None
            packet.pts = int(self._index.packet_pts[wanted])
            yield packet

    def _reopen(self) -> None:
        self._reopened.close()
        self._start(self._reopened)

    def _start(self, owner: contextlib.ExitStack) -> None:
        self._container, self._stream = owner.enter_context(open_video(self._index.path, self._table.stream_number))
        self._packets, self._next_position = self._demux(), 0
        self._kept.clear()

    def _demux(self) -> Iterator[Packet]:
        return (packet for packet in self._container.demux(self._stream) if packet.size)

    def _go_to(self, position: int) -> None:
        if position == self._next_position:
            return
        if self._can_seek:
            gop = int(np.searchsorted(self._index.keyframes, position, side="right"))
            keyframes = self._index.keyframes[max(0, gop - _KEYFRAMES_TO_TRY) : gop]
            if any(self._seek(keyframe, position) for keyframe in keyframes[::-1].tolist()):
                return
            self._can_seek = gop <= _KEYFRAMES_TO_TRY  # near the start, there is no earlier keyframe to try
            self._reopen()
        elif position < (self._kept[0][0] if self._kept else self._next_position):
            self._reopen()

    def _seek(self, keyframe: int, position: int) -> bool:
        """Seeks to a keyframe, and tells whether that led to a known packet at or before `position`."""
        table = self._table
        offsets = table["byte_offset"]
        # Of packets that share an offset or have none, only the first can be recognised.
        landmarks = (at for at in range(position, keyframe - 1, -1) if offsets[at] >= 0)
        landmark = next((at for at in landmarks if not at or offsets[at] != offsets[at - 1]), None)
        if landmark is None or not self._seek_container(keyframe):
            return False
        expected, packets = table.rows[landmark], self._demux()
        for packet in packets:
            if packet.pos is None or packet.pos < expected["byte_offset"]:
                continue
            # An edit list can show the same bytes twice, at different times.
            is_on_time = table.container != "mov" or packet.pts == expected["pts"]
            if packet.pos > expected["byte_offset"] or packet.size != expected["size"] or not is_on_time:
                return False
            self._packets, self._next_position = itertools.chain([packet], packets), landmark
            return True
        return False

    def _seek_container(self, keyframe: int) -> bool:
        table = self._table
        by_bytes = table.container in _SEEK_BY_BYTES
        if by_bytes:
            target = table["byte_offset"][max(0, keyframe - _PACKETS_KEPT) : keyframe + 1].max()
        else:
            target = table["pts" if table.has_display_times else "dts"][keyframe]
        with contextlib.suppress(av.FFmpegError, ValueError):  # ValueError: the packet has no timestamp
            self._container.seek(int(target), stream=self._stream, unsupported_byte_offset=by_bytes)
            return True
        return False
