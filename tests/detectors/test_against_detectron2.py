import pickle

import pytest
import torch

from naopipe.annotations.errors import InputError
from naopipe.pipeline import read_frames
from naopipe.pipeline.demo.data import pan
from naopipe.pipeline.detectors import boxes
from naopipe.pipeline.detectors.base import Detections
from naopipe.pipeline.detectors.rcnn import tensor_names
from naopipe.pipeline.detectors.specs import find_detector
from naopipe.pipeline.runtime.hardware import Hardware
from naopipe.pipeline.video.frames import Frames
from naopipe.pipeline.weights.checkpoints import load_tensors
from tests.weights import as_detectron1, faster_rcnn_tensors

pytestmark = pytest.mark.slow
EXACT = Hardware(torch.device("cpu"))


@pytest.fixture(scope="module")
def oracle():
    from tests import oracle  # not importorskip: without detectron2, the proof must fail

    return oracle


@pytest.fixture(params=["kitchen", "kitchen_1080p", "photo_portrait"])
def frames(request):
    if request.param == "photo_portrait":
        return Frames.stack([torch.tensor(frame) for frame in pan((500, 375), 2, 1)], [0, 1])
    videos = request.getfixturevalue("real_data") / "ek100-mini" / "EPIC-KITCHENS"
    if request.param == "kitchen":
        return read_frames(videos / "P25/videos/P25_107.MP4", [0.5, 2.5])
    return read_frames(videos / "P11/videos/P11_104.MP4", [1.0, 10.0], size=(1080, 1920))


def predict(predictor, frames):
    found = [predictor(frame.flip(0).permute(1, 2, 0).numpy())["instances"] for frame in frames.pixels]
    return Detections.from_rows([torch.column_stack((x.pred_boxes.tensor, x.scores, x.pred_classes)) for x in found])


def assert_same(ours, theirs):
    """Scores a rounding error apart may swap places, so each detection is paired with its nearest."""
    assert torch.equal(ours.scores > 0, theirs.scores > 0)
    assert torch.allclose(ours.scores, theirs.scores, atol=1e-4)
    distances = (ours.boxes_xyxy[:, :, None] - theirs.boxes_xyxy[:, None]).abs().amax(-1)
    distances[ours.classes[:, :, None] != theirs.classes[:, None]] = torch.inf
    assert distances.amin(1).max() < 0.1
    assert distances.amin(2).max() < 0.1


@pytest.mark.parametrize("depth", [50, 101])
def test_the_tuned_path_gives_detectron2s_detections(oracle, tmp_path, frames, depth):
    torch.save({"model": faster_rcnn_tensors(depth)}, tmp_path / "a.pth")
    theirs = predict(oracle.default_predictor(f"faster_rcnn_R_{depth}_FPN_3x.yaml", tmp_path / "a.pth"), frames)

    sides = boxes.areas(theirs.boxes_xyxy)[theirs.scores > 0].sqrt()
    assert len(sides) >= 60 and len(theirs.classes.unique()) >= 15 and sides.max() > 5 * sides.min()
    assert_same(find_detector(f"faster-rcnn:{tmp_path / 'a.pth'}").load(EXACT).detect(frames), theirs)


def test_detectron1s_blobs_are_renamed_as_detectron2_renames_them(tmp_path):
    from detectron2.checkpoint.c2_model_loading import convert_c2_detectron_names

    (tmp_path / "a.pkl").write_bytes(pickle.dumps(as_detectron1(faster_rcnn_tensors(101, 352)), protocol=2))
    blobs = {name: blob for name, blob in load_tensors(tmp_path / "a.pkl").items() if "momentum" not in name}
    ours, (theirs, _) = tensor_names.from_detectron1(blobs), convert_c2_detectron_names(blobs)
    for suffix, tensor in theirs.items():
        (name,) = [name for name in ours if f".{name}".endswith(f".{suffix}")]
        assert torch.equal(ours[name], tensor), name
    assert len(theirs) == len([name for name in ours if "running_" not in name])


def test_the_detectron2_spec_runs_a_batch_as_the_default_predictor_runs_each_frame(oracle, faster_rcnn_path):
    frames = Frames.stack([torch.tensor(frame) for frame in pan((360, 540), 2, 1)], [0, 1])
    name = "faster_rcnn_R_50_FPN_3x.yaml"
    source = find_detector(f"detectron2:{oracle.zoo_config(name)},{faster_rcnn_path}")
    detector = source.load(Hardware(EXACT.device, torch.bfloat16))  # which it does not use
    assert (detector.class_count, detector.class_names[41]) == (80, "cup")
    assert_same(detector.detect(frames), predict(oracle.default_predictor(name, faster_rcnn_path), frames))


@pytest.mark.parametrize("config", ["retinanet_R_50_FPN_1x.yaml", "retinanet_R_50_FPN_1x.py"])
def test_the_detectron2_spec_runs_other_models_and_refuses_other_weights(oracle, tmp_path, faster_rcnn_path, config):
    from detectron2 import model_zoo
    from detectron2.modeling import build_model

    settings = model_zoo.get_config("COCO-Detection/retinanet_R_50_FPN_1x.yaml")
    settings.MODEL.DEVICE = "cpu"
    torch.manual_seed(0)
    tensors = build_model(settings).state_dict()
    tensors |= {name: tensor for name, tensor in faster_rcnn_tensors().items() if "bottom_up" in name}
    tensors["head.cls_score.bias"] = torch.randn(720) - 4
    torch.save({"model": tensors}, tmp_path / "a.pth")
    frames = Frames.stack([torch.tensor(frame) for frame in pan((200, 300), 1, 1)], [0])

    spec = f"detectron2:{oracle.zoo_config(config)},{tmp_path / 'a.pth'}"
    theirs = predict(oracle.default_predictor("retinanet_R_50_FPN_1x.yaml", tmp_path / "a.pth"), frames)
    assert (theirs.scores > 0).all()
    assert_same(find_detector(spec).load(EXACT).detect(frames), theirs)
    assert find_detector(spec).digest == find_detector(spec).digest
    with pytest.raises(InputError, match=r"missing.*left over"):
        find_detector(f"detectron2:{oracle.zoo_config(config)},{faster_rcnn_path}").load(EXACT)
