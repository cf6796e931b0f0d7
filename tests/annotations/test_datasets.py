import json
import shutil
from collections import Counter

import msgspec
import pytest

from naopipe.annotations.datasets import read_dataset
from naopipe.annotations.errors import InputError
from naopipe.annotations.samples import SampleTable
from naopipe.annotations.truth import read_object_truth


def counts(table):
    return dict(Counter(sample.split for sample in table.samples))


def sizes(table):
    return len(table.vocabulary.verbs), len(table.vocabulary.nouns)


@pytest.mark.parametrize(
    ("dataset", "folder", "rows", "classes"),
    [
        ("ek100", "ek100", {"validation": 9668, "test": 13092}, (97, 300)),
        ("ek55", "ek55", {"train": 28472, "test_unseen": 2929}, (125, 352)),
        ("egtea", "egtea", {"train": 8299, "validation": 2022}, (19, 53)),
        ("ek100", "rulstm/ek100", {"train": 67217, "validation": 9668, "test": 13092}, (97, 300)),
        (
            "ek55",
            "rulstm/ek55",
            {"train": 23493, "validation": 4979, "test_seen": 8047, "test_unseen": 2929},
            (125, 352),
        ),
        ("egtea", "rulstm/egtea", {"train": 8299, "validation": 2022}, (19, 51)),
    ],
)
def test_every_published_file_loads_with_its_row_count(real_data, dataset, folder, rows, classes):
    table, _ = read_dataset(dataset, real_data / "labels" / folder)
    assert (counts(table), sizes(table)) == (rows, classes)
    assert msgspec.json.decode(table.as_json, type=SampleTable) == table


def test_rulstms_splits_agree_with_the_official_files(real_data, tmp_path):
    labels = real_data / "labels"
    shutil.copytree(labels / "ek55", tmp_path / "ek55")
    shutil.copy(labels / "rulstm/ek55/validation_videos.csv", tmp_path / "ek55")
    for dataset, folder in {"ek55": tmp_path / "ek55", "ek100": labels / "ek100"}.items():
        official, theirs = read_dataset(dataset, folder)[0], read_dataset(dataset, labels / "rulstm" / dataset)[0]
        by_id = {sample.id: sample for sample in theirs.split("validation")}
        assert len(by_id) == len(official.split("validation"))
        for sample in official.split("validation"):
            assert (sample.video_id, sample.verb, sample.noun) == tuple(by_id[sample.id][field] for field in (2, 5, 6))
            assert sample.start_seconds == pytest.approx(by_id[sample.id].start_seconds, abs=0.07)
        assert set(theirs.subsets.tail_verbs) <= set(official.subsets.tail_verbs)
        assert theirs.subsets.unseen_participants == official.subsets.unseen_participants
        assert theirs.vocabulary.nouns[3:9] == official.vocabulary.nouns[3:9]
    assert [len(each) for each in read_dataset("ek55", labels / "ek55")[0].many_shot.values()] == [26, 71, 819]
    official, theirs = (read_dataset("egtea", labels / name)[0].samples for name in ("egtea", "rulstm/egtea"))
    assert Counter((each.split, each.video_id, each.verb) for each in official) == Counter(
        (each.split, each.video_id, each.verb) for each in theirs
    )


@pytest.mark.parametrize(
    "text",
    [
        "7, P01_01, 0090, 0120, 2, 8, 1\n",
        "\ufeffMy split 2\r\nid;video;start;end;verb;noun\r\n\r\n007;P01_01;90;120;2;8;1\r\n;;;;;;\r\n",
    ],
)
def test_a_headerless_split_as_people_save_it(tmp_path, text):
    (tmp_path / "actions.csv").write_text("id,action,verb,noun\n0,open_door,2,8")
    (tmp_path / "training.csv").write_text(text)
    table, _ = read_dataset("ek55", tmp_path)
    assert [sample[:8] for sample in table.samples] == [("7", "train", "P01_01", "P01", 3, 2, 8, 4)]
    assert (table.vocabulary.verbs[2], table.vocabulary.nouns[8]) == ("open", "door")
    with pytest.raises(InputError, match=r"training\.csv, line \d: id is .*check --dataset"):
        read_dataset("ek100", tmp_path)


def write_sta(folder, video_key="video_uid", **changes):
    objects = [
        {"box": [5, 5, 9, 9], "noun_category_id": 1, "verb_category_id": 0, "time_to_contact": 1},
        {"box": [-2, 0, 50, 60], "noun_category_id": 0, "verb_category_id": 0, "time_to_contact": 0.5},
    ]
    record = {"uid": "v_0000950", video_key: "v", "frame": 950, "clip_uid": "c", "clip_frame": 50, "objects": objects}
    document = {
        "info": {"video_metadata": {"v": {"frame_width": 384, "frame_height": 320, "fps": 30}}},
        "annotations": [record | changes],
        "noun_categories": [{"id": 1, "name": "cup"}, {"id": 0, "name": "pan"}],
        "verb_categories": [{"id": 0, "name": "take"}],
    }
    folder.mkdir(exist_ok=True)
    (folder / "fho_sta_train.json").write_text(json.dumps(document))
    return folder


@pytest.mark.parametrize("video_key", ["video_id", "video_uid"])
@pytest.mark.parametrize(("at_hand", "video", "frame"), [({"v", "c"}, "v", 950), ({"c"}, "c", 50), ((), "v", 950)])
def test_ego4d_reads_the_full_video_or_else_the_clip(tmp_path, video_key, at_hand, video, frame):
    table, _ = read_dataset("ego4d-sta", write_sta(tmp_path, video_key), at_hand=lambda: at_hand)
    (sample,) = table.samples
    assert (sample.video_id, int(sample.start_seconds * 30), sample.noun) == (video, frame, 0)
    assert [each.ttc_seconds for each in sample.objects] == [0.5, 1] and table.vocabulary.nouns == ["pan", "cup"]
    assert msgspec.json.decode(table.as_json, type=SampleTable).samples == [sample]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"video_uid": "../v"}, r"annotations\[0\]\.video_uid"),
        ({"video_uid": "w"}, "video_metadata lacks w"),
        ({"frame": -1}, r"annotations\[0\]\.frame"),
        ({"objects": []}, "v_0000950 has no objects"),
        (
            {"objects": [{"box": [0, 0, 1, 1], "noun_category_id": 2, "verb_category_id": 0, "time_to_contact": 1}]},
            "has noun 2",
        ),
    ],
)
def test_a_bad_ego4d_record_is_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        read_dataset("ego4d-sta", write_sta(tmp_path, **changes))


EMPTY_BOXES = [[5, 5, 5, 9], [9, 5, 5, 9], [384, 0, 400, 9], [5, -9, 9, 0]]


def test_ego4d_boxes_that_cover_nothing_are_dropped_and_counted_but_still_scored(tmp_path, monkeypatch):
    empty = [{"box": box, "noun_category_id": 1, "verb_category_id": 0, "time_to_contact": 0} for box in EMPTY_BOXES]
    document = json.loads((write_sta(tmp_path) / "fho_sta_train.json").read_text())
    (record,) = document["annotations"]
    for split in ("train", "val"):
        mixed = record | {"uid": f"{split}_mixed", "objects": empty + record["objects"]}
        records = [mixed, record | {"uid": f"{split}_empty", "objects": empty[:1]}]
        (tmp_path / f"fho_sta_{split}.json").write_text(json.dumps(document | {"annotations": records}))

    table, _ = read_dataset("ego4d-sta", tmp_path)
    assert [(each.id, len(each.objects), each.noun) for each in table.samples] == [
        ("train_mixed", 2, 0),
        ("val_mixed", 2, 0),
        ("val_empty", 0, 1),
    ]
    assert [len(objects) for objects in read_object_truth(tmp_path, "validation").values()] == [6, 1]
    assert table.notes == [
        "In the train split, 5 boxes have no area or lie outside the frame, and are dropped.",
        "In the train split, 1 sample has no box left and is dropped.",
        "In the validation split, 5 boxes have no area or lie outside the frame, and are dropped.",
        "In the validation split, 1 sample has no box left and is kept without objects.",
    ]


def test_ego4d_boxes_written_as_width_and_height_are_refused(tmp_path):
    objects = [{"box": [50, 50, 9, 9], "noun_category_id": 0, "verb_category_id": 0, "time_to_contact": 1}] * 20
    with pytest.raises(InputError, match="20 of the 20 boxes end before they start"):
        read_dataset("ego4d-sta", write_sta(tmp_path, objects=objects))
