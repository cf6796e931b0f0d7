"""Each sample's next active objects: those in label files, or the data set's own."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from naopipe.annotations import nao
from naopipe.annotations.ego4d import covers_pixels, read_sta_file
from naopipe.annotations.errors import InputError
from naopipe.annotations.samples import Sample, SampleTable, StaObject

Size = tuple[int, int]
"""Height and width."""
_SAME_FRAME_SECONDS = 1e-3
_ANY_SIZE = (2**31, 2**31)


class Label(NamedTuple):
    """What one file says of one sample."""

    path: Path
    video_id: str
    objects: tuple[StaObject, ...]
    frame_size: Size | None
    """The size that the boxes were drawn at, if the file says."""
    gap_seconds: float | None
    frame_seconds: float | None
    slack_seconds: float
    """How far `frame_seconds` may be off."""
    row: nao.NaoLabel | None = None
    """The row itself, if the file is a CSV."""
    dropped_boxes: int = 0
    """How many of the file's boxes have no area or lie outside the frame, and are not among `objects`."""


class LabelSet:
    """Label files in naopipe's CSV layout or Ego4D's JSON layout.

    In each split of `table` that the files touch, they replace the data set's own objects.
    """

    def __init__(self, paths: Sequence[Path], table: SampleTable | None = None) -> None:
        self.paths, self._table = list(paths), table or SampleTable.empty()
        self.labels: dict[str, Label] = {}
        self.infos: dict[Path, dict[str, Any]] = {}
        """What each CSV's JSON twin says of how it was made; nothing if it has no twin."""
        self.ids: dict[Path, list[str]] = {}
        """The samples that each file labels."""
        for path in paths:
            if path.suffix.lower() == ".json":
                own = _read_json(path)
            else:
                self.infos[path] = nao.read_info(path)
                own = _read_csv(path, self.infos[path])
            self.ids[path] = list(own)
            for sample_id, label in own.items():
                earlier = self.labels.setdefault(sample_id, label)
                if [each[:3] for each in earlier.objects] != [each[:3] for each in label.objects]:
                    raise InputError(f"{earlier.path} and {path} differ on {sample_id}. Give one of them.")
        self.splits = {sample.split for sample in self._table.samples if sample.id in self.labels}

    @cached_property
    def rows(self) -> dict[str, nao.NaoLabel]:
        """The CSV files' rows, by sample id."""
        return {sample_id: label.row for sample_id, label in self.labels.items() if label.row}

    @property
    def video_sizes(self) -> dict[str, tuple[int, int]]:
        """The width and height that each video was curated at."""
        return {name: size for info in self.infos.values() for name, size in nao.video_sizes(info).items()}

    def video_of(self, label: Label) -> dict[str, Any]:
        """What curation recorded of the video file that a label was made from; nothing for other labels."""
        video: dict[str, Any] = self.infos.get(label.path, {}).get("video_metadata", {}).get(label.video_id, {})
        return video

    def describe_dropped(self, samples: Sequence[Sample]) -> list[str]:
        """A sentence on the boxes of these samples that have no area or lie outside the frame, if there are any."""
        count = sum(self.labels[each.id].dropped_boxes for each in samples if each.id in self.labels)
        sentence = f"Boxes in the label files that have no area or lie outside the frame are dropped: {count}."
        return [sentence] if count else []

    def objects(self, sample: Sample, frame_size: Size | None = None) -> tuple[StaObject, ...]:
        """A sample's objects, in pixels of a copy of the video that has `frame_size`; by default as they were drawn."""
        objects, drawn_at = sample.objects, self._table.video_sizes.get(sample.video_id)
        if sample.split in self.splits:
            label = self.labels.get(sample.id)
            objects, drawn_at = (label.objects, label.frame_size or drawn_at) if label else ((), None)
            objects = tuple(each._replace(ttc_seconds=self._time_to_contact(sample, each)) for each in objects)
        return tuple(each._replace(box_xyxy=rescale(each.box_xyxy, drawn_at, frame_size)) for each in objects)

    def _time_to_contact(self, sample: Sample, labelled: StaObject) -> float:
        """NaN where there is nothing to learn: the other data sets observe every action up to the same gap."""
        if not self._table.has_objects:
            return math.nan
        own = (each.ttc_seconds for each in sample.objects if each[1:3] == labelled[1:3])
        return next(own, math.nan) if math.isnan(labelled.ttc_seconds) else labelled.ttc_seconds


def rescale(box_xyxy: tuple[float, ...], drawn_at: Size | None, size: Size | None) -> tuple[float, ...]:
    """Moves a box from one size of its frame to another. Where either is unknown, it stays."""
    if not size or not drawn_at or tuple(drawn_at) == tuple(size):
        return box_xyxy
    return tuple(map(math.prod, zip(box_xyxy, (size[1] / drawn_at[1], size[0] / drawn_at[0]) * 2, strict=True)))


def same_proportions(first: Size, second: Size) -> bool:
    """Whether one can be a resized copy of the other, and not a cropped or turned one."""
    return math.isclose(first[1] / first[0], second[1] / second[0], rel_tol=0.02)


def _read_csv(path: Path, info: dict[str, Any]) -> dict[str, Label]:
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
        objects = tuple(each for each in record.marked if covers_pixels(each.box_xyxy, size or _ANY_SIZE))
        label = Label(path, record.video, objects, size, document.info.gap_seconds, seconds, slack)
        labels[record.uid] = label._replace(dropped_boxes=len(record.marked) - len(objects))
    return labels
