"""The usual recipe: decord's `get_batch` for each clip in loader workers, then the models one item at a time."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from naopipe.pipeline.checkpoints import rename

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
    def __init__(self, actions: Sequence[tuple[Path, float]], deliver: bool) -> None:
        self._actions, self._deliver = actions, deliver

    def __len__(self) -> int:
        return len(self._actions)

    def __getitem__(self, number: int) -> Tensor:
        path, start = self._actions[number]
        reader = _open(path)
        frames = reader.get_batch((clip_times(start) * reader.get_avg_fps()).astype(int).tolist())
        return torch.from_numpy(frames.asnumpy()) if self._deliver else torch.zeros(0)


@functools.lru_cache(maxsize=1)
def _open(path: Path):
    import decord

    return decord.VideoReader(str(path), num_threads=1)


def load_clips(actions: Sequence[tuple[Path, float]], *, deliver: bool = True) -> DataLoader:
    """uint8, 16 x H x W x 3. Without `deliver` the workers keep the pixels, which flatters the recipe."""
    workers = len(os.sched_getaffinity(0))
    return DataLoader(_Clips(actions, deliver), None, num_workers=workers, multiprocessing_context="fork")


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
