"""A user's own `nn.Module` as a backbone. docs/extending.md describes what it must look like."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from naopipe.annotations.registry import Member
from naopipe.pipeline.backbones.base import BackboneSource
from naopipe.pipeline.backbones.shapes import INPUT_SIDE, MAP_SHAPE
from naopipe.pipeline.weights.own_network import OwnNetwork

if TYPE_CHECKING:
    from torch import Tensor

    from naopipe.pipeline.runtime.compiling import Network
    from naopipe.pipeline.runtime.hardware import Hardware


@dataclass(frozen=True, kw_only=True)
class OwnBackbone(BackboneSource):
    network: OwnNetwork

    @classmethod
    def find(cls, member: Member[Any], side: int | None, download: bool) -> Self:
        """Imports the class, reads its attributes and finds its weights. `side` replaces the class's own."""
        network = OwnNetwork.of(member)
        own_side, channels = (
            network.attribute(name, default, "a positive integer", lambda value: type(value) is int and value > 0)
            for name, default in (("side", INPUT_SIDE), ("channels", MAP_SHAPE[-1]))
        )
        return cls(
            kind=member.name,
            spec=network.spec,
            side=side or own_side,
            channels=(channels, channels),
            per_frame=not network.flag("takes_clips"),
            network=network.with_weights(download),
        )

    @property
    def recipe(self) -> dict[str, Any]:
        weights = self.network.weights.digest if self.network.weights else None
        return {"backbone": self.kind, "code": self.network.member.digest, "weights": weights, "side": self.side}

    def load(self, frames: int, temporal_stride: int, hardware: "Hardware", *, whole: bool = False) -> "Network":
        return self.network.reporting_errors()(super().load(frames, temporal_stride, hardware, whole=whole))

    def _build(self, frames: int, temporal_stride: int, hardware: "Hardware", whole: bool) -> "Network":
        import torch

        module, steps = self.network.build(hardware.device), math.ceil(frames / temporal_stride)

        def backbone(clips: "Tensor") -> tuple["Tensor", "Tensor"]:
            inputs = (clips.flatten(0, 1) if self.per_frame else clips).movedim(-1, 1).contiguous() / 255
            with hardware.autocast():
                outputs = self._checked(module(inputs), inputs)
            maps = [each.movedim(1, -1) for each in outputs]
            maps = [each.unflatten(0, clips.shape[:2]) for each in maps] if self.per_frame else maps
            return maps[0], maps[-1][:, -1]

        # A trial run, so that a mistake stops the command before it starts on the videos.
        trial = torch.zeros(2, 1 if self.per_frame else frames, self.side, self.side, 3, device=hardware.device)
        with self.network.reporting_errors(), torch.inference_mode():
            found_steps = backbone(trial)[0].shape[1]
        if not (self.per_frame or whole) and found_steps != steps:
            raise self.network.error(
                f"returns {found_steps} steps of {frames} frames, where {steps} are needed",
                f"Change the network's output, or temporal_stride = {temporal_stride}",
            )
        return backbone

    def _checked(self, returned: Any, inputs: "Tensor") -> Sequence["Tensor"]:
        """Returns the one or two maps that `forward` returned, or raises an `InputError`."""
        import torch

        outputs = returned if isinstance(returned, tuple | list) and len(returned) == 2 else [returned]
        for each in outputs:
            is_tensor = isinstance(each, torch.Tensor)
            if not (is_tensor and each.is_floating_point() and each.ndim == inputs.ndim and len(each) == len(inputs)):
                found = f"{each.dtype} {tuple(each.shape)}" if is_tensor else f"a {type(each).__name__}"
                wanted = "N x C x h x w" if self.per_frame else "N x C x T x h x w"
                raise self.network.error(
                    f"returns {found} for an input of {tuple(inputs.shape)}",
                    f"Return a float map of {wanted}, or a pair",
                )
        return outputs
