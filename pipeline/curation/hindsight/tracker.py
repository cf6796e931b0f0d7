"""Following boxes through their clips with SAM 2, many at once.

transformers' video session takes one object of one video at a time, which leaves a GPU waiting for Python. Tracks
that have made equally many steps have memories of one shape, so here they share a batch.
"""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
import transformers
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.functional import normalize
from transformers.models.sam2_video.modeling_sam2_video import get_1d_sine_pe

from naopipe.pipeline.backbones.base import IMAGENET_MEAN, IMAGENET_STD
from naopipe.pipeline.detectors import boxes
from naopipe.pipeline.runtime.hardware import Hardware, require_finite
from naopipe.pipeline.video.frames import interpolate
from naopipe.pipeline.weights.pretrained import load_pretrained

_SIDE = 512  # half of SAM 2's own: a quarter of the encoder's work, and a sixteenth of the attention's
_STRIDES = (4, 8, 16)
_RECENT_MEMORIES = 1  # SAM 2 keeps six. Over a few seconds, one tracks as well as three, at half the attention's work.
_CORNER_LABELS, _NO_POINT = (2, 3), -1
_NO_OBJECT_LOGIT = -1024
_STRAY_SHARE = 0.005


class _Memory(NamedTuple):
    """SAM 2's memory of one frame, for B tracks."""

    features: Tensor
    """HW x B x 64."""
    positions: Tensor
    pointers: Tensor
    """B x 256."""


class Encoded(NamedTuple):
    """The image encoder's feature maps of N clips."""

    levels: list[Tensor]
    """N x T x C x H x W, at each stride."""
    positions: Tensor
    """HW x 1 x C, of the coarsest level."""
    size: tuple[int, int]


class Tracks(NamedTuple):
    """The box, mask and quality of objects on each frame of their clips. All are zero where one is out of view."""

    boxes_xyxy: Tensor
    masks: Tensor
    """bool, h x w over the whole frame."""
    quality: Tensor
    """SAM 2's own estimate of the mask's IoU."""

    @classmethod
    def empty(cls, encoded: Encoded, *shape: int) -> Self:
        """Returns zeros with the leading dimensions `shape`, for masks of the `encoded` clips."""
        zeros = partial(torch.zeros, device=encoded.positions.device)
        return cls(zeros(*shape, 4), zeros(*shape, *encoded.levels[0].shape[3:], dtype=torch.bool), zeros(*shape))


class Tracker:
    """SAM 2 from `folder`, at half its usual resolution."""

    def __init__(self, folder: Path, hardware: Hardware) -> None:
        self._hardware = hardware
        self._model = load_pretrained(transformers.Sam2VideoModel, folder, hardware, "SAM 2 model", _set_input_side)

    @torch.inference_mode()
    def encode(self, clips: Tensor) -> Encoded:
        """Encodes uint8 clips, N x T x 3 x H x W. It takes one step at a time, which bounds the memory."""
        steps = []
        for frames in clips.unbind(1):
            pixels = normalize(interpolate(frames, (_SIDE, _SIDE)).float() / 255, IMAGENET_MEAN, IMAGENET_STD)
            with self._hardware.autocast():
                features = self._model.get_image_features(pixels, return_dict=True)
            steps.append(features.fpn_hidden_states)
        levels = [
            torch.stack(level).permute(2, 0, 3, 1).unflatten(3, (_SIDE // stride, -1))
            for level, stride in zip(zip(*steps, strict=True), _STRIDES, strict=True)
        ]
        return Encoded(levels, features.fpn_position_encoding[-1][:, :1], (clips.shape[3], clips.shape[4]))

    @torch.inference_mode()
    def follow(self, encoded: Encoded, rows: Tensor, starts: Tensor, boxes_xyxy: Tensor) -> Tracks:
        """Tracks B boxes back to the first frame of their clips and on to the last, and returns B x T tracks.

        Args:
            encoded: What `encode` returned.
            rows: B, on the CPU: each box's clip.
            starts: B, on the CPU: the frame of that clip on which the box lies.
            boxes_xyxy: B x 4, in pixels of the clips.
        """
        length, (height, width) = encoded.levels[0].shape[1], encoded.size
        # Each box is tracked in both directions. The longest runs come first, so the active ones are always a prefix.
        steps, order = torch.cat((starts, length - 1 - starts)).sort(descending=True, stable=True)
        owners, directions = order % len(starts), torch.where(order < len(starts), -1, 1)
        corners = boxes.scale(boxes_xyxy[owners], _SIDE / height, _SIDE / width)
        tracks = Tracks.empty(encoded, len(starts), length)
        memories: list[_Memory] = []
        with self._hardware.autocast():
            for step in range(int(steps[0]) + 1):
                active = owners[steps >= step]
                frames = starts[active] + step * directions[: len(active)]
                *fine, coarse = (level[rows[active], frames] for level in encoded.levels)
                conditioned = self._attend_to_memories(coarse, encoded.positions, memories)
                masks, quality, presence, pointers = self._segment(fine, conditioned, None if step else corners)
                tracks.masks[active, frames] = masks[:, 0] > 0
                tracks.quality[active, frames] = quality.float() * (presence > 0)
                if step < steps[0]:
                    memories.append(self._encode_memory(coarse, masks, presence, pointers, is_prompted=not step))
        require_finite(tracks.quality)
        found = _boxes_around(tracks.masks.flatten(0, 1)).view_as(tracks.boxes_xyxy)
        return tracks._replace(boxes_xyxy=boxes.scale(found, height, width))

    def _attend_to_memories(self, coarse: Tensor, positions: Tensor, memories: list[_Memory]) -> Tensor:
        """Returns the coarse maps, conditioned on the memories of the prompted frame and of the latest ones."""
        model, count = self._model, len(coarse)
        if not memories:
            return coarse.add(model.no_memory_embedding.view(1, -1, 1, 1))
        ages = [len(memories), *range(min(_RECENT_MEMORIES, len(memories) - 1), 0, -1)]
        kept = [memories[-age] for age in ages]
        # The last of the learnt time codes stands for the prompted frame.
        codes = model.memory_temporal_positional_encoding[[-1, *(age - 1 for age in ages[1:])]]
        spatial = [memory.features[:, :count] for memory in kept]
        spatial_positions = [memory.positions[:, :count] + code for memory, code in zip(kept, codes, strict=True)]

        # A pointer is four times as wide as a memory, and enters as four tokens.
        pointers = torch.cat([memory.pointers[:count].view(count, -1, model.mem_dim) for memory in kept], 1)
        times = torch.tensor(ages, device=coarse.device) / (model.config.max_object_pointers_in_encoder - 1)
        times = model.temporal_positional_encoding_projection_layer(get_1d_sine_pe(times, model.hidden_dim))
        times = times.repeat_interleave(pointers.shape[1] // len(kept), 0)[:, None].expand(-1, count, -1)

        tokens: Tensor = model.memory_attention(
            coarse.flatten(2).permute(2, 0, 1),
            torch.cat([*spatial, pointers.transpose(0, 1)]),
            positions,
            torch.cat([*spatial_positions, times]),
            len(times),
        )
        return tokens.reshape(count, -1, model.hidden_dim).transpose(1, 2).reshape(coarse.shape)

    def _segment(self, fine: list[Tensor], coarse: Tensor, corners: Tensor | None) -> tuple[Tensor, ...]:
        """Returns the mask logits, B x 1 x H x W, their quality, the presence logits and the object pointers."""
        model, count = self._model, len(coarse)
        points = coarse.new_zeros(count, 1, 1, 2) if corners is None else corners.view(count, 1, 2, 2)
        labels = torch.tensor(_NO_POINT if corners is None else _CORNER_LABELS, device=coarse.device)
        sparse, dense = model.prompt_encoder(points.float(), labels.expand(points.shape[:3]), None, None)
        masks, qualities, tokens, presence = model.mask_decoder(
            image_embeddings=coarse,
            image_positional_embeddings=model.get_image_wide_positional_embeddings().expand(count, -1, -1, -1),
            sparse_prompt_embeddings=sparse,
            dense_prompt_embeddings=dense,
            multimask_output=corners is None,
            high_resolution_features=fine,
        )
        best = (torch.arange(count, device=coarse.device), 0, qualities[:, 0].argmax(1))
        is_present = presence.view(count, 1) > 0
        pointers = torch.where(is_present, model.object_pointer_proj(tokens[best]), model.no_object_pointer)
        masks = masks[best].where(is_present[..., None], _NO_OBJECT_LOGIT)[:, None]
        return masks, qualities[best], presence.view(count), pointers

    def _encode_memory(
        self, coarse: Tensor, masks: Tensor, presence: Tensor, pointers: Tensor, *, is_prompted: bool
    ) -> _Memory:
        model = self._model
        masks = functional.interpolate(masks.float(), (_SIDE, _SIDE), mode="bilinear")
        masks = (masks > 0).float() if is_prompted else masks.sigmoid()
        masks = masks * model.config.sigmoid_scale_for_mem_enc + model.config.sigmoid_bias_for_mem_enc
        features, positions = (each.flatten(2).permute(2, 0, 1) for each in model.memory_encoder(coarse, masks))
        if (occluded := model.occlusion_spatial_embedding_parameter) is not None:
            features = features + (presence <= 0)[:, None] * occluded
        return _Memory(features, positions, pointers)


def _set_input_side(config: Any) -> None:
    config.image_size = config.prompt_encoder_config.image_size = _SIDE
    config.vision_config.backbone_feature_sizes = [[_SIDE // stride] * 2 for stride in _STRIDES]
    config.memory_attention_rope_feat_sizes = config.vision_config.backbone_feature_sizes[-1]


def _boxes_around(masks: Tensor) -> Tensor:
    """Returns boxes around the masks less their stray specks, in fractions of the frame. An empty mask's is empty."""
    shares = torch.stack((masks.sum(1), masks.sum(2)), 1).cumsum(2) / masks.sum((1, 2)).clamp(min=1)[:, None, None]
    corners = torch.cat(((shares <= _STRAY_SHARE).sum(2), (shares < 1 - _STRAY_SHARE).sum(2) + 1), 1)
    return corners / masks.shape[1] * masks.any((1, 2))[:, None]
