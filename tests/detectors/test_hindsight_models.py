"""Hindsight with real weights."""

from pathlib import Path

import pytest
import torch
import transformers
from torchvision.ops import masks_to_boxes
from torchvision.transforms.functional import normalize

from naopipe.annotations import nao
from naopipe.annotations.errors import InputError
from naopipe.annotations.references import read_truth_csv
from naopipe.pipeline.curation.hindsight.crops import CropClassifier
from naopipe.pipeline.curation.hindsight.tracker import Tracker
from naopipe.pipeline.curation.job import Curation
from naopipe.pipeline.demo_data import pan
from naopipe.pipeline.detectors import boxes
from naopipe.pipeline.hardware import Hardware
from naopipe.pipeline.job import Request
from naopipe.pipeline.presets import Config
from naopipe.pipeline.review.audit import judge
from naopipe.pipeline.weights import find_weights

pytestmark = pytest.mark.slow
TRUTH = Path(__file__).parents[2] / "benchmarks" / "ek100_mini_boxes.csv"
SIDE = 512
CUP, SPOON = [145.0, 20, 375, 400], [290.0, 80, 390, 430]  # model-labelled, on the coffee photo


@pytest.fixture(scope="module")
def clip():
    return torch.stack([torch.tensor(frame) for frame in pan((SIDE, SIDE), 4, 2)]).permute(0, 3, 1, 2)


@pytest.fixture(scope="module")
def tracker():
    return Tracker(find_weights("hf:facebook/sam2.1-hiera-tiny").path, Hardware(torch.device("cpu")))


def follow_in_a_session(model, frames, box):
    """transformers' own way, for one object."""
    session = transformers.Sam2VideoInferenceSession(video_height=SIDE, video_width=SIDE, dtype=torch.float32)
    prompt = {"point_coords": torch.tensor(box).view(1, 1, 2, 2), "point_labels": torch.tensor([[[2, 3]]]).int()}
    session.add_point_inputs(session.obj_id_to_idx(1), 0, prompt)
    session.obj_with_new_inputs = [1]
    for frame in normalize(frames / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]):
        output = model(session, frame=frame)
    return masks_to_boxes(output.pred_masks[0] > 0)[0] * 4 + torch.tensor([0, 0, 4, 4]), output.object_score_logits


def test_tracks_in_one_batch_end_where_transformers_own_session_takes_each(tracker, clip):
    clips = torch.stack([clip.flip(0), clip])
    found, in_view = tracker.follow_back(clips, torch.tensor([0, 1]), torch.tensor([1, 3]), torch.tensor([SPOON, CUP]))
    for track, (frames, box) in enumerate([(clips[0, :2], SPOON), (clips[1], CUP)]):
        expected, presence = follow_in_a_session(tracker._model, frames.flip(0), box)
        assert boxes.iou(found[track], expected) > 0.9  # the session's box includes stray specks
        assert in_view[track].logit().item() == pytest.approx(presence.item(), abs=0.05)


def test_an_object_that_was_not_there_yet_is_out_of_view(tracker, clip):
    clips = torch.stack([torch.full_like(clip[0], 90), clip[0]])[None]
    found, in_view = tracker.follow_back(clips, torch.tensor([0]), torch.tensor([1]), torch.tensor([CUP]))
    assert in_view < 0.5 and not boxes.has_area(found).any()


def test_crops_tell_the_cup_from_the_spoon(clip):
    folder = find_weights("hf:google/siglip-base-patch16-224").path
    classifier = CropClassifier(folder, Hardware.choose("cpu"), ["board:chopping", "spoon", "cup"])
    both = torch.tensor([CUP, [290.0, 300, 380, 430]]).expand(2, 2, 4)
    opinions = classifier.log_probabilities(clip[[0, 0]], both, torch.tensor([2, 1]))
    assert (opinions.exp() > 0.5).tolist() == [[True, False], [False, True]]
    with pytest.raises(InputError, match="does not load as a SAM 2 model: It is a siglip model"):
        Tracker(folder, Hardware.choose("cpu"))


def test_hindsight_finds_the_plate_that_the_observed_frame_alone_misses(real_data, tmp_path):
    """On one of the tuning videos: a guard against breakage, and no measure of quality."""
    data, right = real_data / "ek100-mini", {}
    for method in ("paper", "hindsight"):
        config = Config("small", overrides={"clip": {"gap_seconds": 0.5}, "curation": {"method": method}})
        request = Request(data / "EPIC-KITCHENS/P30/videos/P30_07.MP4", data / "annotations", tmp_path, config)
        labels = nao.read_csv(Curation(request).run().labels["validation"].path)
        judged = judge(labels, read_truth_csv(TRUTH, labels, 0.001))
        right[method] = {each.label.sample_id for each in judged if each.is_right}
    assert "P30_07_35" in right["hindsight"] - right["paper"]
