"""The models' and the trainer's settings. docs/settings.md says what each does."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from naopipe.pipeline.config.layers import Section

Weight = Annotated[float, Field(ge=0)]


class NaogatSettings(Section):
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

    def identity(self) -> dict[str, Any]:
        """What a checkpoint records. A switch appears there only where it is set."""
        switches = {"motion_dynamics", "object_guidance", "detection_dropout", "position_values", "min_label_score"}
        return self.model_dump(exclude=switches - self.model_dump(exclude_defaults=True).keys())


class CaEaaSettings(Section):
    heading = "ca-eaa"
    latent: int = Field(512, ge=4, le=4096)
    hidden: int = Field(512, ge=4, le=4096)
    embedding: int = Field(1024, ge=4, le=4096)
    dropout: float = Field(0.3, ge=0, lt=1)
    recognition_loss: bool = True
    rule: Literal["factual", "visual", "paper", "logit_adjustment", "tuned", "adaptive"] = "adaptive"
    objective: Literal["recall", "accuracy"] | None = None
    held_out_share: float = Field(0.1, gt=0, le=0.5)
    min_history_seconds: float = Field(0, ge=0)


class TrainingSettings(Section):
    heading = "training"
    epochs: int = Field(20, ge=1, le=100_000)
    batch_size: int = Field(128, ge=1, le=8192)
    optimizer: Literal["adamw", "sgd"] = "adamw"
    learning_rate: float = Field(3e-4, gt=0)
    weight_decay: Weight = 0.05
    half_life_steps: int = Field(2500, ge=0)
    max_gradient_norm: Weight = 1.0
    seed: int = Field(0, ge=0, lt=2**32)
    tenth_after_epochs: int = Field(0, ge=0)
    memory_gib: float | None = Field(None, gt=0)

    def identity(self) -> dict[str, Any]:
        """What decides each epoch's result."""
        return self.model_dump(
            exclude={"epochs", "memory_gib", *([] if self.tenth_after_epochs else ["tenth_after_epochs"])}
        )


class CaEaaTraining(TrainingSettings):
    """The paper's schedule: Adam, and a tenth of the rate every ten epochs."""

    epochs: int = Field(25, ge=1, le=100_000)
    batch_size: int = Field(16, ge=1, le=8192)
    learning_rate: float = Field(1e-4, gt=0)
    weight_decay: Weight = 0
    half_life_steps: int = Field(0, ge=0)
    max_gradient_norm: Weight = 0
    tenth_after_epochs: int = Field(10, ge=0)
