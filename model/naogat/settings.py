"""NAOGAT's settings, and its entry in the registry."""

from typing import Literal, Self

from pydantic import Field, model_validator

from naopipe.model.settings import ModelSettings, ModelSpec, Weight
from naopipe.pipeline.store.kinds import FEATURES


class NaogatSettings(ModelSettings):
    heading = "naogat"
    width: int = Field(256, ge=16, le=2048, multiple_of=4)
    heads: int = Field(8, ge=1)
    layers: int = Field(3, ge=1, le=24)
    feedforward: int = Field(2048, ge=16, le=16384)
    dropout: float = Field(0.1, ge=0, lt=1)
    queries: int = Field(10, ge=1, le=300)
    motion: Literal["per_query", "per_clip"] = "per_query"
    motion_dynamics: bool = True
    object_guidance: bool = True
    detection_dropout: float = Field(0, ge=0, lt=1)
    position_values: bool = False
    min_label_score: float = Field(0, ge=0, le=1)

    l1_weight: Weight = 5.0
    giou_weight: Weight = 2.0
    noun_weight: Weight = 1.0
    no_object_weight: float = Field(0.1, gt=0)
    verb_weight: Weight = 1.0
    action_weight: Weight = 1.0
    ttc_weight: Weight = 10.0
    feature_weight: Weight = 1.0

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"heads = {self.heads} must divide width = {self.width}")
        return self


NAOGAT = ModelSpec(NaogatSettings, "naopipe.model.naogat.task:NaogatTask", kinds=(FEATURES,), learns_boxes=True)
