"""How far half precision moves the `small` preset's real models: `python -m benchmarks.precision`."""

import torch

from benchmarks.detectors import drift
from naopipe.pipeline.backbones.swin import VideoSwin
from naopipe.pipeline.config.layers import Config
from naopipe.pipeline.config.settings import ExtractionSettings
from naopipe.pipeline.curation.settings import CurationSettings
from naopipe.pipeline.demo.data import pan
from naopipe.pipeline.detectors.coco import coco_names
from naopipe.pipeline.detectors.specs import find_detector
from naopipe.pipeline.runtime.hardware import Hardware
from naopipe.pipeline.video.frames import Frames, resize
from naopipe.pipeline.weights.finding import find_weights


@torch.inference_mode()
def main() -> None:
    exact, half = Hardware.choose(precision="float32"), Hardware.choose()
    extraction, curation = Config("small").read(ExtractionSettings), Config("small").read(CurationSettings)
    frames = Frames.stack([torch.tensor(frame, device=exact.device) for frame in pan((480, 854), 16, 4)], [0] * 16)
    print(f"{half.precision} beside float32, on 16 generated frames of 854x480")

    clip, folder = resize(frames.pixels, (224, 224)).permute(0, 2, 3, 1)[None], find_weights(extraction.backbone).path
    truth, moved = (VideoSwin(folder, 16, 2, hardware)(clip.contiguous())[0].float() for hardware in (exact, half))
    print(f"  {extraction.backbone}: maps move by {(moved - truth).norm() / truth.norm():.1%} of their norm")
    for spec in (extraction.detector, curation.detector):
        source = find_detector(spec, nouns=coco_names())
        print(f"  {spec}: {drift(*(source.load(hardware).detect(frames) for hardware in (exact, half)), best=3)}")


if __name__ == "__main__":
    main()
