import importlib.util
import os
import pickle

import pytest
import torch

from naopipe.annotations.errors import InputError
from naopipe.pipeline.demo.data import pan
from naopipe.pipeline.detectors import boxes
from naopipe.pipeline.detectors.rcnn import tensor_names
from naopipe.pipeline.detectors.specs import find_detector
from naopipe.pipeline.runtime.hardware import Hardware
from naopipe.pipeline.video.frames import Frames
from naopipe.pipeline.weights.checkpoints import load_tensors
from tests.weights import as_detectron1, faster_rcnn_tensors

EXACT = Hardware(torch.device("cpu"))
FRAMES = Frames.stack([torch.tensor(frame) for frame in pan((240, 360), 2, 1)], [0, 1])


def load(path, hardware=EXACT):
    return find_detector(f"faster-rcnn:{path}@160").load(hardware)


def dump(path, content):
    path.write_bytes(pickle.dumps(content, protocol=2))
    return path


@pytest.fixture(scope="module")
def tensors():
    return faster_rcnn_tensors()


@pytest.fixture(scope="module")
def found(faster_rcnn_path):
    found = load(faster_rcnn_path).detect(FRAMES)
    assert (found.scores > 0).sum(1).min() > 10
    return found


def test_a_zoo_pickle_and_an_old_torch_file_give_the_same_detections(tmp_path, tensors, found):
    extras = {"pixel_mean": torch.ones(3), "proposal_generator.anchor_generator.cell_anchors.0": torch.ones(3, 4)}
    arrays = {name: tensor.numpy() for name, tensor in (tensors | extras).items()}
    torch.save({"model": tensors}, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    for path in (dump(tmp_path / "zoo.pkl", {"model": arrays, "__author__": "Detectron2"}), tmp_path / "old.pth"):
        assert torch.equal(load(path).detect(FRAMES).boxes_xyxy, found.boxes_xyxy)


def test_a_frames_detections_do_not_depend_on_its_batch(faster_rcnn_path, found):
    alone = load(faster_rcnn_path).detect(Frames(FRAMES.pixels[1:], FRAMES.seconds[1:]))
    assert torch.equal(alone.classes[0], found.classes[1])
    assert torch.allclose(alone.boxes_xyxy[0], found.boxes_xyxy[1], atol=0.01)


def test_half_precision_finds_most_of_the_best_boxes_again(faster_rcnn_path, found):
    hardware = Hardware.choose() if torch.cuda.is_available() else Hardware(EXACT.device, torch.bfloat16)
    half = load(faster_rcnn_path, hardware).detect(Frames(FRAMES.pixels.to(hardware.device), FRAMES.seconds))
    best = found.top(10)
    overlaps = boxes.iou(best.boxes_xyxy[:, :, None], half.boxes_xyxy.cpu()[:, None])
    assert half.boxes_xyxy.dtype == half.scores.dtype == torch.float32
    assert ((overlaps * (best.classes[:, :, None] == half.classes.cpu()[:, None])).amax(-1) > 0.7).float().mean() >= 0.7


def test_depth_and_classes_of_a_detectron1_pickle_come_from_its_tensors(tmp_path):
    original = faster_rcnn_tensors(101, classes=352)
    path = dump(tmp_path / "ek55.pkl", as_detectron1(original))
    renamed = tensor_names.from_detectron1(load_tensors(path))
    assert renamed.keys() == original.keys()
    assert all(torch.equal(renamed[name], original[name]) for name in original if ".norm." not in name)
    detector = load(path)
    assert (detector.class_count, detector.class_names) == (352, None)
    assert (detector.detect(FRAMES).boxes_xyxy <= torch.tensor([359, 239, 359, 239])).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"roi_heads.mask_head.predictor.weight": torch.ones(1)}, r"1 left over \(roi_heads.mask_head"),
        ({"backbone.fpn_output3.bias": None}, r"1 missing \(backbone.fpn_output3.bias"),
        ({"roi_heads.box_predictor.bbox_pred.weight": torch.ones(4, 1024)}, "1 of another shape"),
        ({"roi_heads.box_predictor.cls_score.bias": None}, "missing"),
    ],
)
def test_weights_that_do_not_load_completely_are_refused(tmp_path, tensors, change, message):
    torch.save({name: tensor for name, tensor in (tensors | change).items() if tensor is not None}, tmp_path / "a.pth")
    with pytest.raises(InputError, match=message):
        load(tmp_path / "a.pth")


def test_an_overflow_is_an_error_and_not_an_empty_frame(tmp_path, tensors):
    torch.save(tensors | {"backbone.fpn_lateral5.bias": torch.full((256,), torch.inf)}, tmp_path / "a.pth")
    with pytest.raises(InputError, match="not finite"):
        load(tmp_path / "a.pth").detect(FRAMES)


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("save", [torch.save, lambda content, path: dump(path, content)])
def test_a_pickle_that_names_code_is_refused_without_running_it(tmp_path, save):
    save({"model": MakesAFolder(tmp_path / "ran")}, tmp_path / "a.pth")
    with pytest.raises(InputError, match=r"names \w+\.mkdir, which is outside the allow-list"):
        load(tmp_path / "a.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("content", [b"", b"<html>Quota exceeded</html>", pickle.dumps([1, 2]), "truncated"])
def test_truncated_and_foreign_files_are_refused(tmp_path, faster_rcnn_path, content):
    (tmp_path / "a.pth").write_bytes(faster_rcnn_path.read_bytes()[:100_000] if content == "truncated" else content)
    with pytest.raises(InputError, match=r"a\.pth (is truncated, unsafe or of another kind|holds no named tensors)"):
        load(tmp_path / "a.pth")


@pytest.mark.skipif(bool(importlib.util.find_spec("detectron2")), reason="detectron2 is installed")
def test_without_detectron2_the_error_says_how_to_get_it(faster_rcnn_path):
    with pytest.raises(InputError, match="conda-forge"):
        find_detector(f"detectron2:config.yaml,{faster_rcnn_path}")


@pytest.mark.parametrize("spec", ["yolo:x", "faster-rcnn:", "detectron2:only-one", "hf:x@5", "faster-rcnn:absent.pth"])
def test_a_bad_spec_is_named(spec):
    with pytest.raises(InputError, match=r"names no detector|short side|not a file"):
        find_detector(spec)
