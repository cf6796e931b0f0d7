"""Commands that die. Each runs in a child of a process that has done the importing, and so starts at once."""

import multiprocessing
import os
import random
import shutil
import signal
import sys

import pytest
from safetensors.numpy import load_file

from naopipe.cli.main import main
from naopipe.pipeline.jobs.runner import run as run_plan
from naopipe.pipeline.store.summary import read_status
from naopipe.pipeline.video import crash_check, pyav_reader
from tests.setting import CURATE, EXTRACT, assert_same

pytestmark = pytest.mark.slow
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        *(
            "pytest",
            "timm",
            "torch._dynamo",
            "torch.utils.tensorboard",
            "naopipe.cli.main",
            "naopipe.model.training.setup",
        ),
        *(f"naopipe.pipeline.{name}" for name in ("curation.stage", "extraction.encoder", "backbones.hub")),
    ]
)
MOMENTS = 20


def forked(target, *arguments):
    child = FORKS.Process(target=target, args=arguments)
    child.start()
    child.join()
    return child.exitcode


def run_until(call, moment, count):
    """Dies just before its `moment`th change to the store. Counting changes, not seconds, makes that repeatable."""
    store = call[call.index("--store") + 1]

    def watch(event, arguments):
        is_change = event in ("os.rename", "os.remove", "os.mkdir", "shutil.rmtree") or (
            event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        )
        if is_change and str(arguments[0]).startswith(store) and ".locks" not in str(arguments[0]):
            count.value += 1
            if count.value == moment:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    sys.argv = ["naopipe", *call, "--inline"]
    main()


def kill_and_repeat(call, reset):
    """Yields after each pair of a killed run and a whole one, and first after a whole one alone."""
    changes = FORKS.RawValue("i")
    assert forked(run_until, call, None, changes) == 0
    yield
    for moment in random.Random(0).sample(range(1, changes.value + 1), MOMENTS):
        reset()
        assert forked(run_until, call, moment, FORKS.RawValue("i")) == -signal.SIGKILL
        assert forked(run_until, call, None, FORKS.RawValue("i")) == 0
        yield


@pytest.mark.parametrize("command", [CURATE, EXTRACT])
def test_a_step_killed_at_any_moment_ends_as_if_it_never_was(setting, original, command):
    for _ in kill_and_repeat(setting.call(command), lambda: shutil.rmtree(setting.store)):
        assert_same(setting.store, original.store, command)


def test_training_killed_at_any_moment_ends_with_the_same_checkpoints(setting):
    for job in setting.jobs(**setting.swin):
        run_plan(job)
    runs, results = setting.store / "runs", []
    for _ in kill_and_repeat(setting.call("train", "--epochs", 3), lambda: shutil.rmtree(runs)):
        (run,) = runs.iterdir()
        checkpoints = [load_file(run / f"{name}.safetensors") for name in ("last", "best")]
        tensors = [{name: values.tobytes() for name, values in each.items()} for each in checkpoints]
        results.append((tensors, (run / "metrics.json").read_text()))
    assert [result == results[0] for result in results] == [True] * (MOMENTS + 1)


def run_with_a_crashing_decoder(call):
    read_segments = pyav_reader.read_segments

    def crash(index, *arguments):
        if index.path.stem == "P01_01":
            os.kill(os.getpid(), signal.SIGSEGV)
        return read_segments(index, *arguments)

    pyav_reader.read_segments = crash
    crash_check._SCRIPT = "import os, signal; os.kill(os.getpid(), signal.SIGSEGV)"
    sys.argv = ["naopipe", *call, "--inline"]
    main()


def test_a_video_that_keeps_crashing_the_process_comes_to_fail_alone(setting):
    endings = [forked(run_with_a_crashing_decoder, setting.call(EXTRACT)) for _ in range(3)]
    assert endings == [-signal.SIGSEGV, -signal.SIGSEGV, 1]
    (status,) = read_status(setting.store, verify=True)
    assert status.stored == ["P01_02", "P02_01"] and "P01_01.MP4" in status.failed["P01_01"]
    assert "crashed or stalled on it (Segmentation fault)" in status.failed["P01_01"]
