"""What hindsight caches of an action: its own look at the last observed frame, and three looks ahead followed back."""

from dataclasses import dataclass

import torch
from torch import Tensor

from naopipe.pipeline.curation.hindsight.moments import LOOKS
from naopipe.pipeline.curation.hindsight.sightings import Sought, Spotter
from naopipe.pipeline.curation.hindsight.tracker import Tracker
from naopipe.pipeline.detectors import boxes
from naopipe.pipeline.video.frames import Frames

_LOOK_TEMPERATURE = 2.0
_WORTH_TRACKING = 0.1
_SURE = 0.8
_UNMOVED_IOU = 0.6


@dataclass(frozen=True, eq=False)
class Gatherer:
    spotter: Spotter
    tracker: Tracker
    classes: Tensor
    """bool, nouns x the detector's classes."""
    is_hand: Tensor
    """bool, for each noun."""

    def gather(self, clips: Tensor, seconds: Tensor, nouns: Tensor) -> dict[str, Tensor]:
        """The fields of `verdict.Evidence`, from N x T x 3 x H x W pixels, their N x T times, and N nouns."""
        sought = Sought(*(each.to(clips.device) for each in (nouns, self.classes[nouns], self.is_hand[nouns])))
        observed, *ahead = (
            self.spotter.spot(Frames(clips[:, frame], seconds[:, frame]), sought, in_action=frame in LOOKS)
            for frame in (0, *LOOKS)
        )
        seeds = torch.stack([look.boxes_xyxy[:, 0] for look in ahead], 1)
        certainty = torch.stack([look.certainty for look in ahead], 1)
        # The clearest view counts most: an object is often hidden by the hand for a part of its action.
        weights = (torch.stack([look.logits[:, 0] for look in ahead], 1) / _LOOK_TEMPERATURE).softmax(1).nan_to_num()

        # The tracker is the dearest step, and is spared where all looks are sure of one place.
        in_place = (boxes.iou(seeds, observed.boxes_xyxy[:, :1]) > _UNMOVED_IOU) * weights * certainty
        is_unmoved = (in_place.sum(1) > _SURE) & (observed.certainty > _SURE)
        is_tracked = (weights > _WORTH_TRACKING) & ~is_unmoved[:, None]
        followed = observed.boxes_xyxy[:, :1] * (is_unmoved[:, None] & (in_place > 0))[..., None]
        in_view = boxes.has_area(followed).float()
        if is_tracked.any():
            rows, looks = is_tracked.nonzero(as_tuple=True)
            starts = clips.shape[1] + torch.tensor(LOOKS)[looks]
            followed[is_tracked], in_view[is_tracked] = self.tracker.follow_back(clips, rows, starts, seeds[is_tracked])
        likeness = self.spotter.classifier.log_probabilities(clips[:, 0], followed.to(clips.device), sought.nouns)
        return {
            "observed_boxes_xyxy": observed.boxes_xyxy,
            "observed_shares": observed.shares,
            "followed_boxes_xyxy": followed,
            "followed_log_probabilities": likeness,
            "look_weights": weights * certainty,
            "in_view": in_view,
            "is_tracked": is_tracked,
        }
