"""The corrections that a store has collected, and how a file of new ones joins them."""

import os
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from naopipe.annotations import nao
from naopipe.annotations.corrections import Correction, Corrections, read_corrections, write_corrections
from naopipe.annotations.digests import value_digest
from naopipe.annotations.labels import Size
from naopipe.pipeline.jobs.request import Inputs
from naopipe.pipeline.runtime.progress import console
from naopipe.pipeline.store.labels import LABELS, curated_files


class _Taken(NamedTuple):
    """One version of a given file. The first two fields name its copy, since copying a store loses dates."""

    saved_ns: int
    place: str
    """A digest of the file's path."""
    rows: list[Correction]

    @classmethod
    def of(cls, file: Path, rows: list[Correction]) -> Self:
        return cls(file.stat().st_mtime_ns, value_digest(os.path.realpath(file))[:12], rows)

    @classmethod
    def read(cls, copy: Path) -> Self:
        saved_ns, place = copy.stem.split("-")
        return cls(int(saved_ns), place, read_corrections(copy))

    def last_version(self, taken: "list[_Taken]") -> list[Correction]:
        """The rows that the file at this place had when it was last taken."""
        return next((each.rows for each in reversed(taken) if each.place == self.place), [])


class StoredCorrections:
    """The decisions in force are one CSV file. Beside it, `corrections/` keeps every version of each given file.

    A file that is named in the settings comes with every run, so only its new rows are taken. Otherwise its old
    decisions would keep replacing newer ones. A file that is named by an option is taken whole.
    """

    def __init__(self, inputs: Inputs, given: str | None) -> None:
        """Reads both files, so that a bad row stops the run before it starts."""
        self._inputs, folder = inputs, inputs.store.path / LABELS
        self._path, self._copies = folder / f"{inputs.table.dataset}_corrections.csv", folder / "corrections"
        _read(self._path)
        self._given = Path(given).expanduser() if given else None
        self._rows = read_corrections(self._given, {each.id for each in inputs.table.samples}) if self._given else []
        self._is_asked_for = bool(inputs.request.config.overrides.get("curation", {}).get("corrections"))

    def update(self) -> Corrections:
        """Adds the given file to the store's, and returns all that is in force. The caller holds the labels' lock."""
        stored = _read(self._path)
        if not stored and not self._rows:
            return Corrections()
        taken = sorted(map(_Taken.read, self._copies.glob("[0-9]*-*.csv")))
        sizes = _Sizes(self._inputs, [*(row for each in taken for row in each.rows), *stored])
        corrections, rows = Corrections(map(sizes.add_to, stored)), list(map(sizes.add_to, self._rows))
        given = _Taken.of(self._given, rows) if self._given else _Taken(0, "", [])
        corrections.add(rows if self._is_asked_for else self._new_rows(given, taken, corrections))
        if list(corrections) != stored and self._inputs.store.is_writable:
            write_corrections(self._path, corrections)
        if rows and self._inputs.store.is_writable and given.rows != given.last_version(taken):
            # A version that was restored with its old date is still the last.
            saved_ns = max([given.saved_ns, *(each.saved_ns + 1 for each in taken if each.place == given.place)])
            write_corrections(self._copies / f"{saved_ns}-{given.place}.csv", rows)
        return corrections

    def _new_rows(self, given: _Taken, taken: list[_Taken], in_force: Corrections) -> list[Correction]:
        if before := {each.unsized for each in given.last_version(taken)}:
            return [each for each in given.rows if each.unsized not in before]
        # The file is new to the store, or has moved. It replaces no decision that was saved after it.
        saved_ns = {row.unsized: each.saved_ns for each in reversed(taken) for row in each.rows}
        unseen = [each for each in given.rows if each.unsized not in saved_ns]
        for row in in_force:  # one that is in no copy is as old as the store's own file
            saved_ns.setdefault(row.unsized, self._path.stat().st_mtime_ns)
        decided_later = {row.sample_id for row, time in saved_ns.items() if time > given.saved_ns}
        new = [each for each in unseen if each.sample_id not in decided_later]
        if len(new) < len(unseen):
            console.print(
                f"{len(unseen) - len(new)} rows of {self._given} are older than the store's decisions on their "
                "actions, and are not applied. To apply them, give the file as --corrections."
            )
        return new


class _Sizes:
    """Tells which frame size a box was drawn at, where its row does not say."""

    def __init__(self, inputs: Inputs, known: list[Correction]) -> None:
        self._inputs, self._known = inputs, {each.unsized: each.frame_size for each in known if each.frame_size}

    def add_to(self, correction: Correction) -> Correction:
        """The size is the one that the same box was first given with, or else that of the labels as they are now."""
        if correction.frame_size or not correction.box_xyxy:
            return correction
        return correction._replace(frame_size=self._known.get(correction) or self._labelled.get(correction.sample_id))

    @cached_property
    def _labelled(self) -> dict[str, Size]:
        table, paths = self._inputs.table, curated_files(self._inputs.store, self._inputs.table.dataset)
        sizes = {name: size for path in paths for name, size in nao.video_sizes(nao.read_info(path)).items()}
        return {sample.id: sizes[sample.video_id][::-1] for sample in table.samples if sample.video_id in sizes}


def _read(path: Path) -> list[Correction]:
    return read_corrections(path) if path.exists() else []
