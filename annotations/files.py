"""Writing files so that a kill or a power cut leaves the old content or the new, never a part."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def flush_to_disk(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` when the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        scratch.touch()
        mode = scratch.stat().st_mode  # by the umask, which a library that writes through a temporary file ignores
        yield scratch
        if scratch.stat().st_mode != mode:
            scratch.chmod(mode)
        flush_to_disk(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def is_scratch(path: Path) -> bool:
    """Whether it is named as by `replacing`, which leaves such a file only when it is killed."""
    return bool(re.fullmatch(r"\..+\.[0-9a-f]{32}", path.name)) and path.is_file()


def discard(path: Path) -> None:
    """Remove a file if it is there. A read-only file system refuses even to remove one that is not."""
    if path.exists():
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str | bytes) -> None:
    """Replace a file's text. A file that already holds it is left untouched."""
    content = text.encode(errors="backslashreplace") if isinstance(text, str) else text  # names may not be UTF-8
    if not path.is_file() or path.read_bytes() != content:
        with replacing(path) as scratch:
            scratch.write_bytes(content)
