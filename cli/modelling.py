"""The commands that train and use models."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from naopipe.annotations.errors import InputError
from naopipe.cli import options
from naopipe.cli.running import check_settings


def train(
    model: Annotated[str, Argument(help="naogat or ca-eaa.")],
    store: options.Store,
    features: Annotated[
        list[str] | None, Option(help="Which, if the store holds several. Repeat for those that CA-EAA fuses.")
    ] = None,
    labels: options.Labels = None,
    epochs: Annotated[int | None, Option(help="In all, with those that the run has done.")] = None,
    seed: Annotated[int | None, Option(show_default="0")] = None,
    run: Annotated[Path | None, Option(help="The run's folder.", show_default="one in STORE/runs")] = None,
    preset: options.Preset = "default",
    config: options.ConfigFile = None,
    device: options.Device = None,
    scheduler: options.Scheduler = None,
    dry_run: options.DryRun = False,
    inline: options.Inline = False,
) -> None:
    """Train a model from the store. The same call continues an interrupted run."""
    from naopipe.cli import printing
    from naopipe.model.catalogue import build_trainer
    from naopipe.pipeline.config.layers import Config

    where = {"compute": {"device": device}, "cluster": {"scheduler": scheduler}}
    settings = Config(preset, config, {"training": {"epochs": epochs, "seed": seed}, **where})
    check_settings(settings, inline)
    build = partial(build_trainer, model, store, settings, features=features, labels=labels or (), run=run)
    trainer = build()
    if trainer.team.leads:
        printing.training_plan(trainer)
    if dry_run:
        return
    if inline or trainer.team.size > 1 or not trainer.remaining_epochs:
        trainer.fit()
    else:
        from naopipe.flows.launch import launch_training

        launch_training(trainer, build, settings)
    if trainer.team.leads:
        printing.run(trainer.run.path, trainer.state)


def evaluate(
    run: Annotated[Path | None, Option(help="A run's folder. Its best checkpoint is scored.")] = None,
    split: Annotated[str | None, Option(show_default="validation")] = None,
    submission: Annotated[Path | None, Option(help="Write the run's predictions here, for the challenge.")] = None,
    predictions: Annotated[Path | None, Option(help="Anyone's submission file, in place of a run.")] = None,
    annotations: Annotated[Path | None, Option(help="The labels to score --predictions against.")] = None,
    dataset: options.DatasetName = options.Dataset.EK100,
    store: Annotated[Path | None, Option(help="The run's store, if it has moved.")] = None,
    labels: options.Labels = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Give the official scores of a run or of a submission file, and write submissions."""
    from naopipe.cli import scores
    from naopipe.pipeline.runtime.progress import console

    if predictions and annotations and not (run or submission):
        from naopipe.model.metrics.submissions import evaluate_submission

        figures = evaluate_submission(predictions, annotations, split or "validation", dataset.value)
    elif run and not (predictions or annotations):
        from naopipe.model.evaluation import evaluate_run

        options.require_free(overwrite, submission)
        evaluation = evaluate_run(run, split, store=store, labels=labels or (), device=device or "auto")
        if not (figures := evaluation.figures):
            console.print(f"The {evaluation.split} split has no labels to score. --submission writes its predictions.")
        elif evaluation.result.rivals:
            console.print(f"The change in recall by class: {evaluation.plot_recall_change(run)}")
        if submission:
            evaluation.write_submission(submission)
            console.print(f"Submission: {submission}")
    else:
        raise InputError("Give either --run, or --predictions with --annotations.")
    if as_json:
        print(json.dumps(figures))
    else:
        scores.figures(figures)


def predict(
    video: Annotated[Path, Argument(help="Any video file.")],
    run: Annotated[Path, Option(help="A NAOGAT run's folder.")],
    out: Annotated[Path, Option(help="The folder for <video>-predictions.json and .mp4.")] = Path(),
    every: Annotated[float, Option(help="Seconds from one prediction to the next.")] = 0.25,
    draw: Annotated[bool, Option(help="Also write the video with the predictions drawn in.")] = True,
    store: Annotated[Path | None, Option(help="The run's store, if it has moved.")] = None,
    backbone: Annotated[str | None, Option(help="Its weights, if they have moved.")] = None,
    detector: Annotated[str | None, Option(help="Its weights, if they have moved or the run used files.")] = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Slide a trained model over a video: the next object's box, noun, verb and time to contact."""
    from naopipe.model.prediction import predict_video

    listing, drawing = (out / f"{video.stem}-predictions{suffix}" for suffix in (".json", ".mp4"))
    options.require_free(overwrite, listing, drawing if draw else None)
    found = predict_video(
        video, run, every_seconds=every, store=store, backbone=backbone, detector=detector, device=device or "auto"
    )
    found.write_json(listing)
    print(f"{len(found.moments)} predictions: {listing}")
    if draw:
        found.write_video(drawing)
        print(f"Drawn in: {drawing}")


COMMANDS = (train, evaluate, predict)
