"""Each kind of backbone against its own library's plain call."""

import pytest
import timm
import torch
import transformers
from torch.nn import functional

from naopipe.annotations.errors import InputError
from naopipe.pipeline import ClipDataset, read_frames
from naopipe.pipeline.backbones.sources import find_backbone
from naopipe.pipeline.extraction.stage import extraction
from naopipe.pipeline.jobs.plan import plan
from naopipe.pipeline.jobs.runner import run
from naopipe.pipeline.runtime.hardware import Hardware
from naopipe.pipeline.weights.finding import find_weights
from tests.weights import save_timm

CPU = Hardware(torch.device("cpu"))
TINY = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}


def normalised(pixels):
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (pixels / 255 - mean) / std


def extracted_clip(kitchen, backbone, side=224):
    """The second sample's stored clip, and its frames."""
    run(plan(kitchen.request(["train"], extraction={"backbone": backbone, "detector": "none"}), extraction))
    clip = ClipDataset(kitchen.store, "train")[1]
    return clip, normalised(read_frames(kitchen.video("P01_01"), clip.frame_seconds, size=(side, side)).pixels)


def is_close(stored, plain):
    return stored.shape == plain.shape and (stored - plain).norm() < 0.002 * plain.norm()


def pooled_to(side, grid):
    return functional.interpolate(grid.permute(0, 3, 1, 2), side, mode="bilinear", antialias=True).permute(0, 2, 3, 1)


@torch.inference_mode()
def test_resnet50_gives_its_last_two_stages(kitchen):
    clip, images = extracted_clip(kitchen, "hf:timm/resnet50.a1_in1k")
    folder = find_weights("hf:timm/resnet50.a1_in1k").path
    *_, third, fourth = timm.create_model(f"local-dir:{folder}", pretrained=True, features_only=True).eval()(
        images[1::2]
    )
    assert is_close(clip.maps, fourth.permute(0, 2, 3, 1)) and is_close(clip.last_map, third[-1].permute(1, 2, 0))
    assert not clip.scores.any() and not list(kitchen.store.glob("detections"))


@torch.inference_mode()
def test_dinov2_gives_its_patch_tokens(kitchen):
    clip, images = extracted_clip(kitchen, "hf:facebook/dinov2-small")
    model = transformers.AutoModel.from_pretrained(find_weights("hf:facebook/dinov2-small").path)
    grid = model(images[1::2]).last_hidden_state[:, 1:].unflatten(1, (16, 16))
    assert is_close(clip.maps, pooled_to(7, grid)) and is_close(clip.last_map, pooled_to(14, grid)[-1])


@torch.inference_mode()
def test_vjepa2_on_seeded_weights_gives_a_map_for_each_pair_of_frames(kitchen):
    predictor = {f"pred_{name}": value for name, value in TINY.items()}
    model = transformers.VJEPA2Model(transformers.VJEPA2Config(crop_size=112, **TINY, **predictor)).eval()
    model.save_pretrained(kitchen.root / "vjepa2")
    clip, images = extracted_clip(kitchen, f"hf:{kitchen.root / 'vjepa2'}", side=112)
    assert is_close(clip.maps, model.get_vision_features(images[None]).view(2, 7, 7, 48))


@pytest.mark.parametrize(
    ("name", "side", "grid"),
    [
        ("test_vit", None, 10),
        ("test_vit", 64, 4),
        ("test_convnext", 64, 2),
        ("swinv2_cr_tiny_224", None, 7),
        ("tinynet_e", 64, 2),
    ],
)
@torch.inference_mode()
def test_timm_models_of_every_layout_give_maps(tmp_path, name, side, grid):
    source = find_backbone(f"hf:{save_timm(name, tmp_path)}", side)
    maps, last_map = source.load(2, 1, CPU)(torch.rand(3, 2, source.side, source.side, 3))
    assert maps.shape == (3, 2, grid, grid, source.channels[0]) and last_map.shape[1] == last_map.shape[2] >= grid


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: transformers.ViTForImageClassification(transformers.ViTConfig(**TINY)), (4, 4, 48)),
        (lambda: transformers.CLIPModel(transformers.CLIPConfig(text_config=TINY, vision_config=TINY)), (2, 2, 48)),
        (
            lambda: transformers.ResNetModel(transformers.ResNetConfig(hidden_sizes=[8, 8, 16, 32], depths=[1] * 4)),
            (2, 2, 32),
        ),
    ],
)
@torch.inference_mode()
def test_transformers_models_of_every_layout_give_maps(tmp_path, build, shape):
    build().save_pretrained(tmp_path)
    assert find_backbone(f"hf:{tmp_path}", 64).load(2, 1, CPU)(torch.rand(3, 2, 64, 64, 3))[0].shape == (3, 2, *shape)


def test_a_model_that_sees_no_images_is_refused(tmp_path):
    transformers.BertModel(transformers.BertConfig(**TINY, vocab_size=9)).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="does not run as a backbone"):
        find_backbone(f"hf:{tmp_path}").load(2, 1, CPU)
