"""Each sample's next active objects: those in label files, or the data set's own."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from naopipe.annotations import nao
from naopipe.annotations.ego4d import read_sta_file
from naopipe.annotations.errors import InputError
from naopipe.annotations.samples import TRAIN, VALIDATION, Sample, SampleTable, StaObject

Size = tuple[int, int]
"""Height and width."""
_SAME_FRAME_SECONDS = 1e-3


class Label(NamedTuple):
    """What one file says of one sample."""

    path: Path
    video_id: str
    objects: tuple[StaObject, ...]
    frame_size: Size | None
    """That the boxes were drawn at, if the file says."""
    gap_seconds: float | None
    frame_seconds: float | None
    slack_seconds: float
    """How far `frame_seconds` may be off."""
    row: nao.NaoLabel | None = None
    """If the file is a CSV."""


class LabelSet:
    """Files in our CSV layout or Ego4D's JSON. They replace the data set's objects in the splits that they touch."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self.labels: dict[str, Label] = {}
        for path in paths:
            for sample_id, label in (_read_json if path.suffix.lower() == ".json" else _read_csv)(path).items():
                earlier = self.labels.setdefault(sample_id, label)
                if [each[:3] for each in earlier.objects] != [each[:3] for each in label.objects]:
                    raise InputError(f"{earlier.path} and {path} differ on {sample_id}. Give one of them.")

    @property
    def gap_seconds(self) -> float | None:
        """That of the first file, if curation recorded it."""
        return next((label.gap_seconds for label in self.labels.values()), None)

    def of(self, table: SampleTable) -> Self:
        """Ties the labels to their data set, which `objects` needs."""
        self._table = table
        self.splits = {sample.split for sample in table.samples if sample.id in self.labels}
        return self

    def objects(self, sample: Sample, frame_size: Size | None = None) -> tuple[StaObject, ...]:
        """In pixels of a copy of the video that has `frame_size`; by default as they were drawn."""
        objects, drawn_at = sample.objects, self._table.video_sizes.get(sample.video_id)
        if sample.split in self.splits:
            label = self.labels.get(sample.id)
            objects, drawn_at = (label.objects, label.frame_size or drawn_at) if label else ((), None)
            objects = tuple(each._replace(ttc_seconds=self._time_to_contact(sample, each)) for each in objects)
        if not frame_size or not drawn_at or tuple(drawn_at) == tuple(frame_size):
            return objects
        scales = (frame_size[1] / drawn_at[1], frame_size[0] / drawn_at[0]) * 2
        return tuple(
            each._replace(box_xyxy=tuple(map(math.prod, zip(each.box_xyxy, scales, strict=True)))) for each in objects
        )

    def _time_to_contact(self, sample: Sample, labelled: StaObject) -> float:
        """NaN where there is nothing to learn: the other data sets observe every action up to the same gap."""
        if not self._table.has_objects:
            return math.nan
        own = (each.ttc_seconds for each in sample.objects if each[1:3] == labelled[1:3])
        return next(own, math.nan) if math.isnan(labelled.ttc_seconds) else labelled.ttc_seconds


def curated_files(store: Path) -> list[Path]:
    return [
        path for split in (TRAIN, VALIDATION) if (path := store / "annotations" / f"ek100_nao_{split}.csv").is_file()
    ]


def _read_csv(path: Path) -> dict[str, Label]:
    info = nao.read_info(path)
    sizes = {name: (height, width) for name, (width, height) in nao.video_sizes(info).items()}
    return {
        sample_id: Label(
            path,
            row.video_id,
            (StaObject(row.box_xyxy, row.noun, row.verb, math.nan),) if row.box_xyxy else (),
            sizes.get(row.video_id),
            info.get("gap_seconds"),
            row.frame_seconds,
            _SAME_FRAME_SECONDS,
            row,
        )
        for sample_id, row in nao.read_csv(path).items()
    }


def _read_json(path: Path) -> dict[str, Label]:
    document, labels = read_sta_file(path), {}
    for record in document.annotations:
        video = document.info.video_metadata.get(record.video)
        size = (video.frame_height, video.frame_width) if video else None
        # A mean rate places a frame only roughly, and EK-100's own frame numbers drift by 0.1%.
        seconds = record.frame / video.fps if video and record.frame is not None else None
        slack = 0.1 + 0.002 * (seconds or 0)
        labels[record.uid] = Label(path, record.video, record.marked, size, document.info.gap_seconds, seconds, slack)
    return labels
