"""One detector on one image, in float32."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from naopipe.annotations.errors import InputError
from naopipe.pipeline.detectors.base import Hands
from naopipe.pipeline.detectors.coco import coco_names
from naopipe.pipeline.detectors.specs import find_detector
from naopipe.pipeline.runtime.hardware import Hardware
from naopipe.pipeline.video.frames import Frames


def detect_image(
    path: Path, spec: str, *, threshold: float | None = None, nouns: Sequence[str] = (), device: str = "auto"
) -> dict[str, list[dict[str, Any]]]:
    """Runs a detector on an image, and returns its `objects` and `hands`, best first.

    Args:
        path: A JPEG or PNG file.
        spec: The detector, as `find_detector` takes it.
        threshold: The score that a box must exceed. The default is the detector's usual one.
        nouns: What an open-vocabulary detector looks for. The default is COCO's classes.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
    """
    hardware = Hardware.choose(device, "float32")
    frame = Frames(_read_image(path).to(hardware.device), torch.zeros(1, dtype=torch.float64))
    detector = find_detector(spec, nouns=nouns or coco_names()).load(hardware)
    found = detector.detect(frame)
    threshold = detector.usual_threshold if threshold is None else threshold
    objects = [
        {"box": box, "score": score, "class_id": kind}
        | ({"class_name": detector.class_names[kind]} if detector.class_names else {})
        for box, score, kind in zip(
            found.boxes_xyxy[0].tolist(), found.scores[0].tolist(), found.classes[0].tolist(), strict=True
        )
        if score > threshold
    ]
    return {"hands": _describe_hands(found.hands, threshold, len(objects)) if found.hands else [], "objects": objects}


def _describe_hands(hands: Hands, threshold: float, object_count: int) -> list[dict[str, Any]]:
    described = []
    for hand in range(int((hands.scores[0] > threshold).sum())):
        held = int(hands.object_index[0, hand])
        described.append(
            {
                "box": hands.boxes_xyxy[0, hand].tolist(),
                "score": float(hands.scores[0, hand]),
                "contact_state": None if hands.contact is None else int(hands.contact[0, hand]),
                "side": None if hands.is_right is None else "right" if hands.is_right[0, hand] else "left",
                "offset": None if hands.offsets is None else hands.offsets[0, hand].tolist(),
                "object_index": held if 0 <= held < object_count else None,
            }
        )
    return described


def _read_image(path: Path) -> torch.Tensor:
    """Returns the upright image as uint8, 1 x 3 x H x W."""
    try:
        with Image.open(path) as image:
            pixels = np.array(ImageOps.exif_transpose(image).convert("RGB"))
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image: {error}. Give a JPEG or PNG file.") from None
    return torch.from_numpy(pixels)[None].permute(0, 3, 1, 2)
