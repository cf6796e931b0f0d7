"""From a detector's SPEC to its files and its part of a cache key. Models are imported only by `load`."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from naopipe.annotations.digests import value_digest
from naopipe.annotations.errors import InputError
from naopipe.annotations.layout import files_below, find_files
from naopipe.pipeline.weights.finding import find_weights

if TYPE_CHECKING:
    from naopipe.pipeline.detectors.base import Detector
    from naopipe.pipeline.runtime.hardware import Hardware

USAGE = "faster-rcnn:WEIGHTS, hand-object:WEIGHTS, detectron2:CONFIG,WEIGHTS, hf:MODEL_ID or precomputed:DIR"
_SPEC = re.compile(r"(faster-rcnn|hand-object|detectron2|hf|precomputed):(.+?)(?:@(\d+))?")
_SHORT_SIDES = range(32, 4097)
_OPEN_VOCABULARY_MODELS = ("owlvit", "owlv2")
# The kinds of precomputed detections, and how their files' names end. A folder with several is read as the first.
_FILE_ENDINGS = {
    "ego4d-file": ("object_detections.json",),
    "rulstm-files": (".mp4_detections.npy", "_detections.npy"),
    "hand-object-files": (".pkl",),
}


@dataclass(frozen=True, eq=False)
class DetectorSource:
    """A detector whose files are found but not yet loaded."""

    kind: str
    path: Path
    digest: str | None = None
    """None for precomputed detections, whose files each video's entry records instead."""
    short_side: int | None = None
    config: Path | None = None
    nouns: Sequence[str] = ()
    files: dict[str, Path] = field(default_factory=dict)
    """Precomputed detections by video."""

    @property
    def recipe(self) -> dict[str, Any]:
        return {"kind": self.kind, "weights": self.digest, "short_side": self.short_side, "nouns": list(self.nouns)}

    @property
    def finds_hands(self) -> bool:
        return self.kind == "open-vocabulary" or self.finds_only_hands

    @property
    def finds_only_hands(self) -> bool:
        return self.kind.startswith("hand-object")

    def load(self, hardware: "Hardware") -> "Detector":
        match self.kind:
            case "faster-rcnn":
                from naopipe.pipeline.detectors.rcnn.faster_rcnn import FasterRcnn

                return FasterRcnn(self.path, hardware, self.short_side)
            case "hand-object":
                from naopipe.pipeline.detectors.rcnn.hand_object import HandObjectDetector

                return HandObjectDetector(self.path, hardware, self.short_side)
            case "detectron2":
                from naopipe.pipeline.detectors.detectron import Detectron2Detector

                assert self.config
                return Detectron2Detector(self.config, self.path, hardware, self.short_side)
            case "open-vocabulary":
                from naopipe.pipeline.detectors.hub import OpenVocabularyDetector

                return OpenVocabularyDetector(self.path, hardware, self.nouns)
            case "hf":
                from naopipe.pipeline.detectors.hub import ClosedSetDetector

                return ClosedSetDetector(self.path, hardware, self.short_side)
        from naopipe.pipeline.detectors.precomputed.folder import DetectionFiles

        return DetectionFiles(self.kind, self.path, self.files)


def find_detector(
    spec: str, *, nouns: Sequence[str] = (), video_ids: Collection[str] = (), download: bool = True
) -> DetectorSource:
    """`nouns` are what an open-vocabulary model looks for; `video_ids` are those to find precomputed files of."""
    kind, source, short_side = _parse(spec)
    if kind == "precomputed":
        return _find_precomputed(Path(source).expanduser(), video_ids)
    if kind == "detectron2":
        from naopipe.pipeline.detectors.detectron import config_digest

        config_text, _, source = source.partition(",")
        config = Path(config_text).expanduser()
        settings = config_digest(config)
        weights = find_weights(source, download=download)
        return DetectorSource(kind, weights.path, value_digest([settings, weights.digest]), short_side, config)
    weights = find_weights(f"hf:{source}" if kind == "hf" else source, download=download)
    if kind == "hf" and _model_type(weights.path) in _OPEN_VOCABULARY_MODELS:
        if short_side:
            raise InputError(f"{source} has one input size. Leave out @{short_side}.")
        return DetectorSource("open-vocabulary", weights.path, weights.digest, nouns=nouns)
    return DetectorSource(kind, weights.path, weights.digest, short_side)


def assign_roles(specs: Sequence[str]) -> dict[str, str]:
    """Curation's settings `detector` and `hands`, from specs in any order."""
    roles: dict[str, str] = {}
    for spec in specs:
        kind, source, _ = _parse(spec)
        if kind == "precomputed":
            kind = _find_precomputed(Path(source).expanduser(), ()).kind
        role = "hands" if kind.startswith("hand-object") else "detector"
        if roles.setdefault(role, spec) != spec:
            raise InputError(f"{roles[role]} and {spec} do the same job. Give one for objects and one for hands.")
    return roles


def find_hand_object_files(root: Path, videos: Mapping[str, Path]) -> DetectorSource:
    """The official files below the videos' folder, or in the `hand-objects` folder next to a video's own."""
    beside = {
        video_id: path.absolute().parent.parent / "hand-objects" / f"{video_id}.pkl"
        for video_id, path in videos.items()
    }
    files = {video_id: path for video_id, path in beside.items() if path.is_file()}
    return DetectorSource("hand-object-files", root, files=files | find_files(root, videos, (".pkl",)))


def _parse(spec: str) -> tuple[str, str, int | None]:
    match = _SPEC.fullmatch(spec)
    if not match or (match[1] == "detectron2" and "," not in match[2]):
        raise InputError(f"{spec!r} names no detector. Write {USAGE}.")
    if match[3] and int(match[3]) not in _SHORT_SIDES:
        raise InputError(f"{spec!r} asks for a short side of {match[3]} pixels. Choose 32 to 4096.")
    return match[1], match[2], int(match[3]) if match[3] else None


def _model_type(folder: Path) -> object:
    try:
        return json.loads((folder / "config.json").read_bytes()).get("model_type")
    except ValueError as error:
        raise InputError(f"{folder / 'config.json'} is not JSON: {error}. Download the model again.") from None


def _find_precomputed(folder: Path, video_ids: Collection[str]) -> DetectorSource:
    paths = list(files_below(folder))
    for kind, endings in _FILE_ENDINGS.items():
        if example := next((path for path in paths if path.name.lower().endswith(endings)), None):
            files = (
                dict.fromkeys(video_ids, example) if kind == "ego4d-file" else find_files(folder, video_ids, endings)
            )
            if video_ids and not files:
                raise InputError(f"{folder} has no file for any of the videos, such as {min(video_ids)}. Check it.")
            return DetectorSource(kind, folder, files=files)
    raise InputError(
        f"{folder} has no object_detections.json, <video>.MP4_detections.npy or <video>.pkl. Check the path."
    )
