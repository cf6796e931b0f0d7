"""Which of a frame's boxes is the action's object: it looks like the noun, and a hand is on it."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from naopipe.pipeline.curation.hindsight.crops import CropClassifier
from naopipe.pipeline.curation.hindsight.verdict import SAME_OBJECT_IOU, SHORTLIST
from naopipe.pipeline.detectors import boxes, nms
from naopipe.pipeline.detectors.base import Detections, Detector, take
from naopipe.pipeline.detectors.hub import OpenVocabularyDetector
from naopipe.pipeline.video.frames import Frames

_PROPOSALS = 64
_PROPOSAL_NMS_IOU = 0.6
_UNNAMED_SCORE = 0.01  # of a box that a closed-set detector does not call by the noun

# Weights of the cues, which add up as log-odds. The crop classifier's is 1.
_DETECTOR_WEIGHT = 1.5
_CHANCE_WEIGHT = 1.5
_CENTRE_WEIGHT = 5.0
_HAND_PENALTY = 2.0
_HAND_SIZE = 0.2  # of the frame
_UNTOUCHED_IN_ACTION, _UNTOUCHED_BEFORE = 0.05, 0.3


class Sought(NamedTuple):
    """What each of N actions is about."""

    nouns: Tensor
    """int64, N."""
    classes: Tensor
    """bool, N x C: the detector's classes that mean the noun."""
    is_hand: Tensor
    """bool, N: the object is a hand, or is worn on one."""


class Sightings(NamedTuple):
    """The likeliest boxes on each of N frames, best first, on the CPU."""

    boxes_xyxy: Tensor
    """N x K x 4."""
    logits: Tensor
    """N x K, comparable between the frames of an action. Padding has minus infinity."""

    @property
    def shares(self) -> Tensor:
        return self.logits.softmax(1).nan_to_num()

    @property
    def certainty(self) -> Tensor:
        """The share of the best box, together with that of the others around the same thing."""
        return (self.shares * (boxes.iou(self.boxes_xyxy[:, :1], self.boxes_xyxy) > SAME_OBJECT_IOU)).sum(1)


@dataclass(frozen=True)
class Spotter:
    detector: Detector
    hand_detector: Detector
    classifier: CropClassifier

    def spot(self, frames: Frames, sought: Sought, *, in_action: bool) -> Sightings:
        """The cheap cues make a shortlist, and only that is cropped."""
        found, noun_scores, own = self._propose(frames, sought.classes)
        hands = (own if self.hand_detector is self.detector else self.hand_detector.detect(frames)).hands
        assert hands
        hand_boxes = hands.boxes_xyxy[:, :2].to(found)
        trust = _trust(hand_boxes, hands.scores[:, :2].to(found) / self.hand_detector.usual_threshold)

        untouched = _UNTOUCHED_IN_ACTION if in_action else _UNTOUCHED_BEFORE
        relative = boxes.scale(found, 1 / frames.size[0], 1 / frames.size[1])
        # A hand is bound to touch a box as large as the worktop, so that says little.
        chance = (relative[..., 2:] - relative[..., :2] + _HAND_SIZE).clamp(max=1).prod(-1)
        is_hand = (boxes.iou(found[:, :, None], hand_boxes[:, None]) * (trust[:, None] > 0.5)).amax(2) > SAME_OBJECT_IOU
        logits = (
            _DETECTOR_WEIGHT * noun_scores.log()
            + ((_touch(found, hand_boxes) * trust[:, None]).amax(2) + untouched).log()
            - _CHANCE_WEIGHT * chance.log()
            - _CENTRE_WEIGHT * (boxes.centres(relative) - 0.5).square().sum(-1)  # people look at what they handle
            - _HAND_PENALTY * (is_hand & ~sought.is_hand[:, None])
        )
        logits, best = logits.topk(SHORTLIST)
        shortlist = take(found, best)
        opinions = self.classifier.log_probabilities(frames.pixels, shortlist, sought.nouns)
        logits, order = (logits + opinions).sort(descending=True)
        return Sightings(take(shortlist, order).cpu(), logits.cpu())

    def _propose(self, frames: Frames, classes: Tensor) -> tuple[Tensor, Tensor, Detections]:
        """Distinct boxes of any class, their scores for the noun (0 for padding), and the usual detections."""
        if isinstance(self.detector, OpenVocabularyDetector):  # it can say of every box how much it looks like the noun
            found, scores = self.detector.score_patches(frames)
            own, scores = self.detector.choose(found, scores), scores[..., :-1]
            noun_scores, any_scores = (scores * classes[:, None]).amax(2), scores.amax(2)
        else:
            own = self.detector.detect(frames)
            found, any_scores = own.boxes_xyxy.to(classes.device), own.scores.to(classes.device)
            named = any_scores * take(classes, own.classes.to(classes.device).clamp(0, classes.shape[1] - 1))
            is_same = boxes.iou(found[:, :, None], found[:, None]) > _PROPOSAL_NMS_IOU
            noun_scores = (named[:, None] * is_same).amax(2).clamp(min=_UNNAMED_SCORE)
        positions = torch.arange(found.shape[1], device=found.device).expand(len(found), -1)
        ranked = Detections.best_of(found, noun_scores * any_scores * boxes.has_area(found), positions, 8 * _PROPOSALS)
        is_kept = nms.survivors(ranked.boxes_xyxy, ranked.scores > 0, _PROPOSAL_NMS_IOU, _PROPOSALS)
        kept = Detections.best_of(ranked.boxes_xyxy, ranked.scores * is_kept, ranked.classes, _PROPOSALS)
        return kept.boxes_xyxy, take(noun_scores, kept.classes) * (kept.scores > 0), own


def _trust(hands_xyxy: Tensor, scores: Tensor) -> Tensor:
    """From 0 to 1 for each of two hands. A second box on the first is that hand's arm."""
    overlap = boxes.intersections(hands_xyxy[:, :1], hands_xyxy[:, 1:])
    is_arm = overlap > boxes.areas(hands_xyxy).amin(1, keepdim=True) / 2
    return torch.cat((scores[:, :1], scores[:, 1:] * ~is_arm), 1).clamp(max=1)


def _touch(objects_xyxy: Tensor, hands_xyxy: Tensor) -> Tensor:
    """N x K x M: 1 where a box meets a hand's, falling to 1/e half a hand away."""
    objects, hands = objects_xyxy[:, :, None], hands_xyxy[:, None]
    gaps = (objects[..., :2].maximum(hands[..., :2]) - objects[..., 2:].minimum(hands[..., 2:])).clamp(min=0)
    return torch.exp(-2 * gaps.square().sum(-1).sqrt() / boxes.areas(hands).clamp(min=1).sqrt())
