"""Decisions on single boxes, as the report saves them. Each holds for one action's noun on one frame."""

import dataclasses
from collections.abc import Collection, Container
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Self

from naopipe.annotations.nao import CORNERS, NaoLabel, Step, read_box, write_rows
from naopipe.annotations.samples import Reason
from naopipe.annotations.tables import Row, read_rows

COLUMNS = ("narration_id", "frame_seconds", "noun_class", "decision", *CORNERS)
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

    def is_about(self, frame_seconds: float, noun: int) -> bool:
        return noun == self.noun and round(abs(frame_seconds - self.frame_seconds), 6) <= _SAME_FRAME_SECONDS

    def apply(self, label: NaoLabel, width: int, height: int) -> NaoLabel:
        """A box is cut to the frame. If nothing is left, there is none."""
        corners = zip(self.box_xyxy or (0, 0, 0, 0), (width, height) * 2, strict=True)
        x1, y1, x2, y2 = box = tuple(float(min(max(corner, 0), side)) for corner, side in corners)
        if x2 <= x1 or y2 <= y1:
            return dataclasses.replace(label, box_xyxy=None, score=None, source="", reason=Reason.REJECTED)
        source = Step.ACCEPTED if self.decision == Decision.ACCEPT else Step.REDRAWN
        return dataclasses.replace(label, box_xyxy=box, score=1.0, source=source, reason="")


class Corrections:
    """An action has one for each frame and noun that was looked at, so those of several gaps live side by side."""

    def __init__(self) -> None:
        self._by_sample: dict[str, list[Correction]] = {}

    @classmethod
    def read(cls, path: Path) -> Self:
        """None at all if the file does not exist."""
        corrections = cls()
        corrections.add(read_corrections(path) if path.exists() else [])
        return corrections

    def add(self, later: Collection[Correction]) -> None:
        for new in later:
            earlier = self._by_sample.get(new.sample_id, [])
            kept = [each for each in earlier if not each.is_about(new.frame_seconds, new.noun)]
            self._by_sample[new.sample_id] = kept if new.decision == Decision.UNDO else [*kept, new]

    def find(self, label: NaoLabel) -> Correction | None:
        if label.frame_seconds is None:
            return None
        own = self._by_sample.get(label.sample_id, ())
        return next((each for each in own if each.is_about(label.frame_seconds, label.noun)), None)

    def of(self, sample_ids: Container[str]) -> list[Correction]:
        return [each for sample_id, own in sorted(self._by_sample.items()) if sample_id in sample_ids for each in own]

    def write(self, path: Path) -> None:
        rows = [(*each[:4], *(each.box_xyxy or [None] * 4)) for each in self.of(self._by_sample)]
        write_rows(path, [COLUMNS, *rows])


def read_corrections(path: Path, sample_ids: Container[str] | None = None) -> list[Correction]:
    """In the file's order. With `sample_ids`, a row for any other action is refused."""
    corrections = []
    for row in read_rows(path, COLUMNS):
        sample_id, decision = row.identifier("narration_id"), _read_decision(row)
        if sample_ids is not None and sample_id not in sample_ids:
            raise row.error("narration_id", "the annotations have no such action: remove the row")
        has_box = decision in (Decision.ACCEPT, Decision.REDRAW)
        box = read_box(row) if has_box else None
        if has_box and not box:
            raise row.error("decision", "it needs a box: fill in x1, y1, x2 and y2, or write reject")
        corrections.append(
            Correction(sample_id, row.number("frame_seconds"), row.class_id("noun_class"), decision, box)
        )
    return corrections


def _read_decision(row: Row) -> Decision:
    try:
        return Decision(row.text("decision").lower())
    except ValueError:
        raise row.error("decision", f"write one of {', '.join(Decision)}") from None
