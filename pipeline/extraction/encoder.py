"""A backbone's feeds: from a video's frames to the stored features of its clips, views and windows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from naopipe.pipeline.backbones.shapes import LAST_MAP_SHAPE, MAP_SHAPE
from naopipe.pipeline.backbones.sources import BackboneSource
from naopipe.pipeline.extraction import views
from naopipe.pipeline.extraction.sampling import step_ends
from naopipe.pipeline.inference.batching import Model, Output
from naopipe.pipeline.inference.engine import Feed, share_inputs
from naopipe.pipeline.runtime.compiling import Network
from naopipe.pipeline.runtime.hardware import require_finite
from naopipe.pipeline.video.frames import resize, resize_frame

Write = Callable[[Output], None]
_FRAMES_PER_CLIP = 8  # an image model's batch holds as many frames as a batch of clips has steps
_CENTRE_CROP_SHARE = 224 / 256
# How an image model's steps become a clip's arrays.
_JOINS: dict[str, Callable[[list[NDArray[Any]]], NDArray[Any]]] = {
    "maps": np.concatenate,
    "last_map": lambda steps: steps[-1],
    "pooled": lambda steps: np.mean(steps, 0),
}


@dataclass(frozen=True, eq=False)
class Encoder:
    source: BackboneSource
    backbone: Network
    temporal_stride: int
    batch_size: int
    names: tuple[str, ...] = ("maps", "last_map")
    """Of the arrays to store: these, or `pooled`."""
    centre_crop: bool = False

    def feed(self, frame_indices: NDArray[np.intp], write: Write) -> Feed:
        """A row for each clip. An image model sees each frame once, however many clips share it."""

        def write_row(parts: list[Output]) -> None:
            write({name: _JOINS[name]([part[name] for part in parts])[None] for name in self.names})

        frames = self._seen(frame_indices)
        inputs, places = share_inputs(frames[:, :, None] if self.source.per_frame else frames[:, None])
        size = self.batch_size * (_FRAMES_PER_CLIP if self.source.per_frame else 1)
        return Feed(Model("backbone", size, self._encode), inputs, places, write_row, self._shrink)

    def view_feed(self, frame_indices: NDArray[np.intp], crops_xyxy: NDArray[np.intp], write: Write) -> Feed:
        """A row of views for each clip. The crops, clips x views x 4, count the cells of `views.GRID`."""
        side, held_side = self.source.side, views.held_side(self.source.side)
        cuts = (crops_xyxy.reshape(-1, 4) * held_side / views.GRID).round().astype(int).tolist()

        def assemble(number: int, frames: list[Tensor]) -> Tensor:
            left, top, right, bottom = cuts[number]
            crops = torch.stack(frames)[:, top:bottom, left:right].permute(0, 3, 1, 2)
            return resize(crops, (side, side)).permute(0, 2, 3, 1).contiguous()

        return Feed(
            Model("backbone", self.batch_size, self._encode),
            self._seen(frame_indices).repeat(crops_xyxy.shape[1], 0),
            np.arange(len(cuts)).reshape(crops_xyxy.shape[:2]),
            lambda parts: write({name: np.stack([part[name] for part in parts])[None] for name in self.names}),
            lambda pixels: resize_frame(pixels, (held_side, held_side)),
            assemble,
        )

    def _seen(self, frame_indices: NDArray[np.intp]) -> NDArray[np.intp]:
        return step_ends(frame_indices, self.temporal_stride) if self.source.per_frame else frame_indices

    def _shrink(self, pixels: Tensor) -> Tensor:
        side = self.source.side
        return _centre_crop(pixels, side) if self.centre_crop else resize_frame(pixels, (side, side)).contiguous()

    def _encode(self, clips: Tensor, _seconds: Tensor) -> dict[str, Tensor]:
        maps, last_map = self.backbone(clips)
        arrays: dict[str, Callable[[], Tensor]] = {
            "pooled": lambda: maps.mean((1, 2, 3), dtype=torch.float32),
            "maps": lambda: _regrid(maps.flatten(0, 1), MAP_SHAPE[0]).unflatten(0, maps.shape[:2]),
            "last_map": lambda: _regrid(last_map, LAST_MAP_SHAPE[0]),
        }
        encoded = {name: arrays[name]() for name in self.names}
        for values in encoded.values():
            require_finite(values)
        return encoded


def _regrid(maps: Tensor, side: int) -> Tensor:
    """N x h x w x C to float16 N x side x side x C."""
    if maps.shape[1:3] != (side, side):
        planes = functional.interpolate(maps.permute(0, 3, 1, 2).float(), side, mode="bilinear", antialias=True)
        maps = planes.permute(0, 2, 3, 1)
    return maps.half()


def _centre_crop(pixels: Tensor, side: int) -> Tensor:
    """Kinetics' test crop as pytorchvideo makes it: no antialiasing, and no rounding. float32, side x side x 3."""
    height, width = pixels.shape[:2]
    short = round(side / _CENTRE_CROP_SHARE)
    size = (short, width * short // height) if height <= width else (height * short // width, short)
    top, left = (round((each - side) / 2) for each in size)
    # Only the rows and columns that the crop reads are converted, which is a tenth of a 1080p frame.
    for axis, (start, length) in enumerate(zip((top, left), size, strict=True)):
        count = pixels.shape[axis]
        places = ((torch.arange(start, start + side, device=pixels.device) + 0.5) * (count / length) - 0.5).clamp(min=0)
        before = places.long()
        near, far = (pixels.index_select(axis, each).float() for each in (before, (before + 1).clamp(max=count - 1)))
        pixels = near.lerp_(far, (places - before).view(-1, *[1] * (2 - axis)))
    return pixels
