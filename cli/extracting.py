"""The commands that fill the store with features."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from naopipe.cli import options
from naopipe.cli.running import run_job

if TYPE_CHECKING:
    from naopipe.pipeline.presets import Overrides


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
    run_job(
        Extraction(Request(videos, annotations, store, Config(preset, config, overrides), splits or (), dry_run)),
        inline,
    )


COMMANDS = (extract_features,)
