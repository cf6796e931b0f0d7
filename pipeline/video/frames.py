"""Pixels that travel with their times."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Frames:
    pixels: Tensor
    """uint8, N x 3 x H x W, RGB, upright. The memory layout may be channels-last."""
    seconds: Tensor
    """float64 on the CPU, N: when each frame appears, counted from the video's first displayed frame."""

    def __len__(self) -> int:
        return len(self.pixels)

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        return self.pixels.shape[2], self.pixels.shape[3]


def resize(pixels: Tensor, size: tuple[int, int], mode: str = "bilinear") -> Tensor:
    """Antialiased resize of whole uint8 frames, N x 3 x H x W, to (height, width)."""
    if pixels.shape[2:] == size:
        return pixels
    if pixels.is_cpu:  # only the CPU has a uint8 kernel
        return functional.interpolate(pixels, size, mode=mode, antialias=True)
    resized = functional.interpolate(pixels.float(), size, mode=mode, antialias=True)
    return resized.round_().clamp_(0, 255).to(torch.uint8)
