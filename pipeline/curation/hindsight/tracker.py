"""Following boxes back in time with SAM 2, many at once.

transformers' video session takes one object of one video at a time, which leaves a GPU waiting for Python. Tracks
that have made equally many steps have memories of one shape, so here they share a batch.
"""

from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.functional import normalize
from transformers.models.sam2_video.modeling_sam2_video import get_1d_sine_pe

from naopipe.pipeline.detectors import boxes
from naopipe.pipeline.detectors.hub import load_network
from naopipe.pipeline.extraction.backbones import IMAGENET_MEAN, IMAGENET_STD
from naopipe.pipeline.hardware import Hardware, require_finite
from naopipe.pipeline.video.frames import interpolate

_SIDE = 512  # half of SAM 2's own: a quarter of the encoder's work, and a sixteenth of the attention's
_STRIDES = (4, 8, 16)
_RECENT_MEMORIES = 3
_CORNER_LABELS, _NO_POINT = (2, 3), -1
_NO_OBJECT_LOGIT = -1024
_STRAY_SHARE = 0.005


class _Memory(NamedTuple):
    """What B tracks keep of one frame."""

    features: Tensor
    """HW x B x 64."""
    positions: Tensor
    pointers: Tensor
    """B x 256."""


class Tracker:
    def __init__(self, folder: Path, hardware: Hardware) -> None:
        self._hardware = hardware
        self._model = load_network(transformers.Sam2VideoModel, folder, hardware, "SAM 2 model", _shrink)

    @torch.inference_mode()
    def follow_back(self, clips: Tensor, rows: Tensor, starts: Tensor, boxes_xyxy: Tensor) -> tuple[Tensor, Tensor]:
        """Where each of B boxes is on its clip's first frame, B x 4, and how likely it is in view there, B.

        `clips` is uint8, N x T x 3 x H x W. Box b lies on frame `starts[b]` of clip `rows[b]`. The rest is on the CPU.
        """
        height, width = clips.shape[3:]
        starts, order = starts.sort(descending=True, stable=True)  # so that the tracks under way are the first ones
        steps = torch.arange(int(starts[0]) + 1)[:, None]
        needed, paths = (rows[order] * clips.shape[1] + (starts - steps).clamp(min=0)).unique(return_inverse=True)
        corners = boxes.scale(boxes_xyxy[order], _SIDE / height, _SIDE / width).to(clips.device)
        found, in_view = torch.zeros_like(corners), corners.new_zeros(len(corners))
        memories: list[_Memory] = []
        with self._hardware.autocast():
            levels, positions = self._encode(clips.flatten(0, 1), needed)
            for step, frames in enumerate(paths):
                count = int((starts >= step).sum())
                *fine, coarse = (level[frames[:count]] for level in levels)
                recalled = self._recall(coarse, positions, memories)
                masks, presence, pointers = self._segment(fine, recalled, None if step else corners)
                found[:count], in_view[:count] = _enclose(masks[:, 0] > 0), presence.float().sigmoid()
                if step < len(paths) - 1:
                    memories.append(self._remember(coarse, masks, presence, pointers, is_prompted=not step))
        require_finite(in_view)
        return boxes.scale(found, height, width).cpu()[order.argsort()], in_view.cpu()[order.argsort()]

    def _encode(self, frames: Tensor, needed: Tensor) -> tuple[list[Tensor], Tensor]:
        """The needed frames' maps at each stride, F x C x H x W, and the coarsest one's positions, HW x 1 x C."""
        pixels = torch.cat([interpolate(frames[each, None], (_SIDE, _SIDE)) for each in needed.tolist()])
        seen = self._model.get_image_features(
            normalize(pixels.float() / 255, IMAGENET_MEAN, IMAGENET_STD), return_dict=True
        )
        levels = [
            level.permute(1, 2, 0).unflatten(2, (_SIDE // stride, -1))
            for level, stride in zip(seen.fpn_hidden_states, _STRIDES, strict=True)
        ]
        return levels, seen.fpn_position_encoding[-1][:, :1]

    def _recall(self, coarse: Tensor, positions: Tensor, memories: list[_Memory]) -> Tensor:
        """The coarse maps in the light of the prompted frame and the latest ones."""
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

    def _segment(self, fine: list[Tensor], coarse: Tensor, corners: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """The logits of each mask, B x 1 x H x W, and of the object's presence, B; and its pointer."""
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
        return masks[best].where(is_present[..., None], _NO_OBJECT_LOGIT)[:, None], presence.view(count), pointers

    def _remember(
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


def _shrink(config: Any) -> None:
    config.image_size = config.prompt_encoder_config.image_size = _SIDE
    config.vision_config.backbone_feature_sizes = [[_SIDE // stride] * 2 for stride in _STRIDES]
    config.memory_attention_rope_feat_sizes = config.vision_config.backbone_feature_sizes[-1]


def _enclose(masks: Tensor) -> Tensor:
    """Boxes in fractions of the frame, around all of each mask but its stray specks. An empty mask has no area."""
    shares = torch.stack((masks.sum(1), masks.sum(2)), 1).cumsum(2) / masks.sum((1, 2)).clamp(min=1)[:, None, None]
    corners = torch.cat(((shares <= _STRAY_SHARE).sum(2), (shares < 1 - _STRAY_SHARE).sum(2) + 1), 1)
    return corners / masks.shape[1] * masks.any((1, 2))[:, None]
