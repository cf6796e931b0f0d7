"""Video Swin-T as a backbone: from any checkpoint file, or inflated from timm's Swin-T."""

from typing import TYPE_CHECKING, Any, Self

from naopipe.annotations.errors import InputError
from naopipe.pipeline.backbones.base import BuiltInBackbone
from naopipe.pipeline.backbones.shapes import INPUT_SIDE

if TYPE_CHECKING:
    from naopipe.pipeline.runtime.compiling import Network
    from naopipe.pipeline.runtime.hardware import Hardware

_WINDOW_STEPS = 8


class VideoSwinSource(BuiltInBackbone):
    @classmethod
    def recognise(cls, config: dict[str, Any], side: int | None, **fields: Any) -> Self | None:
        architecture = config.get("architecture") or config.get("model_type")
        if architecture and not architecture.startswith("swin_tiny_patch4_window7_224"):
            return None
        if side not in (None, INPUT_SIDE):
            raise InputError(f"Video Swin takes {INPUT_SIDE} x {INPUT_SIDE} pixels. Leave out input_side = {side}.")
        return cls(side=INPUT_SIDE, **fields)

    def check(self, frames: int, temporal_stride: int) -> None:
        steps, remainder = divmod(frames, temporal_stride)
        if remainder or (steps > _WINDOW_STEPS and steps % _WINDOW_STEPS):
            most = _WINDOW_STEPS * temporal_stride
            raise InputError(
                f"Video Swin cannot take {frames} frames. Give a multiple of {temporal_stride} up to {most}, "
                f"or a multiple of {most}."
            )

    def _build(self, frames: int, temporal_stride: int, hardware: "Hardware", whole: bool) -> "Network":
        from naopipe.pipeline.backbones.swin import VideoSwin

        return VideoSwin(self.weights.path, frames, temporal_stride, hardware, whole=whole)
