"""Hindsight's reasoning. A test stages a scene, and a tracker that knows the scene stands in for SAM 2."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
import torch

from naopipe.annotations import nao
from naopipe.annotations.errors import InputError
from naopipe.annotations.samples import Sample, Vocabulary
from naopipe.pipeline.curation.hindsight import crops, method, tracker, wording
from naopipe.pipeline.curation.hindsight.moments import clip_seconds
from naopipe.pipeline.curation.hindsight.wording import ActionObject
from naopipe.pipeline.curation.stage import Curation
from naopipe.pipeline.demo.data import write_actions
from naopipe.pipeline.detectors import boxes
from naopipe.pipeline.jobs.plan import plan
from naopipe.pipeline.jobs.runner import run as run_plan
from naopipe.pipeline.weights.finding import Weights
from tests.kitchen import NOUNS, snapshot, write_hand_objects, write_rulstm
from tests.numbered import shown_numbers

CUP, PAN = 1, 2
TAKE, WASH = 0, 2
LEFT, RIGHT, BELOW = (200, 270, 500, 540), (1400, 270, 1700, 540), (1400, 560, 1700, 830)
OBSERVED, START = 30, 60  # frames
TO_VIDEO = np.array([192 / 1920, 160 / 1080] * 2)


class Thing(NamedTuple):
    kind: int
    score: float
    place: Callable
    """Its box on each frame, or None."""
    detected_from: int = 0


def resting(kind, box, score=0.9):
    return Thing(kind, score, lambda _: box)


def brought(kind, origin, box, score=0.9, detected_from=0):
    """At `origin` until a quarter of a second before the action, and at `box` from then on."""
    return Thing(kind, score, lambda frame: origin if frame < START - 8 else box, detected_from)


def in_video(box):
    return pytest.approx(box * TO_VIDEO, abs=0.01)


class Undecided:
    def __init__(self, *_):
        pass

    def log_probabilities(self, pixels, boxes_xyxy, sought, masks=None):
        return (boxes.has_area(boxes_xyxy) * 0.02).log()


class Scripted:
    """The camera stands still."""

    def __init__(self, things, followed):
        self.things, self.followed = things, followed

    def encode(self, clips):
        self.numbers = [shown_numbers(clip) for clip in clips]
        maps = torch.randn(16, 8, 8, generator=torch.Generator().manual_seed(0)).expand(*clips.shape[:2], -1, -1, -1)
        return tracker.Encoded([maps], maps, tuple(clips.shape[3:]))

    def follow(self, encoded, rows, starts, boxes_xyxy):
        tracks = tracker.Tracks.empty(encoded, len(rows), len(self.numbers[0]))
        for track, (row, start, seed) in enumerate(zip(rows, starts, boxes_xyxy, strict=True)):
            places = [[thing.place(number) or (0,) * 4 for number in self.numbers[row]] for thing in self.things]
            paths = torch.tensor(places * TO_VIDEO).float()
            tracks.boxes_xyxy[track] = paths[boxes.iou(paths[:, start], seed).argmax()]
            self.followed.append(self.numbers[row])
        return tracks._replace(quality=boxes.has_area(tracks.boxes_xyxy).float())


@pytest.fixture
def curate(kitchen, monkeypatch):
    """One action at 2 s, with a hand that meets RIGHT and BELOW. Without `things`, the scene stays as it was."""
    scene, followed = [], []

    def run(*things, verb=TAKE, noun=CUP, hand=True, starts=(2.0,), **settings):
        if things:
            scene[:] = things
            tables = [
                [
                    (each.kind, *each.place(n), each.score)
                    for each in things
                    if each.place(n) and n >= each.detected_from
                ]
                for n in range(150)
            ]
            write_rulstm(kitchen.root / "rulstm/P01_01.MP4_detections.npy", tables)
            hands = [((0.85, 0.4, 0.95, 0.6), 0.9, 3, (0, 0), 1)] * hand
            write_hand_objects(kitchen.videos / "P01/hand-objects/P01_01.pkl", "P01_01", [(hands, [])] * 304)
        write_actions(kitchen.annotations, "train", [(f"at{each}", "P01_01", each, verb, noun) for each in starts])
        settings = {"method": "hindsight", "detector": f"precomputed:{kitchen.root / 'rulstm'}"} | settings
        summary = run_plan(plan(kitchen.request(["train"], "paper", curation=settings | {"class_offset": 0}), Curation))
        assert not summary.failed
        run.labels = nao.read_csv(summary.labels["train"].path)
        return run.labels["at2.0"]

    monkeypatch.setattr(crops, "CropClassifier", Undecided)
    monkeypatch.setattr(tracker, "Tracker", lambda *_: Scripted(scene, followed))
    monkeypatch.setattr(method, "find_weights", lambda source, download: Weights(kitchen.root, source))
    names = [*NOUNS, *(f"thing{number}" for number in range(345))]
    rows = "".join(f"{number},{name}\n" for number, name in enumerate(names))
    (kitchen.annotations / "EPIC_noun_classes.csv").write_text(f"noun_id,class_key\n{rows}")
    run.followed = followed
    return run


def test_of_two_cups_it_takes_the_one_that_is_handled_where_the_paper_takes_the_clearer(curate):
    label = curate(resting(CUP, LEFT), resting(CUP, RIGHT, 0.5), verb=WASH)
    assert (label.box_xyxy, label.source) == (in_video(RIGHT), "tracked_and_detected")
    assert curate(verb=WASH, method="paper").box_xyxy == in_video(LEFT)


def test_of_two_cups_at_the_hand_it_takes_the_one_that_is_carried(curate):
    assert curate(resting(CUP, BELOW), brought(CUP, LEFT, RIGHT, 0.5)).box_xyxy == in_video(LEFT)


def test_the_box_is_where_the_object_was_on_the_last_observed_frame_though_it_is_not_detected_there(curate):
    label = curate(brought(CUP, LEFT, RIGHT, detected_from=START))
    assert (label.box_xyxy, label.frame_seconds, label.source) == (in_video(LEFT), 1.0, "tracked")
    assert curate.followed == [[OBSERVED, 37, 45, 52, START, 70, 80, 90, 100, 110, 120]]


def test_a_clear_case_takes_one_track(curate):
    label = curate(resting(CUP, RIGHT), resting(PAN, LEFT))
    assert (label.box_xyxy, len(curate.followed)) == (in_video(RIGHT), 1)


def test_an_object_out_of_view_gets_no_box_though_its_like_is_there(curate):
    label = curate(resting(CUP, LEFT), brought(CUP, None, RIGHT))
    assert (label.box_xyxy, label.reason) == (None, "out_of_view")


def test_a_rival_lowers_the_score_and_three_alike_leave_no_box(curate):
    alone = curate(resting(CUP, RIGHT))
    rivalled = curate(resting(CUP, RIGHT), resting(CUP, BELOW, 0.3))
    assert alone.box_xyxy == rivalled.box_xyxy and 0 < rivalled.score < alone.score <= 1
    tied = curate(*(resting(CUP, (1400, top, 1700, top + 130)) for top in (340, 480, 620)))
    assert (tied.box_xyxy, tied.reason) == (None, "evidence_disagrees")


def test_a_fixtures_handle_does_not_beat_the_whole_and_needs_the_detectors_support(curate, monkeypatch):
    whole, handle = (900, 100, 1700, 1000), (1550, 500, 1700, 600)
    things = resting(CUP, whole), resting(CUP, handle, 0.2)
    assert curate(*things, verb=WASH, hindsight_threshold=0).box_xyxy == in_video(handle)
    monkeypatch.setattr(wording, "_FIXTURES", ["cup"])
    assert curate(verb=WASH).box_xyxy == in_video(whole)
    supported, unsupported = (curate(Thing(CUP, 0.9, lambda _: whole, first)) for first in (0, START))
    assert unsupported.score < 0.7 * supported.score


def test_the_crop_classifier_settles_what_the_other_cues_leave_open(curate, monkeypatch):
    def prefers_low(_, pixels, boxes_xyxy, *__):
        return (boxes.has_area(boxes_xyxy) * (0.02 + 0.5 * (boxes_xyxy[..., 1] > 60))).log()

    monkeypatch.setattr(Undecided, "log_probabilities", prefers_low)
    assert curate(resting(CUP, RIGHT), resting(CUP, BELOW, 0.5)).box_xyxy == in_video(BELOW)


@pytest.mark.parametrize("place", [None, LEFT])
def test_a_scene_without_the_object_gives_no_box(curate, place):
    assert curate(resting(PAN, place)).reason == "object_not_found"


def test_actions_in_one_batch_get_the_labels_that_each_gets_alone(curate):
    things = resting(CUP, BELOW, 0.3), brought(CUP, LEFT, RIGHT)
    alone = curate(*things)
    assert curate(starts=(2.0, 3.5)) == alone
    assert curate.labels["at3.5"].box_xyxy == in_video(RIGHT) != alone.box_xyxy


def test_a_new_threshold_runs_no_model_and_a_new_noun_does(curate, kitchen):
    assert curate(resting(CUP, RIGHT), resting(PAN, BELOW)).box_xyxy == in_video(RIGHT)
    before = snapshot(kitchen.store / "curation")
    assert curate(hindsight_threshold=1).reason == "evidence_disagrees"
    assert snapshot(kitchen.store / "curation") == before
    assert curate(noun=PAN).box_xyxy == in_video(BELOW)


def test_a_new_verb_is_not_judged_on_the_old_ones_cache(curate):
    taken = curate(resting(CUP, RIGHT))
    assert curate(verb=WASH).score > taken.score  # what is taken should move


def test_the_two_methods_keep_their_caches_side_by_side(curate, kitchen):
    curate(resting(CUP, RIGHT), method="paper")
    curate()
    before = snapshot(kitchen.store / "curation")
    assert curate(method="paper").source == "noun_match"
    assert snapshot(kitchen.store / "curation") == before


def test_an_open_vocabulary_detector_proposes_and_finds_the_hands(curate, owlv2_folder):
    spec = f"hf:{owlv2_folder}"
    assert curate(resting(PAN, LEFT), detector=spec, hands=spec, hindsight_threshold=0).box_xyxy == in_video(LEFT)


def test_a_tracker_that_is_no_hub_model_is_refused(curate):
    with pytest.raises(InputError, match=r"tracker = 'sam\.pt'"):
        curate(resting(CUP, LEFT), tracker="sam.pt")


@pytest.mark.parametrize(
    ("gap", "stop", "last", "lead", "end"),
    [
        (0.5, 20, 60, [9.5, 9.75], 12),
        (0, 10.4, 60, [], 11),
        (0, 11.25, 60, [], 11.5),
        (0.25, None, 10.3, [9.75], 10.3),
        (8, 9, 60, np.arange(2, 10, 0.5), 11),  # a stop before the start
    ],
)
def test_a_clip_covers_the_start_of_its_action_and_stays_within_its_video(gap, stop, last, lead, end):
    sample = Sample("a", "train", "P01_01", "P01", 10.0, 0, 0, stop)
    assert clip_seconds([sample], gap, last)[0] == pytest.approx([*lead, *np.linspace(10, end, 7)])


def test_an_action_after_the_videos_end_gets_its_last_frame():
    sample = Sample("a", "train", "P01_01", "P01", 10.0, 0, 0, 11)
    assert clip_seconds([sample], 0.5, 9.6)[0] == pytest.approx([9.5] + [9.6] * 8)


@pytest.mark.parametrize(
    ("noun", "narration", "phrase"),
    [
        (0, "Put mugs into sink.", "mug"),
        (0, "take it", "cup"),
        (0, "wash cup", "cup"),
        (0, "rinse coffee cup", "coffee cup"),
        (1, "take olive oil", "bottle of olive oil"),
        (1, "", "bottle of oil"),
    ],
)
def test_the_object_is_sought_as_it_is_narrated(noun, narration, phrase):
    vocabulary = Vocabulary(["take"], ["cup", "oil"], [["cup", "mug", "cup:coffee", "cup:wash"], ["oil", "oil:olive"]])
    sample = Sample("a", "train", "P01_01", "P01", 10.0, 0, noun, narration=narration)
    assert ActionObject.of(sample, vocabulary) == (noun, phrase, False, False, True)
