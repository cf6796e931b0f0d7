"""The spec `precomputed:DIR`: finding the files of published detections."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Self

from naopipe.annotations.errors import InputError
from naopipe.annotations.layout import files_below, find_files
from naopipe.pipeline.detectors.source import BuiltInDetector, Query
from naopipe.pipeline.weights.finding import absolute

if TYPE_CHECKING:
    from naopipe.pipeline.detectors.base import Detector
    from naopipe.pipeline.runtime.hardware import Hardware

_EGO4D, _HAND_OBJECTS = "ego4d-file", "hand-object-files"
# The kinds of precomputed detections, and how their files' names end. A folder with several is read as the first.
_FILE_ENDINGS = {
    _EGO4D: ("object_detections.json",),
    "rulstm-files": (".mp4_detections.npy", "_detections.npy"),
    _HAND_OBJECTS: (".pkl",),
}


class PrecomputedSource(BuiltInDetector):
    argument_name = "DIR"

    @classmethod
    def find(cls, query: Query) -> Self:
        folder, video_ids = Path(query.argument).expanduser(), query.video_ids
        paths = list(files_below(folder))
        for kind, endings in _FILE_ENDINGS.items():
            if example := next((path for path in paths if path.name.lower().endswith(endings)), None):
                files = dict.fromkeys(video_ids, example) if kind == _EGO4D else find_files(folder, video_ids, endings)
                if video_ids and not files:
                    raise InputError(f"{folder} has no file for any of the videos, such as {min(video_ids)}. Check it.")
                return cls.of(kind, folder, files)
        raise InputError(
            f"{folder} has no object_detections.json, <video>.MP4_detections.npy or <video>.pkl. Check the path."
        )

    @classmethod
    def of(cls, kind: str, folder: Path, files: dict[str, Path]) -> Self:
        """Returns the source for `files`, which are of one kind and given by video id."""
        spec, hands = f"precomputed:{folder.resolve()}", kind == _HAND_OBJECTS
        return cls(kind=kind, spec=spec, path=folder, files=files, finds_hands=hands, finds_only_hands=hands)

    @classmethod
    def is_hand_detector(cls, query: Query) -> bool:
        return cls.find(query).finds_only_hands

    @classmethod
    def _portable_argument(cls, argument: str) -> str:
        return str(absolute(argument))

    def _build(self, hardware: "Hardware") -> "Detector":
        from naopipe.pipeline.detectors.precomputed.folder import DetectionFiles

        return DetectionFiles(self.kind, self.path, self.files)


def find_hand_object_files(root: Path, videos: Mapping[str, Path]) -> PrecomputedSource:
    """Finds EK-100's official hand-object files: below `root`, or in the `hand-objects` folder beside a video's own.

    Args:
        root: The folder of the videos.
        videos: Each video's file, by its id.
    """
    beside = {
        video_id: path.absolute().parent.parent / "hand-objects" / f"{video_id}.pkl"
        for video_id, path in videos.items()
    }
    files = {video_id: path for video_id, path in beside.items() if path.is_file()}
    return PrecomputedSource.of(_HAND_OBJECTS, root, files | find_files(root, videos, (".pkl",)))
