"""Hindsight's decision, on cached evidence: which track is the action's object, and how sure its box is."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from naopipe.annotations.boxes import iou
from naopipe.annotations.nao import Step
from naopipe.annotations.samples import Reason
from naopipe.pipeline.curation.method import Box, CachedEvidence

# The cues add up as log-odds. Likeness, naming and placement weigh 1.
_TOUCH_WEIGHT = 2.0
_QUALITY_WEIGHT = 2.0
_CARRIED_WEIGHT, _MOVED_WEIGHT = 2.5, 0.7  # of motion, where the verb says that the object moves and where it does not
_NONE_OF_THEM = -7.2
_UNNAMED, _UNTOUCHED = 0.01, 0.1  # so that no single cue rules a track out
_MOVED_DISTANCES = (0.05, 0.13)  # from the noise of a thing at rest to sure motion
_AGREEING_IOUS = (0.3, 0.7)
_FIXTURE_NAMINGS, _FIXTURE_TRUSTS = (0, 0.1), (0.6, 1)
_SAME_OBJECT_IOU = 0.5


@dataclass(frozen=True)
class Evidence(CachedEvidence):
    """Arrays are actions x looks x tracks, unless they say otherwise. The first look is the last observed frame."""

    tracked_boxes_xyxy: NDArray[np.float32]
    """In pixels of the video. A box has no area where its track is out of view, or is padding."""
    mask_quality: NDArray[np.float32]
    """The tracker's own guess at its mask's IoU."""
    likeness: NDArray[np.float32]
    """The crop classifier's log-probability of the noun."""
    naming: NDArray[np.float32]
    touch: NDArray[np.float32]
    placement: NDArray[np.float32]
    distance_moved: NDArray[np.float32]
    """Actions x tracks, in fractions of the frame."""
    is_fixture: NDArray[np.bool_]
    """For each action, as are the rest."""
    is_carried: NDArray[np.bool_]
    detected_box_xyxy: NDArray[np.float32]
    """What the observed frame alone suggests."""


def find_box(evidence: Evidence, row: int, threshold: float) -> Box | Reason:
    tracked = evidence.tracked_boxes_xyxy[row]
    is_seen = (tracked[..., 2:] > tracked[..., :2]).all(2)
    odds = _odds(evidence, row, is_seen)
    shares = odds / (odds.sum() + np.exp(_NONE_OF_THEM))
    # Tracks that have come to one place stand up for each other.
    observed, in_view = tracked[0], is_seen[0]
    support = np.interp(iou(observed[:, None], observed), _AGREEING_IOUS, (0, 1)) @ shares
    scores = support * np.sqrt(evidence.mask_quality[row, 0].clip(0, 1))
    if evidence.is_fixture[row]:  # its mask is often just a door's panel or a rack, and only the detector can tell
        scores *= np.interp(evidence.naming[row, 0], _FIXTURE_NAMINGS, _FIXTURE_TRUSTS)
    best = ((scores + 0.1 * shares) * in_view).argmax()
    if scores[best] > threshold:
        is_confirmed = iou(observed[best], evidence.detected_box_xyxy[row]) > _SAME_OBJECT_IOU
        return Box.rounded(observed[best], scores[best], Step.TRACKED_AND_DETECTED if is_confirmed else Step.TRACKED)
    if shares.sum() < 0.5:
        return Reason.OBJECT_NOT_FOUND
    return Reason.OUT_OF_VIEW if shares @ ~in_view > shares @ in_view else Reason.EVIDENCE_DISAGREES


def _odds(evidence: Evidence, row: int, is_seen: NDArray[np.bool_]) -> NDArray[np.float64]:
    """That each track is the object. One clear view counts for much, since a hand often hides it in the others."""
    likeness = np.exp(evidence.likeness[row].astype(float) / 2).mean(0) ** 2
    naming = np.sqrt(np.square(evidence.naming[row]).mean(0)) + _UNNAMED
    touches = evidence.touch[row, 1:]
    touch = (touches.mean(0) + touches.max(0)) / 2 + _UNTOUCHED
    motion = np.interp(evidence.distance_moved[row], _MOVED_DISTANCES, (-0.5, 0.5))
    when_seen = evidence.placement[row] + _QUALITY_WEIGHT * (evidence.mask_quality[row] - 1)
    logits = (
        _TOUCH_WEIGHT * np.log(touch)
        + (_CARRIED_WEIGHT if evidence.is_carried[row] else _MOVED_WEIGHT) * motion
        + (when_seen * is_seen).sum(0) / is_seen.sum(0).clip(min=1)
    )
    return np.asarray(likeness * naming * np.exp(logits))
