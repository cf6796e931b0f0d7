"""Which object each hand holds."""

import torch
from torch import Tensor

from naopipe.pipeline.detectors import boxes
from naopipe.pipeline.detectors.base import Contact, Detections

HAND_OBJECT_THRESHOLD = 0.5
"""The lowest score that the authors of 100DOH suggest, for hands and objects alike."""
_TOUCHING_IOU = 0.05
_SAME_THING_IOU = 0.5
_LOWEST_HAND_SCORE = 0.05


def match_by_offset(targets_xy: Tensor, contact: Tensor, objects: Detections) -> Tensor:
    """Returns the object that each hand holds by 100DOH's rule, as N x M positions among `objects`, or -1.

    Args:
        targets_xy: N x M x 2, where each hand's offset points. The object with the nearest centre is chosen.
        contact: N x M `Contact` states. A hand without contact holds nothing.
        objects: The frames' objects.
    """
    distances = (targets_xy[:, :, None] - boxes.centres(objects.boxes_xyxy)[:, None]).square().sum(-1)
    nearest = distances.where(objects.scores[:, None] > HAND_OBJECT_THRESHOLD, torch.inf).min(-1)
    return nearest.indices.where(nearest.values.isfinite() & (contact != Contact.NONE), -1)


def match_by_overlap(hands: Detections, objects: Detections) -> Tensor:
    """Returns the object that each hand holds, as N x M positions among `objects`, or -1.

    It is the one with the best product of score and IoU with the hand, so it needs no contact state. IoU favours
    things of about a hand's size over the sink or the worktop behind it.
    """
    overlaps = boxes.iou(hands.boxes_xyxy[:, :, None], objects.boxes_xyxy[:, None])
    is_hand = ((overlaps > _SAME_THING_IOU) & (hands.scores[..., None] > _LOWEST_HAND_SCORE)).any(1, keepdim=True)
    best = (objects.scores[:, None] * overlaps * ((overlaps > _TOUCHING_IOU) & ~is_hand)).max(-1)
    return best.indices.where(best.values > 0, -1)
