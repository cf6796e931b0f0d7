"""Finds the order in which a player shows a stream's pictures.

Most containers store it as timestamps. Where those cannot be relied on, the order is the decoder's, and the stream is
decoded once to learn it.
"""

import contextlib
from collections.abc import Generator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from naopipe.pipeline.video.containers import open_video
from naopipe.pipeline.video.errors import damaged
from naopipe.pipeline.video.packet_table import PacketTable
from naopipe.pipeline.video.prefetching import Prefetcher

_MAX_REORDER_PACKETS = 64  # how far from its place in the file a picture is ever shown
_MIN_TELLING_GOP_PACKETS = 8
_PACKETS_PER_REPORT = 16


class DisplayOrder(NamedTuple):
    """A stream's frames, in the order in which they are shown."""

    positions: NDArray[np.intp]
    """The packet of each frame."""
    ticks: NDArray[np.float64]
    """Each frame's time as the file gives it, which may repeat, jump back or be NaN."""
    broken: NDArray[np.bool_]
    """By position: the packet is known to be a bad picture."""
    unplaced: NDArray[np.bool_]
    """By frame: a bad picture beside it leaves its time in doubt."""


def needs_decoding(table: PacketTable) -> bool:
    """Tells whether only a decoder can give the display order of the packets in `table`."""
    if not table.can_reorder:
        return False
    pts, is_b_frame = table["pts"], table["is_b_frame"]
    # Here packets and frames may not match one to one: interlaced H.264 can give each field a packet.
    if np.isnan(pts).any() or table["is_packed"].any() or (table.is_interlaced and table.codec == "h264"):
        return True
    if table.codec == "h264":
        may_reorder = bool(is_b_frame.any())
    elif table.codec == "hevc":  # low-delay encoders code every picture as a B-frame
        may_reorder = table.reorder_depth > 0 and bool(is_b_frame.any())
    else:
        may_reorder = bool(is_b_frame.any()) if table.is_parsed else table.reorder_depth > 0
    if not table.has_display_times:
        return may_reorder or table.reorder_depth > 0
    is_early = pts < np.maximum.accumulate(pts)
    if not is_early.any():  # with B-frames, these are decoding times, as in a copy of an AVI's stream
        return may_reorder
    by_time = np.argsort(pts, kind="stable")
    return bool(
        (np.diff(pts[by_time]) == 0).any()
        or np.abs(by_time - np.arange(len(pts))).max() > _MAX_REORDER_PACKETS
        or is_early[table.keyframes].any()  # a join
        or (may_reorder and _has_gop_in_decoding_order(table, is_early))
    )


def order_by_timestamps(table: PacketTable) -> DisplayOrder:
    """Orders the packets in `table`, for which `needs_decoding` is false."""
    ticks = table["pts"] if table.has_display_times else np.where(np.isnan(table["dts"]), table["pts"], table["dts"])
    start = table.keyframes[0]
    is_shown = ~table["is_discard"] & ~table["is_invisible"]
    is_shown[:start] = False
    # A keyframe that fails to decode is a bad first frame. Without one, the video starts where the decoder does.
    first = start if table["is_key"][start] and table["is_intra"][start] and is_shown[start] else table.first_position
    if table.can_reorder:
        positions = np.flatnonzero(is_shown & (ticks >= min(ticks[first], ticks[table.first_position])))
        positions = positions[np.argsort(ticks[positions], kind="stable")]
    else:
        positions = first + np.flatnonzero(is_shown[first:])
    return DisplayOrder(positions, ticks[positions], table["is_broken"].copy(), np.zeros(len(positions), np.bool_))


def order_by_decoding(path: Path, table: PacketTable, deadline_seconds: float) -> DisplayOrder:
    """Orders a stream's pictures by decoding it from start to end, keeping none of the pixels.

    Args:
        path: The file.
        table: Its packets.
        deadline_seconds: The longest wait for the decoder to advance, after which `TimeoutError` is raised.
    """
    shown, failed = _decode_all(path, table, 0, deadline_seconds)
    if failed:  # threads report an error some packets late
        shown, failed = _decode_all(path, table, 1, deadline_seconds)
    if not shown:
        raise damaged(path, "no frame can be decoded")
    broken = table["is_broken"].copy()
    broken[failed] = True
    positions, unplaced = _with_lost_frames(table, np.array(list(dict.fromkeys(shown)), np.intp), broken)

    # A frame is shown when the packet `reorder_depth` after its turn is due for decoding.
    due = np.append(table["dts"][np.sort(positions)], np.full(table.reorder_depth, np.nan))[table.reorder_depth :]
    own = table["pts"][positions]
    if table.has_display_times and _count_faults(own) <= _count_faults(due) and not np.isnan(own).all():
        return DisplayOrder(positions, own, broken, np.zeros_like(unplaced))
    return DisplayOrder(positions, due, broken, unplaced)


def _has_gop_in_decoding_order(table: PacketTable, is_early: NDArray[np.bool_]) -> bool:
    """Tells whether a GOP has B-frames and yet ascending times, as where only a part of a file comes from an AVI."""
    starts = table.keyframes
    is_long = np.diff(starts, append=len(table)) >= _MIN_TELLING_GOP_PACKETS
    has_b_frames, is_reordered = (np.logical_or.reduceat(each, starts) for each in (table["is_b_frame"], is_early))
    return bool((is_long & has_b_frames & ~is_reordered).any())


def _count_faults(ticks: NDArray[np.float64]) -> int:
    return int((np.diff(ticks[~np.isnan(ticks)]) <= 0).sum())


def _with_lost_frames(
    table: PacketTable, shown: NDArray[np.intp], broken: NDArray[np.bool_]
) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Gives each frame that damage kept from the decoder's output a place, so that the later ones keep their times."""
    keyframes, everything = table.keyframes, np.arange(len(table))
    gops = np.searchsorted(keyframes, everything, side="right") - 1
    is_lost = np.zeros(len(table), np.bool_)
    for position in np.flatnonzero(broken & (gops >= 0)):
        is_lost[position : np.searchsorted(gops, gops[position], side="right")] = True
    is_lost[shown] = False
    lost = np.flatnonzero(is_lost & ~table["is_discard"])
    places = np.searchsorted(np.maximum.accumulate(shown), lost)
    # Frames that were waiting in the decoder may belong on either side of a lost one.
    unplaced, depth = np.zeros(len(shown), np.bool_), table.reorder_depth
    for position, place in zip(lost, places, strict=True) if depth else ():
        near = np.arange(max(0, place - depth), min(len(shown), place + _MAX_REORDER_PACKETS))
        unplaced[near[(shown[near] < position) & (gops[shown[near]] == gops[position])][-depth:]] = True
    return np.insert(shown, places, lost), np.insert(unplaced, places, True)


def _decode_all(path: Path, table: PacketTable, threads: int, deadline_seconds: float) -> tuple[list[int], list[int]]:
    """Returns the positions of the decoder's frames in its order, and those of the packets that it refused."""
    shown: list[int] = []
    failed: list[int] = []

    def decode() -> Generator[None]:
        with open_video(path, table.stream_number) as (container, stream):
            context = stream.codec_context
            context.thread_type, context.thread_count = "AUTO", threads
            context.options = {"skip_loop_filter": "all"}
            position = -1
            for packet in container.demux(stream):  # ends with an empty packet, which drains the decoder
                if packet.size:
                    packet.pts = position = position + 1
                elif position < len(table) - 1:
                    continue
                try:
                    shown.extend(frame.pts for frame in context.decode(packet) if frame.pts is not None)
                except av.EOFError:
                    return
                except av.FFmpegError:
                    failed.append(position)
                if position % _PACKETS_PER_REPORT == 0:
                    yield

    with contextlib.closing(Prefetcher(decode(), depth=64)) as progress, contextlib.suppress(StopIteration):
        while True:
            progress.take(deadline_seconds)
    return shown, failed
