"""The labels that an audit or a report is about."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from naopipe.annotations import nao
from naopipe.annotations.errors import InputError
from naopipe.annotations.nao import NaoLabel
from naopipe.pipeline.store.root import Store


@dataclass(frozen=True)
class LabelFiles:
    labels: dict[str, NaoLabel]
    infos: dict[Path, dict[str, Any]]
    """What each file's JSON twin says; nothing without a twin."""

    @classmethod
    def read(cls, paths: Sequence[Path]) -> Self:
        labels: dict[str, NaoLabel] = {}
        for path in dict.fromkeys(paths):
            own = nao.read_csv(path)
            if shared := labels.keys() & own.keys():
                raise InputError(f"{path} labels {min(shared)}, as an earlier file does. Give one file for each split.")
            labels |= own
        return cls(labels, {path: nao.read_info(path) for path in paths})

    @classmethod
    def of_store(cls, path: Path, splits: Sequence[str] = ()) -> Self:
        """By default of every split that is curated."""
        store = Store(path)
        every = store.label_file("ek100", "*")
        paths = [store.label_file("ek100", split) for split in splits] or sorted(every.parent.glob(every.name))
        if absent := [each for each in paths or [every] if not each.is_file()]:
            raise InputError(f"There is no {absent[0]}. Check --store and --split, or run `naopipe curate-ek100`.")
        return cls.read(paths)

    @property
    def video_sizes(self) -> dict[str, tuple[int, int]]:
        """Widths and heights."""
        return {name: size for info in self.infos.values() for name, size in nao.video_sizes(info).items()}
