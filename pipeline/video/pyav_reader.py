"""Decodes with PyAV any stream that FFmpeg reads, skipping the frames that nothing depends on."""

import contextlib
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import av
import numpy as np
from av.video.codeccontext import VideoCodecContext
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray
from torch import Tensor

from naopipe.pipeline.video.conversion import to_rgb
from naopipe.pipeline.video.errors import damaged_picture
from naopipe.pipeline.video.packets import Packet, PacketReader
from naopipe.pipeline.video.plan import Segment, plan_segments
from naopipe.pipeline.video.video_index import VideoIndex

# These decoders mark a frame that they have patched up. The others are told to raise an error instead.
_MARK_CORRUPT_FRAMES = ("h264", "mpeg1video", "mpeg2video", "mpeg4")
_MAX_HELD_FRAMES = 64
_MAX_REORDER_DEPTH = 15


class _BadPicture(Exception):
    """Decoding has met a bad picture, in the packet at `position`."""

    def __init__(self, position: int) -> None:
        self.position = position


def read_segments(index: VideoIndex, segments: Sequence[Segment], threads: int) -> Generator[Tensor]:
    """Yields the wanted frames in order: uint8, H x W x 3.

    Args:
        index: The video.
        segments: The plan.
        threads: How many FFmpeg may use.

    Raises:
        DamagedPictureError: Before any frame that is, or may be predicted from, a bad picture.
    """
    reformatter = VideoReformatter()
    with PacketReader(index) as reader:
        context = _make_decoder(index, reader, threads)
        for segment in segments:
            try:
                for frame in _decode(index, reader, context, segment):
                    yield to_rgb(frame, index.picture, reformatter)
            except _BadPicture:
                lost = [frame_index for frame_index, is_damaged in find_damaged(index, [segment]) if is_damaged]
                seconds = index.frame_seconds[min(lost, default=segment.frame_indices[-1])]
                raise damaged_picture(index.path, seconds) from None


def find_damaged(index: VideoIndex, segments: Sequence[Segment]) -> Generator[tuple[int, bool]]:
    """Yields the index of each wanted frame of the `segments` of a video, with whether it is damaged."""
    with PacketReader(index) as reader:
        context = _make_decoder(index, reader, 1)  # threads would report an error some packets late
        for segment in segments:
            wanted = segment.frame_indices
            while len(wanted):
                try:
                    for _ in _decode(index, reader, context, plan_segments(index, wanted)[0]):
                        yield int(wanted[0]), False
                        wanted = wanted[1:]
                except _BadPicture as bad:
                    with contextlib.suppress(av.FFmpegError):
                        context.decode(None)  # HEVC's decoder would keep its finished frames through the flush
                    context.flush_buffers()
                    is_lost = _depend_on(index, wanted, bad.position)
                    yield from ((frame_index, True) for frame_index in wanted[is_lost].tolist())
                    wanted = wanted[~is_lost]


def _depend_on(index: VideoIndex, frame_indices: NDArray[np.intp], position: int) -> NDArray[np.bool_]:
    """Marks the frames of one segment that a bad packet costs, which is at least one."""
    positions = index.frame_positions[frame_indices]
    is_lost = positions == position if index.disposable[position] else positions >= position
    return np.asarray(is_lost if is_lost.any() else positions == positions.max())  # the packet is its second field


def _make_decoder(index: VideoIndex, reader: PacketReader, threads: int) -> VideoCodecContext:
    context = reader.stream.codec_context
    # Of several threads, one can show a picture before another has finished it and marked it as corrupt. A thread is
    # free again only once it is done, so H.264's decoder is made to hold each picture back by one more for each thread.
    if threads > 1 and context.reorder_depth and index.codec == "h264":
        threads = max(1, min(threads, _MAX_REORDER_DEPTH - context.reorder_depth))
        context.reorder_depth += threads
    elif index.codec == "mpeg4":  # whose threads miss damage in any case
        threads = 1
    context.thread_type, context.thread_count = "AUTO", threads
    if index.codec not in _MARK_CORRUPT_FRAMES:
        context.options = {"err_detect": "explode"}
    return context


def _decode(
    index: VideoIndex, reader: PacketReader, context: VideoCodecContext, segment: Segment
) -> Iterator[av.VideoFrame]:
    """Yields a segment's wanted frames, each once every picture that was decoded before it has come out sound.

    A decoder marks a bad picture when it shows it, which is after the B-frames that were predicted from it.
    """
    positions = segment.positions.tolist()
    position_of = dict(zip(index.packet_pts[positions].tolist(), positions, strict=True))
    start_pts = shown_pts = int(index.packet_pts[positions[0]])
    is_frame = {position for position in positions if index.is_frame[position]}
    awaited = deque(position for pts, position in position_of.items() if position in is_frame and pts >= start_pts)
    wanted = deque(index.frame_positions[segment.frame_indices].tolist())
    is_wanted, arrived, held = set(wanted), set(), {}
    for position, packet in _feed(index, reader, context, positions):
        try:
            frames = context.decode(packet)
        except av.FFmpegError:
            if wanted:
                raise _BadPicture(position) from None
            break
        for frame in frames:
            if frame.pts is None or (own := position_of.get(frame.pts)) is None:
                continue
            if frame.pts < start_pts and own not in is_wanted:  # it belongs to the GOP before
                continue
            # A frame out of turn has a header that contradicts the index.
            if wanted and (frame.is_corrupt or (own in is_frame and start_pts <= frame.pts < shown_pts)):
                raise _BadPicture(own)
            arrived.add(own)
            if own in is_frame:
                shown_pts = frame.pts
            if own in is_wanted:
                held[own] = frame
        while awaited and awaited[0] in arrived:
            awaited.popleft()
        while wanted and wanted[0] in held and (not awaited or wanted[0] < awaited[0]):
            yield held.pop(wanted.popleft())
        if len(held) > _MAX_HELD_FRAMES:  # the frame that they wait for will not come
            break
    context.flush_buffers()
    if wanted:
        raise _BadPicture(awaited[0] if awaited else wanted[0])


def _feed(
    index: VideoIndex, reader: PacketReader, context: VideoCodecContext, positions: list[int]
) -> Iterator[tuple[int, "Packet | None"]]:
    """Yields the packets to decode with their positions, and then None, which drains the decoder."""
    context.skip_frame = "DEFAULT"
    for position, packet in zip(positions, reader.read(positions), strict=True):
        yield position, _undiscarded(packet)
    if context.thread_count > 1 and (index.codec == "hevc" or (index.codec == "h264" and context.reorder_depth)):
        # Draining shows pictures at once, and PyAV drops its errors. A packet to skip lets each thread finish first.
        context.skip_frame = "ALL"
        yield from [(position, packet)] * context.thread_count
    yield position, None


def _undiscarded(packet: Packet) -> Packet:
    """Copies a packet that an edit list hides, since the decoder would drop its frame and that frame's errors."""
    if not packet.is_discard:
        return packet
    copy: av.Packet[Any] = av.Packet(packet.size)
    copy.update(bytes(packet))
    copy.pts, copy.is_keyframe = packet.pts, packet.is_keyframe
    return copy
