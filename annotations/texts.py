"""Reads the text of annotation files, which must be UTF-8."""

from pathlib import Path

from naopipe.annotations.errors import InputError


def read_text(path: Path) -> str:
    """Returns the text of the file at `path`, without a byte order mark. Any other encoding raises `InputError`."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _not_utf8(path, error.object[: error.start].count(b"\n") + 1, error.object[error.start]) from None
    if "\0" in text:  # valid UTF-8, but no text has it
        raise _not_utf8(path, text.count("\n", 0, text.index("\0")) + 1, 0)
    return text


def _not_utf8(path: Path, line: int, byte: int) -> InputError:
    return InputError(
        f"{path}, line {line}: the byte 0x{byte:02X} is not UTF-8 text. The file may be in cp1252 (Windows-1252) or "
        'UTF-16, which Excel writes. Save it again as UTF-8 ("CSV UTF-8" in Excel).'
    )
