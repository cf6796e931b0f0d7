"""Dask: local workers, a scheduler that runs already, and SLURM with a stand-in for sbatch."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from naopipe.pipeline.jobs.runner import dispatch
from naopipe.pipeline.jobs.runner import run as run_plan
from naopipe.pipeline.store.summary import read_status
from tests.setting import CURATE, EXTRACT, NAOPIPE, assert_same, free_port, held_up, running, until

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
DASK = [sys.executable, "-m", "dask"]
QUIET = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--host", "127.0.0.1"]


def finish(process, status=0):
    """What it wrote to stderr, which must all be naopipe's own."""
    stdout, stderr = process.communicate(timeout=180)
    assert process.returncode == status, stdout + stderr
    assert not any(noise in stderr for noise in ("Traceback", "WARNING", "ERROR", "INFO", "Warning")), stderr
    return stderr


def naopipe(server, call, status=0, **options):
    with running([*NAOPIPE, *call], **{"env": server.environment} | PIPES | options) as process:
        return finish(process, status)


def stored(setting):
    return {path.name for path in setting.store.glob("features/*/P0*")}


def test_long_videos_go_first_and_an_executor_that_grows_is_kept_busy(setting):
    assert list(setting.jobs()[1].pending) == ["P01_01", "P01_02", "P02_01"]
    assert [setting.jobs()[1].pending_rows[video_id] for video_id in ("P01_01", "P01_02")] == [3, 1]

    class Growing:
        """Alone at first. Then three at once, none of which can end without the others."""

        def __init__(self):
            self.started, self.together = [], threading.Barrier(3, timeout=60)

        def capacity(self):
            return 3 if self.started else 1

        def process(self, video_id):
            if self.started:
                self.together.wait()
            self.started.append(video_id)
            return "broken" if video_id == "c" else None

    executor = Growing()
    assert (
        dispatch("test", {"z": 9, "a": 1, "b": 1, "c": 1}, executor) == {"c": "broken"} and executor.started[0] == "z"
    )


def test_the_slurm_job_is_one_worker_with_one_gpu(naopipe, setting):
    slurm = {"queue": "gpu", "account": "lab", "cores": 12, "memory_gib": 48, "folder": str(setting.root / "logs")}
    slurm |= {"directives": ["--constraint=h100"], "prologue": ["module load cuda"], "interface": "ib0"}
    on_ctrl_c = signal.getsignal(signal.SIGINT)
    result = naopipe(*setting.call(EXTRACT, "--scheduler", "slurm", "--dry-run", slurm=slurm))
    lines = result.stdout.splitlines()
    directives = {"-p gpu", "-A lab", "-n 1", "--cpus-per-task=12", "--mem=48G", "-t 04:00:00", "--gres=gpu:1"}
    assert {f"#SBATCH {each}" for each in (*directives, "--constraint=h100")} < set(lines)
    (worker,) = (line for line in lines[lines.index("module load cuda") :] if "dask_worker" in line)
    assert "--nthreads 3" in worker and "--interface ib0" in worker and "--nworkers" not in worker
    assert not setting.store.exists() and not (setting.root / "logs").exists()
    assert signal.getsignal(signal.SIGINT) == on_ctrl_c


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A scheduler and two worker processes, which have another working directory and two made-up GPUs."""
    from distributed import Client

    folder, port = tmp_path_factory.mktemp("cluster"), free_port()
    address = f"tcp://127.0.0.1:{port}"
    options = {"cwd": folder, "env": os.environ | {"CUDA_VISIBLE_DEVICES": "7,9", "TMPDIR": str(folder)}}
    with (
        running([*DASK, "scheduler", "--port", port, *QUIET], **options),
        running([*DASK, "worker", address, "--nworkers=2", "--nthreads=1", "--memory-limit=0", *QUIET], **options),
        Client(address, timeout=300, set_as_default=False) as client,
    ):
        client.wait_for_workers(2, timeout=300)
        yield client


def hardware(cluster):
    def describe():
        import torch

        return os.environ["CUDA_VISIBLE_DEVICES"], torch.get_num_threads()

    return sorted(cluster.run(describe).values())


def job_plugins(cluster):
    plugins = cluster.run(lambda dask_worker: list(dask_worker.plugins))
    return [name for names in plugins.values() for name in names if name.startswith("naopipe")]


@pytest.mark.slow
def test_a_running_scheduler_gives_what_one_process_gives_though_a_worker_is_killed(server, cluster, setting, original):
    relative = [
        each.replace(f"{setting.root}/", "")
        for each in setting.call(CURATE, curation={"detector": "precomputed:rulstm"})
    ]
    naopipe(server, [*relative, "--scheduler", cluster.scheduler.address], cwd=setting.root)
    call = [*NAOPIPE, *setting.call(EXTRACT, "--scheduler", cluster.scheduler.address)]
    with running(call, env=server.environment, **PIPES) as command:
        with held_up(setting.store, "P01_01"):
            until(lambda: len(stored(setting)) == 2 and sum(map(bool, cluster.processing().values())) == 1, command)
            share = max(1, len(os.sched_getaffinity(0)) // 2)
            assert hardware(cluster) == [("7", share), ("9", share)]
            (busy,) = (address for address, tasks in cluster.processing().items() if tasks)
            os.kill(cluster.run(os.getpid, workers=[busy])[busy], signal.SIGKILL)
            until(lambda: busy not in cluster.nthreads(), command)
        finish(command)
    assert_same(setting.store, original.store)
    assert not job_plugins(cluster)


@pytest.mark.slow
def test_a_worker_trains_as_this_process_does(server, cluster, setting):
    for job in setting.jobs(**setting.swin):
        run_plan(job)
    here, there = setting.root / "here", setting.root / "there"
    call = setting.call("train", "--epochs", 2)
    assert "Epoch" not in naopipe(server, [*call, "--run", there, "--scheduler", cluster.scheduler.address])
    naopipe(server, [*call, "--run", here, "--inline"])
    first, second = (json.loads((run / "metrics.json").read_text())["history"] for run in (here, there))
    assert [each["loss"] for each in second] == pytest.approx([each["loss"] for each in first], rel=1e-4)


@pytest.mark.slow
def test_weights_that_a_worker_cannot_load_are_a_bad_call(server, cluster, setting, faster_rcnn_path):
    call = setting.call(EXTRACT, "--scheduler", cluster.scheduler.address, "--backbone", faster_rcnn_path)
    assert "does not hold a Swin-T" in naopipe(server, call, status=2)
    assert not setting.store.exists() and not job_plugins(cluster)


@pytest.mark.slow
@pytest.mark.parametrize(("deaths", "message"), [(3, "crashed or stalled on it"), (0, "workers died on")])
def test_a_video_that_crashes_its_workers_fails_alone_in_one_command(server, cluster, setting, deaths, message):
    from distributed import WorkerPlugin

    crashing = setting.kitchen.video("P01_02")

    class CrashingDecoder(WorkerPlugin):
        name = "crashing"

        def setup(self, worker):
            from naopipe.pipeline.video import crash_check, index

            def scan(path, sound=index.scan):
                return os.kill(os.getpid(), signal.SIGKILL) if path == crashing else sound(path)

            index.scan, crash_check._SCRIPT = scan, "import os; os.abort()"

    cluster.register_plugin(CrashingDecoder())
    cluster.run_on_scheduler(lambda dask_scheduler: setattr(dask_scheduler, "allowed_failures", deaths))
    naopipe(server, setting.call(EXTRACT, "--scheduler", cluster.scheduler.address), status=1)
    (status,) = read_status(setting.store, verify=True)
    assert status.stored == ["P01_01", "P02_01"] and message in status.failed["P01_02"]


@pytest.mark.slow
def test_a_scheduler_without_workers_is_given_up(server, setting):
    port = free_port()
    with running([*DASK, "scheduler", "--port", port, *QUIET], cwd=setting.root):
        call = setting.call(EXTRACT, "--scheduler", f"127.0.0.1:{port}", cluster={"wait_seconds": 0.1})
        assert "has had no worker for 0.1 s" in naopipe(server, call, status=1)


@pytest.mark.slow
def test_local_workers_listen_on_loopback_and_end_with_ctrl_c_beside_another_command(server, setting, original):
    call = [*NAOPIPE, *setting.call(EXTRACT)]
    with running([*call, "--workers", 2], env=server.environment, **PIPES) as command, held_up(setting.store, "P01_01"):
        until(lambda: len(stored(setting)) == 2, command)
        family = [psutil.Process(command.pid), *psutil.Process(command.pid).children(recursive=True)]
        sockets = [each for process in family for each in process.net_connections() if each.status == "LISTEN"]
        assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
        os.killpg(command.pid, signal.SIGINT)  # as a terminal does
        finish(command, 130)
        until(lambda: not any(each.is_running() and each.status() != "zombie" for each in family))
    assert read_status(setting.store, verify=True)[0].pending == ["P01_01"]

    with (
        running([*call, "--inline"], **PIPES) as first,
        running([*NAOPIPE, *setting.call(CURATE, "--inline")], **PIPES) as curation,
        running([*call, "--workers", 1], env=server.environment, **PIPES) as second,
    ):
        for process in (first, curation, second):
            finish(process)
    assert_same(setting.store, original.store)


@pytest.fixture
def slurm(setting, server):
    """An environment whose sbatch runs the script on this machine, and the file that lists those jobs."""
    (tools := setting.root / "bin").mkdir()
    scripts = {
        "sbatch": '[ "$1" = --test-only ] && exit; cd "$(dirname "$0")"\n'
        'setsid bash -c "$(cat "$1")" >>log 2>&1 </dev/null & echo $! | tee -a jobs',
        "scancel": 'kill -KILL -- "-$1" 2>/dev/null; true',
    }
    for name, script in scripts.items():
        (tools / name).write_text(f"#!/bin/bash\n{script}\n")
        (tools / name).chmod(0o755)
    (jobs := tools / "jobs").touch()
    quick = {"DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT": "1s", "TMPDIR": str(setting.root)}
    yield server.environment | quick | {"PATH": f"{tools}:{os.environ['PATH']}"}, jobs
    for job in jobs.read_text().split():
        subprocess.run([tools / "scancel", job], check=True)


@pytest.mark.slow
def test_a_slurm_job_that_is_ended_is_replaced(slurm, setting, original):
    environment, jobs = slurm
    call = setting.call(EXTRACT, "--scheduler", "slurm", slurm={"interface": "lo", "gpus": 0})
    with running([*NAOPIPE, *call], env=environment, cwd=setting.root, **PIPES) as command:
        with held_up(setting.store, "P01_02"):
            until(lambda: stored(setting), command)
            os.killpg(int(jobs.read_text()), signal.SIGKILL)
        finish(command)
    assert_same(setting.store, original.store, EXTRACT)
    _, second = jobs.read_text().split()
    until(lambda: not Path("/proc", second).exists() or psutil.Process(int(second)).status() == "zombie")
    assert "tls://127.0.0.1" in (jobs.parent / "log").read_text()
    assert not list((setting.root / "naopipe-slurm").iterdir()), "the keys outlived the run"


@pytest.mark.slow
def test_a_job_that_slurm_refuses_is_a_bad_call(server, slurm, setting):
    environment, jobs = slurm
    (jobs.parent / "sbatch").write_text("#!/bin/sh\necho 'sbatch: error: invalid partition' >&2; exit 1")
    call = setting.call(EXTRACT, "--scheduler", "slurm", slurm={"interface": "lo"})
    assert "invalid partition" in naopipe(server, call, status=2, env=environment, cwd=setting.root)
    assert not setting.store.exists()


@pytest.mark.slow
def test_a_job_that_dies_before_it_connects_is_reported_with_the_end_of_its_log(server, slurm, setting):
    environment, jobs = slurm
    scripts = {
        "sbatch": '[ "$1" = --test-only ] && exit; bash -e "$1" >naopipe-slurm/77.log 2>&1; echo 77',
        "squeue": "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1",
        "scancel": "true",
    }
    for name, script in scripts.items():
        (jobs.parent / name).write_text(f"#!/bin/bash\n{script}\n")
        (jobs.parent / name).chmod(0o755)
    call = setting.call(EXTRACT, "--scheduler", "slurm", slurm={"interface": "lo", "prologue": ["load-no-module cuda"]})
    message = naopipe(server, call, status=1, env=environment, cwd=setting.root)
    assert "77.log ends with" in message and "load-no-module: command not found" in message
