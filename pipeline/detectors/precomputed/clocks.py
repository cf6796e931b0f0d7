"""Which entry of a per-frame file belongs to which moment of its video."""

from collections.abc import Iterable
from pathlib import Path

from torch import Tensor

from naopipe.annotations.errors import VideoError
from naopipe.annotations.samples import TIME_TOLERANCE_SECONDS
from naopipe.pipeline.detectors.base import VideoFacts

SLACK_SECONDS = 0.5  # the official frame dumps run up to 19 frames past their videos


def find_rate(path: Path, length: int, video: VideoFacts, rates: Iterable[float]) -> float:
    """The one among `rates` at which `length` entries span the video."""
    rate = min(rates, key=lambda rate: abs(length / rate - video.duration_seconds))
    if not length or abs(length / rate - video.duration_seconds) > SLACK_SECONDS:
        raise VideoError(
            f"{path} has {length} frames, but {video.video_id} lasts {video.duration_seconds:.2f} s, which is "
            f"{round(video.duration_seconds * rate)} at {rate:.4g} per second. Replace or remove the file: the first "
            "releases of P01_109 and P27_103 were wrong, and their publishers have corrected them."
        )
    return rate


def entries_at(frame_seconds: Tensor, rate: float) -> list[int]:
    """For each frame, the latest entry that is not after it, counted from 0."""
    entries: list[int] = ((frame_seconds + TIME_TOLERANCE_SECONDS) * rate).long().tolist()
    return entries
