"""Which object each hand holds."""

import torch
from torch import Tensor

from naopipe.pipeline.detectors import boxes
from naopipe.pipeline.detectors.base import Contact, Detections

HAND_OBJECT_THRESHOLD = 0.5
"""What the authors of 100DOH suggest for hands and objects alike."""
_MAX_HELD_SHARE = 0.5  # of the frame: anything larger is the worktop, not something in the hand
_MIN_TOUCH_SHARE = 0.1  # of the smaller box
_SAME_THING_IOU = 0.5


def match_by_offset(targets_xy: Tensor, contact: Tensor, objects: Detections) -> Tensor:
    """100DOH's rule: a hand in contact gets the object whose centre is nearest to where its offset points.

    `targets_xy` is N x M x 2. The result is N x M positions among the objects, or -1.
    """
    distances = (targets_xy[:, :, None] - boxes.centres(objects.boxes_xyxy)[:, None]).square().sum(-1)
    nearest = distances.where(objects.scores[:, None] > HAND_OBJECT_THRESHOLD, torch.inf).min(-1)
    return nearest.indices.where(nearest.values.isfinite() & (contact != Contact.NONE), -1)


def match_by_overlap(hands: Detections, objects: Detections, frame_area: int) -> Tensor:
    """Without a contact state: the best-scoring object that overlaps the hand and is not itself a hand."""
    hand_boxes, object_boxes = hands.boxes_xyxy[:, :, None], objects.boxes_xyxy[:, None]
    smaller = torch.minimum(boxes.areas(hand_boxes), boxes.areas(object_boxes))
    touches = boxes.intersections(hand_boxes, object_boxes) > _MIN_TOUCH_SHARE * smaller
    is_hand = (boxes.iou(hand_boxes, object_boxes) > _SAME_THING_IOU).any(1, keepdim=True)
    fits = boxes.areas(object_boxes) < _MAX_HELD_SHARE * frame_area
    best = (objects.scores[:, None] * (touches & fits & ~is_hand)).max(-1)
    return best.indices.where(best.values > 0, -1)
