"""The three steps as flows. The store decides what is finished, so Prefect caches nothing."""

from pathlib import Path
from typing import Any

from prefect import State, flow, task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture, as_completed
from prefect.states import Failed
from prefect.task_runners import ThreadPoolTaskRunner

from naopipe.pipeline.curation.job import Curation
from naopipe.pipeline.extraction.job import Extraction
from naopipe.pipeline.extraction.windows import plan_extraction
from naopipe.pipeline.job import Job, Request
from naopipe.pipeline.presets import Config
from naopipe.pipeline.summary import Summary

Overrides = dict[str, dict[str, Any]]


@flow(name=Curation.command, persist_result=False)
def curate_ek100(
    videos: Path,
    annotations: Path,
    store: Path,
    preset: str = "default",
    splits: list[str] | None = None,
    config: Path | None = None,
    overrides: Overrides | None = None,
) -> Summary:
    """Write next-active-object labels. `overrides` is shaped like the TOML file: {"clip": {"gap_seconds": 2}}."""
    return run_job(Curation(Request(videos, annotations, store, Config(preset, config, overrides or {}), splits or ())))


@flow(name=Extraction.command, persist_result=False)
def extract_features(
    videos: Path,
    annotations: Path | None,
    store: Path,
    preset: str = "default",
    splits: list[str] | None = None,
    config: Path | None = None,
    overrides: Overrides | None = None,
    dataset: str = "ek100",
    labels: list[Path] | None = None,
) -> Summary:
    """Store every sample's feature maps and detections; without annotations, those of sliding windows."""
    settings = Config(preset, config, overrides or {})
    return run_job(
        plan_extraction(Request(videos, annotations, store, settings, splits or (), False, dataset, labels or ()))
    )


@flow(name="train", persist_result=False)
def train(
    model: str,
    store: Path,
    preset: str = "default",
    features: str | None = None,
    labels: list[Path] | None = None,
    run: Path | None = None,
    config: Path | None = None,
    overrides: Overrides | None = None,
) -> Path:
    """Train a model, or continue its run, and return the run's folder."""
    from naopipe.model.catalogue import build_trainer

    settings = Config(preset, config, overrides or {})
    trainer = build_trainer(model, store, settings, features=features, labels=labels or (), run=run)
    trainer.fit()
    return trainer.run.path


def run_job(job: Job) -> Summary:
    """Inside a flow: a task for each pending video. One that fails is a failed task, and the flow goes on."""
    job.begin()
    if job.pending:
        _run_tasks(job)
    return job.finish()


def _run_tasks(job: Job) -> None:
    @task(name="video", task_run_name="{video_id}", cache_policy=NO_CACHE, persist_result=False)
    def process(video_id: str) -> State[None] | None:
        error = job.process(video_id)
        return Failed(message=error) if error else None

    runner: ThreadPoolTaskRunner[Any] = ThreadPoolTaskRunner(job.engine.videos_at_once)
    futures: dict[PrefectFuture[Any], str]
    with runner, job.tracking() as track:
        futures = {runner.submit(process, {"video_id": video_id}): video_id for video_id in job.pending}
        for future in as_completed(list(futures)):
            track(futures[future], None if future.state.is_completed() else future.state.message)
