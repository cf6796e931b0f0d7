"""A folder of precomputed detections, which yields a detector for each video."""

from collections.abc import Mapping
from pathlib import Path

from naopipe.annotations.errors import InputError, VideoError
from naopipe.pipeline.detectors.base import Detections, Detector, VideoFacts
from naopipe.pipeline.detectors.precomputed.base import StoredDetections
from naopipe.pipeline.detectors.precomputed.ego4d import Ego4dFile
from naopipe.pipeline.detectors.precomputed.hand_objects import HandObjectFile
from naopipe.pipeline.detectors.precomputed.rulstm import RulstmFile
from naopipe.pipeline.video.frames import Frames

_READERS: dict[str, type[StoredDetections]] = {
    "ego4d-file": Ego4dFile,
    "rulstm-files": RulstmFile,
    "hand-object-files": HandObjectFile,
}


class DetectionFiles(Detector):
    def __init__(self, kind: str, folder: Path, files: Mapping[str, Path]) -> None:
        self._reader, self._folder, self._files = _READERS[kind], folder, files
        self.class_count = self._reader.count_classes(next(iter(files.values()))) if files else 0

    def for_video(self, video: VideoFacts) -> Detector:
        if video.video_id not in self._files:
            raise VideoError(f"{self._folder} has no detections for {video.video_id}. Download its file.")
        return self._reader(self._files[video.video_id], video)

    def detect(self, frames: Frames) -> Detections:
        raise InputError("Precomputed detections belong to videos. Use them with curate-ek100 or extract-features.")
