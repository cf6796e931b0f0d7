"""V-JEPA 2's encoder as a backbone."""

from typing import TYPE_CHECKING, Any, Self

from naopipe.annotations.errors import InputError
from naopipe.pipeline.backbones.transformers_source import TransformersSource

if TYPE_CHECKING:
    from torch import Tensor

    from naopipe.pipeline.runtime.compiling import Network
    from naopipe.pipeline.runtime.hardware import Hardware


class Vjepa2Source(TransformersSource):
    @classmethod
    def recognise(cls, config: dict[str, Any], side: int | None, **fields: Any) -> Self | None:
        is_vjepa2 = config.get("model_type") == "vjepa2"
        return super().recognise(config, side, per_frame=False, **fields) if is_vjepa2 else None

    def check(self, frames: int, temporal_stride: int) -> None:
        if temporal_stride != 2 or frames % 2:
            raise InputError("V-JEPA 2 takes frames in pairs. Give an even number of them, and temporal_stride = 2.")

    def _load_model(self, hardware: "Hardware") -> "Network":
        from transformers import AutoModel

        from naopipe.pipeline.weights.pretrained import load_pretrained

        model = load_pretrained(
            AutoModel, self.weights.path, hardware, "backbone", lambda config: config.update({"crop_size": self.side})
        )
        del model.predictor
        cells = self.side // model.config.patch_size

        def network(clips: "Tensor") -> tuple["Tensor", "Tensor"]:
            maps = model.encoder(clips).last_hidden_state.unflatten(1, (-1, cells, cells))
            return maps, maps[:, -1]

        return network
