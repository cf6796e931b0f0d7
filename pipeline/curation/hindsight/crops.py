"""A second opinion on what a box holds: SigLIP, choosing among all the nouns for a close-up of it."""

from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from torch import Tensor
from torch.nn import functional
from torchvision.ops import roi_align

from naopipe.annotations.nouns import spoken
from naopipe.pipeline.detectors import boxes
from naopipe.pipeline.detectors.hub import load_network
from naopipe.pipeline.hardware import Hardware, require_finite

_CONTEXT = 1.15
_NARROWEST = 0.6  # of the longer side, so that a knife is not stretched into a square
_SMALLEST = 1 / 15  # of the frame's height


class CropClassifier:
    @torch.inference_mode()
    def __init__(self, folder: Path, hardware: Hardware, nouns: Sequence[str]) -> None:
        self._hardware = hardware
        self._model = load_network(transformers.SiglipModel, folder, hardware, "SigLIP model")
        # SigLIP's own tokenizer class needs sentencepiece; tokenizer.json gives the same ids without it.
        tokens = transformers.PreTrainedTokenizerFast.from_pretrained(folder)(
            [f"a photo of a {spoken(noun)}." for noun in nouns],
            padding="max_length",  # the text is read off the last position
            truncation=True,
            max_length=self._model.config.text_config.max_position_embeddings,
            return_tensors="pt",
        )
        with hardware.autocast():
            texts = self._model.get_text_features(tokens["input_ids"].to(hardware.device)).pooler_output
        self._nouns = functional.normalize(texts.float()) * self._model.logit_scale.exp()
        del self._model.text_model

    @torch.inference_mode()
    def log_probabilities(self, pixels: Tensor, boxes_xyxy: Tensor, nouns: Tensor) -> Tensor:
        """N x K, for K boxes on each of N uint8 frames: that the box holds its frame's noun, and none of the others."""
        height, width = pixels.shape[2:]
        sides = boxes_xyxy[..., 2:] - boxes_xyxy[..., :2]
        halves = sides.maximum(_NARROWEST * sides.amax(-1, keepdim=True)).clamp(min=_SMALLEST * height) * _CONTEXT / 2
        centres = boxes.centres(boxes_xyxy)
        views = boxes.clip(torch.cat((centres - halves, centres + halves), -1), height, width)
        crops = roi_align(pixels.float(), list(views), self._model.config.vision_config.image_size, aligned=True)
        with self._hardware.autocast():
            seen = self._model.get_image_features(crops / 127.5 - 1).pooler_output
        require_finite(seen)
        logits = (functional.normalize(seen.float()) @ self._nouns.T).view(*views.shape[:2], -1)
        return torch.log_softmax(logits, 2)[torch.arange(len(nouns), device=nouns.device), :, nouns]
