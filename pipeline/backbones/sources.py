"""From a backbone's name to its weights, its input and its part of a cache key. Only `load` imports torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from naopipe.annotations.errors import InputError
from naopipe.pipeline.backbones.shapes import INPUT_SIDE, LAST_MAP_SHAPE, MAP_SHAPE
from naopipe.pipeline.weights.finding import Weights, find_weights

if TYPE_CHECKING:
    from torch import Tensor

    from naopipe.pipeline.runtime.compiling import Network
    from naopipe.pipeline.runtime.hardware import Hardware

SWIN, TIMM, TRANSFORMERS, VJEPA2 = "video-swin-t", "timm", "transformers", "vjepa2"
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SWIN_WINDOW_STEPS = 8


class Backbone(Protocol):
    def __call__(self, clips: "Tensor", /) -> tuple["Tensor", "Tensor"]:
        """From B x F x side x side x 3 in 0..255: B x T x h x w x C maps, and a finer map of the last step."""


@dataclass(frozen=True)
class BackboneSource:
    kind: str
    weights: Weights
    side: int = INPUT_SIDE
    channels: tuple[int, int] = (MAP_SHAPE[-1], LAST_MAP_SHAPE[-1])
    """Of the two maps, as far as the configuration tells: for the estimate of disk space."""
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD

    @property
    def recipe(self) -> dict[str, Any]:
        return {"backbone": self.kind, "weights": self.weights.digest, "side": self.side}

    @property
    def per_frame(self) -> bool:
        """An image model sees the last frame of each step, and nothing of its neighbours."""
        return self.kind in (TIMM, TRANSFORMERS)

    def check(self, frames: int, temporal_stride: int) -> None:
        steps, odd = divmod(frames, temporal_stride)
        if self.kind == SWIN and (odd or (steps > _SWIN_WINDOW_STEPS and steps % _SWIN_WINDOW_STEPS)):
            most = _SWIN_WINDOW_STEPS * temporal_stride
            raise InputError(
                f"Video Swin cannot take {frames} frames. Give a multiple of {temporal_stride} up to {most}, "
                f"or a multiple of {most}."
            )
        if self.kind == VJEPA2 and (temporal_stride != 2 or odd):
            raise InputError("V-JEPA 2 takes frames in pairs. Give an even number of them, and temporal_stride = 2.")

    def load(self, frames: int, temporal_stride: int, hardware: "Hardware", *, whole: bool = False) -> "Network":
        """`whole` adds Swin's fourth stage, which NAOGAT does without. Other backbones are always whole."""
        if self.kind == SWIN:
            from naopipe.pipeline.backbones.swin import VideoSwin

            swin = VideoSwin(self.weights.path, frames, temporal_stride, hardware, whole=whole)
            return hardware.accelerate("backbone", swin)
        from naopipe.pipeline.backbones.hub import load_hub_backbone

        return hardware.accelerate("backbone", load_hub_backbone(self, hardware))


def find_backbone(name: str, side: int | None = None, *, download: bool = True) -> BackboneSource:
    """A checkpoint is a Video Swin-T, and timm's Swin-T is inflated into one. `side` replaces a model's own."""
    weights = find_weights(name, download=download)
    config = _read_json(weights.path / "config.json")
    architecture = config.get("architecture", "")
    if architecture.startswith("swin_tiny_patch4_window7_224") or not (architecture or config.get("model_type")):
        if side not in (None, INPUT_SIDE):
            raise InputError(f"Video Swin takes {INPUT_SIDE} x {INPUT_SIDE} pixels. Leave out input_side = {side}.")
        return BackboneSource(SWIN, weights)
    if architecture:
        inputs, channels = config.get("pretrained_cfg", config), config.get("num_features", MAP_SHAPE[-1])
        colours = tuple(inputs.get("mean", IMAGENET_MEAN)), tuple(inputs.get("std", IMAGENET_STD))
        return BackboneSource(
            TIMM, weights, side or inputs.get("input_size", [INPUT_SIDE])[-1], (channels,) * 2, *colours
        )

    vision = config.get("vision_config", config)
    inputs = _read_json(weights.path / "preprocessor_config.json")
    size = (
        inputs.get("crop_size") or inputs.get("size") or vision.get("crop_size") or vision.get("image_size", INPUT_SIDE)
    )
    channels = vision.get("hidden_sizes", [vision.get("hidden_size", MAP_SHAPE[-1])])[-1]
    return BackboneSource(
        VJEPA2 if config["model_type"] == VJEPA2 else TRANSFORMERS,
        weights,
        side or (min(filter(None, size.values())) if isinstance(size, dict) else size),
        (channels, channels),
        tuple(inputs.get("image_mean", IMAGENET_MEAN)),
        tuple(inputs.get("image_std", IMAGENET_STD)),
    )


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a JSON object: {error}. Download the model again.") from None
