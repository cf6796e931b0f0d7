"""CA-EAA's settings, and its entry in the registry."""

from typing import Literal

from pydantic import Field

from naopipe.model.settings import ModelSettings, ModelSpec, TrainingSettings, Weight


class CaEaaSettings(ModelSettings):
    heading = "ca-eaa"
    latent: int = Field(512, ge=4, le=4096)
    hidden: int = Field(512, ge=4, le=4096)
    embedding: int = Field(1024, ge=4, le=4096)
    dropout: float = Field(0.3, ge=0, lt=1)
    recognition_loss: bool = True
    rule: Literal["factual", "visual", "paper", "logit_adjustment", "tuned", "adaptive"] = "adaptive"


class CaEaaTraining(TrainingSettings):
    """The paper's schedule: Adam, and a tenth of the rate every ten epochs."""

    epochs: int = Field(25, ge=1, le=100_000)
    batch_size: int = Field(16, ge=1, le=8192)
    learning_rate: float = Field(1e-4, gt=0)
    weight_decay: Weight = 0
    half_life_steps: int = Field(0, ge=0)
    max_gradient_norm: Weight = 0
    tenth_after_epochs: int = Field(10, ge=0)


CA_EAA = ModelSpec(CaEaaSettings, "naopipe.model.caeaa.task:CaEaaTask", CaEaaTraining, fuses_features=True)
