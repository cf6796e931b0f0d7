"""Workers as SLURM jobs, through dask-jobqueue."""

import contextlib
import logging
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from naopipe.annotations.errors import InputError
from naopipe.pipeline.config.layers import Config
from naopipe.pipeline.config.settings import ComputeSettings, SlurmSettings
from naopipe.pipeline.runtime.progress import console

# Importing dask-jobqueue makes Ctrl-C end the program with status 0, as if all were done.
_on_ctrl_c = signal.getsignal(signal.SIGINT)
from dask_jobqueue.slurm import SLURMCluster, SLURMJob  # noqa: E402

signal.signal(signal.SIGINT, _on_ctrl_c)


@contextlib.contextmanager
def slurm_cluster(config: Config, workers: int, scheduler_options: dict[str, Any]) -> Iterator[SLURMCluster]:
    _check_job(config)
    folder = config.read(SlurmSettings).folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="keys-", dir=folder) as keys,
        SLURMCluster(
            workers,
            job_cls=_WorkerJob,
            security=True,
            shared_temp_directory=keys,
            scheduler_options=scheduler_options,
            silence_logs=logging.CRITICAL,
            **_job_options(config),
        ) as cluster,
    ):
        cluster.adapt(minimum=workers, maximum=workers)  # replaces the jobs that reach their time limit
        console.print(f"Waiting for the first of {workers} SLURM jobs. Their logs go to {folder}.")
        yield cluster


def job_script(config: Config) -> str:
    """But for the scheduler's address and the files of the keys, which exist only during a run."""
    return str(_WorkerJob("tls://SCHEDULER", "NAME", **_job_options(config)).job_script())


class _WorkerJob(SLURMJob):  # type: ignore[misc]
    """dask-jobqueue would write the paths of the keys into the script without quotes."""

    def __init__(self, *arguments: Any, security: Any = None, **options: Any) -> None:
        if security:
            files = {"ca-file": security.tls_ca_file, "cert": security.tls_worker_cert, "key": security.tls_worker_key}
            flags = [f"--tls-{name}={shlex.quote(str(path))}" for name, path in files.items()]
            options["worker_extra_args"] = [*options["worker_extra_args"], *flags]
        super().__init__(*arguments, **options)


def _job_options(config: Config) -> dict[str, Any]:
    slurm = config.read(SlurmSettings)
    log = shlex.quote(f"{slurm.folder.absolute()}/%j.log")
    return {
        "job_name": "naopipe",
        "queue": slurm.queue,
        "account": slurm.account,
        "walltime": slurm.walltime,
        "memory": f"{slurm.memory_gib} GiB",
        "job_cpu": slurm.cores,
        # To Dask a core is a task, and a task is a video, which keeps many real cores busy.
        "cores": config.read(ComputeSettings).videos_on(gpu=slurm.gpus > 0),
        "processes": 1,  # or several workers would claim the one GPU
        "interface": slurm.interface,
        "python": shlex.quote(sys.executable),
        "job_extra_directives": [f"--output={log}", *["--gres=gpu:1"] * slurm.gpus, *slurm.directives],
        "job_script_prologue": slurm.prologue,
        # SLURM enforces the memory. Dask would pause a worker for models that it cannot spill.
        "worker_extra_args": ["--memory-limit", "0", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    }


def _check_job(config: Config) -> None:
    """Dask submits in the background, where a refusal would pass for a long queue."""
    if not shutil.which("sbatch"):
        raise InputError("This machine has no sbatch. Run the command on a login node, or leave out --scheduler slurm.")
    trial = subprocess.run(["sbatch", "--test-only"], input=job_script(config), capture_output=True, text=True)
    if trial.returncode:
        raise InputError(f"SLURM refuses the job: {trial.stderr.strip()}. Check the settings under [slurm].")
