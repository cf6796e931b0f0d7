"""Hindsight's decision, on cached evidence: the box that the looks ahead and the observed frame agree on most."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from naopipe.annotations.boxes import iou
from naopipe.annotations.nao import Step
from naopipe.annotations.samples import Reason
from naopipe.pipeline.curation.rows import Box, Rows

SHORTLIST = 8
SAME_OBJECT_IOU = 0.5
_OBSERVED_WEIGHT = 0.25
_AGREEING_IOUS = (0.2, 0.8)  # agreement rises from none to full between these


@dataclass(frozen=True)
class Evidence(Rows):
    """Boxes are on the last observed frame, in pixels of the video. One without area is padding."""

    observed_boxes_xyxy: NDArray[np.float32]
    """What that frame alone suggests, best first."""
    observed_shares: NDArray[np.float32]
    followed_boxes_xyxy: NDArray[np.float32]
    """Where the object of each look ahead was."""
    followed_log_probabilities: NDArray[np.float32]
    """The crop classifier's, that those boxes hold the noun."""
    look_weights: NDArray[np.float32]
    """How likely each look found the action's object. They add up to at most 1."""
    in_view: NDArray[np.float32]
    is_tracked: NDArray[np.bool_]


def find_box(evidence: Evidence, row: int, threshold: float) -> Box | Reason:
    observed, shares = evidence.observed_boxes_xyxy[row], evidence.observed_shares[row]
    followed, weights, in_view = evidence.followed_boxes_xyxy[row], evidence.look_weights[row], evidence.in_view[row]
    is_tracked = evidence.is_tracked[row]
    if not weights.any():
        return Reason.OBJECT_NOT_FOUND
    if weights @ (is_tracked * (1 - in_view)) > weights @ in_view:
        return Reason.OUT_OF_VIEW

    # A track that has slid onto something else ends on a box that looks less like the noun than the others' do.
    support = weights * in_view
    shifted = support * np.exp(evidence.followed_log_probabilities[row].astype(float))
    support = shifted * support.sum() / (shifted.sum() or 1)

    voters = np.concatenate([followed, observed])
    votes = np.concatenate([(1 - _OBSERVED_WEIGHT) * support, _OBSERVED_WEIGHT * shares])
    # The observed frame has a vote, but no box of its own: it cannot tell one cup from the next.
    scores = np.interp(iou(followed[:, None], voters), _AGREEING_IOUS, (0, 1)) @ votes * (support > 0)
    best = np.lexsort((support, scores.round(3)))[-1]
    if not scores[best] > threshold:
        return Reason.EVIDENCE_DISAGREES
    if not is_tracked.any():
        return Box.rounded(followed[best], scores[best], Step.STAYED_IN_PLACE)
    is_confirmed = iou(followed[best], observed[0]) > SAME_OBJECT_IOU
    return Box.rounded(followed[best], scores[best], Step.TRACKED_AND_DETECTED if is_confirmed else Step.TRACKED)
