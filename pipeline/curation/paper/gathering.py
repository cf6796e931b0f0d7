"""What curation caches of a frame. No label and no threshold plays a part, so neither can outdate it."""

import torch
from torch import Tensor

from naopipe.pipeline.curation.paper.cascade import CROP_CLASSES, HELD_OBJECTS
from naopipe.pipeline.detectors.base import MAX_DETECTIONS, Detections, Detector, take
from naopipe.pipeline.video.frames import Frames


def gather_evidence(detector: Detector, hand_detector: Detector, frames: Frames) -> dict[str, Tensor]:
    """The detections, the objects in the best hands, and what the detector calls each when it is cropped."""
    found = detector.detect(frames)
    held_boxes, held_scores = _held_objects(found if hand_detector is detector else hand_detector.detect(frames))
    crop_classes = torch.full((len(frames), HELD_OBJECTS, CROP_CLASSES), -1, dtype=torch.int32)
    crop_scores = torch.zeros(crop_classes.shape)
    rows, slots = held_scores.nonzero(as_tuple=True)
    if len(rows):
        seen = detector.detect_within(Frames(frames.pixels[rows], frames.seconds[rows]), held_boxes[rows, slots])
        best = _best_per_class(seen).top(CROP_CLASSES)
        crop_classes[rows, slots], crop_scores[rows, slots] = best.classes.int().cpu(), best.scores.cpu()
    held = {"held_boxes_xyxy": held_boxes, "held_scores": held_scores}
    return found.top(MAX_DETECTIONS).as_columns() | held | {"crop_classes": crop_classes, "crop_scores": crop_scores}


def _held_objects(found: Detections) -> tuple[Tensor, Tensor]:
    """The objects of the best hands that hold one, N x 2 x 4, and those hands' scores. Each object comes once."""
    assert found.hands
    positions = found.hands.object_index
    by_object = Detections(
        take(found.boxes_xyxy, positions.clamp(min=0)), found.hands.scores * (positions >= 0), positions
    )
    held = _best_per_class(by_object).top(HELD_OBJECTS)
    return held.boxes_xyxy.cpu(), held.scores.cpu()


def _best_per_class(found: Detections) -> Detections:
    repeats = (found.classes[:, :, None] == found.classes[:, None]).tril(-1).any(-1)
    return Detections(found.boxes_xyxy, found.scores * ~repeats, found.classes)
