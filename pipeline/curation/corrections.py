"""The corrections that a store has collected, and how a file of new ones joins them."""

import os
from functools import cached_property
from pathlib import Path

from naopipe.annotations import nao
from naopipe.annotations.corrections import Correction, Corrections, read_corrections, write_corrections
from naopipe.annotations.digests import value_digest
from naopipe.annotations.labels import Size
from naopipe.pipeline.jobs.request import Inputs
from naopipe.pipeline.store.labels import LABELS, curated_files


class StoredCorrections:
    """The decisions in force are one CSV file. Beside it, `corrections/` keeps each given file as it was last taken.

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
        earlier = [each for path in sorted(self._copies.glob("*.csv")) for each in _read(path)]
        sizes = _Sizes(self._inputs, [*earlier, *stored])
        corrections, rows = Corrections(map(sizes.add_to, stored)), list(map(sizes.add_to, self._rows))
        copy = self._copies / f"{value_digest(os.path.realpath(self._given or ''))[:12]}.csv"
        corrections.add(rows if self._is_asked_for else self._new_among(rows, copy, earlier, corrections))
        if list(corrections) != stored and self._inputs.store.is_writable:
            write_corrections(self._path, corrections)
        if rows and self._inputs.store.is_writable:
            write_corrections(copy, rows)
        return corrections

    def _new_among(
        self, rows: list[Correction], copy: Path, earlier: list[Correction], in_force: Corrections
    ) -> list[Correction]:
        if copy.exists():
            taken = {each.unsized for each in _read(copy)}
            return [each for each in rows if each.unsized not in taken]
        # The file is new to the store, or has moved. If it is older than the decisions in force, it replaces none.
        taken = {each.unsized for each in earlier}
        is_older = self._given and self._path.exists() and self._given.stat().st_mtime < self._path.stat().st_mtime
        return [each for each in rows if each.unsized not in taken and not (is_older and in_force.find(each))]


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
