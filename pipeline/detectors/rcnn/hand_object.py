"""The 100DOH hand-object detector: a ResNet-101 C4 Faster R-CNN whose hands have contact, side and offset."""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from naopipe.annotations.nao import Step
from naopipe.pipeline.detectors import boxes
from naopipe.pipeline.detectors.base import Contact, Detections, Detector, Hands, take
from naopipe.pipeline.detectors.hands import HAND_OBJECT_THRESHOLD, match_by_offset
from naopipe.pipeline.detectors.rcnn import tensor_names
from naopipe.pipeline.detectors.rcnn.conventions import HAND_OBJECT, at_short_side
from naopipe.pipeline.detectors.rcnn.layers import LayerBuilder
from naopipe.pipeline.detectors.rcnn.pooling import pool
from naopipe.pipeline.detectors.rcnn.postprocessing import select_detections
from naopipe.pipeline.detectors.rcnn.proposals import Level, RegionProposalNetwork
from naopipe.pipeline.detectors.rcnn.resnet import Stage, Stem
from naopipe.pipeline.runtime.hardware import Hardware, require_finite
from naopipe.pipeline.video.frames import Frames
from naopipe.pipeline.weights.checkpoints import load_tensors

_LEVEL = Level(16, (128, 256, 512, 1024))
_DEPTH = 101
_FEATURES = 2048
_OBJECT, _HAND = 1, 2  # after the background
_LOWEST_SCORE = 0.1
_CONTEXT_MARGIN = 0.3


class HandObjectDetector(Detector):
    """100DOH's detector from the checkpoint at `path`. Its one class is an object in contact with a hand."""

    class_count = 1
    class_names = ("object in contact",)
    hand_method = Step.HAND_OBJECT
    usual_threshold = HAND_OBJECT_THRESHOLD

    def __init__(self, path: Path, hardware: Hardware, short_side: int | None = None) -> None:
        self._convention, self._hardware = at_short_side(HAND_OBJECT, short_side), hardware
        builder = LayerBuilder(path, tensor_names.from_hand_object(load_tensors(path)), hardware)
        self._stem = Stem(builder, caffe_pooling=True)
        *self._stages, self._region_stage = (Stage(builder, stage, _DEPTH) for stage in (2, 3, 4, 5))
        self._propose = RegionProposalNetwork(builder, self._convention, [_LEVEL], (1024, 512))
        self._classify = builder.linear("RCNN_cls_score", 3, _FEATURES)
        self._regress = builder.linear("RCNN_bbox_pred", 12, _FEATURES)
        self._contact_hidden = builder.linear("extension_layer.hand_contact_state_layer.0", 32, _FEATURES)
        self._contact = builder.linear("extension_layer.hand_contact_state_layer.3", len(Contact), 32)
        self._offset = builder.linear("extension_layer.hand_dydx_layer", 3, _FEATURES)
        self._side = builder.linear("extension_layer.hand_lr_layer", 1, _FEATURES)
        builder.check_complete("the 100DOH hand-object detector")

    @torch.inference_mode()
    def detect(self, frames: Frames) -> Detections:
        convention = self._convention
        images = convention.prepare(frames.pixels, self._hardware.dtype)
        size, scale = images.shape[2:], convention.scale_for(frames.size)
        maps = self._stem(images)
        for stage in self._stages:
            maps = stage(maps)
        # As in the original, the zero boxes that fill a shortfall go through the head too.
        proposals, _ = self._propose([maps], size, per_level=6000, count=300, drop_empty=False)
        features = self._region_features(maps, proposals)
        require_finite(features)
        scores, deltas = self._classify(features).softmax(-1), self._regress(features).unflatten(-1, (3, 4))
        (objects, _), (hands, sources) = (
            select_detections(
                scores[:, :, kind, None],
                proposals,
                deltas[:, :, kind, None],
                _LOWEST_SCORE,
                convention,
                lambda box: convention.clip(box, size) / scale,
            )
            for kind in (_OBJECT, _HAND)
        )

        # Only the hands that survived need the second pass, over their surroundings.
        hands = hands.top(max(1, int((hands.scores > 0).sum(1).max())))
        sources = sources[:, : hands.scores.shape[1]]
        context = self._region_features(maps, _context_boxes(take(proposals, sources), *size))
        contact = self._contact(self._contact_hidden(context).relu()).argmax(-1).where(hands.scores > 0, Contact.NONE)
        magnitude, direction = self._offset(context).split((1, 2), -1)
        direction = 0.1 * functional.normalize(direction, dim=-1)
        held = match_by_offset(boxes.centres(hands.boxes_xyxy) + 10000 * magnitude * direction, contact, objects)
        is_right = self._side(take(features, sources))[..., 0] > 0
        offsets = torch.cat((magnitude, direction), -1)
        return objects.with_hands(Hands(hands.boxes_xyxy, hands.scores, held, contact, is_right, offsets))

    def _region_features(self, maps: Tensor, boxes_xyxy: Tensor) -> Tensor:
        """Returns the N x R x 2048 features of N x R boxes."""
        levels = boxes_xyxy.new_zeros(boxes_xyxy.shape[:2], dtype=torch.int64)
        pooled = pool([maps], _LEVEL.stride, boxes_xyxy, levels, self._convention)
        features = self._region_stage(pooled.flatten(0, 1).permute(0, 3, 1, 2))
        return features.mean((2, 3), dtype=torch.float32).view(*boxes_xyxy.shape[:2], -1)


def _context_boxes(proposals: Tensor, height: int, width: int) -> Tensor:
    margins = _CONTEXT_MARGIN * (proposals[..., 2:] - proposals[..., :2])
    near, far = (proposals[..., :2] - margins).clamp(min=0), proposals[..., 2:] + margins
    # x2 is capped at the height and y2 at the width. The original mixes them up, and was trained that way.
    return torch.cat((near, far[..., :1].clamp(max=height), far[..., 1:].clamp(max=width)), -1)
