"""What all files of detections share: they are opened per video, and cannot look at a crop."""

from abc import abstractmethod
from pathlib import Path

from torch import Tensor

from naopipe.pipeline.detectors import boxes
from naopipe.pipeline.detectors.base import Detections, Detector, VideoFacts
from naopipe.pipeline.video.frames import Frames

_SAME_OBJECT_IOU = 0.5


class StoredDetections(Detector):
    """One video's file."""

    @abstractmethod
    def __init__(self, path: Path, video: VideoFacts) -> None: ...

    @classmethod
    def count_classes(cls, path: Path) -> int:
        return cls.class_count

    def detect_within(self, frames: Frames, boxes_xyxy: Tensor) -> Detections:
        """The stored detections that lie on each box."""
        found = self.detect(frames)
        overlaps = boxes.iou(found.boxes_xyxy, boxes_xyxy.cpu()[:, None]) > _SAME_OBJECT_IOU
        return Detections.best_of(found.boxes_xyxy, found.scores * overlaps, found.classes)
