"""Hindsight's reasoning. A test decides what the detector saw, and plain rules stand in for the two other models."""

import numpy as np
import pytest
import torch

from naopipe.annotations import nao
from naopipe.annotations.errors import InputError
from naopipe.annotations.samples import Sample
from naopipe.pipeline.curation.hindsight import crops, method, tracker
from naopipe.pipeline.curation.hindsight.moments import clip_seconds
from naopipe.pipeline.curation.job import Curation
from naopipe.pipeline.demo_data import write_actions
from naopipe.pipeline.weights import Weights
from tests.kitchen import NOUNS, snapshot, write_hand_objects, write_rulstm
from tests.numbered import shown_numbers

CUP, PAN = 1, 2
LEFT, RIGHT, BELOW = (200, 270, 500, 540), (1400, 270, 1700, 540), (1400, 675, 1700, 945)
START = 60  # the frame at which the action starts


def in_video(box):
    return pytest.approx(np.multiply(box, [192 / 1920, 160 / 1080] * 2), abs=0.01)


class Undecided:
    def __init__(self, *_):
        pass

    def log_probabilities(self, pixels, boxes_xyxy, nouns):
        return torch.zeros(boxes_xyxy.shape[:2])


@pytest.fixture
def curate(kitchen, monkeypatch):
    """One action at 2 s, with a hand at RIGHT. `follow` says where a box came from, or None for out of view."""
    tracks = []

    def run(before, during, follow=lambda box: box, noun=CUP, hand=True, **settings):
        class Scripted(Undecided):
            def follow_back(self, clips, rows, starts, boxes_xyxy):
                tracks.extend(shown_numbers(clips[row, : start + 1]) for row, start in zip(rows, starts, strict=True))
                ends = [follow(box) for box in boxes_xyxy]
                found = torch.stack([torch.zeros(4) if end is None else end for end in ends])
                return found, torch.tensor([float(end is not None) for end in ends])

        monkeypatch.setattr(tracker, "Tracker", Scripted)
        if before is not None:
            tables = [[(kind, *box, score) for kind, box, score in seen] for seen in (before, during)]
            tables = [tables[number >= START] for number in range(150)]
            write_rulstm(kitchen.root / "rulstm/P01_01.MP4_detections.npy", tables)
            hands = [((0.85, 0.4, 0.95, 0.6), 0.9, 3, (0, 0), 1)] * hand
            write_hand_objects(kitchen.videos / "P01/hand-objects/P01_01.pkl", "P01_01", [(hands, [])] * 304)
        write_actions(kitchen.annotations, "train", [("a", "P01_01", 2.0, 0, noun)])
        settings = {"method": "hindsight", "detector": f"precomputed:{kitchen.root / 'rulstm'}"} | settings
        summary = Curation(kitchen.request(["train"], "paper", curation=settings | {"class_offset": 0})).run()
        assert not summary.failed
        return nao.read_csv(summary.labels["train"].path)["a"]

    monkeypatch.setattr(crops, "CropClassifier", Undecided)
    monkeypatch.setattr(method, "find_weights", lambda source, download: Weights(kitchen.root, source))
    names = [*NOUNS, *(f"thing{number}" for number in range(345))]
    rows = "".join(f"{number},{name}\n" for number, name in enumerate(names))
    (kitchen.annotations / "EPIC_noun_classes.csv").write_text(f"noun_id,class_key\n{rows}")
    run.tracks = tracks
    return run


def test_of_two_cups_it_takes_the_one_that_is_handled_where_the_paper_takes_the_clearer(curate):
    cups = [(CUP, LEFT, 0.9), (CUP, RIGHT, 0.5)]
    assert curate(cups, cups).box_xyxy == in_video(RIGHT)
    assert curate(None, None, method="paper").box_xyxy == in_video(LEFT)


def test_the_box_is_where_the_object_was_on_the_last_observed_frame(curate):
    label = curate([(PAN, LEFT, 0.9)], [(CUP, RIGHT, 0.9)], lambda box: box + torch.tensor([0, 60, 0, 60]))
    assert (label.box_xyxy, label.frame_seconds, label.source) == (in_video(BELOW), 1.0, "tracked")
    every = [30, 37, 45, 52, 60, 67, 75, 82, 90]
    assert curate.tracks == [every[:5], every[:7], every]


def test_the_observed_frames_agreement_raises_the_score(curate):
    def down(box):
        return box + torch.tensor([0, 60, 0, 60])

    alone, agreed = (curate([(CUP, place, 0.9)], [(CUP, RIGHT, 0.9)], down) for place in (LEFT, BELOW))
    assert agreed.source == "tracked_and_detected" and agreed.box_xyxy == alone.box_xyxy
    assert 0 < alone.score < agreed.score <= 1


def test_an_object_that_all_looks_find_in_one_place_is_not_tracked(curate):
    label = curate([(CUP, RIGHT, 0.9)], [(CUP, RIGHT, 0.9)])
    assert (label.source, label.box_xyxy, curate.tracks) == ("stayed_in_place", in_video(RIGHT), [])


def test_an_object_out_of_view_gets_no_box_though_its_like_is_there(curate):
    label = curate([(CUP, LEFT, 0.9)], [(CUP, RIGHT, 0.9)], lambda _: None)
    assert (label.box_xyxy, label.reason) == (None, "out_of_view")


def test_looks_that_lead_to_different_places_give_no_box(curate):
    shifts = iter([-40.0, -80.0, -120.0])
    label = curate([], [(CUP, RIGHT, 0.9)], lambda box: box + torch.tensor([1, 0, 1, 0]) * next(shifts))
    assert (label.box_xyxy, label.reason) == (None, "evidence_disagrees")


def test_the_crop_classifier_settles_which_track_has_kept_to_the_object(curate, monkeypatch):
    monkeypatch.setattr(Undecided, "log_probabilities", lambda _, __, boxes, ___: -(boxes[..., 0] - 20).abs() / 10)
    shifts = iter([-40.0, -120.0, -80.0])
    label = curate([], [(CUP, RIGHT, 0.9)], lambda box: box + torch.tensor([1, 0, 1, 0]) * next(shifts))
    assert label.box_xyxy == in_video(LEFT)


def test_frames_without_objects_or_hands_give_no_box(curate):
    assert curate([], [], hand=False).reason == "object_not_found"


def test_a_new_threshold_runs_no_model_and_a_new_noun_does(curate, kitchen):
    things = [(CUP, LEFT, 0.9), (PAN, BELOW, 0.9)]
    assert curate(things, things, hand=False).box_xyxy == in_video(LEFT)
    before = snapshot(kitchen.store / "curation")
    assert curate(None, None, hindsight_threshold=1).reason == "evidence_disagrees"
    assert snapshot(kitchen.store / "curation") == before
    assert curate(None, None, noun=PAN).box_xyxy == in_video(BELOW)


def test_the_two_methods_keep_their_caches_side_by_side(curate, kitchen):
    curate([(CUP, RIGHT, 0.9)], [(CUP, RIGHT, 0.9)], method="paper")
    curate(None, None)
    before = snapshot(kitchen.store / "curation")
    assert curate(None, None, method="paper").source == "noun_match"
    assert snapshot(kitchen.store / "curation") == before


def test_an_open_vocabulary_detector_proposes_and_finds_the_hands(curate, owlv2_folder):
    spec = f"hf:{owlv2_folder}"
    x1, y1, x2, y2 = curate(None, None, detector=spec, hands=spec, hindsight_threshold=0).box_xyxy
    assert 0 <= x1 < x2 <= 192 and 0 <= y1 < y2 <= 160


def test_a_tracker_that_is_no_hub_model_is_refused(curate):
    with pytest.raises(InputError, match=r"tracker = 'sam\.pt'"):
        curate([], [], tracker="sam.pt")


@pytest.mark.parametrize(
    ("gap", "stop", "last", "expected"),
    [
        (0.5, 20, 60, [9.5, 9.75, 10, 10.25, 10.5, 10.75, 11]),
        (0, 10.4, 60, [10, 10.1, 10.2, 10.3, 10.4]),
        (0.25, None, 10.2, [9.75, 10, 10.05, 10.1, 10.15, 10.2]),
        (0.5, 9, 9.6, [9.5] + [9.6] * 6),  # a stop before the start, and a start after the video's end
        (8, 11, 60, [*np.arange(2, 10, 0.5), 10, 10.25, 10.5, 10.75, 11]),
    ],
)
def test_a_clip_stays_within_its_action_and_its_video(gap, stop, last, expected):
    sample = Sample("a", "train", "P01_01", "P01", 10.0, 0, 0, stop)
    assert clip_seconds([sample], gap, last)[0] == pytest.approx(expected)
