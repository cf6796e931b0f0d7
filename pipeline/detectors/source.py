"""A detector between being named and being loaded: its files, its part of a cache key, and what it finds."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from naopipe.pipeline.weights.finding import find_weights, portable_weights

if TYPE_CHECKING:
    from naopipe.pipeline.detectors.base import Detector
    from naopipe.pipeline.runtime.hardware import Hardware


@dataclass(frozen=True)
class Query:
    """A parsed spec, `KIND:ARGUMENT@SHORT_SIDE`, and the other arguments of `find_detector`."""

    kind: str
    argument: str
    short_side: int | None = None
    nouns: Sequence[str] = ()
    video_ids: Collection[str] = ()
    download: bool = True


@dataclass(frozen=True, eq=False, kw_only=True)
class DetectorSource(ABC):
    """A detector whose files are found but not yet loaded. It can be pickled."""

    kind: str
    """What its recipe calls it."""
    spec: str
    """What finds it again from any working directory. It holds no credentials."""
    path: Path
    """Its weights, its folder of detections, or the file with the user's class."""
    digest: str | None = None
    """None for precomputed detections, whose files each video's entry records instead."""
    short_side: int | None = None
    nouns: Sequence[str] = ()
    """What an open-vocabulary detector looks for."""
    files: dict[str, Path] = field(default_factory=dict)
    """Precomputed detections by video."""
    finds_hands: bool = False
    finds_only_hands: bool = False
    """True if it finds hands and what they hold, and has no name for any object."""

    @property
    def recipe(self) -> dict[str, Any]:
        """Its part of a cache key."""
        return {"kind": self.kind, "weights": self.digest, "short_side": self.short_side, "nouns": list(self.nouns)}

    def load(self, hardware: "Hardware") -> "Detector":
        """Imports torch, and returns the detector on the hardware's device."""
        return self._build(hardware)

    @abstractmethod
    def _build(self, hardware: "Hardware") -> "Detector":
        """Does the work of `load`."""


class BuiltInDetector(DetectorSource):
    """A member of the registry. The defaults suit one whose spec is `KIND:WEIGHTS`, and which names objects."""

    argument_name: ClassVar[str] = "WEIGHTS"
    """What follows the colon, as the usage text shows it. A comma in it is required in the spec too."""
    runs_code: ClassVar[bool] = False
    """True if finding or loading it runs code from a file that the spec names."""

    @classmethod
    def find(cls, query: Query) -> Self:
        """Finds the files that the query names, and downloads them if it may."""
        weights, only_hands = find_weights(query.argument, download=query.download), cls.is_hand_detector(query)
        hands: dict[str, Any] = {"finds_hands": only_hands, "finds_only_hands": only_hands}
        return cls(path=weights.path, digest=weights.digest, **cls._fields(query) | hands)

    @classmethod
    def is_hand_detector(cls, query: Query) -> bool:
        """Returns what `finds_only_hands` will be, without downloading anything."""
        return False

    @classmethod
    def portable(cls, query: Query) -> str:
        """Returns the spec with its local paths made absolute, and its URLs without credentials."""
        return f"{query.kind}:{cls._portable_argument(query.argument)}" + f"@{query.short_side}" * bool(
            query.short_side
        )

    @classmethod
    def _portable_argument(cls, argument: str) -> str:
        return portable_weights(argument)

    @classmethod
    def _fields(cls, query: Query) -> dict[str, Any]:
        """Returns the constructor's arguments that the spec alone decides."""
        return {"kind": query.kind, "spec": cls.portable(query), "short_side": query.short_side}
