"""Classifying the crop of a box among all the nouns, with SigLIP."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from torch import Tensor
from torch.nn import functional
from torchvision.ops import roi_align

from naopipe.annotations.nouns import spoken
from naopipe.pipeline.curation.hindsight.wording import ActionObject
from naopipe.pipeline.detectors import boxes
from naopipe.pipeline.runtime.hardware import Hardware, require_finite
from naopipe.pipeline.weights.hub import require_files
from naopipe.pipeline.weights.pretrained import load_pretrained, loading_errors

_CONTEXT, _BLURRED_CONTEXT = 1.15, 1.3
_NARROWEST = 0.6  # of the longer side, so that a knife is not stretched into a square
_SMALLEST = 1 / 15  # of the frame's height
_BLURRED_CELLS = 14


class CropClassifier:
    """SigLIP from `folder`, with the text embeddings of the data set's `nouns`."""

    def __init__(self, folder: Path, hardware: Hardware, nouns: Sequence[str]) -> None:
        self._hardware = hardware
        self._model = load_pretrained(transformers.SiglipModel, folder, hardware, "SigLIP model")
        # SigLIP's own tokenizer class needs sentencepiece; tokenizer.json gives the same ids without it.
        require_files(folder, [["tokenizer.json", "tokenizer_config.json"]])
        with loading_errors(folder, "model with a tokenizer"):
            self._tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
        self._nouns = self._embed([spoken(noun) for noun in nouns])

    @torch.inference_mode()
    def log_probabilities(
        self, pixels: Tensor, boxes_xyxy: Tensor, sought: Sequence[ActionObject], masks: Tensor | None = None
    ) -> Tensor:
        """Returns the N x K log-probabilities that each box holds its frame's noun. A box without area gets -inf.

        Args:
            pixels: uint8, N x 3 x H x W.
            boxes_xyxy: N x K x 4.
            sought: Each frame's noun, and the phrase that counts as another name for it.
            masks: N x K x h x w, over the whole frame. If given, all around each object is blurred, so that a hand
                that holds a cup is not classified as the cup.
        """
        results = torch.full_like(boxes_xyxy[..., 0], -math.inf)
        if not (is_real := boxes.has_area(boxes_xyxy)).any():
            return results
        rows = is_real.nonzero()[:, 0]
        side = self._model.config.vision_config.image_size
        crops = _crop(pixels, rows, boxes_xyxy[is_real], None if masks is None else masks[is_real], side)
        with self._hardware.autocast():
            embeddings = self._model.get_image_features(crops / 127.5 - 1).pooler_output
        require_finite(embeddings)
        embeddings = functional.normalize(embeddings.float())
        phrases = list(dict.fromkeys(each.phrase for each in sought))
        nouns, places = rows.new_tensor([(each.noun, phrases.index(each.phrase)) for each in sought])[rows].T
        logits, own = embeddings @ self._nouns.T, (torch.arange(len(rows), device=rows.device), nouns)
        logits[own] = logits[own].maximum((embeddings * self._embed(phrases)[places]).sum(1))
        results[is_real] = logits.log_softmax(1)[own]
        return results

    @torch.inference_mode()
    def _embed(self, phrases: Sequence[str]) -> Tensor:
        tokens = self._tokenizer(
            [f"a photo of a {phrase}." for phrase in phrases],
            padding="max_length",  # the text is read off the last position
            truncation=True,
            max_length=self._model.config.text_config.max_position_embeddings,
            return_tensors="pt",
        )
        with self._hardware.autocast():
            texts = self._model.get_text_features(tokens["input_ids"].to(self._hardware.device)).pooler_output
        scale: Tensor = self._model.logit_scale.exp()
        return functional.normalize(texts.float()) * scale


def _crop(pixels: Tensor, rows: Tensor, boxes_xyxy: Tensor, masks: Tensor | None, side: int) -> Tensor:
    """Returns B x 3 x side x side crops with some context. Box b lies on frame `rows[b]`."""
    height, width = pixels.shape[2:]
    sides, centres = boxes_xyxy[:, 2:] - boxes_xyxy[:, :2], boxes.centres(boxes_xyxy)
    sides = sides.maximum(_NARROWEST * sides.amax(1, keepdim=True)).clamp(min=_SMALLEST * height)
    halves = sides * (_CONTEXT if masks is None else _BLURRED_CONTEXT) / 2
    views = boxes.clip(torch.cat((centres - halves, centres + halves), 1), height, width)
    crops: Tensor = roi_align(pixels.float(), torch.column_stack((rows, views)), side, aligned=True)
    if masks is None:
        return crops
    views = boxes.scale(views, masks.shape[1] / height, masks.shape[2] / width)
    inside = roi_align(masks[:, None].float(), list(views[:, None]), side, aligned=True)
    blurred = functional.interpolate(functional.adaptive_avg_pool2d(crops, _BLURRED_CELLS), side, mode="bicubic")
    return blurred.lerp(crops, inside)
