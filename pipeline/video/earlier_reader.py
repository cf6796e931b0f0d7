"""Tells which videos were misread for stores of format 1, so that only their entries are made again.

The reader of that format took a file's first video stream, put its frames in the order of their timestamps, and did no
tone mapping. It refused packets that were broken, or whose timestamps were missing or repeated.
"""

import functools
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

_WHOLE_FILE_BYTES = 256 * 2**20
_PLACES, _PACKETS_PER_PLACE = 9, 60


def was_misread_by_format_1(path: Path) -> bool:
    """Tells whether format 1's reader accepted the video at `path`, and gave other frames, times or colours.

    The file is read whole. Only a large MP4 is judged by packets from several places, unless those are irregular:
    otherwise an upgrade would read a data set's hundreds of gigabytes.
    """
    stat = path.stat()
    return not holds_images(path) and _was_misread(path, stat.st_size, stat.st_ctime_ns)


@functools.cache
def _was_misread(path: Path, size: int, _version: int) -> bool:
    if size > _WHOLE_FILE_BYTES and all(_is_ordinary_mp4(path, share) for share in np.linspace(0, 1, _PLACES)):
        return False
    try:
        with open_video(path, 0) as (container, stream):
            if not stream.codec_context or any(entry.pos + entry.size > size for entry in stream.index_entries[-1:]):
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


def _is_ordinary_mp4(path: Path, share: float) -> bool:
    """Judges by the packets at this `share` of the way through the file."""
    try:
        with open_video(path) as (container, stream):
            entries = stream.index_entries
            if container_name(container) != "mov" or not len(entries):
                return False
            if position := int(share * max(0, len(entries) - _PACKETS_PER_PLACE)):
                container.seek(entries[position].timestamp, stream=stream)
            part = read_packet_table(path, container, stream, _PACKETS_PER_PLACE)
    except VideoError:
        return False
    return part.stream_number == 0 and not part.picture.is_hdr and not needs_decoding(part)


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
