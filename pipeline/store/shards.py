"""Reading rows of the store's own zarr arrays straight from their shards, several times faster than zarr does.

The arrays are uncompressed and split along their rows alone. A shard is its chunks, each followed by its CRC-32C, and
then an index of their offsets and lengths, followed by its own.
"""

import math
import os
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

_CHECKSUM_BYTES = 4


def read_rows(folder: Path, metadata: dict[str, Any], rows: slice) -> NDArray[Any]:
    """`metadata` is the array's zarr.json, and `rows` has no step. Raises `ValueError` for a wrong checksum."""
    count, *row_shape = metadata["shape"]
    chunk_rows = metadata["codecs"][0]["configuration"]["chunk_shape"][0]
    per_shard = metadata["chunk_grid"]["configuration"]["chunk_shape"][0] // chunk_rows
    start, stop, _ = rows.indices(count)
    first, last = start // chunk_rows, math.ceil(max(start, stop) / chunk_rows)
    chunks = np.empty((last - first, chunk_rows, *row_shape), np.dtype(metadata["data_type"]).newbyteorder("<"))
    for shard in range(first // per_shard, math.ceil(last / per_shard)):
        with (folder / f"c.{shard}{'.0' * len(row_shape)}").open("rb", buffering=0) as file:
            index = np.empty((per_shard, 2), "<u8")
            _read_checked(file.fileno(), index, os.fstat(file.fileno()).st_size - index.nbytes - _CHECKSUM_BYTES)
            for chunk in range(max(first, shard * per_shard), min(last, (shard + 1) * per_shard)):
                _read_checked(file.fileno(), chunks[chunk - first], int(index[chunk % per_shard, 0]))
    return chunks.reshape(-1, *row_shape)[start - first * chunk_rows : stop - first * chunk_rows]


def _read_checked(descriptor: int, into: NDArray[Any], offset: int) -> None:
    content, checksum = into.reshape(-1).view(np.uint8), bytearray(_CHECKSUM_BYTES)
    length = os.preadv(descriptor, [content.data, checksum], offset)
    if length < content.size + _CHECKSUM_BYTES or google_crc32c.value(content) != int.from_bytes(checksum, "little"):
        raise ValueError("a chunk does not match its checksum")
