"""Builds a video file's index from the table of its packets."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from naopipe.annotations.samples import TIME_TOLERANCE_SECONDS
from naopipe.pipeline.video import losses, timeline
from naopipe.pipeline.video.display_order import needs_decoding, order_by_decoding, order_by_timestamps
from naopipe.pipeline.video.errors import damaged
from naopipe.pipeline.video.packet_table import PacketTable
from naopipe.pipeline.video.truncation import ends_in_zeros
from naopipe.pipeline.video.video_index import VideoIndex, find_gops

_MAX_BROKEN_SHARE = 0.5


def index_stream(path: Path, table: PacketTable, deadline_seconds: float) -> VideoIndex:
    """Orders and times a stream's frames, and marks those that damage has cost.

    Args:
        path: The file.
        table: All its packets.
        deadline_seconds: The longest wait for the decoder, if the order needs one.
    """
    is_decoded = needs_decoding(table)
    order = order_by_decoding(path, table, deadline_seconds) if is_decoded else order_by_timestamps(table)
    positions, keyframes = order.positions, table.keyframes
    if not len(positions):
        raise damaged(path, "no frame can be decoded")
    packets_per_frame = round(len(table) / len(positions)) if table.is_interlaced else 1
    nominal_step = float(np.median(table["duration"])) * packets_per_frame or table.nominal_step_ticks
    step = timeline.usual_step(order.ticks, nominal_step)
    ticks = order.ticks
    if table.container == "mpeg":
        ticks = timeline.steady(ticks, table["duration"][positions] * packets_per_frame, float(1 / table.tick_seconds))
    ticks = timeline.repair(ticks, step, timeline.longest_pause_seconds(table.container) / table.tick_seconds)
    harmed, dropouts = losses.find_dropouts(table, positions, ticks, step)
    broken = order.broken | harmed
    if broken.mean() > _MAX_BROKEN_SHARE:
        raise damaged(path, f"{broken.sum()} of its {len(table)} packets are broken")
    # Some decoders start without a keyframe, and predict from grey.
    broken[keyframes[0]] |= (
        not table["is_key"][: table.first_position + 1].any() and not table["is_intra"][keyframes[0]]
    )

    is_retimed = is_decoded or not np.array_equal(ticks, order.ticks - order.ticks[0]) or _lacks_own_times(table)
    packet_pts = _rank_packets(len(table), positions) if is_retimed else table["pts"].astype(np.int64)
    is_one_to_one = not is_decoded or _is_one_to_one(table, positions)
    disposable = table["is_leaf"] & (table["layer"] == table["layer"].max()) & ~harmed & is_one_to_one
    starts = keyframes[find_gops(positions, keyframes, packet_pts)]
    is_damaged = losses.find_dependent_frames(positions, starts, broken, disposable) | order.unplaced

    # Frames that are missing from the file are damaged ones, or the frame before would be given in their place.
    ticks = np.insert(ticks, dropouts + 1, ticks[dropouts] + step)
    is_damaged = np.insert(is_damaged, dropouts + 1, True)
    positions = np.insert(positions, dropouts + 1, positions[dropouts])
    seconds = ticks * table.tick_seconds.numerator / table.tick_seconds.denominator
    # The final frame often has no duration of its own.
    last_ticks = table["duration"][positions[-1]] or np.diff(ticks[-2:], prepend=0)[-1]
    if is_decoded:  # the packet may hold one field, or be another than the last frame's
        last_ticks = np.diff(ticks[-2:], prepend=-step)[-1]
    duration_seconds = seconds[-1] + max(float(last_ticks) * table.tick_seconds, 2 * TIME_TOLERANCE_SECONDS)
    if table.header_seconds - duration_seconds > step * table.tick_seconds and _stops_at_zeros(path, table):
        raise damaged(path, f"it ends in zeros at {duration_seconds:.1f} of {table.header_seconds:.1f} s")

    irregularities = {
        "it has bad pictures": is_damaged.any(),
        "its timestamps do not give the order and times of its frames": is_retimed,
        "it is neither MP4 nor Matroska": table.container not in ("mov", "matroska"),
        "it needs tone mapping": table.picture.is_hdr,
    }
    return VideoIndex(
        path=path,
        codec=table.codec,
        picture=table.picture,
        packet_pts=packet_pts,
        disposable=disposable,
        keyframes=keyframes,
        closed_gops=table.codec == "vp9" or bool(table["is_idr"][table["is_key"]].all() and table["is_key"].any()),
        frame_positions=positions,
        frame_seconds=seconds,
        duration_seconds=float(duration_seconds),
        source=table,
        known_damaged=np.flatnonzero(is_damaged),
        has_holes=bool(table["has_hole"].any()),
        is_one_to_one=is_one_to_one,
        irregularity=next((reason for reason, applies in irregularities.items() if applies), None),
    )


def _lacks_own_times(table: PacketTable) -> bool:
    """Tells whether the packets' own timestamps fail to tell them apart, hidden ones included."""
    pts = table["pts"]
    return not table.has_display_times or not (np.diff(np.sort(pts) if table.can_reorder else pts) > 0).all()


def _is_one_to_one(table: PacketTable, positions: NDArray[np.intp]) -> bool:
    if table.codec == "mpeg4":
        return not table["is_packed"].any()
    return not table.is_interlaced or len(positions) == np.count_nonzero(~table["is_discard"])


def _stops_at_zeros(path: Path, table: PacketTable) -> bool:
    """In MP4, zeros are packets that the header lists, and count as bad pictures."""
    return table.container in ("matroska", "avi", "flv") and ends_in_zeros(path)


def _rank_packets(count: int, positions: NDArray[np.intp]) -> NDArray[np.int64]:
    """Numbers the frames' packets in display order. A packet that is no frame comes just after the one before it."""
    ranks, everything = np.zeros(count, np.int64), np.arange(count)
    ranks[positions] = np.arange(1, len(positions) + 1)
    latest_frame = np.maximum.accumulate(np.where(ranks > 0, everything, 0))
    return np.asarray(ranks[latest_frame] * count + everything - latest_frame)
