"""The `ego4d` package's extractor on naopipe's network: `python -m benchmarks.ego4d_peer VIDEO WEIGHTS OUT`.

It needs `pip install ego4d pytorchvideo pandas hydra-core`.
"""

import os
import sys
from pathlib import Path
from unittest.mock import MagicMock

import torch
from torchvision import transforms
from torchvision.models.video import swin3d_t

# What the package imports and does not use here. torchvision has dropped the first.
for _name in (
    "torchvision.transforms.functional_tensor",
    "torchaudio",
    "torchaudio.transforms",
    "ego4d.research.readers",
    "ego4d.research.dataset",
):
    sys.modules[_name] = MagicMock()
sys.modules["ego4d.research.dataset"].VideoDataset = object

from ego4d.features import config, extract_features  # noqa: E402
from pytorchvideo.data import UniformClipSampler  # noqa: E402
from pytorchvideo.transforms import ApplyTransformToKey, Normalize, ShortSideScale  # noqa: E402

# The package starts a video with None, as pytorchvideo's sources do, where its release takes 0.
_sample = UniformClipSampler.__call__
UniformClipSampler.__call__ = lambda sampler, last, *rest: _sample(sampler, last or 0, *rest)


def load_model(inference, weights, patch_final_layer=True):
    if weights.startswith("hf:"):
        import timm

        toy = timm.create_model(f"local-dir:{weights[3:]}", pretrained=True).to(inference.device).eval()
        return lambda batch: toy.forward_features(batch["video"][0, :, 1::2].transpose(0, 1)).mean((0, 2, 3))[None]
    swin = swin3d_t()
    swin.load_state_dict(torch.load(weights))
    swin.head = torch.nn.Identity()
    swin.to(inference.device).eval()
    return lambda batch: swin(batch["video"])


def get_transform(_inference, weights):
    """As the package's own models have it, except that the frames are scaled down first, which spares it time."""
    toy = weights.startswith("hf:")
    colours = Normalize([0.5] * 3, [0.5] * 3) if toy else Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    steps = [
        ShortSideScale(64 if toy else 256),
        transforms.CenterCrop(56 if toy else 224),
        lambda clip: clip / 255,
        colours,
    ]
    return ApplyTransformToKey("video", transforms.Compose(steps))


def main(video: str, weights: str, out: str) -> None:
    device, workers = "cuda" if torch.cuda.is_available() else "cpu", len(os.sched_getaffinity(0))
    settings = config.FeatureExtractConfig(
        config.InputOutputConfig(out),
        config.InferenceConfig(device, video_reader_kwargs_override={}, num_workers=workers),
        config.ScheduleConfig(),
        weights,
        __name__,
        check_fv_count=False,
    )
    videos = [config.Video(Path(video).stem, video, 0, 1920, 1080, has_audio=False)]
    torch.save(extract_features.extract_features(videos, settings, silent=True).result[videos[0].uid], out)


if __name__ == "__main__":
    main(*sys.argv[1:])
