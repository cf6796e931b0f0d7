"""Tells which videos were misread for stores of format 1, so that only their entries are made again.

The reader of that format took a file's first video stream, put its frames in the order of their timestamps, and did no
tone mapping. It refused packets that were broken, or whose timestamps were missing or repeated.
"""

from pathlib import Path

import numpy as np

from naopipe.annotations.errors import VideoError
from naopipe.annotations.numbered_images import holds_images
from naopipe.annotations.samples import TIME_TOLERANCE_SECONDS
from naopipe.pipeline.video.containers import container_name, open_video
from naopipe.pipeline.video.display_order import needs_decoding
from naopipe.pipeline.video.index import MAX_FRAMES, read_index
from naopipe.pipeline.video.packet_table import PacketTable, read_packet_table
from naopipe.pipeline.video.picture import pixel_aspect
from naopipe.pipeline.video.video_index import VideoIndex

_FIRST_PACKETS = 120


def was_misread_by_format_1(path: Path) -> bool:
    """Tells whether format 1's reader accepted the video at `path`, and gave other frames, times or colours.

    An MP4 is judged by its header and first packets, unless those are irregular. Other files are read whole.
    """
    if holds_images(path) or _is_ordinary_mp4(path):
        return False
    try:
        with open_video(path, 0) as (container, stream):
            if not stream.codec_context or any(
                entry.pos + entry.size > path.stat().st_size for entry in stream.index_entries[-1:]
            ):
                return False
            table = read_packet_table(path, container, stream, MAX_FRAMES)
    except (VideoError, IndexError):  # IndexError: there is no video stream
        return False
    if _was_refused(table):
        return False
    try:
        return _differs(table, read_index(path))
    except VideoError:
        return True


def has_square_pixels(path: Path) -> bool:
    """Tells from its header whether the video at `path` is shown at its stored size. One that cannot be read is."""
    if holds_images(path):
        return True
    try:
        with open_video(path) as (_, stream):
            return round(stream.codec_context.width * pixel_aspect(stream)) == stream.codec_context.width
    except VideoError:
        return True


def _is_ordinary_mp4(path: Path) -> bool:
    try:
        with open_video(path) as (container, stream):
            if container_name(container) != "mov":
                return False
            start = read_packet_table(path, container, stream, _FIRST_PACKETS)
    except VideoError:
        return False
    return start.stream_number == 0 and not start.picture.is_hdr and not needs_decoding(start)


def _was_refused(table: PacketTable) -> bool:
    pts = table["pts"]
    is_broken = (table["is_broken"] | table["is_corrupt"]).any()
    return bool(is_broken or np.isnan(pts).any() or len(np.unique(pts)) < len(pts))


def _differs(table: PacketTable, index: VideoIndex) -> bool:
    assert isinstance(index.source, PacketTable)
    if index.source.stream_number != 0 or index.picture.is_hdr:
        return True
    ticks = table["pts"] - table["pts"][table.first_position]
    # Asking for a packet that gives no frame was an error, so none of those was stored.
    shown = np.flatnonzero(~table["is_discard"] & (ticks >= 0) & index.is_frame)
    positions = shown[np.argsort(ticks[shown])]
    seconds = ticks[positions] * float(table.tick_seconds)
    return not (
        np.array_equal(positions, index.frame_positions)
        and np.allclose(seconds, index.frame_seconds, rtol=0, atol=TIME_TOLERANCE_SECONDS)
    )
