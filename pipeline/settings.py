"""The pipeline's settings. docs/settings.md says what each does and which are part of a product's key."""

from typing import Annotated, Literal

from pydantic import Field

from naopipe.pipeline.presets import Section

Probability = Annotated[float, Field(ge=0, le=1)]


class ClipSettings(Section):
    """Which frames a sample observes."""

    heading = "clip"
    gap_seconds: float = Field(1.0, ge=0, le=3600)
    frames: Literal[4, 8, 16, 32, 64] = 16
    frames_per_second: float = Field(4.0, ge=0.1, le=240)


class CurationSettings(Section):
    heading = "curation"
    method: Literal["paper"] = "paper"
    detector: str | None = None
    hands: str | None = None
    fallback_hands: str | None = None
    """For videos without an official hand-object file beside them, unless `hands` is set."""

    # The rest applies to cached detections, so a change runs no model.
    noun_threshold: Probability = 0.25
    rival_share: Probability = 0.75
    hand_threshold: Probability = 0.5
    open_vocabulary_hand_threshold: Probability = 0.1
    crop_threshold: Probability = 0.2
    class_file: str | None = None
    class_offset: int | None = None


class ExtractionSettings(Section):
    heading = "extraction"
    backbone: str
    temporal_stride: Literal[1, 2] = 2
    detector: str | None = None
    detections_per_step: int = Field(10, ge=1, le=100)


class ComputeSettings(Section):
    """What changes speed, and values only within the documented tolerance. None of it is in a key."""

    heading = "compute"
    device: str = "auto"
    precision: Literal["auto", "float32", "float16", "bfloat16"] = "auto"
    decoder: Literal["auto", "decord", "pyav", "nvdec"] = "auto"
    decoder_threads: int | None = Field(None, ge=1, le=256)
    batch_size: int | None = Field(None, ge=1, le=256)
    deadline_seconds: float = Field(120.0, gt=0, le=86400)
