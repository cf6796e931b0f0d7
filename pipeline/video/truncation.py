"""Tells whether a file is shorter than its header says, which FFmpeg reads past without an error."""

import struct
from pathlib import Path
from typing import BinaryIO

from av.container import InputContainer
from av.video.stream import VideoStream

from naopipe.pipeline.video.containers import container_name

_HEADER_BYTES = 4096
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_FLV_FILE_SIZE = b"\x00\x08filesize\x00"
_MXF_HEADER_PARTITION = bytes.fromhex("060e2b34020501010d0102010102")
_UNKNOWN_RIFF_SIZES = (0, 2**32 - 1)


def is_cut(path: Path, container: InputContainer, stream: VideoStream) -> bool:
    """Tells whether the header promises bytes that the file lacks. A file written as a live stream promises none.

    Args:
        path: The file.
        container: The same file, open.
        stream: Its video stream, whose entries in the header are checked too.
    """
    size = path.stat().st_size
    if any(entry.pos + entry.size > size for entry in stream.index_entries[-1:]):
        return True
    readers = {"matroska": _matroska, "avi": _avi, "asf": _asf, "flv": _flv, "mxf": _mxf}
    if not (declared_bytes := readers.get(container_name(container))):
        return False
    with path.open("rb") as file:
        try:
            return declared_bytes(file) > size
        except (struct.error, IndexError, ValueError, OverflowError):  # a header of another shape promises nothing
            return False


def ends_in_zeros(path: Path) -> bool:
    """Tells whether the file at `path` ends as a download does that reserved its space and then stopped."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 1024))
        return not any(file.read())


def _matroska(file: BinaryIO) -> int:
    """Finds the end of the second element, the Segment. Each has a 4-byte id and a size of variable width."""
    end = 0
    for _ in range(2):
        file.seek(end + 4)
        field = file.read(8)
        width = 9 - field[0].bit_length()
        unknown = 2 ** (7 * width) - 1
        if (size := int.from_bytes(field[:width]) & unknown) == unknown:
            return 0
        end += 4 + width + size
    return end


def _avi(file: BinaryIO) -> int:
    """Finds the end of the last RIFF chunk. A file of over 1 GiB has several."""
    end = 0
    while (header := file.read(8))[:4] == b"RIFF":
        if (size := int.from_bytes(header[4:], "little")) in _UNKNOWN_RIFF_SIZES:
            break
        end = file.tell() + size
        file.seek(end + size % 2)
    return end


def _asf(file: BinaryIO) -> int:
    header = file.read(16 * _HEADER_BYTES)
    size, flags = struct.unpack_from("<40xQ40xI", header, header.index(_ASF_FILE_PROPERTIES))
    return 0 if flags & 1 else int(size)  # the flag marks a broadcast


def _flv(file: BinaryIO) -> int:
    return int(struct.unpack_from(">d", file.read(_HEADER_BYTES).partition(_FLV_FILE_SIZE)[2])[0])


def _mxf(file: BinaryIO) -> int:
    """Finds where the footer partition starts."""
    header = file.read(_HEADER_BYTES)
    length_at = header.index(_MXF_HEADER_PARTITION) + 16
    value_at = length_at + 1 + (header[length_at] & 0x7F if header[length_at] & 0x80 else 0)
    return int(struct.unpack_from(">24xQ", header, value_at)[0])
