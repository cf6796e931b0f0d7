"""Finds where each file lies in an uncompressed tar, so that it can be read in place."""

import os
import struct
import tarfile
from pathlib import Path

from naopipe.annotations.errors import VideoError

_PLAIN_HEADER = struct.Struct("100s24x12s20xc100x5s83xc166x")  # name, size, type, magic, the first byte of a prefix
_END = bytes(tarfile.BLOCKSIZE)


def list_tar(path: Path) -> dict[str, tuple[int, int]]:
    """Returns each file's offset and size in bytes, by name. A tar that is cut raises `VideoError`."""
    extents: dict[str, tuple[int, int]] = {}
    offset = 0
    try:
        with path.open("rb") as file, tarfile.open(fileobj=file, mode="r:") as tar:
            while (header := os.pread(file.fileno(), tarfile.BLOCKSIZE, offset)) != _END:
                # tarfile takes as long over a long video's headers as its clips take to decode. It gets the odd ones.
                name, size, kind, magic, prefix = _PLAIN_HEADER.unpack(header)
                if (kind, magic, prefix) == (tarfile.REGTYPE, b"ustar", b"\0") and (
                    size := size.strip(b" \0")
                ).isdigit():
                    start, length = offset + tarfile.BLOCKSIZE, int(size, 8)
                    extents[os.fsdecode(name.partition(b"\0")[0])] = (start, length)
                    offset = start + length + -length % tarfile.BLOCKSIZE
                    continue
                file.seek(offset)
                member = tarfile.TarInfo.fromtarfile(tar)
                if member.isfile():
                    extents[member.name] = (member.offset_data, member.size)
                elif member.islnk() and member.linkname in extents:
                    extents[member.name] = extents[member.linkname]
                offset = max(tar.offset, offset + tarfile.BLOCKSIZE)
    except (tarfile.TarError, struct.error, ValueError):
        raise VideoError(
            f"{path} is not a whole, uncompressed tar: it has no header at byte {offset:,}. "
            "Download it again, or unpack it."
        ) from None
    return extents
