"""A kitchen on which every step takes a moment, and the means to watch commands at work on it."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from filelock import FileLock

from naopipe.pipeline.config.layers import Config
from naopipe.pipeline.curation.stage import Curation
from naopipe.pipeline.extraction.stage import extraction
from naopipe.pipeline.jobs.plan import plan
from naopipe.pipeline.jobs.request import Request
from naopipe.pipeline.store.manifests import Manifest
from naopipe.pipeline.store.root import Store
from tests.kitchen import NOUNS, VIDEO, VIDEO_IDS, Kitchen, write_hand_objects, write_rulstm

NAOPIPE = [sys.executable, "-m", "naopipe.cli"]
CURATE, EXTRACT = "curate-ek100", "extract-features"
TOLERANCE = 0.002  # of an array's norm, as docs/performance.md has it


@dataclass(frozen=True)
class Setting:
    kitchen: Kitchen
    backbone: Path

    def fill(self):
        """Curation works from files: each frame shows one noun, in a box that moves, and no hand."""
        self.kitchen.fill()
        names = ["Nothing", *NOUNS, *(f"thing{number}" for number in range(351 - len(NOUNS)))]
        rows = "".join(f"{number},{name},['{name}']\n" for number, name in enumerate(names))
        (self.kitchen.annotations / "EPIC_noun_classes.csv").write_text(f"noun_id,class_key,nouns\n{rows}")
        for video_id in VIDEO_IDS:
            tables = [[(2, 100 + frame, 200, 900, 800, 0.9)] for frame in range(VIDEO.count)]
            write_rulstm(self.root / "rulstm" / f"{video_id}.MP4_detections.npy", tables)
            hands = self.kitchen.videos / video_id[:3] / "hand-objects" / f"{video_id}.pkl"
            write_hand_objects(hands, video_id, [([], [])] * 304)
        return self

    def copy(self, root):
        shutil.copytree(self.root, root, ignore=shutil.ignore_patterns("store", "resnet"))
        return replace(self, kitchen=replace(self.kitchen, root=root))

    @property
    def root(self):
        return self.kitchen.root

    @property
    def store(self):
        return self.kitchen.store

    def sections(self, **changes):
        detector = f"precomputed:{self.root / 'rulstm'}"
        sections = self.kitchen.settings | {
            "curation": {"method": "paper", "detector": detector, "class_offset": 0},
            "extraction": {"backbone": f"hf:{self.backbone}", "detector": detector, "temporal_stride": 2},
        }
        return sections | {name: sections.get(name, {}) | values for name, values in changes.items()}

    def jobs(self, settle_seconds=0, **changes):
        config = Config("paper", overrides=self.sections(**changes))
        request = Request(
            self.kitchen.videos, self.kitchen.annotations, self.store, config, settle_seconds=settle_seconds
        )
        return plan(request, Curation), plan(request, extraction)

    def call(self, command, *options, store=None, **changes):
        """The arguments of a step. Training gets Swin's features, and takes no videos."""
        config = write_toml(self.root / f"{command}.toml", self.sections(**changes))
        places = ["naogat"] if command == "train" else ["--videos", self.kitchen.videos, "--preset", "paper"]
        places += [] if command == "train" else ["--annotations", self.kitchen.annotations]
        return list(map(str, [command, *places, "--store", store or self.store, "--config", config, *options]))

    @property
    def swin(self):
        return {"extraction": {"backbone": str(self.kitchen.swin_path)}}


def write_toml(path, sections):
    lines = [
        line
        for heading, values in sections.items()
        for line in (f"[{heading}]", *(f"{name} = {json.dumps(value)}" for name, value in values.items()))
    ]
    path.write_text("\n".join(lines))
    return path


def contents(path, command=""):
    """Every video's state, every array once it is verified, and the label files."""
    found, store = {}, Store(path)
    for name in Manifest.names(store, command):
        for video_id, status in Manifest.load(store, name).statuses(verify=True).items():
            found[name, video_id] = status.state
            for kind, entry in status.entries.items():
                found |= {(name, video_id, kind, array): entry.read(array) for array in entry.array_names}
    labels = path.glob("annotations/ek100_nao_*.csv") if not command.startswith(EXTRACT) else ()
    return found | {file.name: file.read_text() for file in labels}


def assert_same(path, undisturbed, command=""):
    found, expected = contents(path, command), contents(undisturbed, command)
    assert expected and found.keys() == expected.keys()
    for name, value in expected.items():
        if isinstance(value, np.ndarray) and value.dtype.kind == "f":
            error = np.linalg.norm(found[name].astype(float) - value)
            assert error <= TOLERANCE * np.linalg.norm(value.astype(float)), name
        else:
            assert np.array_equal(found[name], value), name
    assert not list(path.glob(".staging/*"))


def until(condition, *processes, seconds=300):
    """What the condition gives, once that is true. The processes must live until then."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert all(process.poll() is None for process in processes), "a process ended too soon"
        assert time.monotonic() < give_up, "it did not come about"
        time.sleep(0.05)
    return value


@contextlib.contextmanager
def running(command, **options):
    """A process with a group of its own, all of which ends with the block."""
    with subprocess.Popen(list(map(str, command)), text=True, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def held_up(store, video_id):
    """Whoever takes up this video's features waits, as for another command's work on it."""
    with FileLock(store / ".locks" / f"features-{video_id}"):
        yield
