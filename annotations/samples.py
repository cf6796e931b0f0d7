"""The sample table: what every data set is read into."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple, Self

from naopipe.annotations.tables import Row

TRAIN, VALIDATION, TEST = "train", "validation", "test"
TIME_TOLERANCE_SECONDS = 1e-6
"""A time this close before a frame's own counts as that frame's, so that 3 / 50 finds frame 3."""


class Reason(StrEnum):
    """Why a sample has no stored clip, or no box."""

    STARTS_TOO_EARLY = "starts_too_early"
    AFTER_VIDEO_END = "after_video_end"
    VIDEO_MISSING = "video_missing"
    VIDEO_FAILED = "video_failed"
    VIDEO_PENDING = "video_pending"
    NOUN_UNKNOWN_TO_DETECTOR = "noun_unknown_to_detector"
    NO_HELD_OBJECT = "no_held_object"
    HELD_OBJECT_DIFFERS = "held_object_differs"
    OBJECT_NOT_FOUND = "object_not_found"
    OUT_OF_VIEW = "out_of_view"
    EVIDENCE_DISAGREES = "evidence_disagrees"
    REJECTED = "rejected"


class StaObject(NamedTuple):
    """A next active object, on the last observed frame."""

    box_xyxy: tuple[float, ...]
    noun: int
    verb: int
    ttc_seconds: float
    """The time to contact; NaN if it is not known."""


class Sample(NamedTuple):
    """One action to anticipate. Test splits have no verb or noun."""

    id: str
    split: str
    video_id: str
    participant_id: str
    start_seconds: float
    verb: int | None
    noun: int | None
    stop_seconds: float | None = None
    narration: str = ""
    objects: tuple[StaObject, ...] = ()
    """Ego4D's, the soonest first. Its verb and noun are the sample's, and its frame is the start."""

    @property
    def essence(self) -> tuple[object, ...]:
        """What a model is trained on: a corrected narration or stop time is no reason to train again."""
        return self[:7]

    def cutoff_seconds(self, gap_seconds: float) -> float:
        """The last moment that a model may see; negative if there is none."""
        return round(self.start_seconds - gap_seconds, 6)


@dataclass(frozen=True)
class Vocabulary:
    """Class names by id. Nouns put the head word first, as in `board:chopping`."""

    verbs: list[str]
    nouns: list[str]
    noun_synonyms: list[list[str]]


@dataclass(frozen=True)
class Subsets:
    """What the data set's evaluation reports apart. A list is empty if its file is absent."""

    tail_verbs: list[int]
    tail_nouns: list[int]
    unseen_participants: list[str]


@dataclass(frozen=True)
class SampleTable:
    """A data set's samples, in the order of its files."""

    dataset: str
    samples: list[Sample]
    vocabulary: Vocabulary
    subsets: Subsets
    video_seconds: dict[str, float]
    """Each video's length according to the data set, where it says."""
    video_sizes: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The height and width that each video's objects were annotated at."""
    clip_origins: dict[str, tuple[str, int]] = field(default_factory=dict)
    """For a video that is cut from a longer one: that one, and the frame at which it starts there."""
    many_shot: dict[str, list[list[int]]] = field(default_factory=dict)
    """By head, the classes that EK-55's official averages are over: each a verb, a noun, or both."""

    @classmethod
    def empty(cls) -> Self:
        """For videos without labels."""
        return cls("", [], Vocabulary([], [], []), Subsets([], [], []), {})

    @property
    def has_objects(self) -> bool:
        """The data set marks next active objects itself, on frames of its own choice."""
        return bool(self.video_sizes)

    def split(self, name: str) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == name]

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "vocabulary": dataclasses.asdict(self.vocabulary),
            "subsets": dataclasses.asdict(self.subsets),
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        def read(row: list[Any]) -> Sample:
            sample = Sample(*row)
            if not sample.objects:
                return Sample(*row[: Sample._fields.index("objects")])
            return sample._replace(objects=tuple(StaObject(tuple(each[0]), *each[1:]) for each in sample.objects))

        readers: dict[str, Callable[[Any], Any]] = {
            "samples": lambda rows: list(map(read, rows)),
            "vocabulary": lambda names: Vocabulary(**names),
            "subsets": lambda lists: Subsets(**lists),
        }
        return cls(**fields | {name: reader(fields[name]) for name, reader in readers.items()})


def unique_samples(rows: Iterable[tuple[Row, Sample]], id_column: str) -> list[Sample]:
    samples: dict[str, Sample] = {}
    for row, sample in rows:
        if samples.setdefault(sample.id, sample) is not sample:
            raise row.error(id_column, f"the {samples[sample.id].split} split has it already: keep one")
    return list(samples.values())


def by_video(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    """Each video's samples, earliest first."""
    groups = defaultdict(list)
    for sample in sorted(samples, key=lambda sample: (sample.video_id, sample.start_seconds, sample.id)):
        groups[sample.video_id].append(sample)
    return dict(groups)
