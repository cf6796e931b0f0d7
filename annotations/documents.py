"""JSON files, read into typed records so that an error can say where it is."""

from pathlib import Path
from typing import TypeVar

import msgspec

from naopipe.annotations.errors import InputError
from naopipe.annotations.texts import read_text

MAX_DOCUMENT_BYTES = 4 * 2**30  # an Ego4D submission with 100 boxes an image has 0.7 GB
Record = TypeVar("Record")


def read_document(path: Path, shape: type[Record], layout: str) -> Record:
    """`layout` names the expected kind of file, for the error."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise InputError(f"{path} is larger than {MAX_DOCUMENT_BYTES >> 30} GiB, the limit for JSON. Split it.")
    return decode(read_text(path), shape, str(path), layout)


def decode(text: str | bytes | msgspec.Raw, shape: type[Record], place: str, layout: str) -> Record:
    try:
        return msgspec.json.decode(text, type=shape, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{place}: {error}. Give {layout}, in UTF-8.") from None
