"""Running a job as a flow, and the commands that chain several."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from naopipe.cli import options

if TYPE_CHECKING:
    from naopipe.pipeline.job import Job


def run_job(job: "Job", inline: bool) -> None:
    from naopipe.cli import printing

    if job.request.dry_run:
        printing.forecast(job.forecast())
        return
    if inline or not job.pending:
        summary = job.run()
    else:
        from naopipe.flows import steps
        from naopipe.flows.launch import launch

        summary = launch(job.command, lambda: steps.run_job(job), prepare=job.prepare)
    printing.outcome(summary)
    raise Exit(1 if summary.failed else 0)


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


COMMANDS = (demo,)
