"""The commands that run as flows."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from naopipe.cli import options

if TYPE_CHECKING:
    from naopipe.pipeline.job import Job
    from naopipe.pipeline.presets import Overrides


def curate_ek100(
    videos: options.Videos,
    annotations: options.Annotations,
    store: options.Store,
    splits: options.Splits = None,
    method: Annotated[options.Method | None, Option(help="How boxes are found.", show_default="paper")] = None,
    gap: options.Gap = None,
    detectors: Annotated[
        list[str] | None, Option("--detector", help=f"One for objects, one for hands, or both: {options.SPECS}.")
    ] = None,
    class_file: Annotated[str | None, Option(help="The names of a checkpoint's classes.")] = None,
    preset: options.Preset = "default",
    config: options.ConfigFile = None,
    device: options.Device = None,
    decoder: options.Decoder = None,
    dry_run: options.DryRun = False,
    inline: options.Inline = False,
) -> None:
    """Find each EK-100 action's object on its last observed frame, and write the label files."""
    from naopipe.pipeline.curation.job import Curation
    from naopipe.pipeline.detectors.specs import assign_roles
    from naopipe.pipeline.job import Request
    from naopipe.pipeline.presets import Config

    overrides: Overrides = {
        "clip": {"gap_seconds": gap},
        "curation": {"method": method and method.value, "class_file": class_file} | assign_roles(detectors or ()),
        "compute": {"device": device, "decoder": decoder},
    }
    _run(
        Curation(Request(videos, annotations, store, Config(preset, config, overrides), splits or (), dry_run)), inline
    )


def extract_features(
    videos: options.Videos,
    annotations: options.Annotations,
    store: options.Store,
    dataset: Annotated[options.Dataset, Option(help="What the annotations are of.")] = options.Dataset.EK100,
    splits: options.Splits = None,
    gap: options.Gap = None,
    detector: Annotated[str | None, Option(help=f"{options.SPECS}.")] = None,
    backbone: Annotated[str | None, Option(help="Swin-T weights: a file, a URL or hf:MODEL_ID.")] = None,
    preset: options.Preset = "default",
    config: options.ConfigFile = None,
    device: options.Device = None,
    decoder: options.Decoder = None,
    dry_run: options.DryRun = False,
    inline: options.Inline = False,
) -> None:
    """Store each sample's Video Swin maps and detections."""
    from naopipe.pipeline.extraction.job import Extraction
    from naopipe.pipeline.job import Request
    from naopipe.pipeline.presets import Config

    overrides: Overrides = {
        "clip": {"gap_seconds": gap},
        "extraction": {"detector": detector, "backbone": backbone},
        "compute": {"device": device, "decoder": decoder},
    }
    _run(
        Extraction(Request(videos, annotations, store, Config(preset, config, overrides), splits or (), dry_run)),
        inline,
    )


def train(
    model: Annotated[str, Argument(help="naogat.")],
    store: options.Store,
    features: Annotated[str | None, Option(help="Which features, if the store holds several.")] = None,
    labels: Annotated[
        list[Path] | None, Option(help="A label file; repeat for each split.", show_default="the curated ones")
    ] = None,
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


def demo(
    folder: Annotated[Path, Argument(help="Where to put the data, the store and the pictures.")] = Path("naopipe-demo"),
    device: options.Device = None,
) -> None:
    """Generate a tiny data set, then curate, extract and train on it with real weights."""
    from naopipe.cli import printing
    from naopipe.flows.demo import run_demo
    from naopipe.flows.launch import launch

    result = launch("demo", lambda: run_demo(folder, device))
    for summary in (result.curation, result.extraction):
        printing.outcome(summary)
    printing.run(result.run.path, result.state)
    printing.say(f"{len(result.pictures)} frames with their boxes: {folder / 'frames'}")
    raise Exit(1 if result.curation.failed or result.extraction.failed else 0)


def _run(job: "Job", inline: bool) -> None:
    from naopipe.cli import printing

    if job.request.dry_run:
        printing.forecast(job.forecast())
        return
    if inline or not job.pending:
        summary = job.run()
    else:
        from naopipe.flows.launch import launch
        from naopipe.flows.steps import run_job

        summary = launch(job.command, lambda: run_job(job), prepare=job.prepare)
    printing.outcome(summary)
    raise Exit(1 if summary.failed else 0)
