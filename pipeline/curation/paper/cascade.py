"""The paper's cascade, on cached detections: the noun's own box, else the held object if it can be the noun."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from naopipe.annotations.boxes import iou
from naopipe.annotations.nao import Step
from naopipe.annotations.samples import Reason
from naopipe.pipeline.curation.method import Box, CachedEvidence
from naopipe.pipeline.curation.settings import CurationSettings

HELD_OBJECTS = 2
CROP_CLASSES = 3
_SAME_OBJECT_IOU = 0.5


@dataclass(frozen=True)
class Evidence(CachedEvidence):
    """Detections and crop classes are best first; a score of 0 is padding."""

    boxes_xyxy: NDArray[np.float32]
    scores: NDArray[np.float32]
    classes: NDArray[np.int32]
    held_boxes_xyxy: NDArray[np.float32]
    held_scores: NDArray[np.float32]
    crop_classes: NDArray[np.int32]
    crop_scores: NDArray[np.float32]


def find_box(
    evidence: Evidence, row: int, is_noun: NDArray[np.bool_], hand_method: str, settings: CurationSettings
) -> Box | Reason:
    """`is_noun` marks the detector's classes that mean the action's noun. Its last entry, for padding, is False."""
    if not is_noun.any():
        return Reason.NOUN_UNKNOWN_TO_DETECTOR
    boxes, scores = evidence.boxes_xyxy[row], evidence.scores[row]
    matches = is_noun[evidence.classes[row]] & (scores > settings.noun_threshold) & _is_usable(boxes)
    best = matches.argmax()
    # A box that the detector would much rather call something else is too doubtful for a label.
    if (
        matches.any()
        and scores[best] >= settings.rival_share * scores[iou(boxes[best], boxes) > _SAME_OBJECT_IOU].max()
    ):
        return Box.rounded(boxes[best], scores[best], Step.NOUN_MATCH)

    boxes = evidence.held_boxes_xyxy[row]
    threshold = (
        settings.open_vocabulary_hand_threshold if hand_method == Step.OPEN_VOCABULARY_HAND else settings.hand_threshold
    )
    held = (evidence.held_scores[row] > threshold) & _is_usable(boxes)
    if not held.any():
        return Reason.NO_HELD_OBJECT
    scores = (evidence.crop_scores[row] * is_noun[evidence.crop_classes[row]]).max(1) * held
    if scores.max() > settings.crop_threshold:
        return Box.rounded(boxes[scores.argmax()], scores.max(), hand_method)
    return Reason.HELD_OBJECT_DIFFERS


def _is_usable(boxes: NDArray[np.float32]) -> NDArray[np.bool_]:
    return (boxes[:, 2] - boxes[:, 0] >= 1) & (boxes[:, 3] - boxes[:, 1] >= 1)
