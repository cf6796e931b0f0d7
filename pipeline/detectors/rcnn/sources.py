"""The specs `faster-rcnn:WEIGHTS` and `hand-object:WEIGHTS`."""

from typing import TYPE_CHECKING

from naopipe.pipeline.detectors.source import BuiltInDetector, Query

if TYPE_CHECKING:
    from naopipe.pipeline.detectors.base import Detector
    from naopipe.pipeline.runtime.hardware import Hardware


class FasterRcnnSource(BuiltInDetector):
    def _build(self, hardware: "Hardware") -> "Detector":
        from naopipe.pipeline.detectors.rcnn.faster_rcnn import FasterRcnn

        return FasterRcnn(self.path, hardware, self.short_side)


class HandObjectSource(BuiltInDetector):
    @classmethod
    def is_hand_detector(cls, query: Query) -> bool:
        return True

    def _build(self, hardware: "Hardware") -> "Detector":
        from naopipe.pipeline.detectors.rcnn.hand_object import HandObjectDetector

        return HandObjectDetector(self.path, hardware, self.short_side)
