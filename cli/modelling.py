"""The commands that train and use models."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from naopipe.cli import options

if TYPE_CHECKING:
    pass


def train(
    model: Annotated[str, Argument(help="naogat.")],
    store: options.Store,
    features: Annotated[str | None, Option(help="Which features, if the store holds several.")] = None,
    labels: options.Labels = None,
    epochs: Annotated[int | None, Option(help="In all, with those that the run has done.")] = None,
    seed: Annotated[int | None, Option(show_default="0")] = None,
    run: Annotated[Path | None, Option(help="The run's folder.", show_default="one in STORE/runs")] = None,
    preset: options.Preset = "default",
    config: options.ConfigFile = None,
    device: options.Device = None,
    dry_run: options.DryRun = False,
    inline: options.Inline = False,
) -> None:
    """Train a model from the store. The same call continues an interrupted run."""
    from naopipe.cli import printing
    from naopipe.model.catalogue import build_trainer
    from naopipe.pipeline.presets import Config

    settings = Config(preset, config, {"training": {"epochs": epochs, "seed": seed}, "compute": {"device": device}})
    trainer = build_trainer(model, store, settings, features=features, labels=labels or (), run=run)
    printing.training_plan(trainer)
    if dry_run:
        return
    if inline or not trainer.remaining_epochs:
        trainer.fit()
    else:
        from naopipe.flows.launch import launch

        launch("train", trainer.fit, prepare=trainer.prepare)
    printing.run(trainer.run.path, trainer.state)


COMMANDS = (train,)
