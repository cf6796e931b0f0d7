"""Seeded weights with the names and shapes of the published checkpoints. Their detections mean nothing."""

import json
import math
import re
import zlib
from pathlib import Path

import numpy as np
import torch
from torchvision.models.video import swin3d_t

GOLDEN = Path(__file__).parent / "golden"


def hand_object_tensors(case="landscape_456x256"):
    """By the formula in the golden folder's README."""
    manifest = json.loads((GOLDEN / "hand_object" / case / "manifest.json").read_text())
    tensors = {}
    for name, spread in manifest["tensors"].items():
        noise = np.random.RandomState(zlib.crc32(f"{manifest['seed']}:{name}".encode())).standard_normal(
            spread["shape"]
        )
        tensors[name] = torch.tensor(spread["mean"] + spread["std"] * noise, dtype=torch.float32)
    return tensors


def faster_rcnn_tensors(depth=50, classes=80, seed=0):
    """Under detectron2's names, scaled so that real frames give many detections of many classes and sizes."""
    generator, tensors = torch.Generator().manual_seed(seed), {}

    def noise(*shape):
        return torch.randn(shape, generator=generator)

    def weight(name, *shape, gain):
        values = noise(*shape)
        # Without a mean, a filter answers to what differs across the frame and not to ReLU's constant part.
        values -= values.mean(dim=tuple(range(1, len(shape))), keepdim=True)
        tensors[f"{name}.weight"] = values * gain / math.sqrt(math.prod(shape[1:]))

    def layer(name, *shape, gain=1.0):
        weight(name, *shape, gain=gain)
        tensors[f"{name}.bias"] = 0.05 * noise(shape[0])

    def normed(name, *shape, gain=1.6):
        weight(name, *shape, gain=gain)
        for part, mean in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            tensors[f"{name}.norm.{part}"] = mean + 0.05 * noise(shape[0])

    normed("backbone.bottom_up.stem.conv1", 64, 3, 7, 7, gain=0.04)
    inputs = 64
    for stage, blocks in enumerate((3, 4, {50: 6, 101: 23}[depth], 3), start=2):
        inner = 16 * 2**stage
        for block in range(blocks):
            name = f"backbone.bottom_up.res{stage}.{block}"
            if block == 0:
                normed(f"{name}.shortcut", 4 * inner, inputs, 1, 1, gain=1.3)
            normed(f"{name}.conv1", inner, inputs, 1, 1)
            normed(f"{name}.conv2", inner, inner, 3, 3)
            normed(f"{name}.conv3", 4 * inner, inner, 1, 1, gain=1.2 / math.sqrt(blocks))
            inputs = 4 * inner
        layer(f"backbone.fpn_lateral{stage}", 256, inputs, 1, 1)
        layer(f"backbone.fpn_output{stage}", 256, 256, 3, 3, gain=(0.5, 0.7, 1.1, 2.2)[stage - 2])
    layer("proposal_generator.rpn_head.conv", 256, 256, 3, 3)
    layer("proposal_generator.rpn_head.objectness_logits", 3, 256, 1, 1)
    layer("proposal_generator.rpn_head.anchor_deltas", 12, 256, 1, 1, gain=0.3)
    layer("roi_heads.box_head.fc1", 1024, 12544, gain=1.6)
    layer("roi_heads.box_head.fc2", 1024, 1024, gain=1.6)
    layer("roi_heads.box_predictor.cls_score", classes + 1, 1024, gain=1.5)
    layer("roi_heads.box_predictor.bbox_pred", 4 * classes, 1024)
    tensors["roi_heads.box_predictor.cls_score.bias"][-1] = math.log(classes)
    return tensors


def as_detectron1(tensors):
    """The same network as Detectron1 would store it: Caffe2 blobs, norms as scale and shift, background first."""
    last_block = {stage: max(int(n) for n in re.findall(rf"res{stage}\.(\d+)", " ".join(tensors))) for stage in "2345"}
    layers = {
        "proposal_generator.rpn_head.conv": "conv_rpn_fpn2",
        "proposal_generator.rpn_head.objectness_logits": "rpn_cls_logits_fpn2",
        "proposal_generator.rpn_head.anchor_deltas": "rpn_bbox_pred_fpn2",
        "roi_heads.box_head.fc1": "fc6",
        "roi_heads.box_head.fc2": "fc7",
        "roi_heads.box_predictor.cls_score": "cls_score",
        "roi_heads.box_predictor.bbox_pred": "bbox_pred",
    }
    for stage, block in last_block.items():
        layers[f"backbone.fpn_lateral{stage}"] = f"fpn_inner_res{stage}_{block}_sum" + "_lateral" * (stage != "5")
        layers[f"backbone.fpn_output{stage}"] = f"fpn_res{stage}_{block}_sum"
    blobs = {
        f"{blob}_{part[0]}": tensors[f"{name}.{part}"] for name, blob in layers.items() for part in ("weight", "bias")
    }
    for part in "wb":
        blobs[f"cls_score_{part}"] = torch.cat((blobs[f"cls_score_{part}"][-1:], blobs[f"cls_score_{part}"][:-1]))
        blobs[f"bbox_pred_{part}"] = torch.cat(
            (torch.ones_like(blobs[f"bbox_pred_{part}"][:4]), blobs[f"bbox_pred_{part}"])
        )
    branches = {"shortcut": "branch1", "conv1": "branch2a", "conv2": "branch2b", "conv3": "branch2c"}
    for name in (name.removesuffix(".norm.bias") for name in tensors if name.endswith(".norm.bias")):
        *place, kind = name.split(".")[2:]
        blob = "conv1" if place == ["stem"] else "_".join((*place, branches[kind]))
        norm = "res_conv1_bn" if blob == "conv1" else f"{blob}_bn"
        blobs[f"{blob}_w"] = tensors[f"{name}.weight"]
        blobs[f"{norm}_s"] = tensors[f"{name}.norm.weight"] / (tensors[f"{name}.norm.running_var"] + 1e-5).sqrt()
        blobs[f"{norm}_b"] = tensors[f"{name}.norm.bias"] - tensors[f"{name}.norm.running_mean"] * blobs[f"{norm}_s"]
    blobs["fc7_w_momentum"] = torch.zeros(1024, 1024)
    return {"blobs": {name: blob.numpy() for name, blob in blobs.items()}, "cfg": "MODEL: {}"}


def kinetics_swin(seed=0):
    """torchvision's whole Swin3D-T, with position biases large enough to matter."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = swin3d_t()
        for name, parameter in model.named_parameters():
            if "relative_position_bias" in name:
                torch.nn.init.normal_(parameter)
    return model.eval()


def save_owlv2(folder):
    """OWLv2's architecture and processor at a tenth of its size, with OWL-ViT's real tokenizer."""
    import transformers

    from naopipe.pipeline.weights.finding import find_weights

    small = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.Owlv2Config(
        text_config=small, vision_config=small | {"image_size": 192}, projection_dim=64, initializer_factor=0.1
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = transformers.Owlv2ForObjectDetection(config)
        for head in (model.box_head, model.class_head):
            for parameter in head.parameters():
                torch.nn.init.normal_(parameter, std=0.1)
    model.save_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(find_weights("hf:google/owlvit-base-patch32").path)
    images = transformers.Owlv2ImageProcessor(size={"height": 192, "width": 192})
    transformers.Owlv2Processor(images, tokenizer).save_pretrained(folder)
    return folder


def save_timm(name, folder):
    """As the hub holds a timm model."""
    import timm

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        timm.models.save_for_hf(timm.create_model(name), folder, safe_serialization=True)
    return folder
