import pytest

from naopipe.annotations.errors import InputError
from naopipe.pipeline.curation.stage import Curation
from tests.kitchen import snapshot

HEADER = "narration_id,frame_seconds,noun_class,decision,x1,y1,x2,y2\n"


@pytest.fixture
def correct(curate, tmp_path):
    def run(rows, header=HEADER, **settings):
        (tmp_path / "corrections.csv").write_text(header + rows)
        return curate(corrections=str(tmp_path / "corrections.csv"), **settings)

    return run


def test_corrections_hold_on_every_later_run_and_need_no_model(curate, correct, kitchen, monkeypatch):
    curate()
    monkeypatch.setattr(Curation, "load", None)
    labels = correct("a,0.4,1,accept,0,0,96,80\nb,3.5,2,reject,,,,\nc,2.0,3,redraw,10,20,500,40\n")
    assert {name: (labels[name].outcome, labels[name].box_xyxy, labels[name].score) for name in "abcd"} == {
        "a": ("accepted", (0, 0, 96, 80), 1),
        "b": ("rejected", None, None),
        "c": ("redrawn", (10, 20, 192, 40), 1),  # cut to the frame
        "d": ("noun_match", (0, 0, 96, 80), 0.6),
    }
    before = snapshot(kitchen.store)
    assert curate() == labels and snapshot(kitchen.store) == before
    stricter = curate(noun_threshold=0.9)
    assert stricter["a"] == labels["a"] and not stricter["d"].box_xyxy


def test_a_later_file_adds_to_the_earlier_ones_replaces_and_undoes(correct):
    correct("a,0.4,1,reject,,,,\nb,3.5,2,reject,,,,\nd,1.0,1,reject,,,,\n")
    labels = correct("a;0,40;1;Redraw;1,5;2;30;40\nb;3,5;2;undo;;;;\n", HEADER.replace(",", ";"))
    assert [labels[name].outcome for name in "abd"] == ["redrawn", "noun_match", "rejected"]
    assert labels["a"].box_xyxy == (1.5, 2, 30, 40)


def test_a_correction_is_for_its_own_frame_and_noun_only(curate, correct, capsys):
    assert correct("a,0.4,1,reject,,,,\nb,3.5,1,reject,,,,\n", gap=0.5)["a"].outcome == "noun_match"
    assert "2 corrections of train are for another frame or noun" in capsys.readouterr().err
    assert [curate()[name].outcome for name in "ab"] == ["rejected", "noun_match"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,0.4,1,maybe,,,,", "line 2: decision is 'maybe'; write one of accept, redraw, reject, undo"),
        ("a,0.4,1,redraw,,,,", "it needs a box"),
        ("a,0.4,1,redraw,9,9,3,30", "x2 > x1"),
        ("a,soon,1,reject,,,,", "frame_seconds is 'soon'"),
        ("z,0.4,1,reject,,,,", "narration_id is 'z'; the annotations have no such action"),
    ],
)
def test_a_bad_row_stops_the_run_before_anything_is_written(correct, kitchen, row, message):
    with pytest.raises(InputError, match=message):
        correct(row)
    assert not kitchen.store.exists()
