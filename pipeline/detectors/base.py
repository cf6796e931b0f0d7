"""The interface that every detector fills.

Results are padded to a fixed count per frame, so that a batch needs no loop and no wait for the device.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

import torch
from torch import Tensor

from naopipe.pipeline.video.frames import Frames


class Contact(IntEnum):
    """What a hand touches, in 100DOH's numbering."""

    NONE = 0
    SELF = 1
    OTHER_PERSON = 2
    PORTABLE_OBJECT = 3
    FIXED_OBJECT = 4


@dataclass(frozen=True)
class Hands:
    """Up to M hands in each of N frames, best first. Padding has score 0 and object index -1."""

    boxes_xyxy: Tensor
    """float32, N x M x 4, in pixels of the frame."""
    scores: Tensor
    """float32, N x M."""
    object_index: Tensor
    """int64, N x M: the position of the hand's object among the frame's detections, or -1."""
    contact: Tensor | None = None
    """int64, N x M, a `Contact`. This and the fields below are None where the detector cannot tell."""
    is_right: Tensor | None = None
    """bool, N x M."""
    offsets: Tensor | None = None
    """float32, N x M x 3: 100DOH's (m, dx, dy) from the hand towards its object."""


@dataclass(frozen=True)
class Detections:
    """Up to K objects in each of N frames, best first. Padding has a zero box, score 0 and class -1."""

    boxes_xyxy: Tensor
    """float32, N x K x 4, in pixels of the frame."""
    scores: Tensor
    """float32, N x K."""
    classes: Tensor
    """int64, N x K, in the detector's own numbering from 0."""
    hands: Hands | None = None


@dataclass(frozen=True)
class VideoFacts:
    """What stored detections must agree with."""

    video_id: str
    duration_seconds: float
    frame_count: int


class Detector(ABC):
    class_count: int
    class_names: Sequence[str] | None = None
    """None where the weights do not say."""
    hand_method: ClassVar[str | None] = None
    """How `Detections.hands` is found, as the label files record it; None if it is not."""

    @abstractmethod
    def detect(self, frames: Frames) -> Detections:
        """Takes whole frames of one size on the detector's device. Results may be on any device."""

    def for_video(self, video: VideoFacts) -> "Detector":
        """The detector to use on one video's frames. Raises `VideoError` if it has none for that video."""
        return self

    def detect_within(self, frame: Frames, box_xyxy: Tensor) -> Detections:
        """What the detector sees in one box of a single frame. Only scores and classes are meaningful."""
        x1, y1 = box_xyxy[:2].floor().clamp(min=0).to(torch.int64).tolist()
        x2, y2 = box_xyxy[2:].ceil().to(torch.int64).tolist()
        return self.detect(Frames(frame.pixels[:, :, y1:y2, x1:x2], frame.seconds))
