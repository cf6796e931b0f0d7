"""Detectors from the Hugging Face hub: the DETR family with its own classes, and OWL with any nouns."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor, nn
from torchvision.ops import box_convert

from naopipe.annotations.nao import Step
from naopipe.annotations.nouns import spoken
from naopipe.pipeline.detectors import boxes, nms
from naopipe.pipeline.detectors.base import MAX_DETECTIONS, Detections, Detector, Hands, take
from naopipe.pipeline.detectors.hands import match_by_overlap
from naopipe.pipeline.runtime.hardware import Hardware
from naopipe.pipeline.video.frames import Frames
from naopipe.pipeline.weights.pretrained import load_pretrained, loading_errors

_HAND = "hand"
_CANDIDATES = 400  # pairs of box and noun that enter NMS
_HAND_CANDIDATES = 20
_NMS_IOU = 0.5
_HAND_NMS_IOU = 0.3


class ClosedSetDetector(Detector):
    """Any model that transformers opens for object detection, with its own pre- and post-processing."""

    def __init__(self, folder: Path, hardware: Hardware, short_side: int | None) -> None:
        self._hardware = hardware
        self._model, self._processor = _load(transformers.AutoModelForObjectDetection, folder, hardware)
        names = self._model.config.id2label
        self.class_names = [names[number] for number in range(len(names))]
        self.class_count = len(names)
        self._options: dict[str, Any] = {}
        if short_side:
            self._options["size"] = {"shortest_edge": short_side, "longest_edge": short_side * 2}

    @torch.inference_mode()
    def detect(self, frames: Frames) -> Detections:
        inputs = self._processor(
            frames.pixels, return_tensors="pt", input_data_format="channels_first", **self._options
        )
        with self._hardware.autocast():
            outputs = self._model(**inputs.to(self._hardware.device))
        outputs.logits, outputs.pred_boxes = outputs.logits.float().cpu(), outputs.pred_boxes.float().cpu()
        results = self._processor.post_process_object_detection(
            outputs, threshold=self.usual_threshold, target_sizes=[frames.size] * len(frames)
        )
        return Detections.from_rows(
            [
                torch.column_stack((boxes.clip(found["boxes"], *frames.size), found["scores"], found["labels"]))
                for found in results
            ]
        )


class Patches(NamedTuple):
    """OWL's features, N x P x D, and its box, N x P x 4, for each of P patches of N frames."""

    features: Tensor
    boxes_xyxy: Tensor


class OpenVocabularyDetector(Detector):
    """OWL-ViT or OWLv2. The nouns are embedded once, and every frame is scored against all of them."""

    hand_method = Step.OPEN_VOCABULARY_HAND
    usual_threshold = 0.1

    def __init__(self, folder: Path, hardware: Hardware, nouns: Sequence[str]) -> None:
        self._hardware = hardware
        self._model, self._processor = _load(transformers.AutoModelForZeroShotObjectDetection, folder, hardware)
        self.class_names, self.class_count = list(nouns), len(nouns)
        self._pads_to_square = self._model.config.model_type == "owlv2"
        with loading_errors(folder, "model with a tokenizer"):
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        self._queries = self._embed([*map(spoken, nouns), _HAND])

    @torch.inference_mode()
    def detect(self, frames: Frames) -> Detections:
        patches = self.find_patches(frames)
        return self.choose(patches.boxes_xyxy, self.score_nouns(patches))

    def choose(self, boxes_xyxy: Tensor, scores: Tensor) -> Detections:
        """Returns the best objects and hands, from the patches' boxes and the scores of `score_nouns`."""
        objects = _best_pairs(boxes_xyxy, scores[..., :-1], _CANDIDATES, _NMS_IOU)
        hands = _best_pairs(boxes_xyxy, scores[..., -1:], _HAND_CANDIDATES, _HAND_NMS_IOU).top(2)
        held = match_by_overlap(hands, objects)
        return objects.with_hands(Hands(hands.boxes_xyxy, hands.scores, held))

    @torch.inference_mode()
    def find_patches(self, frames: Frames) -> Patches:
        """Runs the image encoder and the box head, neither of which depends on the nouns."""
        inputs = self._processor(frames.pixels, return_tensors="pt", input_data_format="channels_first")
        with self._hardware.autocast():
            feature_map = self._model.image_embedder(inputs["pixel_values"])[0].float()
        patches = feature_map.flatten(1, 2)
        relative = box_convert(self._model.box_predictor(patches, feature_map), "cxcywh", "xyxy")
        extent = (max(frames.size),) * 2 if self._pads_to_square else frames.size
        return Patches(patches, boxes.clip(boxes.scale(relative, *extent), *frames.size))

    def score_nouns(self, patches: Patches) -> Tensor:
        """Returns each patch's score for each of the C nouns and then for a hand: N x P x (C + 1)."""
        return self._score(patches, self._queries[None])

    def score_phrases(self, patches: Patches, phrases: Sequence[str]) -> Tensor:
        """Returns each patch's score, N x P, for its own frame's phrase. `phrases` has one for each frame."""
        return self._score(patches, self._embed(phrases)[:, None])[..., 0]

    @torch.inference_mode()
    def _score(self, patches: Patches, queries: Tensor) -> Tensor:
        logits: Tensor = self._model.class_predictor(patches.features, queries)[0]
        return logits.sigmoid() * boxes.has_area(patches.boxes_xyxy)[..., None]

    @torch.inference_mode()
    def _embed(self, phrases: Sequence[str]) -> Tensor:
        tokens = self._tokenizer(
            [f"a photo of a {phrase}" for phrase in phrases],
            padding=True,
            truncation=True,
            max_length=self._model.config.text_config.max_position_embeddings,
            return_tensors="pt",
        )
        text_and_vision = getattr(self._model, self._model.config.model_type)
        queries: Tensor = text_and_vision.get_text_features(**tokens.to(self._hardware.device)).pooler_output
        return queries


def _best_pairs(boxes_xyxy: Tensor, scores: Tensor, candidates: int, nms_iou: float) -> Detections:
    """Returns the best pairs of box and class after NMS. A box can appear under several classes."""
    best, pairs = scores.flatten(1).topk(min(candidates, scores[0].numel()))
    classes, chosen = pairs % scores.shape[2], take(boxes_xyxy, pairs // scores.shape[2])
    return Detections.best_of(chosen, best * nms.survivors(chosen, best > 0, nms_iou, MAX_DETECTIONS, classes), classes)


def _load(auto_class: Any, folder: Path, hardware: Hardware) -> tuple[Any, Any]:
    role = "detector of the DETR family, OWL-ViT or OWLv2"
    model = load_pretrained(auto_class, folder, hardware, role)
    with loading_errors(folder, role):
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    for name, module in model.named_children():
        if "bbox" in name:
            _keep_in_float32(module, hardware)
    return model, processor


def _keep_in_float32(head: nn.Module, hardware: Hardware) -> None:
    """Takes a box head out of autocast, because bfloat16 would round a box's corners to several pixels."""
    forward = torch.autocast(hardware.device.type, enabled=False)(head.forward)
    head.forward = lambda features: forward(features.float())
