"""Doing a step inside a flow run: where its work goes, and what Prefect sees of it.

Prefect's tasks stay in the flow's process and wait there for Dask's. So a compute node needs no way to the Prefect
server, which can stay on loopback, and a killed worker leaves no task run that never ends.
"""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from prefect import State, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Failed

from naopipe.flows.artifacts import show_summary, show_table, showing_progress
from naopipe.pipeline.config.layers import Config
from naopipe.pipeline.config.settings import ClusterSettings
from naopipe.pipeline.jobs.dispatch import Crew
from naopipe.pipeline.jobs.job import Job
from naopipe.pipeline.store.summary import Summary

if TYPE_CHECKING:
    from naopipe.model.training.trainer import Trainer

_MAX_TASKS = 1000  # a task costs the server about as much as a short video costs a worker


def crew_for(job: Job) -> contextlib.AbstractContextManager[Crew]:
    """Without a choice and without a second GPU, the one worker is this process."""
    settings = job.request.config.read(ClusterSettings)
    if not job.pending or not (settings.workers or settings.scheduler or job.compute.gpus_to_share() > 1):
        return contextlib.nullcontext(job)
    from naopipe.flows.crews import DaskCrew

    return contextlib.closing(DaskCrew(job))


def run_job(job: Job, crew: Crew | None = None) -> Summary:
    """A task for each pending video. One that fails is a failed task, and the flow goes on."""
    with contextlib.nullcontext(crew) if crew else crew_for(job) as chosen:
        job.prepare(chosen)
        tasks = _Tasks(chosen, only_failed=len(job.pending) > _MAX_TASKS)
        rows = {video_id: max(1, count) for video_id, count in job.pending_rows.items()}

        def share_done() -> float:
            return sum(rows[video_id] for video_id in list(tasks.errors)) / sum(rows.values())

        with showing_progress(job.command, share_done) if rows else contextlib.nullcontext():
            summary = job.run(tasks)
    show_summary(job.command, summary)
    return summary


def trains_here(config: Config) -> bool:
    """Training is one process. Local workers would add nothing to it."""
    return not config.read(ClusterSettings).scheduler


def run_training(trainer: "Trainer", build: Callable[[], "Trainer"], config: Config) -> None:
    """On a cluster, one worker makes its own trainer with `build`, and `trainer` gets the state that it ends with."""

    def share_done() -> float:
        state = trainer.run.read_state()
        return min(1, len(state.history) / trainer.settings.epochs) if state else 0

    if not trainer.remaining_epochs:
        trainer.fit()
        return
    with showing_progress("train", share_done):
        if trains_here(config):
            trainer.fit()
        else:
            from naopipe.flows.crews import run_on_a_worker

            trainer.state = run_on_a_worker(config, lambda: build().fit())
    epochs = [
        {"epoch": each["epoch"], "training loss": each["losses"]["total"], f"{trainer.state.split} loss": each["loss"]}
        for each in trainer.state.history
    ]
    show_table("train-epochs", f"{trainer.run.path}, best epoch {trainer.state.best_epoch}", epochs)


class _Tasks:
    """A crew whose videos are Prefect tasks: all of them, or only the failed ones."""

    def __init__(self, crew: Crew, *, only_failed: bool) -> None:
        self.load, self.capacity, self.stop = crew.load, crew.capacity, crew.stop
        self._crew, self._only_failed = crew, only_failed
        self.errors: dict[str, str | None] = {}
        """Of the videos that have ended."""

        @task(name="video", task_run_name="{video_id}", cache_policy=NO_CACHE, persist_result=False)
        def video(video_id: str) -> State[None] | None:
            error = self._error_of(video_id)
            return Failed(message=error) if error else None

        self._task = video

    def process(self, video_id: str) -> str | None:
        if not self._only_failed or self._error_of(video_id):
            state = self._task(video_id, return_state=True)
            if video_id not in self.errors:
                state.result()  # raises what has stopped the crew
        return self.errors[video_id]

    def _error_of(self, video_id: str) -> str | None:
        """The first call does the work."""
        if video_id not in self.errors:
            self.errors[video_id] = self._crew.process(video_id)
        return self.errors[video_id]
