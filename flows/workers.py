"""What runs on a Dask worker: it takes a GPU and a share of the cores, loads a job once, and does its videos."""

import contextlib
import functools
import gc
import io
import itertools
import os
import pickle
import socket
import threading
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Generic, TypeVar

import cloudpickle
from distributed import Worker, WorkerPlugin, get_worker
from filelock import BaseFileLock, FileLock, Timeout

from naopipe.annotations.digests import value_digest
from naopipe.annotations.errors import InputError
from naopipe.pipeline.jobs.executor import LocalExecutor
from naopipe.pipeline.jobs.plan import Plan

Content = TypeVar("Content")
_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


class Payload(Generic[Content]):
    """A pickled object for a process that has another working directory. The scheduler sees only bytes."""

    def __init__(self, content: Content) -> None:
        file = io.BytesIO()
        _AbsolutePaths(file).dump(content)
        self._pickled, self._folder = file.getvalue(), Path.cwd()

    @contextlib.contextmanager
    def opened(self) -> Iterator[Content]:
        """Within the block, the paths that settings hold as text lead where they do for the command."""
        if not self._folder.is_dir():
            raise InputError(f"{socket.gethostname()} has no {self._folder}. Workers must see the command's files.")
        with contextlib.chdir(self._folder):
            yield pickle.loads(self._pickled)


class _AbsolutePaths(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        return (Path, (str(value.absolute()),)) if isinstance(value, Path) else super().reducer_override(value)


class WorkerSlot:
    """A worker's number among those that share its machine's cores. One that replaces a dead worker gets its number."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        for self.number in itertools.count():
            self._lock: BaseFileLock = FileLock(folder / f"{self.number}.lock", blocking=False, thread_local=False)
            with contextlib.suppress(Timeout):
                self._lock.acquire()
                break
        (folder / f"{self.number}.slot").touch()

    def claim_hardware(self, device: str = "auto") -> None:
        """Takes a share of the cores and one GPU. The others are hidden, so that no library strays onto them."""
        import torch

        from naopipe.pipeline.video.decoding import share_cores

        share_cores(len(list(self._folder.glob("*.slot"))))
        listed = os.environ.get(_VISIBLE_GPUS)
        gpus = listed.split(",") if listed else list(map(str, range(torch.cuda.device_count())))
        if gpus and not device.startswith("cuda:"):
            os.environ[_VISIBLE_GPUS] = gpus[self.number % len(gpus)]


@functools.cache  # for the life of the process
def _take_slot(scratch: Path, cluster_id: str) -> WorkerSlot:
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    return WorkerSlot(scratch / f"slots-{value_digest([cluster_id, socket.gethostname(), cores])[:12]}")


class JobPlugin(WorkerPlugin):
    """A job's plan and models on one worker. The scheduler hands it to the workers that join later, too."""

    def __init__(self, payload: Payload[Plan], cluster_id: str) -> None:
        self.name = f"naopipe-{uuid.uuid4().hex}"
        self._payload, self._cluster_id = payload, cluster_id
        self._executor: LocalExecutor | None = None

    def setup(self, worker: Worker) -> None:
        """Runs in the worker's event loop, so the models wait for the first task."""
        self._slot = _take_slot(Path(worker.local_directory).parent, self._cluster_id)
        self._loading, self._has_ended = threading.Lock(), False

    def teardown(self, worker: Worker) -> None:
        self._has_ended = True
        if self._executor:
            self._executor.stop()
            self._executor = None
            gc.collect()  # reference cycles would keep the models on the GPU

    def executor(self) -> LocalExecutor:
        with self._loading:
            if not (executor := self._executor):
                with self._payload.opened() as plan:
                    self._slot.claim_hardware(plan.compute.device)
                    executor = LocalExecutor(plan, reads_ahead=False)  # the next video may go to any worker
                    executor.load()
                self._room, self._executor = threading.Semaphore(executor.capacity()), executor
            return executor

    def process(self, video_id: str) -> str | None:
        executor = self.executor()
        # Dask would take a KeyboardInterrupt, which is how a stopped pass ends, for the worker's own.
        with self._room, contextlib.suppress(KeyboardInterrupt):
            if not self._has_ended:
                return executor.process(video_id)
        return f"The worker on {socket.gethostname()} was stopped during {video_id}. Run again."


def load(name: str) -> int:
    """Loads a job's models, and returns how many videos the worker does at once."""
    return _plugin(name).executor().capacity()


def process(name: str, video_id: str) -> str | None:
    return _plugin(name).process(video_id)


def run(payload: Payload[Callable[[], Content]], cluster_id: str) -> Content:
    _take_slot(Path(get_worker().local_directory).parent, cluster_id).claim_hardware()
    with payload.opened() as work:
        return work()


def _plugin(name: str) -> JobPlugin:
    plugin = get_worker().plugins[name]
    assert isinstance(plugin, JobPlugin)
    return plugin
