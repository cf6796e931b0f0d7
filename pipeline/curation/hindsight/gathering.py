"""What hindsight caches of an action: a few things followed through its clip, and the cues on each of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from naopipe.pipeline.curation.hindsight.crops import CropClassifier
from naopipe.pipeline.curation.hindsight.moments import HANDLING, LOOKS
from naopipe.pipeline.curation.hindsight.motion import camera_flows, distances_moved
from naopipe.pipeline.curation.hindsight.sightings import Sightings
from naopipe.pipeline.curation.hindsight.tracker import Encoded, Tracker, Tracks
from naopipe.pipeline.curation.hindsight.wording import ActionObject
from naopipe.pipeline.detectors import boxes
from naopipe.pipeline.detectors.base import Detector, take
from naopipe.pipeline.video.frames import Frames

SHORTLIST = 6  # of each look
TRACKS = 6
_UNTOUCHED = [0.2] + [0.05] * (len(LOOKS) - 1)
_HOPELESS_LOGITS = 5.0  # behind the action's best seed
_FOLLOWED_IOU = 0.6


@dataclass(frozen=True, eq=False)
class Gatherer:
    detector: Detector
    hand_detector: Detector
    classifier: CropClassifier
    tracker: Tracker
    classes: Tensor
    """bool, nouns x the detector's classes."""

    def gather(self, clips: Tensor, seconds: Tensor, sought: Sequence[ActionObject]) -> dict[str, Tensor]:
        """The fields of `verdict.Evidence`, from N x T x 3 x H x W pixels, their N x T times, and N objects."""
        count, looks = len(clips), list(LOOKS)
        frames = Frames(clips[:, looks].flatten(0, 1), seconds[:, looks].flatten())
        by_frame = [each for each in sought for _ in looks]
        classes = self.classes[[each.noun for each in by_frame]].to(clips.device)
        seen = Sightings.of(frames, by_frame, classes, self.detector, self.hand_detector)
        seeds, logits = seen.shortlist(SHORTLIST, seen.scores.new_tensor(_UNTOUCHED * count))
        logits = logits + self.classifier.log_probabilities(frames.pixels, seeds, by_frame)
        seeds, logits = seeds.view(count, -1, 4), logits.view(count, -1)

        encoded = self.tracker.encode(clips)
        tracks = self._follow_the_likeliest(encoded, seeds, logits)
        relative = boxes.scale(tracks.boxes_xyxy[:, HANDLING], 1 / frames.size[0], 1 / frames.size[1])
        found, masks = (each[:, looks].flatten(0, 1) for each in (tracks.boxes_xyxy, tracks.masks))
        by_look = {
            "likeness": self.classifier.log_probabilities(frames.pixels, found, by_frame, masks),
            "naming": seen.naming(found),
            "touch": seen.touch(found),
            "placement": seen.placement(found),
        }
        return {name: cue.view(count, len(looks), -1) for name, cue in by_look.items()} | {
            "tracked_boxes_xyxy": tracks.boxes_xyxy[:, looks],
            "mask_quality": tracks.quality[:, looks],
            "distance_moved": distances_moved(relative, camera_flows(encoded.levels[-1][:, HANDLING])),
            "is_fixture": torch.tensor([each.is_fixture for each in sought]),
            "is_carried": torch.tensor([each.is_carried for each in sought]),
            "detected_box_xyxy": take(seeds, logits[:, :SHORTLIST].argmax(1, keepdim=True))[:, 0],
        }

    def _follow_the_likeliest(self, encoded: Encoded, seeds_xyxy: Tensor, logits: Tensor) -> Tracks:
        """N x T x K tracks, from the N x S boxes of all looks.

        Tracking is the dearest step. It passes over a seed that an earlier track has met, or that is far behind the
        best, so a clear case takes one track.
        """
        count, length = encoded.levels[0].shape[:2]
        starts = (torch.tensor(LOOKS) % length).repeat_interleave(SHORTLIST)
        tracks, hopeless = Tracks.empty(encoded, count, length, TRACKS), logits.amax(1) - _HOPELESS_LOGITS
        for slot in range(TRACKS):
            best, chosen = logits.max(1)
            if not len(rows := (best > hopeless).nonzero()[:, 0]):
                break
            followed = self.tracker.follow(
                encoded, rows.cpu(), starts[chosen[rows].cpu()], seeds_xyxy[rows, chosen[rows]]
            )
            for whole, part in zip(tracks, followed, strict=True):
                whole[rows, :, slot] = part
            is_met = boxes.iou(seeds_xyxy, tracks.boxes_xyxy[:, starts, slot]) > _FOLLOWED_IOU
            logits = logits.masked_fill(is_met.scatter(1, chosen[:, None], True), -math.inf)
        return tracks
