"""Overlap of boxes in NumPy, for the label files and the metrics. Boxes are x1, y1, x2, y2."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def iou(first: NDArray[Any], second: NDArray[Any], last_pixel: int = 0) -> NDArray[Any]:
    """Of boxes that broadcast against each other. Ego4D's evaluator adds a `last_pixel` of 1 to every side."""

    def area(near: NDArray[Any], far: NDArray[Any]) -> Any:
        return (far - near + last_pixel).clip(min=0).prod(-1)

    common = area(np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:]))
    union = area(first[..., :2], first[..., 2:]) + area(second[..., :2], second[..., 2:]) - common
    return np.asarray(common / (union + 1e-11))
