"""Running a job as a flow, and the commands that chain several."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from naopipe.annotations.errors import InputError
from naopipe.cli import options

if TYPE_CHECKING:
    from naopipe.pipeline.config.layers import Config
    from naopipe.pipeline.jobs.job import Job


def run_job(job: "Job", inline: bool) -> None:
    from naopipe.cli import printing

    check_settings(job.request.config, inline)
    if job.request.dry_run:
        printing.forecast(job.forecast())
        show_job_script(job.request.config)
        return
    if inline or not job.pending:
        summary = job.run()
    else:
        job.check()  # before the seconds that Prefect takes to import
        from naopipe.flows.launch import launch_job

        summary = launch_job(job)
    printing.outcome(summary)
    raise Exit(1 if summary.failed else 0)


def check_settings(config: "Config", inline: bool = False) -> None:
    """One file serves every step, so each step points out a misspelt name in any section."""
    import naopipe.model.settings
    import naopipe.pipeline.curation.settings  # noqa: F401
    from naopipe.pipeline.config.settings import ClusterSettings

    config.check_names()
    config.read(ClusterSettings)
    if inline and any(value is not None for value in config.overrides.get("cluster", {}).values()):
        raise InputError("--inline runs without Dask. Leave it out, or leave out --workers and --scheduler.")


def show_job_script(config: "Config") -> None:
    from naopipe.pipeline.config.settings import SLURM, ClusterSettings

    if config.read(ClusterSettings).scheduler == SLURM:
        from naopipe.flows.slurm import job_script

        print(f"Each worker is a job like this:\n\n{job_script(config)}")


def serve(
    config: Annotated[Path, Option(help="A TOML file of settings, with the paths in its section 'deployment'.")],
    cron: Annotated[
        str | None, Option(help="When the chain runs, such as '0 2 * * *'.", show_default="only on request")
    ] = None,
    timezone: Annotated[str, Option(help="Of the schedule, such as Europe/Rome.")] = "UTC",
    name: Annotated[str | None, Option(help="Of the deployments.", show_default="the file's")] = None,
) -> None:
    """Register curation, extraction, training and their chain with a Prefect server, and run them when they are due."""
    from naopipe.pipeline.config.layers import Config

    check_settings(Config(file=config))
    from naopipe.flows.serving import serve_deployments

    serve_deployments(config, cron, timezone, name or config.stem)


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


COMMANDS = (demo, serve)
