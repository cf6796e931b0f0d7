"""The backbones and detectors of docs/extending.md, through the command."""

import json
import subprocess

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torch.nn import functional

from naopipe.annotations import nao
from naopipe.pipeline import ClipDataset, WindowDataset
from naopipe.pipeline.video.writing import write_video
from tests.kitchen import VIDEO_IDS
from tests.manual import example
from tests.numbered import SIZE, numbered_frame
from tests.setting import NAOPIPE, assert_same

BACKBONE, DETECTOR, HANDS = "my_backbone.py:MeanColour", "my_detector.py:RedCup", "my_hands.py:RightHalf"
EXTRACT, CURATE = ("extract-features", "--inline"), ("curate-ek100", "--inline", "--preset=paper")


@pytest.fixture(autouse=True)
def examples(kitchen, monkeypatch):
    monkeypatch.chdir(kitchen.root)
    for name in ("my_backbone.py", "my_video_backbone.py", "my_detector.py", "my_hands.py"):
        (kitchen.root / name).write_text(example("extending.md", name))


@pytest.fixture
def succeed(naopipe):
    def run(*arguments):
        result = naopipe(*arguments)
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    return run


def drawn(seconds, side):
    """The frames as they were drawn before encoding: N x 3 x side x side, from 0 to 1."""
    frames = torch.tensor(np.stack([numbered_frame(round(30 * float(each))) for each in seconds]))
    return functional.interpolate(frames.permute(0, 3, 1, 2) / 255, side, mode="bilinear", antialias=True)


def red_box(number):
    return [number, 40, number + 29, 99]


def red_frame(number):
    frame = np.full((*SIZE, 3), 128, np.uint8)
    frame[40:100, number : number + 30] = (255, 0, 0)
    return frame


@pytest.fixture
def red_videos(kitchen):
    for video_id in VIDEO_IDS:
        write_video(kitchen.video(video_id), [red_frame(number) for number in range(150)], SIZE, 30)


def products(kitchen, kind):
    return len([path for path in (kitchen.store / kind).iterdir() if path.is_dir()])


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_own_backbone_stores_the_drawn_colours_and_an_edit_makes_a_new_product(succeed, arguments, kitchen):
    for _ in range(2):
        succeed(*EXTRACT, *arguments, "--backbone", BACKBONE)
    clips = ClipDataset(kitchen.store, "train")
    assert len(clips) == 3 and products(kitchen, "features") == 1
    for clip in clips:
        truth = drawn(clip.frame_seconds[1::2], 112).view(2, 3, 7, 16, 7, 16).mean((3, 5)).permute(0, 2, 3, 1)
        assert torch.allclose(clip.maps.float(), truth, atol=0.03) and clip.last_map.shape == (14, 14, 3)

    edit(kitchen.root / "my_backbone.py", "(images, 16)", "(1 - images, 16)")
    succeed(*EXTRACT, *arguments, "--backbone", BACKBONE)
    assert (products(kitchen, "features"), products(kitchen, "detections")) == (2, 1)


def test_own_networks_make_windows_when_named_as_modules_in_the_settings(succeed, kitchen, monkeypatch, red_videos):
    monkeypatch.syspath_prepend(kitchen.root)
    settings = '[extraction]\nbackbone = "my_backbone:MeanColour"\ndetector = "my_detector:RedCup"\n'
    (kitchen.root / "own.toml").write_text(settings + '[compute]\nprecision = "float32"')
    succeed(*EXTRACT, "--videos", kitchen.video("P01_01"), "--store=store", "--config=own.toml", "--window=4")
    rows = WindowDataset(kitchen.store).read("P01_01")
    assert np.allclose(rows["pooled"], red_frame(0).mean((0, 1)) / 255, atol=0.01)
    truth = [red_box(round(30 * float(seconds))) for seconds in rows["frame_seconds"][:, -1]]
    assert len(truth) > 5 and np.allclose(rows["boxes_xyxy"][:, 0], truth, atol=2)
    assert np.allclose(rows["class_scores"], [0, 0.9])


def test_own_video_backbone_equals_torchvision_and_its_weights_are_in_the_key(succeed, arguments, kitchen, monkeypatch):
    monkeypatch.chdir(kitchen.videos)  # the weights lie beside the file, not in the working directory
    call = (*EXTRACT, *arguments, "--split=validation", "--backbone=../my_video_backbone.py:R3d")
    model = torchvision.models.video.r3d_18().eval()
    torch.save(model.state_dict(), kitchen.root / "r3d_18.pth")
    succeed(*call)
    (clip,) = ClipDataset(kitchen.store, "validation")
    images = torchvision.transforms.functional.normalize(
        drawn(clip.frame_seconds, 112), [0.432, 0.395, 0.376], [0.228, 0.221, 0.217]
    )
    with torch.inference_mode():
        fine = model.layer1(model.stem(images.transpose(0, 1)[None]))
        for stored, maps, side in ((clip.maps, model.layer2(fine)[0], 7), (clip.last_map[None], fine[0, :, -1:], 14)):
            truth = functional.interpolate(maps.transpose(0, 1), side, mode="bilinear", antialias=True).movedim(1, -1)
            assert stored.shape == truth.shape and (stored - truth).norm() < 0.03 * truth.norm()

    torch.save(torchvision.models.video.r3d_18().state_dict(), kitchen.root / "r3d_18.pth")
    succeed(*call)
    assert products(kitchen, "features") == 2


def test_own_detectors_curate_the_red_box_which_own_views_then_keep(succeed, arguments, kitchen, red_videos):
    succeed(*CURATE, *arguments, "--detector", HANDS, "--detector", DETECTOR)
    labels = nao.read_csv(kitchen.store / "annotations" / "ek100_nao_train.csv")
    assert labels["a"].source == "noun_match" and labels["a"].box_xyxy == pytest.approx(red_box(12), abs=2)
    assert labels["b"].reason == "held_object_differs"  # its noun is the pan

    succeed(*EXTRACT, *arguments, "--backbone", BACKBONE, "--detector", DETECTOR, "--views=2")
    clips = ClipDataset(kitchen.store, "train")
    for view, crops in clips.read_views(clips.samples[:2]):
        for maps, seconds, (x1, y1, x2, y2) in zip(view.maps, view.frame_seconds, crops.round().int(), strict=True):
            truth = red_frame(round(30 * float(seconds[-1])))[y1:y2, x1:x2].mean((0, 1)) / 255
            assert np.allclose(maps[-1].float().mean((0, 1)), truth, atol=0.01)

    # Now the red box is a pan with too low a score to be a label by itself, so the hand's object is taken.
    edit(kitchen.root / "my_detector.py", "[1] * len", "[0] * len")
    (kitchen.root / "settings.toml").write_text("[curation]\nnoun_threshold = 0.95")
    succeed(*CURATE, *arguments, "--detector", DETECTOR, "--detector", HANDS)
    label = nao.read_csv(kitchen.store / "annotations" / "ek100_nao_train.csv")["b"]
    assert (label.source, label.box_xyxy, products(kitchen, "curation")) == ("hand_object", (96, 0, 192, 160), 2)


def test_detect_runs_own_detectors(succeed):
    Image.fromarray(red_frame(70)).save("frame.png")
    objects, hands = (
        json.loads(succeed("detect", "frame.png", "--detector", spec, "--json").stdout) for spec in (DETECTOR, HANDS)
    )
    assert objects["objects"] == [{"box": red_box(70), "score": pytest.approx(0.9), "class_id": 1, "class_name": "cup"}]
    assert [(hand["box"], hand["object_index"]) for hand in hands["hands"]] == [([0, 0, 20, 20], 0)]


def test_a_mistake_in_own_code_ends_the_command_with_its_line(naopipe, arguments, kitchen):
    edit(kitchen.root / "my_backbone.py", "avg_pool2d", "average")
    result = naopipe(*EXTRACT, *arguments, "--backbone", BACKBONE)
    assert (
        result.returncode == 2 and f"MeanColour in {kitchen.root / 'my_backbone.py'} fails at line 10" in result.stderr
    )
    assert "AttributeError" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.slow
def test_dask_workers_run_own_networks_as_one_process_does(succeed, arguments, kitchen, server, red_videos):
    call = [*arguments, "--backbone", BACKBONE, "--detector", DETECTOR]
    succeed(*EXTRACT, *call)
    alone = kitchen.store.rename(kitchen.root / "alone")
    subprocess.run([*NAOPIPE, EXTRACT[0], *call, "--workers=2"], env=server.environment, check=True)
    assert_same(kitchen.store, alone)
