"""The usual recipe: decord's `get_batch` for each clip in loader workers, then the models one item at a time."""

import functools
import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from naopipe.pipeline.backbones.swin import build_stages
from naopipe.pipeline.weights.checkpoints import rename

_TO_TORCHVISION = [
    (r"bottom_up\.stem\.", "body."),
    *((rf"bottom_up\.res{stage}\.", f"body.layer{stage - 1}.") for stage in range(2, 6)),
    *((rf"fpn_lateral{stage}", f"fpn.inner_blocks.{stage - 2}.0") for stage in range(2, 6)),
    *((rf"fpn_output{stage}", f"fpn.layer_blocks.{stage - 2}.0") for stage in range(2, 6)),
    (r"conv(\d)\.norm", r"bn\1"),
    (r"shortcut\.norm", "downsample.1"),
    (r"shortcut", "downsample.0"),
    (r"proposal_generator\.rpn_head\.conv", "rpn.head.conv.0.0"),
    (r"proposal_generator\.rpn_head\.objectness_logits", "rpn.head.cls_logits"),
    (r"proposal_generator\.rpn_head\.anchor_deltas", "rpn.head.bbox_pred"),
    (r"fc1", "fc6"),
    (r"fc2", "fc7"),
]


def clip_times(start_seconds: float) -> np.ndarray:
    return (start_seconds - 1 - np.arange(16)[::-1] / 4).clip(min=0)


class _Clips(Dataset):
    def __init__(self, actions: Sequence[tuple[Path, float]], finish: Callable[[Tensor], Tensor]) -> None:
        self._actions, self._finish = actions, finish

    def __len__(self) -> int:
        return len(self._actions)

    def __getitem__(self, number: int) -> Tensor:
        path, start = self._actions[number]
        reader = _open(path)
        frames = reader.get_batch((clip_times(start) * reader.get_avg_fps()).astype(int).tolist())
        return self._finish(torch.from_numpy(frames.asnumpy()).permute(0, 3, 1, 2))


@functools.lru_cache(maxsize=1)
def _open(path: Path):
    import decord

    return decord.VideoReader(str(path), num_threads=1)


def load_clips(actions: Sequence[tuple[Path, float]], finish: Callable[[Tensor], Tensor]) -> DataLoader:
    """What `finish` makes, in the workers, of each clip's uint8 16 x 3 x H x W."""
    workers = len(os.sched_getaffinity(0))
    return DataLoader(_Clips(actions, finish), None, num_workers=workers, multiprocessing_context="fork")


def torchvision_detector(tensors: dict[str, Tensor], depth: int) -> FasterRCNN:
    """With the same weights, so that it has as many proposals and detections to work through."""
    tensors = rename(tensors, _TO_TORCHVISION, ignore="")
    for part in ("weight", "bias"):  # torchvision has the background first, and gives it a box
        scores, boxes = f"roi_heads.box_predictor.cls_score.{part}", f"roi_heads.box_predictor.bbox_pred.{part}"
        tensors[scores], tensors[boxes] = tensors[scores].roll(1, 0), torch.cat((tensors[boxes][:4], tensors[boxes]))
    trunk = resnet_fpn_backbone(backbone_name=f"resnet{depth}", weights=None)
    model = FasterRCNN(trunk, len(tensors[scores]), image_std=[1 / 255] * 3)
    model.load_state_dict(tensors)
    return model.eval()


@torch.inference_mode()
def main(video: Path, starts: list[float], settings: dict) -> None:
    """Runs the models that naopipe's `settings` name, and prints the seconds that a clip takes after the first."""
    is_tiny = settings["detector"] == "none"
    shrink = functools.partial(
        functional.interpolate, size=settings.get("input_side", 224), mode="bilinear", antialias=True
    )
    # Without a detector the workers hand over small frames. They are forked before CUDA starts.
    clips = iter(load_clips([(video, start) for start in starts], shrink if is_tiny else lambda frames: frames))
    device, stride = "cuda" if torch.cuda.is_available() else "cpu", settings.get("temporal_stride", 2)
    if is_tiny:
        import timm

        toy = timm.create_model(f"local-dir:{settings['backbone'][3:]}", pretrained=True).to(device).eval()
    else:
        tensors = torch.load(settings["detector"].partition(":")[2])
        detector = torchvision_detector(tensors, 101 if stride == 1 else 50).to(device)
        swin = build_stages(Path(settings["backbone"]), stride).to(device)
    ends = []
    for clip in clips:
        frames = clip.to(device)
        small = shrink(frames.float() if frames.is_cuda else frames) / 255
        if is_tiny:
            toy.forward_features(small[stride - 1 :: stride]).cpu()
        else:
            for frame in frames[stride - 1 :: stride]:
                detector([frame / 255])[0]["boxes"].cpu()
            swin.features(swin.patch_embed(small.transpose(0, 1)[None])).cpu()
        ends.append(time.perf_counter())
    print((ends[-1] - ends[0]) / (len(ends) - 1))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(json.loads, sys.argv[2:]))
