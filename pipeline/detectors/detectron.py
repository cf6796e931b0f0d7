"""Any detectron2 model that gives boxes, run in batches by detectron2 itself."""

import importlib.util
import json
import re
from pathlib import Path
from typing import Any

import torch

from naopipe.annotations.digests import value_digest
from naopipe.annotations.errors import InputError
from naopipe.pipeline.detectors.base import Detections, Detector
from naopipe.pipeline.detectors.coco import coco_names
from naopipe.pipeline.detectors.rcnn import tensor_names
from naopipe.pipeline.runtime.hardware import Hardware
from naopipe.pipeline.video.frames import Frames
from naopipe.pipeline.weights.checkpoints import load_tensors, require_shapes


class Detectron2Detector(Detector):
    """The model of a detectron2 config, with these weights. `short_side` replaces the config's test size."""

    def __init__(self, config_path: Path, weights: Path, hardware: Hardware, short_side: int | None = None) -> None:
        config = _read_config(config_path)
        from detectron2.config import instantiate
        from detectron2.data.transforms import AugmentationList, ResizeShortestEdge
        from detectron2.modeling import build_model

        if config_path.suffix == ".py":
            mapper = config.dataloader.test.mapper
            model, steps, colours = instantiate(config.model), instantiate(mapper.augmentations), mapper.image_format
        else:
            config.MODEL.DEVICE = "cpu"
            steps = [ResizeShortestEdge(config.INPUT.MIN_SIZE_TEST, config.INPUT.MAX_SIZE_TEST, "choice")]
            model, colours = build_model(config), config.INPUT.FORMAT
        if short_side:
            steps = [ResizeShortestEdge(short_side, round(short_side * 1333 / 800), "choice")]
        self._resize, self._wants_bgr = AugmentationList(steps), colours == "BGR"

        # detectron2's own loader unpickles anything, and only warns about tensors that do not fit.
        tensors = load_tensors(weights)
        tensors = (
            tensor_names.from_detectron1(tensors)
            if tensor_names.is_detectron1(tensors)
            else tensor_names.from_detectron2(tensors)
        )
        require_shapes(
            weights, tensors, tensor_names.from_detectron2(model.state_dict()), f"the model of {config_path}"
        )
        model.load_state_dict(tensors, strict=False)
        self._model = model.to(hardware.device).eval()
        # detectron2 is written for float16. In bfloat16 its boxes move too far.
        self._hardware = Hardware(hardware.device) if hardware.dtype == torch.bfloat16 else hardware
        self.class_count = next(part.num_classes for part in model.modules() if getattr(part, "num_classes", None))
        self.class_names = coco_names() if self.class_count == len(coco_names()) else None

    @torch.inference_mode()
    def detect(self, frames: Frames) -> Detections:
        from detectron2.data.transforms import AugInput

        inputs = []
        for pixels in frames.pixels.permute(0, 2, 3, 1).cpu().numpy():
            resized = AugInput(pixels[..., ::-1] if self._wants_bgr else pixels)
            self._resize(resized)
            image = torch.from_numpy(resized.image.copy()).permute(2, 0, 1)
            inputs.append({"image": image, "height": frames.size[0], "width": frames.size[1]})
        with self._hardware.autocast():
            found = [output["instances"] for output in self._model(inputs)]
        return Detections.from_rows(
            [torch.column_stack((each.pred_boxes.tensor, each.scores.float(), each.pred_classes)) for each in found]
        )


def config_digest(path: Path) -> str:
    """Returns the digest of a config's settings, after detectron2 has resolved every file that it builds on."""
    config = _read_config(path)
    if path.suffix != ".py":
        return value_digest(config.dump())
    from omegaconf import OmegaConf

    text = json.dumps(OmegaConf.to_container(config), default=repr, sort_keys=True)
    return value_digest(re.sub(r" at 0x[0-9a-f]+", "", text))


def _read_config(path: Path) -> Any:
    if not importlib.util.find_spec("detectron2"):
        raise InputError(
            "detectron2 is not installed, and PyPI does not have it. Get it with `conda install -c conda-forge "
            "detectron2`, or use naopipe's Docker image. A ResNet-FPN Faster R-CNN needs neither: faster-rcnn:WEIGHTS."
        )
    from detectron2.config import LazyConfig, get_cfg

    try:
        if path.suffix == ".py":
            return LazyConfig.load(str(path))
        config = get_cfg()
        config.merge_from_file(str(path))
    except Exception as error:  # detectron2 asserts, and raises many kinds
        raise InputError(f"{path} is not a detectron2 config: {error}. Check the path and its _BASE_.") from None
    return config
