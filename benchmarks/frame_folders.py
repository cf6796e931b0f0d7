"""Reading clips from folders and tars of JPEGs: `python -m benchmarks.frame_folders [--clips N] [--repeats N]`."""

import argparse
import io
import math
import os
import statistics
import tarfile
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from benchmarks import recipe
from benchmarks.footage import SCRATCH, action_starts, pan
from benchmarks.timing import report, seconds
from naopipe.pipeline.video.decoding import Decoding
from naopipe.pipeline.video.index import read_index

SIZE, RATE = (256, 456), 60  # as in EPIC-KITCHENS' rgb_frames
_DISTINCT_IMAGES = 120


def image_name(frame_index: int) -> str:
    return f"frame_{frame_index + 1:010d}.jpg"


def make_frames(duration_seconds: float) -> tuple[Path, Path]:
    """A folder and a tar in which a few JPEGs repeat: decoding them costs the same each time."""
    folder = SCRATCH / f"frames-{math.ceil(duration_seconds)}s" / "P01_01"
    tar_path = folder.with_suffix(".tar")
    if not tar_path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        random, images = np.random.default_rng(0), []
        for frame in pan(SIZE, _DISTINCT_IMAGES, RATE):
            grain = random.integers(0, 12, (*SIZE, 1), dtype=np.uint8)
            Image.fromarray(np.minimum(frame, 243) + grain).save(buffer := io.BytesIO(), "JPEG", quality=85)
            images.append(buffer.getvalue())
        for frame_index in range(math.ceil(duration_seconds) * RATE):
            (folder / image_name(frame_index)).write_bytes(images[frame_index % len(images)])
        with tarfile.open(partial_path := folder.with_suffix(".part"), "w", format=tarfile.GNU_FORMAT) as tar:
            tar.add(folder, ".")
        partial_path.rename(tar_path)
    return folder, tar_path


class PillowClips(Dataset):
    """The usual loader: each clip's images opened one by one, from a folder or by their offsets in a tar."""

    def __init__(self, path: Path, starts: list[float]) -> None:
        self._path, self._starts, self._members = path, starts, {}
        if path.is_file():
            with tarfile.open(path) as tar:
                self._members = {member.name.removeprefix("./"): member for member in tar}

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, number: int) -> Tensor:
        frame_indices = (recipe.clip_times(self._starts[number]) * RATE + 1e-4).astype(int)
        images = [Image.open(self._file(image_name(each))).convert("RGB") for each in frame_indices]
        return torch.from_numpy(np.stack(images))

    def _file(self, name: str) -> Path | io.BytesIO:
        if not self._members:
            return self._path / name
        with self._path.open("rb") as tar:
            tar.seek(self._members[name].offset_data)
            return io.BytesIO(tar.read(self._members[name].size))


def with_pillow(path: Path, starts: list[float]) -> None:
    workers = len(os.sched_getaffinity(0))
    deque(DataLoader(PillowClips(path, starts), None, num_workers=workers, multiprocessing_context="fork"), maxlen=0)


def with_naopipe(path: Path, starts: list[float]) -> None:
    """As in extraction: the images are listed, each wanted one is decoded once, and each clip is stacked."""
    path.touch()  # so that the index is built again
    index = read_index(path)
    clips = deque(index.frames_at([recipe.clip_times(start) for start in starts]).tolist())
    wanted, held = np.unique(clips), {}
    for frame_index, pixels in zip(wanted.tolist(), Decoding().frames(index, wanted), strict=True):
        held[frame_index] = pixels.numpy()
        while clips and clips[0][-1] <= frame_index:
            clip = clips.popleft()
            torch.from_numpy(np.stack([held[each] for each in clip]))  # as the loader does
            held = {each: frame for each, frame in held.items() if each >= clip[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=121, help="EK-100's labelled videos have 121 on average")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    starts = action_starts(arguments.clips)
    readers: dict[str, Callable[[Path, list[float]], None]] = {
        "Pillow DataLoader": with_pillow,
        "naopipe": with_naopipe,
    }
    for kind, path in zip(("folder", "tar"), make_frames(starts[-1]), strict=True):
        times = defaultdict(list)
        for _ in range(arguments.repeats):  # in turns, so that other load on the machine falls on both
            for name, read in readers.items():
                times[name].append(seconds(partial(read, path, starts)))
        title = f"{len(starts)} clips in a {kind} of {math.ceil(starts[-1]) * RATE:,} JPEGs of {SIZE[1]}x{SIZE[0]}"
        report(title, "clips/s", {name: len(starts) / statistics.median(each) for name, each in times.items()})


if __name__ == "__main__":
    main()
