import json
import shutil

import pytest
import torch

from naopipe.annotations.errors import InputError
from naopipe.pipeline.detectors.base import VideoFacts
from naopipe.pipeline.detectors.specs import assign_roles, find_detector, find_hand_object_files
from naopipe.pipeline.video.frames import Frames
from tests.kitchen import write_hand_objects, write_rulstm


def detect(folder, video, seconds, size=(256, 456)):
    detector = find_detector(f"precomputed:{folder}", video_ids=[video.video_id]).load(None).for_video(video)
    return detector.detect(Frames.stack([torch.zeros(*size, 3, dtype=torch.uint8)] * len(seconds), seconds))


def numbered_hand_objects(folder, video_id, count):
    frames = [([], [((0, 0, 1, 1), (entry + 1) / 2**16)]) for entry in range(count)]
    write_hand_objects(folder / f"{video_id}.pkl", video_id, frames)


@pytest.mark.parametrize(
    ("video_id", "native", "clock"), [("P01_01", 59.94, 60), ("P09_07", 29.97, 60), ("P01_101", 50, 50)]
)
def test_hand_object_files_run_on_the_official_clock_and_never_ahead(tmp_path, video_id, native, clock):
    numbered_hand_objects(tmp_path, video_id, 100 * clock + 6)
    found = detect(tmp_path, VideoFacts(video_id, 100, round(100 * native)), [0, 90, 90 - 1e-3])
    assert (found.scores[:, 0] * 2**16 - 1).tolist() == [0, 90 * clock, 90 * clock - 1]
    assert not found.hands.scores.any()


def test_p01_109s_first_release_is_refused_for_its_length(tmp_path):
    """It was made at 60 frames a second instead of 50."""
    numbered_hand_objects(tmp_path / "hands", "P01_109", 600)
    write_rulstm(tmp_path / "objects" / "P01_109.MP4_detections.npy", [[]] * 600)
    for folder in ("hands", "objects"):
        with pytest.raises(InputError, match=r"has 600 frames, but P01_109 lasts 10\.00 s, which is 500 at 50"):
            detect(tmp_path / folder, VideoFacts("P01_109", 10, 500), [1])


def test_another_videos_file_is_refused(tmp_path):
    numbered_hand_objects(tmp_path, "P01_02", 60)
    (tmp_path / "P01_02.pkl").rename(tmp_path / "P01_01.pkl")
    with pytest.raises(InputError, match="not the hand-object file of P01_01"):
        detect(tmp_path, VideoFacts("P01_01", 1, 60), [0.5])


def test_a_real_hand_object_record_is_matched_as_its_offsets_say(tmp_path, real_data):
    record = json.loads((real_data / "detections" / "hand_object_P01_09_13404.json").read_text())
    hands = [(h["bbox_ltrb"], h["score"], h["state"], h["object_offset"], h["side"]) for h in record["hands"]]
    frame = (hands[::-1], [(each["bbox_ltrb"], each["score"]) for each in record["objects"]])
    write_hand_objects(tmp_path / "P01_09.pkl", "P01_09", [([], [])] * record["list_index"] + [frame, ([], [])])
    found = detect(tmp_path, VideoFacts("P01_09", 223.4, 13391), [record["list_index"] / 60])
    assert found.boxes_xyxy[0, 0].tolist() == pytest.approx([207, 76, 334, 204], abs=1e-3)
    assert found.hands.object_index[0, :2].tolist() == [0, 1] and found.hands.is_right[0, :2].tolist() == [False, True]


def test_the_masks_pickles_are_not_taken_for_hand_object_files(tmp_path):
    for place in ("P01/hand-objects/P01_01.pkl", "P01/masks/P01_01.pkl", "P01/videos/P01_01.MP4"):
        (tmp_path / place).parent.mkdir(parents=True)
        (tmp_path / place).touch()
    for root in (tmp_path, tmp_path / "P01/videos"):
        found = find_hand_object_files(root, {"P01_01": tmp_path / "P01/videos/P01_01.MP4"})
        assert found.files == {"P01_01": tmp_path / "P01/hand-objects/P01_01.pkl"}


@pytest.mark.parametrize("rate", [30, 47.952, 60])
def test_rulstms_rate_is_derived_from_the_files_length(tmp_path, rate):
    write_rulstm(
        tmp_path / "P17_01.MP4_detections.npy", [[(1, 0, 0, 9, 9, (n + 1) / 2**16)] for n in range(round(100 * rate))]
    )
    found = detect(tmp_path, VideoFacts("P17_01", 100, 4795), [80.01])
    assert found.scores[0, 0] * 2**16 - 1 == int(80.01 * rate)


def test_rulstms_real_sample_opens(tmp_path, real_data):
    shutil.copy(
        real_data / "detections" / "rulstm_P01_01_first100_detections.npy", tmp_path / "P01_01.MP4_detections.npy"
    )
    found = detect(tmp_path, VideoFacts("P01_01", 100 / 60, 100), [n / 60 for n in range(100)], size=(108, 192))
    assert ((found.classes >= 0).sum(), (found.classes == 9).sum()) == (357, 342)
    assert 100 < found.boxes_xyxy.max() <= 192


def test_ego4ds_file_covers_the_annotated_frames_only(tmp_path):
    objects = [{"box": [-3, 2, 30, 40], "score": 0.5, "noun_category_id": 7}]
    (tmp_path / "object_detections.json").write_text(json.dumps({"ab-12_0000045": objects, "ab-12_0000090": []}))
    found = detect(tmp_path, VideoFacts("AB-12", 4, 120), [44 / 30, 45 / 30, 3])
    assert found.classes[:, 0].tolist() == [-1, 7, -1] and found.boxes_xyxy[1, 0].tolist() == [0, 2, 30, 40]
    with pytest.raises(InputError, match="lists frame 90"):
        detect(tmp_path, VideoFacts("AB-12", 2, 60), [1])
    assert detect(tmp_path, VideoFacts("CD", 4, 120), [1, 1.5]).classes[:, 0].tolist() == [-1, -1]


@pytest.mark.parametrize("name", ["P01_01.pkl", "P01_01.MP4_detections.npy", "object_detections.json"])
def test_a_foreign_file_is_refused_by_name(tmp_path, name):
    (tmp_path / name).write_text("<html>Not found</html>")
    with pytest.raises(InputError, match=name):
        detect(tmp_path, VideoFacts("P01_01", 1, 60), [0.5])


def test_detectors_find_their_role_in_curation_in_any_order(tmp_path):
    (tmp_path / "P01_01.pkl").touch()
    specs = {"hands": f"precomputed:{tmp_path}", "detector": "faster-rcnn:a.pkl"}
    assert assign_roles(list(specs.values())) == specs
    with pytest.raises(InputError, match="do the same job"):
        assign_roles([specs["hands"], "hand-object:a.pth"])
