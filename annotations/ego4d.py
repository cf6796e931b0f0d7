"""Ego4D's short-term anticipation files, v1 and v2."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, field

from naopipe.annotations.documents import read_document
from naopipe.annotations.errors import InputError
from naopipe.annotations.layout import Folder, choose_splits
from naopipe.annotations.samples import TEST, TRAIN, VALIDATION, Sample, SampleTable, StaObject, Subsets, Vocabulary
from naopipe.annotations.tables import IDENTIFIER

EGO4D = "ego4d-sta"
_SPLIT_FILES = {TRAIN: "fho_sta_train.json", VALIDATION: "fho_sta_val.json", TEST: "fho_sta_test_unannotated.json"}
_RATE = 30.0
# A cut-off lies a little into its frame, so that timestamps rounded to milliseconds cannot select the one before.
_INTO_FRAME = 0.25
_MAX_SLIPS, _MAX_INVERTED_SHARE = 10, 0.1  # more are not slips, but boxes written as x, y, width, height

Count = Annotated[int, Meta(ge=0, lt=2**31)]
Id = Annotated[str, Meta(pattern=rf"(?a)^{IDENTIFIER.pattern}\Z")]


class Object(Struct, gc=False):
    box: tuple[float, float, float, float]
    noun_category_id: Count
    verb_category_id: Count
    time_to_contact: float


class Annotation(Struct):
    uid: str
    objects: list[Object] = []
    video_uid: Id | None = None
    video_id: Id | None = None  # v1's name for it
    frame: Count | None = None
    clip_uid: Id | None = None
    clip_frame: Count | None = None

    @property
    def video(self) -> str:
        return self.video_uid or self.video_id or ""

    @property
    def marked(self) -> tuple[StaObject, ...]:
        """The soonest contact first."""
        objects = sorted(self.objects, key=lambda each: each.time_to_contact)
        return tuple(StaObject(o.box, o.noun_category_id, o.verb_category_id, o.time_to_contact) for o in objects)


class Video(Struct):
    frame_width: Annotated[int, Meta(gt=0)]
    frame_height: Annotated[int, Meta(gt=0)]
    fps: Annotated[float, Meta(gt=0)] = _RATE


class Info(Struct):
    video_metadata: dict[str, Video] = {}
    gap_seconds: float | None = None  # curation's files say


class Category(Struct):
    id: Count
    name: str


class StaFile(Struct):
    annotations: list[Annotation]
    info: Info = field(default_factory=Info)
    noun_categories: list[Category] = []
    verb_categories: list[Category] = []


def read_sta_file(path: Path) -> StaFile:
    document = read_document(path, StaFile, "annotations in Ego4D STA's layout")
    seen = set()
    for record in document.annotations:
        if record.uid in seen:
            raise InputError(f"{path}: two records have the uid {record.uid}. Keep one.")
        seen.add(record.uid)
    boxes = [(record.uid, each.box) for record in document.annotations for each in record.objects]
    inverted = [(uid, box) for uid, box in boxes if box[2] < box[0] or box[3] < box[1]]
    if len(inverted) > max(_MAX_SLIPS, _MAX_INVERTED_SHARE * len(boxes)):
        raise InputError(
            f"{path}: {inverted[0][0]} has the box {list(inverted[0][1])}, and {len(inverted)} of the {len(boxes)} "
            "boxes end before they start. Write x1, y1, x2, y2."
        )
    return document


def split_files(folder: Folder) -> dict[str, Path]:
    return {split: folder[name] for split, name in _SPLIT_FILES.items()}


def read_ego4d(path: Path, splits: Sequence[str] = (), at_hand: Collection[str] = ()) -> tuple[SampleTable, list[str]]:
    """`path` is the folder of the official files, or one of them. `at_hand` has the videos' names in lower case.

    A sample is read from its full video if that is at hand, and otherwise from its clip if that is.
    """
    folder = Folder(path.parent if path.is_file() else path, "fho_sta_train.json")
    files = split_files(folder)
    splits = [VALIDATION if split == "val" else split for split in splits]
    if path.is_file():
        own = next((split for split in (TEST, VALIDATION) if split[:3] in path.stem.lower()), TRAIN)
        files, splits = files | {own: path}, splits or [own]
    present, chosen = choose_splits(folder, files, splits)

    documents = {split: read_sta_file(files[split]) for split in present}
    first = present[0]
    verbs, nouns = (
        _names(files[first], kind, getattr(documents[first], kind)) for kind in ("verb_categories", "noun_categories")
    )
    table = SampleTable(
        EGO4D, [], Vocabulary(verbs, nouns, [[name] for name in nouns]), Subsets([], [], []), {}, has_objects=True
    )
    for split, document in documents.items():
        for record in document.annotations:
            table.samples.append(_read_sample(files[split], split, record, document.info, table, at_hand))
    if len({sample.id for sample in table.samples}) < len(table.samples):
        raise InputError(f"{folder.path}: two splits share a uid. Use the files of one version.")
    table.notes.extend(_drop_empty_boxes(table))
    return table, chosen


def _drop_empty_boxes(table: SampleTable) -> list[str]:
    """Removes from `table` the objects whose box covers none of the frame, and returns sentences that count them.

    A training sample that loses all its objects goes too. Any other stays, since a submission must answer every uid.
    """
    boxes, emptied, samples = Counter[str](), Counter[str](), []
    for sample in table.samples:
        kept = tuple(
            each for each in sample.objects if covers_pixels(each.box_xyxy, table.video_sizes[sample.video_id])
        )
        boxes[sample.split] += len(sample.objects) - len(kept)
        emptied[sample.split] += bool(sample.objects) and not kept
        if kept:
            samples.append(sample._replace(objects=kept, verb=kept[0].verb, noun=kept[0].noun))
        elif sample.split != TRAIN:
            samples.append(sample._replace(objects=()))
    table.samples[:] = samples
    notes = []
    for split, count in (+boxes).items():
        subject = "1 box has no area or lies" if count == 1 else f"{count:,} boxes have no area or lie"
        notes.append(f"In the {split} split, {subject} outside the frame, and {'is' if count == 1 else 'are'} dropped.")
        if left := emptied[split]:
            subject = "1 sample has no box left and is" if left == 1 else f"{left:,} samples have no box left and are"
            notes.append(f"In the {split} split, {subject} {'dropped' if split == TRAIN else 'kept without objects'}.")
    return notes


def covers_pixels(box_xyxy: Sequence[float], frame_size: tuple[int, int]) -> bool:
    """Tells whether some area of a box lies inside a frame of this height and width."""
    (x1, y1, x2, y2), (height, width) = box_xyxy, frame_size
    return max(x1, 0) < min(x2, width) and max(y1, 0) < min(y2, height)


def _read_sample(
    path: Path, split: str, record: Annotation, info: Info, table: SampleTable, at_hand: Collection[str]
) -> Sample:
    """Also notes in the table what the annotations say of the sample's video."""
    if not record.video or record.frame is None:
        raise InputError(f"{path}: {record.uid} has no video_uid or no frame. Use the official file.")
    if not (video := info.video_metadata.get(record.video)):
        raise InputError(f"{path}: info.video_metadata lacks {record.video}, whose size the boxes need. Add it.")
    objects, vocabulary = record.marked, table.vocabulary
    if not objects and split != TEST:
        raise InputError(f"{path}: {record.uid} has no objects. Remove the record, or name the file as the test split.")
    for each in objects:
        if each.noun >= len(vocabulary.nouns) or each.verb >= len(vocabulary.verbs) or each.ttc_seconds < 0:
            raise InputError(
                f"{path}: {record.uid} has noun {each.noun}, verb {each.verb} and time {each.ttc_seconds:g}. There are "
                f"{len(vocabulary.nouns)} nouns and {len(vocabulary.verbs)} verbs, from 0, and no negative time."
            )
    video_id, frame = record.video, record.frame
    if (
        video_id.lower() not in at_hand
        and record.clip_uid
        and record.clip_frame is not None
        and record.clip_uid.lower() in at_hand
    ):
        table.clip_origins[record.clip_uid] = (video_id, frame - record.clip_frame)
        video_id, frame = record.clip_uid, record.clip_frame
    table.video_sizes[video_id] = (video.frame_height, video.frame_width)
    verb, noun = (objects[0].verb, objects[0].noun) if objects else (None, None)
    return Sample(
        record.uid, split, video_id, "", round((frame + _INTO_FRAME) / video.fps, 6), verb, noun, objects=objects
    )


def _names(path: Path, kind: str, categories: list[Category]) -> list[str]:
    names = {each.id: each.name for each in categories}
    if not names or sorted(names) != list(range(len(categories))):
        raise InputError(f"{path}: {kind} must list ids from 0 without a gap or a repeat. Use the official file.")
    return [names[number] for number in range(len(names))]
