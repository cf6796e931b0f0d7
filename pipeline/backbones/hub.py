"""Frozen backbones from the Hugging Face hub: image models of timm and transformers, and V-JEPA 2."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from naopipe.annotations.errors import InputError
from naopipe.pipeline.backbones.shapes import LAST_MAP_SHAPE
from naopipe.pipeline.backbones.sources import TIMM, VJEPA2, Backbone, BackboneSource
from naopipe.pipeline.runtime.hardware import Hardware

Stages = Callable[[Tensor], Sequence[Tensor]]
"""From normalised images, N x 3 x H x W, to maps of N x h x w x C, the deepest last."""


def load_hub_backbone(source: BackboneSource, hardware: Hardware) -> Backbone:
    mean, std = (255 * torch.tensor(each, device=hardware.device) for each in (source.mean, source.std))
    try:
        network = _load_vjepa2(source, hardware) if source.kind == VJEPA2 else _load_image_model(source, hardware)

        def backbone(clips: Tensor) -> tuple[Tensor, Tensor]:
            with hardware.autocast():
                return network(((clips - mean) / std).permute(0, 1, 4, 2, 3))

        with torch.inference_mode():  # so that a model of another kind stops the run before it starts
            backbone(torch.zeros(1, 2, source.side, source.side, 3, device=hardware.device))
    except InputError:
        raise
    except Exception as error:  # timm and transformers raise many kinds for a folder that they cannot use
        raise InputError(
            f"{source.weights.path} does not run as a backbone at {source.side} pixels: "
            f"{str(error).strip().partition(chr(10))[0]}. Choose an image model of timm or transformers, or V-JEPA 2."
        ) from None
    return backbone


def _load_image_model(source: BackboneSource, hardware: Hardware) -> Backbone:
    stages = _timm_stages(source, hardware) if source.kind == TIMM else _transformers_stages(source, hardware)

    def network(clips: Tensor) -> tuple[Tensor, Tensor]:
        maps = stages(clips.flatten(0, 1))
        # The deepest map that resolves a box as finely as Swin's does.
        fine = next((each for each in maps[::-1] if each.shape[1] >= LAST_MAP_SHAPE[0]), maps[0])
        return maps[-1].unflatten(0, clips.shape[:2]), fine.unflatten(0, clips.shape[:2])[:, -1]

    return network


def _timm_stages(source: BackboneSource, hardware: Hardware) -> Stages:
    import timm

    model: Any = timm.create_model(f"local-dir:{source.weights.path}", pretrained=True)
    if hasattr(model, "set_input_size"):
        model.set_input_size(img_size=(source.side, source.side))
    model.to(hardware.device, memory_format=torch.channels_last).eval()

    def stages(images: Tensor) -> list[Tensor]:
        if not hasattr(model, "forward_intermediates"):
            return [_as_map(model.forward_features(images), model.num_features)]
        final, inner = model.forward_intermediates(images, indices=2)
        return [inner[0].permute(0, 2, 3, 1), _as_map(final, model.num_features)]

    return stages


def _transformers_stages(source: BackboneSource, hardware: Hardware) -> Stages:
    model = _load_transformers(source, hardware)
    model = getattr(model, "vision_model", model)  # of CLIP and its kin
    stretches = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
    options = {"interpolate_pos_encoding": True} if stretches else {}

    def stages(images: Tensor) -> list[Tensor]:
        output = model(pixel_values=images, output_hidden_states=True, **options)
        return [_as_map(each) for each in (*(output.hidden_states or ())[-3:-1], output.last_hidden_state)]

    return stages


def _load_vjepa2(source: BackboneSource, hardware: Hardware) -> Backbone:
    model = _load_transformers(source, hardware, crop_size=source.side)
    del model.predictor
    side = source.side // model.config.patch_size

    def network(clips: Tensor) -> tuple[Tensor, Tensor]:
        maps = model.encoder(clips).last_hidden_state.unflatten(1, (-1, side, side))
        return maps, maps[:, -1]

    return network


def _load_transformers(source: BackboneSource, hardware: Hardware, **config: Any) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    safely: dict[str, Any] = {"use_safetensors": True, "trust_remote_code": False, "output_loading_info": True}
    model, report = transformers.AutoModel.from_pretrained(source.weights.path, dtype=torch.float32, **safely, **config)
    # A classifier's checkpoint has no pooler, and none is used here.
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith("pooler.")):
        raise InputError(
            f"{source.weights.path} lacks {len(missing)} tensors, such as {missing[0]}. Download it again."
        )
    return model.to(hardware.device).eval()


def _as_map(features: Tensor, channels: int | None = None) -> Tensor:
    """N x h x w x C, from tokens after any class and register tokens, or from a square map in either layout."""
    if features.ndim == 3:
        side = math.isqrt(features.shape[1])
        return torch.unflatten(features[:, -side * side :], 1, (side, side))
    is_channels_last = features.shape[1] == features.shape[2] and features.shape[3] == (channels or features.shape[3])
    return features if is_channels_last else features.permute(0, 2, 3, 1)
