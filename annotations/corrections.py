"""Decisions on single boxes, as the report saves them. Each holds for one action's noun on one frame."""

import dataclasses
from collections.abc import Container, Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from naopipe.annotations.labels import Size, rescale
from naopipe.annotations.nao import CORNERS, NaoLabel, Step, read_box, write_rows
from naopipe.annotations.samples import Reason
from naopipe.annotations.tables import Row, read_rows

_REQUIRED = ("narration_id", "frame_seconds", "noun_class", "decision", *CORNERS)
COLUMNS = (*_REQUIRED, "frame_width", "frame_height")
_SAME_FRAME_SECONDS = 0.005  # a spreadsheet may round to hundredths; EK-100's frames are 0.011 s apart or more


class Decision(StrEnum):
    ACCEPT = "accept"
    REDRAW = "redraw"
    REJECT = "reject"
    UNDO = "undo"
    """Withdraws an earlier decision."""


class Correction(NamedTuple):
    sample_id: str
    frame_seconds: float
    noun: int
    decision: Decision
    box_xyxy: tuple[float, ...] | None
    """An accepted box is kept too, so that it outlives a change of method."""
    frame_size: Size | None = None
    """The height and width of the frame that the box was drawn on."""

    @property
    def unsized(self) -> "Correction":
        """The decision as a file without the frame's size has it."""
        return self._replace(frame_size=None)

    def is_about(self, frame_seconds: float, noun: int) -> bool:
        return noun == self.noun and round(abs(frame_seconds - self.frame_seconds), 6) <= _SAME_FRAME_SECONDS

    def apply(self, label: NaoLabel, width: int, height: int) -> NaoLabel:
        """Corrects a label on a frame of this size. The box is scaled and cut to it, which may leave none."""
        scaled = rescale(self.box_xyxy or (0, 0, 0, 0), self.frame_size, (height, width))
        corners = zip(scaled, (width, height) * 2, strict=True)
        x1, y1, x2, y2 = box = tuple(round(float(min(max(corner, 0), side)), 2) for corner, side in corners)
        if x2 <= x1 or y2 <= y1:
            return dataclasses.replace(label, box_xyxy=None, score=None, source="", reason=Reason.REJECTED)
        source = Step.ACCEPTED if self.decision == Decision.ACCEPT else Step.REDRAWN
        return dataclasses.replace(label, box_xyxy=box, score=1.0, source=source, reason="")


class Corrections:
    """The decisions in force. An action has one for each frame and noun, so those of several gaps live side by side."""

    def __init__(self, decisions: Iterable[Correction] = ()) -> None:
        self._by_sample: dict[str, list[Correction]] = {}
        self.add(decisions)

    def __iter__(self) -> Iterator[Correction]:
        return (each for _, own in sorted(self._by_sample.items()) for each in own)

    def add(self, later: Iterable[Correction]) -> None:
        """Each decision replaces the earlier one on its frame and noun."""
        for new in later:
            earlier = self._by_sample.get(new.sample_id, [])
            kept = [each for each in earlier if not each.is_about(new.frame_seconds, new.noun)]
            self._by_sample[new.sample_id] = kept if new.decision == Decision.UNDO else [*kept, new]

    def find(self, about: NaoLabel | Correction) -> Correction | None:
        """The decision on the same action, frame and noun."""
        if about.frame_seconds is None:
            return None
        own = self._by_sample.get(about.sample_id, ())
        return next((each for each in own if each.is_about(about.frame_seconds, about.noun)), None)


def write_corrections(path: Path, corrections: Iterable[Correction]) -> None:
    rows = [(*each[:4], *(each.box_xyxy or [None] * 4), *(each.frame_size or [None] * 2)[::-1]) for each in corrections]
    write_rows(path, [COLUMNS, *rows])


def read_corrections(path: Path, sample_ids: Container[str] | None = None) -> list[Correction]:
    """Reads the decisions in the file's order. With `sample_ids`, a row for any other action is refused."""
    corrections = []
    for row in read_rows(path, _REQUIRED):
        sample_id, decision = row.identifier("narration_id"), _read_decision(row)
        if sample_ids is not None and sample_id not in sample_ids:
            raise row.error("narration_id", "the annotations have no such action: remove the row")
        has_box = decision in (Decision.ACCEPT, Decision.REDRAW)
        box = read_box(row) if has_box else None
        if has_box and not box:
            raise row.error("decision", "it needs a box: fill in x1, y1, x2 and y2, or write reject")
        seconds, noun = row.number("frame_seconds"), row.class_id("noun_class")
        corrections.append(Correction(sample_id, seconds, noun, decision, box, _read_size(row) if box else None))
    return corrections


def _read_size(row: Row) -> Size | None:
    if not (row.text("frame_width") or row.text("frame_height")):
        return None
    for column in ("frame_width", "frame_height"):
        if not row.class_id(column):
            raise row.error(column, "write the pixels of the frame that the box was drawn on, or leave it empty")
    return row.class_id("frame_height"), row.class_id("frame_width")


def _read_decision(row: Row) -> Decision:
    try:
        return Decision(row.text("decision").lower())
    except ValueError:
        raise row.error("decision", f"write one of {', '.join(Decision)}") from None
