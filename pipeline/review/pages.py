"""Writing a page that holds its own style, script and data, and so needs no server."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import jinja2

from naopipe.annotations.errors import InputError
from naopipe.annotations.files import write_text
from naopipe.pipeline.review.pictures import Pictures

T = TypeVar("T")

_PAGE = "index.html"
_MARK = '<meta name="generator" content="naopipe">'


@dataclass(frozen=True)
class Report:
    page: Path
    pictures: Pictures
    shown: int
    """How many actions the gallery has."""
    showable: int
    """How many have a frame."""


def claim_folder(folder: Path) -> Path:
    """The path of the folder's page. Somebody else's page is never replaced."""
    page = folder / _PAGE
    if folder.is_file() or (page.is_file() and _MARK.encode() not in page.read_bytes()):
        raise InputError(f"{folder if folder.is_file() else page} is not a report of naopipe's. Choose another --out.")
    return page


def write_page(page: Path, template: str, **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    write_text(page, environment.get_template(template).render(values, mark=_MARK))


def spread(items: list[T], count: int) -> list[T]:
    """At most `count`, evenly spaced and in order."""
    return items if len(items) <= count else [items[number * len(items) // count] for number in range(count)]
