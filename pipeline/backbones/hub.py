"""What the backbones from the Hugging Face hub share: normalising, a trial run, and the layout of their maps."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from naopipe.annotations.errors import InputError
from naopipe.pipeline.backbones.base import BuiltInBackbone
from naopipe.pipeline.backbones.shapes import LAST_MAP_SHAPE

if TYPE_CHECKING:
    from torch import Tensor

    from naopipe.pipeline.runtime.compiling import Network
    from naopipe.pipeline.runtime.hardware import Hardware


class HubBackbone(BuiltInBackbone):
    @abstractmethod
    def _load_model(self, hardware: "Hardware") -> "Network":
        """Returns a function from normalised clips, B x F x 3 x H x W, to the two maps that `load` describes."""

    def _build(self, frames: int, temporal_stride: int, hardware: "Hardware", whole: bool) -> "Network":
        import torch

        mean, std = (255 * torch.tensor(each, device=hardware.device) for each in (self.mean, self.std))

        def backbone(clips: "Tensor") -> Sequence["Tensor"]:
            with hardware.autocast():
                return model(((clips - mean) / std).permute(0, 1, 4, 2, 3))

        try:
            model = self._load_model(hardware)
            with torch.inference_mode():  # so that a model of another kind stops the run before it starts
                backbone(torch.zeros(1, 2, self.side, self.side, 3, device=hardware.device))
        except InputError:
            raise
        except Exception as error:  # timm and transformers raise many kinds for a folder that they cannot use
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"{self.weights.path} does not run as a backbone at {self.side} pixels: {cause}. "
                "Choose an image model of timm or transformers, or V-JEPA 2."
            ) from None
        return backbone


def clip_maps(stages: Sequence["Tensor"], clips: "Tensor") -> tuple["Tensor", "Tensor"]:
    """Returns the two maps of B x F `clips` from an image model's stages: BF x h x w x C each, the deepest last."""
    # The finer map is the deepest one that resolves a box as finely as Swin's does.
    fine = next((each for each in stages[::-1] if each.shape[1] >= LAST_MAP_SHAPE[0]), stages[0])
    return stages[-1].unflatten(0, clips.shape[:2]), fine.unflatten(0, clips.shape[:2])[:, -1]


def as_map(features: "Tensor", channels: int | None = None) -> "Tensor":
    """Returns N x h x w x C, from tokens after any class and register tokens, or from a square map in either layout."""
    if features.ndim == 3:
        side = math.isqrt(features.shape[1])
        return features[:, -side * side :].reshape(len(features), side, side, -1)
    is_channels_last = features.shape[1] == features.shape[2] and features.shape[3] == (channels or features.shape[3])
    return features if is_channels_last else features.permute(0, 2, 3, 1)
