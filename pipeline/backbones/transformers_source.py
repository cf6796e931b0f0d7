"""Any image model of transformers as a backbone. Of CLIP and similar models, the vision half is used."""

import inspect
from typing import TYPE_CHECKING, Any, Self

from naopipe.pipeline.backbones.base import IMAGENET_MEAN, IMAGENET_STD
from naopipe.pipeline.backbones.hub import HubBackbone, as_map, clip_maps
from naopipe.pipeline.backbones.shapes import INPUT_SIDE, MAP_SHAPE
from naopipe.pipeline.weights.hub import read_json

if TYPE_CHECKING:
    from torch import Tensor

    from naopipe.pipeline.runtime.compiling import Network
    from naopipe.pipeline.runtime.hardware import Hardware


class TransformersSource(HubBackbone):
    @classmethod
    def recognise(cls, config: dict[str, Any], side: int | None, **fields: Any) -> Self | None:
        vision, inputs = (
            config.get("vision_config", config),
            read_json(fields["weights"].path / "preprocessor_config.json"),
        )
        size = inputs.get("crop_size") or inputs.get("size") or vision.get("crop_size")
        size = size or vision.get("image_size", INPUT_SIDE)
        side = side or (min(filter(None, size.values())) if isinstance(size, dict) else size)
        channels = vision.get("hidden_sizes", [vision.get("hidden_size", MAP_SHAPE[-1])])[-1]
        mean, std = tuple(inputs.get("image_mean", IMAGENET_MEAN)), tuple(inputs.get("image_std", IMAGENET_STD))
        fields.setdefault("per_frame", True)
        return cls(side=side, channels=(channels, channels), mean=mean, std=std, **fields)

    def _load_model(self, hardware: "Hardware") -> "Network":
        from transformers import AutoModel

        from naopipe.pipeline.weights.pretrained import load_pretrained

        model = load_pretrained(AutoModel, self.weights.path, hardware, "backbone")
        model = getattr(model, "vision_model", model)
        interpolates = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        options = {"interpolate_pos_encoding": True} if interpolates else {}

        def network(clips: "Tensor") -> tuple["Tensor", "Tensor"]:
            output = model(pixel_values=clips.flatten(0, 1), output_hidden_states=True, **options)
            stages = (*(output.hidden_states or ())[-3:-1], output.last_hidden_state)
            return clip_maps([as_map(each) for each in stages], clips)

        return network
