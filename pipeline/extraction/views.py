"""Augmented views: NAOGAT's random scale and crop, kept from cutting off the target.

The paper scales to 248-280 pixels and crops 224. Here the whole frame is scaled to that on both sides, as the plain
clip is to 224, so that training and testing see objects of one shape.
"""

import zlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

from naopipe.pipeline.backbones.shapes import INPUT_SIDE

GRID = 280
"""Crops lie on a grid of this many cells along each side of the frame."""
_SCALES = (248, 280)


def held_side(side: int) -> int:
    """At which size frames are held, so that the smallest crop has the backbone's `side`."""
    return round(side * GRID / INPUT_SIDE)


def draw_crops(sample_id: str, count: int, targets_xyxy: ArrayLike) -> NDArray[np.intp]:
    """`count` x 4 cells, the same on every call. The targets are fractions of the frame.

    A crop is drawn without regard to them, and then moved, or widened, only as far as they need.
    """
    draws = np.random.default_rng(zlib.crc32(sample_id.encode())).random((count, 3))
    sides = (GRID * INPUT_SIDE / np.interp(draws[:, :1], (0, 1), _SCALES)).round()
    near = (draws[:, 1:] * (GRID - sides)).round()
    targets = np.reshape(targets_xyxy, (-1, 4)).clip(0, 1) * GRID
    if len(targets):
        first, last = np.floor(targets[:, :2].min(0)), np.ceil(targets[:, 2:].max(0))
        sides = np.maximum(sides, last - first)
        near = near.clip(last - sides, first)
    return np.hstack((near, near + sides)).astype(np.intp)
