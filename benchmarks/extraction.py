"""Whole extraction beside the recipe: `python -m benchmarks.extraction [--videos N] [--clips N] [--preset NAME]`.

The weights are seeded, in the shapes of Kinetics Swin-T and Faster R-CNN FPN. naopipe's time includes
loading them, hashing the videos and writing the store; the recipe's includes none of that.
"""

import argparse
import resource
import shutil
import time
from pathlib import Path

import torch
from torch.nn import functional

from benchmarks import recipe
from benchmarks.footage import SCRATCH, action_starts, make_data_set
from benchmarks.timing import report, seconds
from naopipe.pipeline.extraction.job import Extraction
from naopipe.pipeline.extraction.swin import build_stages
from naopipe.pipeline.hardware import Hardware
from naopipe.pipeline.job import Request
from naopipe.pipeline.presets import Config
from tests.weights import faster_rcnn_tensors, kinetics_swin


@torch.inference_mode()
def recipe_rate(video: Path, starts: list[float], swin_path: Path, depth: int, stride: int) -> float:
    """Timed from the end of the first clip, when the workers and the kernels are warm."""
    clips = iter(recipe.load_clips([(video, start) for start in starts]))  # forked before CUDA starts
    device = Hardware.choose().device
    detector = recipe.torchvision_detector(faster_rcnn_tensors(depth), depth).to(device)
    swin, ends = build_stages(swin_path, stride).to(device), []
    for clip in clips:
        frames = clip.to(device).permute(0, 3, 1, 2) / 255
        for frame in frames[stride - 1 :: stride]:
            detector([frame])[0]["boxes"].cpu()
        small = functional.interpolate(frames, (224, 224), mode="bilinear", antialias=True)
        swin.features(swin.patch_embed(small.transpose(0, 1)[None])).cpu()
        ends.append(time.perf_counter())
    return (len(ends) - 1) / (ends[-1] - ends[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=int, default=12)
    parser.add_argument("--clips", type=int, default=120, help="in each video; EK-100 has 121 on average")
    parser.add_argument("--recipe-clips", type=int, default=30)
    parser.add_argument("--b-frames", type=int, default=2)
    parser.add_argument("--preset", choices=["paper", "default"], default="paper")
    arguments = parser.parse_args()
    depth, stride = (101, 1) if arguments.preset == "paper" else (50, 2)
    videos, annotations = make_data_set(SCRATCH, arguments.videos, arguments.clips, arguments.b_frames)
    swin_path, detector_path, store = SCRATCH / "swin.pth", SCRATCH / "detector.pth", SCRATCH / "store"
    torch.save(kinetics_swin().state_dict(), swin_path)
    torch.save(faster_rcnn_tensors(depth), detector_path)
    shutil.rmtree(store, ignore_errors=True)

    starts = action_starts(arguments.clips)[: arguments.recipe_clips]
    rates = {"recipe": recipe_rate(next(videos.iterdir()), starts, swin_path, depth, stride)}
    models = {"backbone": str(swin_path), "detector": f"faster-rcnn:{detector_path}"}
    request = Request(videos, annotations, store, Config(arguments.preset, overrides={"extraction": models}))
    summaries = []
    rates["naopipe"] = arguments.videos * arguments.clips / seconds(lambda: summaries.append(Extraction(request).run()))
    assert not summaries[0].failed, summaries[0].failed
    report(f"Preset {arguments.preset}, {arguments.videos} videos of {arguments.clips} clips", "clips/s", rates)
    print(f"  EK-100's 76,885 clips at that rate: {76885 / rates['naopipe'] / 60:.0f} minutes")
    print(f"  Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB in the host", end="")
    print(f", {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB on the GPU" if torch.cuda.is_available() else "")


if __name__ == "__main__":
    main()
