"""The command's side of the work on a Dask cluster."""

import contextlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from distributed import KilledWorker

from naopipe.annotations.errors import InputError, UnfinishedError
from naopipe.flows import workers
from naopipe.flows.clusters import connect
from naopipe.pipeline.config.layers import Config
from naopipe.pipeline.config.settings import SLURM, ClusterSettings
from naopipe.pipeline.jobs.job import Job

Result = TypeVar("Result")
_POLL_SECONDS = 1
_WAIT_SECONDS, _SLURM_WAIT_SECONDS = 600, 86_400


class DaskCrew:
    """Each worker loads the job's models once. The video of one that dies goes to another."""

    def __init__(self, job: Job) -> None:
        self._job, self._stack = job, contextlib.ExitStack()

    def load(self) -> None:
        self._cluster = _Cluster(self._job.request.config, self._stack)
        client = self._cluster.client
        shift = workers.Shift(workers.Parcel(self._job), self._cluster.id)
        self._name = shift.name
        client.register_plugin(shift)
        self._stack.callback(self._dismiss)
        try:
            self._videos_at_once = self._cluster.call(workers.load, self._name)
        except KilledWorker:
            raise InputError("Workers died while they loaded the models. Give them more memory.") from None

    def capacity(self) -> int:
        """At least one, so that there is a video to wait for the next worker."""
        return sum(min(threads, self._videos_at_once) for threads in self._cluster.client.nthreads().values()) or 1

    def process(self, video_id: str) -> str | None:
        try:
            return self._cluster.call(workers.process, self._name, video_id)
        except KilledWorker as death:
            deaths = death.allowed_failures + 1
            return self._job.fail(video_id, f"{deaths} workers died on {self._job.videos[video_id]}. See their logs.")
        except InputError as error:  # a worker that joined later cannot load the models
            return self._job.fail(video_id, str(error))

    def stop(self) -> None:
        self._cluster.stopping.set()

    def close(self) -> None:
        self._stack.close()

    def _dismiss(self) -> None:
        if self._cluster.client.status == "running":
            with contextlib.suppress(OSError):
                self._cluster.client.unregister_worker_plugin(self._name)


def run_on_a_worker(config: Config, work: Callable[[], Result]) -> Result:
    """If that worker dies, another starts the work again."""
    with contextlib.ExitStack() as stack:
        cluster = _Cluster(config, stack, workers=1)
        try:
            result: Result = cluster.call(workers.run, workers.Parcel(work), cluster.id)
        except KilledWorker as death:
            raise UnfinishedError("the Dask cluster", f"{death.allowed_failures + 1} workers died on it") from None
        return result


class _Cluster:
    """Calls that wait for as long as there are workers, and no longer."""

    def __init__(self, config: Config, stack: contextlib.ExitStack, workers: int | None = None) -> None:
        settings = config.read(ClusterSettings)
        self._patience = settings.wait_seconds or (
            _SLURM_WAIT_SECONDS if settings.scheduler == SLURM else _WAIT_SECONDS
        )
        self.client = stack.enter_context(connect(config, workers))
        self.id: str = self.client.scheduler_info()["id"]
        self.stopping = threading.Event()

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        future, staffed_at = self.client.submit(function, *arguments, pure=False), time.monotonic()
        while not self.stopping.is_set():
            try:
                result: Result = future.result(_POLL_SECONDS)
                return result
            except CancelledError:
                raise UnfinishedError("the Dask cluster", "its scheduler was lost") from None
            except TimeoutError:
                if future.status == "error" and isinstance(future.exception(), TimeoutError):
                    raise  # the function's own
            if self.client.nthreads():
                staffed_at = time.monotonic()
            elif time.monotonic() - staffed_at > self._patience:
                raise UnfinishedError("the Dask cluster", f"it has had no worker for {self._patience:g} s")
        raise KeyboardInterrupt
