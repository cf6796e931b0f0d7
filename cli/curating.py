"""The commands that make and check labels."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Option

from naopipe.cli import options
from naopipe.cli.running import run_job

if TYPE_CHECKING:
    from naopipe.pipeline.presets import Overrides


class Method(StrEnum):
    PAPER = "paper"


def curate_ek100(
    videos: options.Videos,
    annotations: options.Annotations,
    store: options.Store,
    splits: options.Splits = None,
    method: Annotated[Method | None, Option(help="How boxes are found.", show_default="paper")] = None,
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
    run_job(
        Curation(Request(videos, annotations, store, Config(preset, config, overrides), splits or (), dry_run)), inline
    )


COMMANDS = (curate_ek100,)
