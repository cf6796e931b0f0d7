"""RULSTM's features: an LMDB for each modality, with float32 bytes under `<video>_frame_<10 digits>.jpg`."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import lmdb
import numpy as np
from numpy.typing import NDArray

from naopipe.annotations.errors import InputError
from naopipe.annotations.rulstm import RATE
from naopipe.pipeline.exchange.rows import BLOCK_BYTES, RowSource, VideoRows

_KEY = re.compile(rb"(.+)_frame_(\d{10})\.jpg")


@contextlib.contextmanager
def open_lmdb(folder: Path) -> Iterator[RowSource]:
    """Frames count from 1. Frame n gets the time n / 30, at which it leaves the screen, so it is never used early."""
    try:
        with lmdb.open(str(folder), readonly=True, lock=False) as database, database.begin() as reading:
            if (folder / "data.mdb").stat().st_size < (database.info()["last_pgno"] + 1) * database.stat()["psize"]:
                raise InputError(f"{folder / 'data.mdb'} is shorter than its header says. Download it again.")
            yield RowSource(
                "rulstm",
                folder / "data.mdb",
                {name: partial(_read_video, reading, name) for name in _video_names(folder, reading)},
                is_folder=True,
            )
    except lmdb.Error as error:
        raise InputError(f"{folder} cannot be read as an LMDB: {error}. Download it again.") from None


def _video_names(folder: Path, reading: Any) -> Iterator[str]:
    """The keys are sorted, so each video's can be leapt over."""
    cursor = reading.cursor()
    found = cursor.first()
    while found:
        if not (match := _KEY.fullmatch(cursor.key())):
            raise InputError(f"{folder} has the key {cursor.key()[:80]!r}. RULSTM's are <video>_frame_<10 digits>.jpg.")
        yield match[1].decode(errors="replace")
        found = cursor.set_range(match[1] + b"_frame_\xff")


def _read_video(reading: Any, name: str) -> VideoRows:
    cursor, prefix = reading.cursor(), f"{name}_frame_".encode()
    cursor.set_range(prefix)
    keys = list(itertools.takewhile(lambda key: key.startswith(prefix), cursor.iternext(values=False)))
    if odd := next((key for key in keys if not _KEY.fullmatch(key)), None):
        raise InputError(f"the key {odd[:80]!r} names no frame. Remove it.")

    def blocks() -> Iterator[NDArray[np.float32]]:
        size = len(reading.get(keys[0]))
        for start in range(0, len(keys), count := max(1, BLOCK_BYTES // max(size, 1))):
            values = list(map(reading.get, keys[start : start + count]))
            if not size or size % 4 or any(len(each) != size for each in values):
                raise InputError("its frames are not float32 vectors of one length. Download it again.")
            yield np.frombuffer(b"".join(values), "<f4").reshape(len(values), -1)

    return VideoRows(np.array([int(key[len(prefix) : -4]) for key in keys]) / RATE, blocks())
