import shutil

import pytest
import safetensors.torch
import torch
import transformers
from skimage.data import coffee

from naopipe.annotations.errors import InputError
from naopipe.pipeline.detectors import boxes
from naopipe.pipeline.detectors.base import Detections
from naopipe.pipeline.detectors.hands import match_by_overlap
from naopipe.pipeline.detectors.specs import find_detector
from naopipe.pipeline.runtime.hardware import Hardware
from naopipe.pipeline.video.frames import Frames
from naopipe.pipeline.weights.finding import find_weights

PHOTO = Frames.stack([torch.from_numpy(coffee())], [0])
# Model-labelled, from looking at the photo.
TRUTH = {"cup": [170, 15, 412, 305], "spoon": [322, 65, 425, 328]}
EXACT, HALF = Hardware(torch.device("cpu")), Hardware(torch.device("cpu"), torch.bfloat16)


@pytest.mark.parametrize("spec", ["hf:facebook/detr-resnet-50@320", "hf:google/owlvit-base-patch32"])
def test_real_weights_find_the_cup_and_the_spoon_in_either_precision(spec):
    source = find_detector(spec, nouns=["knife", "spoon", "cup"])
    best = {}
    for hardware in (EXACT, HALF):
        detector = source.load(hardware)
        found = detector.detect(PHOTO)
        for name, truth in TRUTH.items():
            first = found.classes[0].tolist().index(detector.class_names.index(name))
            best[hardware, name] = found.boxes_xyxy[0, first], found.scores[0, first]
            assert boxes.iou(found.boxes_xyxy[0, first], torch.tensor(truth)) > 0.5
    for name in TRUTH:
        assert torch.allclose(best[EXACT, name][0], best[HALF, name][0], atol=6)
        assert torch.allclose(best[EXACT, name][1], best[HALF, name][1], atol=0.05)


def test_owlv2_with_cached_nouns_equals_transformers_own_pipeline(owlv2_folder):
    found = find_detector(f"hf:{owlv2_folder}", nouns=["board:chopping", "cup"]).load(EXACT).detect(PHOTO)

    processor = transformers.AutoProcessor.from_pretrained(owlv2_folder)
    model = transformers.Owlv2ForObjectDetection.from_pretrained(owlv2_folder)
    with torch.no_grad():
        prompts = [["a photo of a chopping board", "a photo of a cup"]]
        outputs = model(**processor(text=prompts, images=coffee(), return_tensors="pt"))
    (plain,) = processor.post_process_grounded_object_detection(outputs, threshold=0, target_sizes=[PHOTO.size])
    visible = boxes.clip(plain["boxes"], *PHOTO.size)
    best = (plain["scores"] * boxes.has_area(visible)).argmax()
    assert found.classes[0, 0] == plain["labels"][best]
    assert torch.isclose(found.scores[0, 0], plain["scores"][best], atol=1e-5)
    assert torch.allclose(found.boxes_xyxy[0, 0], visible[best], atol=0.01)


def test_a_model_with_a_tensor_missing_is_refused(tmp_path, owlv2_folder):
    folder = shutil.copytree(owlv2_folder, tmp_path / "model")
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    del tensors["box_head.dense2.bias"]
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    with pytest.raises(InputError, match=r"lacks 1 tensors, such as box_head\.dense2\.bias"):
        find_detector(f"hf:{folder}", nouns=["cup"]).load(EXACT)
    assert find_weights(f"hf:{folder}").digest != find_weights(f"hf:{owlv2_folder}").digest


def test_a_model_that_detects_nothing_is_refused():
    with pytest.raises(InputError, match="does not load as a detector"):
        find_detector("hf:timm/swin_tiny_patch4_window7_224.ms_in1k").load(EXACT)


def test_a_hand_holds_what_is_of_its_own_size_and_not_the_sink_or_itself():
    hands = Detections.from_rows([torch.tensor([[100.0, 100, 160, 160, 0.3, 0], [400, 400, 460, 460, 0.2, 0]])]).top(2)
    sink, glove, cup = [0.0, 0, 300, 300, 0.9, 0], [98, 98, 160, 160, 0.8, 1], [130, 80, 190, 140, 0.2, 2]
    assert match_by_overlap(hands, Detections.from_rows([torch.tensor([sink, glove, cup])])).tolist() == [[2, -1]]
