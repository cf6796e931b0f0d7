"""Timing whole commands, start-up included, each in a process of its own."""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from benchmarks.footage import SCRATCH

ROOT = Path(__file__).parents[1]
# A child starts with its parent's peak memory, so a small process stands between the benchmark and the command.
_LAUNCHER = (
    "import resource, subprocess, sys; code = subprocess.call(sys.argv[1:]);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(code)"
)


class Finished(NamedTuple):
    seconds: float
    peak_gib: float
    stdout: str


def run_module(module: str, *arguments: object) -> Finished:
    start = time.perf_counter()
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, "-m", module, *map(str, arguments)]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if process.returncode:
        sys.exit(f"{module} failed:\n{process.stdout}{process.stderr}")
    stdout, _, peak_kib = process.stdout.rstrip().rpartition("\n")
    return Finished(seconds, int(peak_kib) / 2**20, stdout)


def run_naopipe(*arguments: object, **settings: dict) -> Finished:
    """`settings` are the sections of a TOML file."""
    with tempfile.NamedTemporaryFile("w", dir=SCRATCH, suffix=".toml") as file:
        for heading, values in settings.items():
            print(
                f"[{heading}]",
                *(f"{name} = {json.dumps(value)}" for name, value in values.items()),
                sep="\n",
                file=file,
            )
        file.flush()
        return run_module("naopipe.cli", *arguments, *(["--config", file.name] if settings else []))


def stage_shares(store: Path, kind: str) -> str:
    """From what the entries record. Stages overlap, so the shares are of the time that all threads were busy."""
    seconds = Counter()
    for path in store.glob(f"{kind}/*/*/zarr.json"):
        seconds.update(json.loads(path.read_bytes())["attributes"]["made_with"]["stage_seconds"])
    return ", ".join(f"{stage} {each / seconds.total():.0%}" for stage, each in seconds.most_common())
