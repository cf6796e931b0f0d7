"""Faster R-CNN on 1080p frames beside its peers: `python -m benchmarks.detectors [--depth 50|101]`.

On a GPU the peer is torchvision's Faster R-CNN, image by image. On a CPU it is detectron2's DefaultPredictor,
which `make test-slow` installs in .venv-detectron2. The weights are seeded.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from benchmarks import recipe
from benchmarks.footage import SCRATCH, SIZE
from benchmarks.timing import report, seconds
from naopipe.pipeline.demo.data import pan
from naopipe.pipeline.detectors import boxes
from naopipe.pipeline.detectors.base import Detections, take
from naopipe.pipeline.detectors.rcnn.faster_rcnn import FasterRcnn
from naopipe.pipeline.runtime.hardware import Hardware
from naopipe.pipeline.video.frames import Frames
from tests.weights import faster_rcnn_tensors


def peer(path: Path, depth: int, frames: Frames) -> tuple[str, Callable[[], object]]:
    if frames.pixels.is_cuda:
        model = recipe.torchvision_detector(faster_rcnn_tensors(depth), depth).to(frames.pixels.device)
        return "torchvision, image by image", lambda: [model([frame / 255]) for frame in frames.pixels]
    from tests.oracle import default_predictor

    predictor = default_predictor(f"faster_rcnn_R_{depth}_FPN_3x.yaml", path)
    images = frames.pixels.flip(1).permute(0, 2, 3, 1).contiguous().numpy()
    return "detectron2's DefaultPredictor", lambda: [predictor(image) for image in images]


def drift(exact: Detections, half: Detections, best: int = 10) -> str:
    """For each frame's best float32 detections, the nearest one of the same class in half precision."""
    exact = exact.top(best)
    same_class = exact.classes[:, :, None] == half.classes[:, None]
    overlap, nearest = (boxes.iou(exact.boxes_xyxy[:, :, None], half.boxes_xyxy[:, None]) * same_class).max(-1)
    found = overlap > 0.9
    pixels = (exact.boxes_xyxy - take(half.boxes_xyxy, nearest)).abs().amax(-1)[found]
    scores = (exact.scores - take(half.scores, nearest)).abs()[found]
    return (
        f"{found.sum()} of {found.numel()} found again (IoU > 0.9); corners move by {pixels.median():.2f} px (median), "
        f"{pixels.max():.2f} at most; scores by {scores.median():.4f}, {scores.max():.4f} at most"
    )


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--depth", type=int, choices=[50, 101], default=101)
    depth = parser.parse_args().depth
    path = SCRATCH / "detector.pth"
    torch.save({"model": faster_rcnn_tensors(depth)}, path)
    device = Hardware.choose().device
    count, repeats = (16, 8) if device.type == "cuda" else (2, 3)
    frames = Frames.stack([torch.tensor(frame, device=device) for frame in pan(SIZE, count, 2)], [0] * count)

    name, run_peer = peer(path, depth, frames)
    rates, found = {name: count / seconds(run_peer, warm_up=1, repeats=repeats)}, []
    for precision in ("auto", "float32"):
        hardware = Hardware.choose(precision=precision)
        detect = partial(FasterRcnn(path, hardware).detect, frames)
        found.append(detect())
        rates[f"naopipe, {hardware.precision}"] = count / seconds(detect, repeats=repeats)
    report(f"Faster R-CNN R-{depth} FPN, batches of {count}", "frames/s", rates)
    print(f"  Half precision: {drift(found[1], found[0])}")


if __name__ == "__main__":
    main()
