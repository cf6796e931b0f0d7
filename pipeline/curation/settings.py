"""Curation's settings."""

from typing import Annotated, Literal

from pydantic import Field

from naopipe.pipeline.presets import Section

Probability = Annotated[float, Field(ge=0, le=1)]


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
