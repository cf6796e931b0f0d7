"""Decoding every clip of one video: `python -m benchmarks.decoding [--clips N] [--coding NAME]`."""

import argparse
from collections import deque
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks import recipe
from benchmarks.footage import CODINGS, action_starts, make_video
from benchmarks.timing import report, seconds
from naopipe.pipeline.video import decord_reader
from naopipe.pipeline.video.decoding import Decoding
from naopipe.pipeline.video.index import read_index


def one_pass(path: Path, starts: list[float], decoding: Decoding) -> None:
    path.touch()  # so that the packet index is built again
    index = read_index(path)
    wanted = np.unique(index.frames_at([recipe.clip_times(start) for start in starts]))
    deque(decoding.frames(index, wanted), maxlen=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=40)
    parser.add_argument("--coding", choices=CODINGS, default="h264")
    arguments = parser.parse_args()
    starts = action_starts(arguments.clips)
    path = make_video(starts[-1], arguments.coding)

    clips = recipe.load_clips([(path, start) for start in starts], lambda _: torch.zeros(0))
    times = {"recipe": seconds(lambda: deque(clips, maxlen=0))}
    chosen = Decoding().choose_decoder(read_index(path))
    for decoder in ("pyav",) if decord_reader.obstacle(read_index(path)) else ("decord", "pyav"):
        name = f"naopipe, {decoder}" + " (auto)" * (decoder == chosen)
        times[name] = seconds(partial(one_pass, path, starts, Decoding(decoder)))
    if torch.cuda.is_available():
        nvdec = Decoding("nvdec", torch.device("cuda", 0))
        one_pass(path, starts[:4], nvdec)  # starts CUDA
        times["naopipe, nvdec (auto with a GPU)"] = seconds(partial(one_pass, path, starts, nvdec))
    title = f"{len(starts)} clips in {starts[-1]:.0f} s of 1080p {arguments.coding}"
    report(title, "clips/s", {name: len(starts) / time for name, time in times.items()})


if __name__ == "__main__":
    main()
