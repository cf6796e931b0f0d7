"""What a job is asked for, and what its models are given of each video."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from naopipe.annotations.errors import InputError
from naopipe.pipeline.config.layers import Config
from naopipe.pipeline.runtime.stopwatch import Stopwatch
from naopipe.pipeline.store.entries import EntryWriter

if TYPE_CHECKING:
    from naopipe.pipeline.video.index import VideoIndex


@dataclass(frozen=True)
class Request:
    videos: Path
    annotations: Path | None
    """None for videos without labels."""
    store: Path
    config: Config = field(default_factory=Config)
    splits: Sequence[str] = ()
    """By default every labelled split that is found."""
    dry_run: bool = False
    """Download nothing."""
    dataset: str = "ek100"
    labels: Sequence[Path] = ()
    """Label files in place of the curated ones, for the products that need the targets."""
    settle_seconds: float = field(default=0, kw_only=True)
    """A video that changes within this time is still being copied, and counts as absent."""


@dataclass(frozen=True)
class Work:
    """One video's share of a job."""

    video_id: str
    index: "VideoIndex"
    sample_ids: list[str]
    cutoff_seconds: list[float]
    """Of each of those samples, ascending."""
    writers: Mapping[str, EntryWriter]
    """For the kinds of product that are out of date and have rows."""
    stopwatch: Stopwatch


def own_detector(spec: str | None, config: Config, checkpoint: str) -> str:
    if not spec:
        raise InputError(
            f"The {config.preset} preset runs your own detector. Add --detector faster-rcnn:WEIGHTS with {checkpoint}."
        )
    return spec
