"""Tables without a header, as RULSTM and EGTEA publish them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from naopipe.annotations.errors import InputError
from naopipe.annotations.tables import MAX_TABLE_BYTES, Row
from naopipe.annotations.texts import read_text

_MAX_TITLE_LINES = 20


def read_list(path: Path, columns: Sequence[str], separators: str = r"[,;\t|]") -> Iterator[Row]:
    """Rows of at least these columns. Empty rows, and a title or header that someone has added, are passed over."""
    if not path.is_file() or path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is not a file of at most {MAX_TABLE_BYTES >> 20} MiB. Check the path.")
    places, has_begun = {name: place for place, name in enumerate(columns)}, False
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        cells = [cell.strip().strip('"') for cell in re.split(separators, line.strip())]
        has_begun = has_begun or any(map(str.isdigit, cells[1:])) or cells[0].isdigit() or number > _MAX_TITLE_LINES
        if has_begun and any(cells):
            if len(cells) < len(columns):
                raise InputError(f"{path}, line {number}: {len(cells)} cells. Each row has {', '.join(columns)}.")
            yield Row(path, number, places, cells)
