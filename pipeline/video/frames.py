"""Pixels that travel with their times."""

from dataclasses import dataclass
from typing import Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Frames:
    pixels: Tensor
    """uint8, N x 3 x H x W, RGB, upright. The memory layout may be channels-last."""
    seconds: Tensor
    """float64 on the CPU, N: when each frame appears, counted from the video's first displayed frame."""

    @classmethod
    def stack(cls, frames: list[Tensor], seconds: ArrayLike) -> Self:
        """From single frames, H x W x 3."""
        return cls(torch.stack(frames).permute(0, 3, 1, 2), torch.tensor(seconds, dtype=torch.float64))

    def __len__(self) -> int:
        return len(self.pixels)

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        return self.pixels.shape[2], self.pixels.shape[3]


def interpolate(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    """Antialiased bilinear resize of uint8 frames, N x 3 x H x W. A GPU has no uint8 kernel, and gives float16."""
    if pixels.is_cuda:
        pixels = pixels.to(torch.float16, memory_format=torch.contiguous_format)
    return functional.interpolate(pixels, size, mode="bilinear", antialias=True)


def resize(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    """As `interpolate`, in uint8 on any device."""
    resized = interpolate(pixels, size)
    return resized.round_().to(torch.uint8) if resized.is_floating_point() else resized


def resize_frame(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    """As `resize`, for one frame as the decoders give it: H x W x 3."""
    return resize(pixels[None].permute(0, 3, 1, 2), size)[0].permute(1, 2, 0)
