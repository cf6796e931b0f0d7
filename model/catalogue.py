"""The models that can be trained, by name."""

from collections.abc import Sequence
from pathlib import Path

from naopipe.annotations.errors import InputError
from naopipe.model.naogat.task import NaogatTask
from naopipe.model.settings import NaogatSettings, TrainingSettings
from naopipe.model.training.trainer import Trainer
from naopipe.pipeline.hardware import Hardware
from naopipe.pipeline.presets import Config
from naopipe.pipeline.settings import ComputeSettings


def build_trainer(
    model: str,
    store: Path,
    config: Config,
    *,
    features: str | None = None,
    labels: Sequence[Path] = (),
    run: Path | None = None,
) -> Trainer:
    """Checks the call and writes nothing."""
    if model != NaogatTask.name:
        raise InputError(f"There is no model {model!r}. Choose {NaogatTask.name}.")
    compute, settings = config.read(ComputeSettings), config.read(TrainingSettings)
    hardware = Hardware.choose(compute.device, compute.precision, training=True)
    task = NaogatTask(store, config.read(NaogatSettings), features, labels)
    return Trainer(task, settings, hardware, store / "runs", run)
