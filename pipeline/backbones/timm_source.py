"""Any image model of timm as a backbone."""

from typing import TYPE_CHECKING, Any, Self

from naopipe.pipeline.backbones.base import IMAGENET_MEAN, IMAGENET_STD
from naopipe.pipeline.backbones.hub import HubBackbone, as_map, clip_maps
from naopipe.pipeline.backbones.shapes import INPUT_SIDE, MAP_SHAPE

if TYPE_CHECKING:
    from torch import Tensor

    from naopipe.pipeline.runtime.compiling import Network
    from naopipe.pipeline.runtime.hardware import Hardware


class TimmSource(HubBackbone):
    @classmethod
    def recognise(cls, config: dict[str, Any], side: int | None, **fields: Any) -> Self | None:
        if not config.get("architecture"):
            return None
        inputs, channels = config.get("pretrained_cfg", config), config.get("num_features", MAP_SHAPE[-1])
        mean, std = tuple(inputs.get("mean", IMAGENET_MEAN)), tuple(inputs.get("std", IMAGENET_STD))
        side = side or inputs.get("input_size", [INPUT_SIDE])[-1]
        return cls(side=side, channels=(channels, channels), per_frame=True, mean=mean, std=std, **fields)

    def _load_model(self, hardware: "Hardware") -> "Network":
        import timm
        import torch

        model: Any = timm.create_model(f"local-dir:{self.weights.path}", pretrained=True)
        if hasattr(model, "set_input_size"):
            model.set_input_size(img_size=(self.side, self.side))
        model.to(hardware.device, memory_format=torch.channels_last).eval()

        def network(clips: "Tensor") -> tuple["Tensor", "Tensor"]:
            if not hasattr(model, "forward_intermediates"):
                return clip_maps([as_map(model.forward_features(clips.flatten(0, 1)), model.num_features)], clips)
            final, inner = model.forward_intermediates(clips.flatten(0, 1), indices=2)
            return clip_maps([inner[0].permute(0, 2, 3, 1), as_map(final, model.num_features)], clips)

        return network
