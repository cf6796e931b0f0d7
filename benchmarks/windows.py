"""Sliding windows beside the `ego4d` package's extractor, both as whole commands: `python -m benchmarks.windows`.

Windows of 32 frames start every 16 on generated 1080p at 30 fps, with Kinetics' centre crop. The network is a seeded
Swin3D-T, or with `--tiny` a toy one on a small crop. `--memory` compares peaks on a video and one ten times as long.
"""

import argparse
import shutil

import torch

from benchmarks.commands import run_module, run_naopipe, stage_shares
from benchmarks.extraction import STORE, save_models
from benchmarks.footage import SCRATCH, make_video
from benchmarks.timing import report
from naopipe.pipeline import WindowDataset
from naopipe.pipeline.runtime.hardware import Hardware

SAMPLING = ["--window", 32, "--stride", 16, "--fps", 30, "--inline"]


def extract(video, models, precision, *options):
    shutil.rmtree(STORE, ignore_errors=True)
    settings = {"extraction": models, "windows": {"crop": "centre"}, "compute": {"precision": precision}}
    return run_naopipe("extract-features", "--videos", video, "--store", STORE, *SAMPLING, *options, **settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--memory", action="store_true")
    arguments = parser.parse_args()
    models = save_models("tiny" if arguments.tiny else "default") | {"detector": "none"}
    models |= {"input_side": 56} if arguments.tiny else {}
    if arguments.memory:
        for seconds in (arguments.seconds, 10 * arguments.seconds):
            finished = extract(make_video(seconds, "h264-30fps"), models, "auto", "--maps")
            print(f"{seconds} s of video: {finished.peak_gib:.2f} GiB at the peak, {finished.seconds:.0f} s")
        return

    video, saved = make_video(arguments.seconds, "h264-30fps"), SCRATCH / "ego4d.pt"
    seconds = run_module("benchmarks.ego4d_peer", video, models["backbone"], saved).seconds
    theirs = torch.load(saved).flatten(1)
    rates, notes = {"ego4d, float32": len(theirs) / seconds}, []
    for precision in ["float32"] if arguments.tiny else dict.fromkeys(["float32", Hardware.choose().precision]):
        rates[f"naopipe, {precision}"] = len(theirs) / extract(video, models, precision).seconds
        error = (WindowDataset(STORE).read(video.stem)["pooled"] - theirs).abs().max()
        notes.append(f"  {precision}: features differ by at most {error:.1e}; {stage_shares(STORE, 'windows')}")
    report(f"{len(theirs)} windows", "windows/s", rates)
    print(*notes, f"  Neighbouring windows differ by up to {theirs.diff(dim=0).abs().max():.1e}", sep="\n")


if __name__ == "__main__":
    main()
