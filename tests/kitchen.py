"""A tiny data set of numbered videos, with detections in the published file formats."""

import pickle
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from naopipe.pipeline.config.layers import Config
from naopipe.pipeline.demo.data import write_actions, write_classes
from naopipe.pipeline.inference.engine import Engine
from naopipe.pipeline.jobs.request import Request
from tests.numbered import Numbered

NOUNS = ["tap", "cup", "pan", "board:chopping", "hand", "fork", "egg"]
VIDEO = Numbered(count=150)  # 5 s at 30 fps
ACTIONS = {
    "train": [
        ("early", "P01_01", 0.5, 0, 1),
        ("b", "P01_01", 4.51, 1, 2),
        ("a", "P01_01", 1.4, 0, 1),
        ("late", "P01_01", 9.0, 0, 1),
        ("c", "P01_02", 3.0, 2, 3),
        ("lost", "P01_03", 3.0, 0, 1),
    ],
    "validation": [("d", "P02_01", 2.0, 0, 1), ("too_early", "P02_01", 0.2, 0, 1)],
}
VIDEO_IDS = ["P01_01", "P01_02", "P02_01"]


@dataclass(frozen=True)
class Kitchen:
    root: Path
    swin_path: Path

    def fill(self):
        for video_id in VIDEO_IDS:
            VIDEO.write(self.video(video_id))
            # Each frame's detection has the frame's number as its class.
            tables = [[(number, 100, 200, 900, 800, 0.9)] for number in range(VIDEO.count)]
            write_rulstm(self.root / "rulstm" / f"{video_id}.MP4_detections.npy", tables)
        for split, actions in ACTIONS.items():
            write_actions(self.annotations, split, actions)
        write_classes(self.annotations, ["take", "put", "wash", "cut", "dry", "mix"], NOUNS)
        return self

    def video(self, video_id):
        return self.videos / video_id[:3] / "videos" / f"{video_id}.MP4"

    @property
    def videos(self):
        return self.root / "EPIC-KITCHENS"

    @property
    def annotations(self):
        return self.root / "annotations"

    @property
    def store(self):
        return self.root / "store"

    @property
    def settings(self):
        """Clips of four frames keep the backbone quick."""
        return {
            "clip": {"frames": 4},
            "extraction": {"backbone": str(self.swin_path), "detector": f"precomputed:{self.root / 'rulstm'}"},
            "naogat": {"width": 32, "heads": 2, "layers": 1, "feedforward": 32},
            "compute": {"device": "cpu", "precision": "float32"},
        }

    def config(self, preset="small", **sections):
        merged = {name: self.settings.get(name, {}) | sections.get(name, {}) for name in {*self.settings, *sections}}
        return Config(preset, overrides=merged)

    def request(self, splits=(), preset="small", **sections):
        return Request(self.videos, self.annotations, self.store, self.config(preset, **sections), splits)


def write_rulstm(path, tables):
    """Rows are class, x1, y1, x2, y2, score, in 1920 x 1080 pixels."""
    path.parent.mkdir(parents=True, exist_ok=True)
    array = np.empty(len(tables), object)
    array[:] = [np.array(table, float).reshape(-1, 6) for table in tables]
    np.save(path, array)


def write_hand_objects(path, video_id, frames):
    """Each frame is (hands, objects): (box, score, state, offset, side) and (box, score), in fractions of the frame."""

    def floats(values):
        return _message(*map(float, values))

    def frame(number, hands, objects):
        hands = [
            _message(floats(box), float(score), state, floats(offset), side)
            for box, score, state, offset, side in hands
        ]
        return _message(
            video_id.encode(), number, hands, [_message(floats(box), float(score)) for box, score in objects]
        )

    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps([frame(number, *content) for number, content in enumerate(frames, start=1)]))


def _message(*fields):
    """proto3's wire format, written out here so that it shares nothing with the reader. Zeros are left out."""

    def varint(value):
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)

    def encode(number, value):
        if isinstance(value, list):
            return b"".join(encode(number, each) for each in value)
        if isinstance(value, bytes):
            return varint(number << 3 | 2) + varint(len(value)) + value
        if isinstance(value, float):
            return varint(number << 3 | 5) + struct.pack("<f", value)
        return varint(number << 3) + varint(value)

    return b"".join(encode(number, value) for number, value in enumerate(fields, start=1) if value != 0)


def snapshot(folder):
    """Every file's modification time, to show that nothing was written."""
    return {
        path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file() and ".locks" not in path.parts
    }


def after_each_pass(monkeypatch, react):
    """Calls `react` with each video's id once its rows are computed, and before they are published."""
    feed = Engine.feed

    def feed_and_react(engine, index, *arguments):
        feed(engine, index, *arguments)
        react(index.path.stem)

    monkeypatch.setattr(Engine, "feed", feed_and_react)
