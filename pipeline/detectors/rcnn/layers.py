"""Layers for inference, each built straight from a checkpoint's tensors."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from naopipe.pipeline.runtime.hardware import Hardware
from naopipe.pipeline.weights.checkpoints import require_shapes

NORM_EPSILON = 1e-5
NORM_PARTS = ("weight", "bias", "running_mean", "running_var")


@dataclass(frozen=True)
class Convolution:
    """A convolution that keeps the size at stride 1. A frozen batch norm is folded into its weight and bias."""

    weight: Tensor
    bias: Tensor | None
    stride: int

    def __call__(self, maps: Tensor) -> Tensor:
        return functional.conv2d(maps, self.weight, self.bias, self.stride, self.weight.shape[2] // 2)

    def with_relu(self, maps: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """Returns relu(convolution + shortcut). cuDNN fuses these, which halves the trunk's memory traffic."""
        if maps.is_cuda and maps.dtype == torch.float16 and not torch.compiler.is_compiling():
            geometry = ([self.stride] * 2, [self.weight.shape[2] // 2] * 2, [1, 1], 1)
            if shortcut is None:
                return torch.cudnn_convolution_relu(maps, self.weight, self.bias, *geometry)
            return torch.cudnn_convolution_add_relu(maps, self.weight, shortcut, 1, self.bias, *geometry)
        return (self(maps) if shortcut is None else self(maps).add_(shortcut)).relu_()


@dataclass(frozen=True)
class Linear:
    """A linear layer that casts its input to its own precision."""

    weight: Tensor
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return functional.linear(features.to(self.weight.dtype), self.weight, self.bias)


class LayerBuilder:
    """Builds layers from a checkpoint's tensors, and records the names and shapes that they need."""

    def __init__(self, path: Path, tensors: Mapping[str, Tensor], hardware: Hardware) -> None:
        self._path, self._tensors, self._hardware = path, tensors, hardware
        self._expected: dict[str, Tensor] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def tensor(self, name: str, *shape: int) -> Tensor:
        """Returns a tensor in float32. Ones replace a missing or misshapen one, until `check_complete` reports it."""
        self._expected[name] = stand_in = torch.ones(()).expand(shape)
        found = self._tensors.get(name, stand_in)
        return found.float() if found.shape == shape else stand_in

    def weight_and_bias(self, name: str, *shape: int) -> tuple[Tensor, Tensor]:
        """Returns the weight and bias of the layer `name`, whose weight has this shape."""
        return self.tensor(f"{name}.weight", *shape), self.tensor(f"{name}.bias", shape[0])

    def folded(self, name: str, *shape: int) -> tuple[Tensor, Tensor]:
        """Returns the weight and bias of a convolution with the batch norm after it folded in."""
        gain, shift, mean, variance = (self.tensor(f"{name}.norm.{part}", shape[0]) for part in NORM_PARTS)
        gain = gain * (variance + NORM_EPSILON).rsqrt()
        return self.tensor(f"{name}.weight", *shape) * gain.view(-1, 1, 1, 1), shift - mean * gain

    def convolution(self, weight: Tensor, bias: Tensor | None, stride: int = 1) -> Convolution:
        """Returns a channels-last convolution on the hardware's device and in its precision."""
        device, dtype = self._hardware.device, self._hardware.dtype
        return Convolution(
            weight.to(device, dtype, memory_format=torch.channels_last),
            None if bias is None else bias.to(device, dtype),
            stride,
        )

    def pointwise(self, weight: Tensor, bias: Tensor) -> Linear:
        """Returns a 1x1 convolution as a matrix product over the last axis, which adds its bias in one kernel."""
        return Linear(*(part.to(self._hardware.device, self._hardware.dtype) for part in (weight.flatten(1), bias)))

    def linear(self, name: str, outputs: int, inputs: int, *, float32: bool = True) -> Linear:
        """Returns the linear layer `name`. Those that give scores and boxes need `float32` at any precision."""
        dtype = torch.float32 if float32 else self._hardware.dtype
        return Linear(*(part.to(self._hardware.device, dtype) for part in self.weight_and_bias(name, outputs, inputs)))

    def check_complete(self, model: str) -> None:
        """Raises an `InputError` that names `model` unless the layers used exactly the checkpoint's tensors."""
        require_shapes(self._path, self._tensors, self._expected, model)
