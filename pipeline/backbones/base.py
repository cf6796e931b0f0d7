"""The interface that every backbone implements. Needs no torch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from naopipe.pipeline.backbones.shapes import LAST_MAP_SHAPE, MAP_SHAPE
from naopipe.pipeline.weights.finding import Weights

if TYPE_CHECKING:
    from naopipe.pipeline.runtime.compiling import Network
    from naopipe.pipeline.runtime.hardware import Hardware

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True, kw_only=True)
class BackboneSource(ABC):
    """A backbone whose files are found but not yet loaded. It can be pickled."""

    kind: str
    """Its name in the registry, or the name of the user's class."""
    spec: str
    """What finds it again from any working directory. It holds no credentials."""
    side: int
    """The height and width of its input, in pixels."""
    channels: tuple[int, int] = (MAP_SHAPE[-1], LAST_MAP_SHAPE[-1])
    """The channels of its two maps, as far as they are known before loading. They estimate the disk space."""
    per_frame: bool = False
    """True for an image model, which sees only the last frame of each step."""

    @property
    @abstractmethod
    def recipe(self) -> dict[str, Any]:
        """Its part of a cache key."""

    def check(self, frames: int, temporal_stride: int) -> None:
        """Raises an `InputError` if it cannot take clips of `frames` frames in steps of `temporal_stride`."""
        return

    def load(self, frames: int, temporal_stride: int, hardware: "Hardware", *, whole: bool = False) -> "Network":
        """Returns the network as a function of B x F x side x side x 3 pixels in 0..255.

        The function returns B x T x h x w x C maps, and a finer B x h x w x C map of the last step.

        Args:
            frames: The frames in a clip.
            temporal_stride: The frames in a step.
            hardware: The device and precision, and whether to compile.
            whole: True if the maps will be pooled. Swin then adds its fourth stage, which NAOGAT does without.
        """
        return hardware.accelerate("backbone", self._build(frames, temporal_stride, hardware, whole))

    @abstractmethod
    def _build(self, frames: int, temporal_stride: int, hardware: "Hardware", whole: bool) -> "Network":
        """Does the work of `load`, without compiling."""


@dataclass(frozen=True, kw_only=True)
class BuiltInBackbone(BackboneSource):
    """A member of the registry. It is named by its weights, and recognises them by their configuration."""

    weights: Weights
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD

    @classmethod
    @abstractmethod
    def recognise(cls, config: dict[str, Any], side: int | None, **fields: Any) -> Self | None:
        """Returns the source, or None if the weights are another backbone's.

        Args:
            config: The weights' config.json. It is empty for a checkpoint file.
            side: The input size that the user asks for, if any.
            fields: `kind`, `spec` and `weights`, for the constructor.
        """

    @property
    def recipe(self) -> dict[str, Any]:
        return {"backbone": self.kind, "weights": self.weights.digest, "side": self.side}
