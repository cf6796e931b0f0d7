import re

import pytest
import timm
import torch
from safetensors.torch import load_file

from naopipe.annotations.errors import InputError
from naopipe.pipeline.backbones.swin import VideoSwin, build_stages
from naopipe.pipeline.demo.data import pan
from naopipe.pipeline.runtime.hardware import Hardware
from naopipe.pipeline.weights.finding import find_weights
from tests.weights import kinetics_swin

EXACT = Hardware(torch.device("cpu"))
IMAGE_WEIGHTS = "hf:timm/swin_tiny_patch4_window7_224.ms_in1k"
CLIP = torch.stack([torch.tensor(frame) for frame in pan((224, 224), 16, 4)])[None]


def normalised(clips):
    return ((clips / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])).movedim(-1, 1)


def relative_error(ours, truth):
    return (ours.float().cpu() - truth).norm() / truth.norm()


@torch.no_grad()
@pytest.mark.parametrize(("frames", "stride"), [(16, 2), (16, 1), (4, 2)])
def test_the_fused_attention_equals_torchvisions(swin_path, frames, stride):
    plain = kinetics_swin() if stride == 2 else build_stages(swin_path, stride)
    third_stage = plain.features[:5](plain.patch_embed(normalised(CLIP[:, :frames])))
    maps, last_map = VideoSwin(swin_path, frames, stride, EXACT)(CLIP[:, :frames])
    assert maps.shape == (1, frames // stride, 7, 7, 768)
    assert relative_error(maps, plain.features[5](third_stage)) < 1e-5
    assert relative_error(last_map, third_stage[:, -1]) < 1e-5


@torch.no_grad()
@pytest.mark.parametrize("stride", [1, 2])
def test_inflated_weights_see_a_still_clip_as_the_image_model_sees_its_frame(stride):
    folder = find_weights(IMAGE_WEIGHTS).path
    image_model = timm.create_model("swin_tiny_patch4_window7_224").eval()
    tensors = load_file(folder / "model.safetensors")
    image_model.load_state_dict(timm.models.swin_transformer.checkpoint_filter_fn(tensors, image_model))
    third_stage = image_model.layers[:3](image_model.patch_embed(normalised(CLIP[:, 0])))
    maps, last_map = VideoSwin(folder, 4, stride, EXACT)(CLIP[:, :1].repeat(1, 4, 1, 1, 1))
    assert relative_error(last_map, third_stage) < 5e-4
    assert relative_error(maps[:, 0], image_model.layers[3].downsample(third_stage)) < 5e-4


@torch.no_grad()
def test_half_precision_stays_within_the_documented_tolerance():
    folder = find_weights(IMAGE_WEIGHTS).path
    exact = VideoSwin(folder, 16, 2, EXACT)(CLIP)
    half = VideoSwin(folder, 16, 2, Hardware(EXACT.device, torch.bfloat16))(CLIP)
    assert all(relative_error(ours, truth.float()) < 0.03 for ours, truth in zip(half, exact, strict=True))


def test_the_authors_kinetics_layout_loads_as_torchvisions_does(tmp_path, swin_path):
    def official(name):
        name = re.sub(r"features\.([0246])\.", lambda match: f"layers.{int(match[1]) // 2}.blocks.", name)
        name = re.sub(r"features\.([135])\.", lambda match: f"layers.{int(match[1]) // 2}.downsample.", name)
        name = name.replace("mlp.0", "mlp.fc1").replace("mlp.3", "mlp.fc2")
        return name.replace("head", "cls_head.fc_cls") if name.startswith("head") else f"backbone.{name}"

    tensors = {official(name): tensor for name, tensor in torch.load(swin_path).items()}
    torch.save({"meta": {"epoch": 30}, "state_dict": tensors}, tmp_path / "official.pth")
    ours, theirs = (build_stages(path, 2).state_dict() for path in (tmp_path / "official.pth", swin_path))
    assert all(torch.equal(ours[name], theirs[name]) for name in theirs)


def test_other_weights_are_refused(faster_rcnn_path):
    with pytest.raises(InputError, match="does not hold a Swin-T"):
        build_stages(faster_rcnn_path, 2)
