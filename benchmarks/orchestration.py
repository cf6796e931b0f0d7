"""What Prefect and Dask add to each video: `python -m benchmarks.orchestration [--videos N] [MODE]...`.

The job has no model and no rows, so it only indexes, hashes and publishes each video. Every mode is a process of its
own, timed from start to exit, with a fresh store. Prefect's temporary server runs on the same cores.
"""

import argparse
import os
import shutil
import sys

import numpy as np

from benchmarks.commands import run_module
from benchmarks.footage import SCRATCH
from naopipe.pipeline.config.layers import Config
from naopipe.pipeline.jobs import runner
from naopipe.pipeline.jobs.plan import plan
from naopipe.pipeline.jobs.request import Request
from naopipe.pipeline.jobs.stage import Rows, Stage
from naopipe.pipeline.video.writing import write_video

ROOT = SCRATCH / "orchestration"
MODES = {"inline": None, "flow": None, "dask": 2}


class Idle(Stage):
    command, kinds, description = "idle", ("nothing",), "no model"

    def __init__(self, inputs):
        pass

    def recipe(self, kind):
        return {}

    def row_bytes(self, kind):
        return 0

    def choose_rows(self, samples, index):
        return Rows.one_each([], np.empty((0, 1), np.intp))


def run(mode: str) -> None:
    config = Config(overrides={"cluster": {"workers": MODES[mode]}})
    job = plan(Request(ROOT / "videos", None, ROOT / mode, config), Idle)
    if mode == "inline":
        summary = runner.run(job)
    else:
        from naopipe.flows.launch import launch_job

        summary = launch_job(job)
    sys.exit(summary.computed != list(job.inputs.videos))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modes", nargs="*", default=list(MODES))
    parser.add_argument("--videos", type=int, default=10_000)
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        run(*arguments.modes)
    shutil.rmtree(ROOT, ignore_errors=True)
    write_video(ROOT / "short.mp4", np.zeros((8, 64, 64, 3), np.uint8), (64, 64), 8)
    (ROOT / "videos").mkdir()
    for number in range(arguments.videos):
        shutil.copy(ROOT / "short.mp4", ROOT / "videos" / f"{number:05}.mp4")
    print(f"{arguments.videos} videos, {len(os.sched_getaffinity(0))} cores")
    for mode in arguments.modes:
        os.environ["PREFECT_HOME"] = str(ROOT / f"prefect-{mode}")
        finished = run_module("benchmarks.orchestration", "--here", mode)
        each = 1000 * finished.seconds / arguments.videos
        print(
            f"  {mode:<8}{finished.seconds:8.1f} s{each:8.1f} ms a video{finished.peak_gib * 1024:8.0f} MiB", flush=True
        )
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    main()
