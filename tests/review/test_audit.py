import json

import pytest

from naopipe.annotations.nao import NaoLabel
from naopipe.annotations.references import read_visor
from naopipe.pipeline.review.audit import share

LABELS = """narration_id,video_id,frame_seconds,verb_class,noun_class,x1,y1,x2,y2,score,source,reason
right,P01_01,1,0,1,0,0,100,100,0.9,tracked,
half,P01_01,2,0,1,0,0,100,50,0.55,tracked,
wrong,P01_01,3,0,2,0,0,100,49,0.4,noun_match,
ghost,P01_01,4,0,2,0,0,100,100,0.3,noun_match,
missed,P01_01,5,0,2,,,,,,,out_of_view
absent,P01_01,6,0,2,,,,,,,out_of_view
elsewhen,P01_01,7,0,2,0,0,100,100,0.9,tracked,
early,P01_01,,0,2,,,,,,,starts_too_early
"""
TRUTH = """narration_id,frame_seconds,x1,y1,x2,y2
right,1.02,500,500,600,600
right,1.02,0,0,100,100
half,,0,0,100,100
wrong,3,0,0,100,100
ghost,4,,,,
missed,5,0,0,100,100
absent,6,,,,
elsewhen,7.5,0,0,100,100
early,,0,0,100,100
stranger,1,0,0,100,100
"""


@pytest.fixture
def audit(naopipe, tmp_path):
    def run(*arguments, truth=TRUTH):
        (tmp_path / "labels.csv").write_text(LABELS)
        (tmp_path / "truth.csv").write_text(truth)
        return naopipe("audit", "--labels", tmp_path / "labels.csv", "--truth", tmp_path / "truth.csv", *arguments)

    return run


def counts(tally):
    return [(each["count"], each["of"]) for each in tally.values()]


def test_precision_coverage_and_recall_are_counted_by_step_noun_and_score(audit):
    result = json.loads(audit("--json").stdout)
    assert (result["actions"], result["judged"]) == (8, 6)
    assert counts(result["overall"]) == [(2, 4), (4, 6), (2, 4)]
    assert counts(result["steps"]["tracked"]) == [(2, 2), (2, 6), (2, 4)]
    assert counts(result["nouns"]["2"]) == [(0, 2), (2, 4), (0, 2)]
    assert counts(result["min_scores"]["0.4"]) == [(2, 3), (3, 6), (2, 4)]
    assert counts(result["reasons"]) == [(1, 2)]
    assert "2/4 50% (15-85)" in audit().stdout
    assert json.loads(audit("--json", "--iou=0.7", "--within=0.5").stdout)["overall"]["precision"]["count"] == 2


def test_intervals_are_wilsons():
    assert share(81, 263)["interval"] == pytest.approx((0.2553, 0.3662), abs=1e-4)  # Newcombe's first example
    assert share(0, 0)["interval"] is None


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        ("narration_id,x1,y1,x2,y2\nright,0,0,wide,9", "line 2: x2 is 'wide'"),
        ("id,box\n", "has no column narration_id"),
        ("narration_id,frame_seconds,x1,y1,x2,y2\nright,9,0,0,9,9", "says nothing of any action"),
    ],
)
def test_truth_that_cannot_be_used_is_refused(audit, truth, message):
    result = audit(truth=truth)
    assert result.returncode == 2 and message in result.stderr


def write_visor(path, frames):
    """Each frame is its number, its subsequence and its masks: pairs of a class and polygons."""
    entries = [
        {
            "image": {"name": f"{path.stem}_frame_{number:010}.jpg", "subsequence": subsequence, "video": path.stem},
            "annotations": [{"name": "it", "class_id": noun, "segments": polygons} for noun, polygons in masks],
        }
        for number, subsequence, masks in frames
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"video_annotations": entries}))


TWO_PARTS = [[[0, 0], [100, 0], [50, 50]], [[900, 500], [960, 540], [900, 540]]]


def test_a_stores_labels_are_measured_against_visors_masks_at_the_videos_size(naopipe, curate, kitchen, tmp_path):
    curate()
    write_visor(tmp_path / "visor/train/P01_01.json", [(25, "s1", [(1, TWO_PARTS)]), (211, "s2", [(2, TWO_PARTS)])])
    result = json.loads(naopipe("audit", "--store", kitchen.store, "--truth", tmp_path / "visor", "--json").stdout)
    assert {noun: counts(tally)[0] for noun, tally in result["nouns"].items()} == {"cup": (1, 1), "pan": (0, 1)}

    (tmp_path / "visor/train/P01_01.json").write_text('{"video_annotations": [{"image": 3}]}')
    result = naopipe("audit", "--store", kitchen.store, "--truth", tmp_path / "visor")
    assert result.returncode == 2 and "P01_01.json is not one of VISOR's sparse annotations" in result.stderr


def test_a_noun_without_a_mask_is_out_of_view_only_if_its_subsequence_has_it(tmp_path):
    frames = [(51, "s1", [(1, TWO_PARTS), (301, TWO_PARTS)]), (101, "s1", [(1, [])]), (151, "s2", [])]
    write_visor(tmp_path / "P01_101.json", frames)  # an extension video, numbered at 50 a second
    moments = {"seen": (1, 1), "hand": (1, 11), "hidden": (2, 1), "unknown": (3, 1), "between": (1.5, 1)}
    labels = [NaoLabel(name, "P01_101", 0, noun, seconds) for name, (seconds, noun) in moments.items()]
    box = (0, 0, 960, 540)
    assert read_visor(tmp_path, labels, {}, 0.05) == {"seen": [box], "hand": [box], "hidden": []}

    (tmp_path / "frames_to_timestamps.json").write_text('{"timestamps": {"P01_101_frame_0000000051.jpg": 1.5}}')
    assert read_visor(tmp_path, labels, {}, 0.05) == {"between": [box], "hidden": []}
