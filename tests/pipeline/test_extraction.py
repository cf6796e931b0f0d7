import json
import shutil

import numpy as np
import pytest
import torch
import zarr

from naopipe.annotations.errors import InputError
from naopipe.pipeline import ClipDataset, read_frames
from naopipe.pipeline.backbones.swin import VideoSwin
from naopipe.pipeline.demo.data import write_actions
from naopipe.pipeline.detectors.base import Detections, Detector
from naopipe.pipeline.detectors.specs import DetectorSource
from naopipe.pipeline.extraction.base import Extraction
from naopipe.pipeline.extraction.stage import extraction
from naopipe.pipeline.jobs.plan import plan
from naopipe.pipeline.jobs.request import Request
from naopipe.pipeline.jobs.runner import run
from naopipe.pipeline.runtime.hardware import Hardware
from tests.annotations.test_datasets import write_sta
from tests.kitchen import ACTIONS, VIDEO_IDS, snapshot
from tests.numbered import Numbered, shown_numbers
from tests.weights import kinetics_swin


class ReadsTheNumber(Detector):
    class_count = 4096

    def __init__(self):
        self.seen = []

    def detect(self, frames):
        numbers = shown_numbers(frames.pixels)
        self.seen += numbers
        return Detections.from_rows([torch.tensor([[0, 0, 9, 9, 1.0, number]]) for number in numbers])


def test_rows_hold_the_frames_on_screen_and_every_action_is_accounted_for(kitchen):
    summary = run(plan(kitchen.request(), extraction))

    assert (summary.stored, summary.missing, summary.failed) == (VIDEO_IDS, ["P01_03"], {})
    assert summary.samples["train"] == {"stored": 3, "starts_too_early": 1, "after_video_end": 1, "video_missing": 1}
    clips = ClipDataset(kitchen.store, "train")
    assert [sample.id for sample in clips.samples] == ["a", "b", "c"]
    assert {sample.id: why for sample, why in clips.left_out.items()} == {
        "early": "starts_too_early",
        "late": "after_video_end",
        "lost": "video_missing",
    }
    short, whole = clips[0], clips[1]
    assert (whole.frame_seconds * 30).round().tolist() == [82, 90, 97, 105] and not whole.padded.any()
    assert (short.frame_seconds * 30).round().tolist() == [0, 0, 4, 12]
    assert short.padded.tolist() == [True, True, False, False]
    assert whole.classes[:, :2].tolist() == [[90, -1], [105, -1]]
    assert whole.boxes_xyxy[0, 0].tolist() == pytest.approx([10, 200 * 160 / 1080, 90, 800 * 160 / 1080])


@pytest.mark.parametrize("decoder", ["pyav", "decord"])
def test_one_pass_gives_what_each_clip_gives_alone(kitchen, monkeypatch, decoder):
    starts = [2.0, 2.0, 2.25, 2.5, 2.6, 5.0, 5.9]  # clips that coincide, share frames, overlap and stand apart
    write_actions(kitchen.annotations, "train", [(f"n{n}", "P01_01", start, 0, 0) for n, start in enumerate(starts)])
    detector = ReadsTheNumber()
    monkeypatch.setattr(DetectorSource, "load", lambda *_: detector)
    run(plan(kitchen.request(["train"], compute={"decoder": decoder, "batch_size": 3}), extraction))

    swin = VideoSwin(kitchen.swin_path, 4, 2, Hardware(torch.device("cpu")))
    for start, clip in zip(starts, ClipDataset(kitchen.store, "train"), strict=True):
        times = start - 1 - np.array([0.75, 0.5, 0.25, 0])
        frames = read_frames(kitchen.video("P01_01"), times, size=(224, 224), decoder="pyav")
        maps, last_map = swin(frames.pixels.permute(0, 2, 3, 1)[None].contiguous())
        for stored, alone in ((clip.maps, maps[0].float()), (clip.last_map, last_map[0].float())):
            assert (stored - alone).norm() / alone.norm() < 0.002
        assert clip.classes[:, 0].tolist() == shown_numbers(frames.pixels)[1::2]
    assert len(detector.seen) == len(set(detector.seen))


def test_a_second_run_writes_nothing_and_loads_no_model(kitchen, monkeypatch):
    run(plan(kitchen.request(), extraction))
    before = snapshot(kitchen.store)
    monkeypatch.setattr(Extraction, "load", None)
    assert run(plan(kitchen.request(compute={"precision": "bfloat16", "decoder": "decord"}), extraction)).computed == []
    assert snapshot(kitchen.store) == before


def test_a_change_recomputes_only_what_it_affects(kitchen, tmp_path):
    def pending(**sections):
        return plan(kitchen.request(**sections), extraction).pending

    run(plan(kitchen.request(), extraction))
    torch.save(kinetics_swin(seed=1).state_dict(), tmp_path / "other.pth")
    shutil.copy(kitchen.swin_path, tmp_path / "moved.pth")
    assert pending(extraction={"backbone": str(tmp_path / "moved.pth")}) == {}
    assert pending(extraction={"backbone": str(tmp_path / "other.pth")}) == {video: ["features"] for video in VIDEO_IDS}
    assert pending(extraction={"detections_per_step": 5}) == {video: ["detections"] for video in VIDEO_IDS}
    assert pending(clip={"gap_seconds": 0.5})["P01_02"] == ["features", "detections"]

    relabelled = [(*action[:3], 3, 4) for action in ACTIONS["train"]]
    write_actions(kitchen.annotations, "train", relabelled)
    kitchen.video("P01_01").touch()
    assert pending() == {}
    write_actions(kitchen.annotations, "train", [*relabelled, ("new", "P01_02", 4.0, 0, 0)])
    Numbered(count=150, options={"crf": "30"}).write(kitchen.video("P02_01"))
    with (tmp_path / "rulstm" / "P01_01.MP4_detections.npy").open("ab") as file:
        file.write(b".")
    both = ["features", "detections"]
    assert pending() == {"P01_01": ["detections"], "P01_02": both, "P02_01": both}


def test_splits_add_up_and_stored_videos_need_not_stay(kitchen):
    run(plan(kitchen.request(["train"]), extraction))
    with pytest.raises(InputError, match="--split validation"):
        ClipDataset(kitchen.store, "validation")
    run(plan(kitchen.request(["validation"]), extraction))
    assert [len(ClipDataset(kitchen.store, split)) for split in ("train", "validation")] == [3, 1]
    kitchen.video("P01_01").unlink()
    assert run(plan(kitchen.request(), extraction)).stored == VIDEO_IDS
    (kitchen.root / "rulstm" / "P01_01.MP4_detections.npy").write_text("other detections")
    assert run(plan(kitchen.request(), extraction)).missing == ["P01_01", "P01_03"]


def test_a_bad_video_fails_alone_and_its_old_rows_are_not_used(kitchen):
    run(plan(kitchen.request(), extraction))
    whole = kitchen.video("P01_02").read_bytes()
    kitchen.video("P01_02").write_bytes(whole[: len(whole) // 2])
    summary = run(plan(kitchen.request(), extraction))
    assert "P01_02.MP4 is damaged" in summary.failed["P01_02"] and summary.stored == ["P01_01", "P02_01"]
    assert "video_failed" in ClipDataset(kitchen.store, "train").left_out.values()
    kitchen.video("P01_02").write_bytes(whole)
    assert run(plan(kitchen.request(), extraction)).stored == VIDEO_IDS


def test_a_download_that_ends_before_its_listed_length_fails(kitchen):
    (kitchen.annotations / "EPIC_100_video_info.csv").write_text("video_id,duration\nP01_01,60\n")
    assert "lasts 5.0 s, not the listed 60.0 s" in run(plan(kitchen.request(), extraction)).failed["P01_01"]


def test_a_video_whose_actions_all_lie_past_its_end_is_stored_without_rows(kitchen):
    write_actions(kitchen.annotations, "validation", [("d", "P02_01", 60.0, 0, 1)])
    assert run(plan(kitchen.request(["validation"]), extraction)).samples == {"validation": {"after_video_end": 1}}
    assert not plan(kitchen.request(["validation"]), extraction).pending


def test_the_forecast_is_close_to_the_disk_used_and_writes_nothing(kitchen):
    write_actions(kitchen.annotations, "train", [action for action in ACTIONS["train"] if action[0] != "late"])
    forecast = plan(kitchen.request(), extraction).forecast()
    assert not kitchen.store.exists() and forecast.missing == ["P01_03"]
    assert forecast.needed_bytes == pytest.approx(run(plan(kitchen.request(), extraction)).bytes, rel=0.03)


def test_weights_that_do_not_load_leave_no_store(kitchen, faster_rcnn_path):
    with pytest.raises(InputError, match="does not hold a Swin-T"):
        run(plan(kitchen.request(extraction={"backbone": str(faster_rcnn_path)}), extraction))
    assert not kitchen.store.exists()


def test_the_loader_refuses_a_row_past_its_cutoff(kitchen):
    run(plan(kitchen.request(), extraction))
    (path,) = kitchen.store.glob("features/*/P01_02/frame_seconds")
    array = zarr.open_array(path)
    array[:] = array[:] + 0.1
    with pytest.raises(InputError, match=r"c has a frame at 2\.1 s, past its cut-off at 2 s"):
        ClipDataset(kitchen.store, "train")[2]


def test_the_store_is_plain_zarr(kitchen):
    run(plan(kitchen.request(), extraction))
    (manifest,) = kitchen.store.glob("jobs/*/manifest.json")
    root = zarr.open_group(kitchen.store, mode="r")
    entry = root[json.loads(manifest.read_text())["products"]["features"]]["P01_01"]
    assert root.attrs["naopipe_format_version"] == 2 and entry.attrs["sample_ids"] == ["a", "b"]
    assert np.array_equal(entry["maps"][1], ClipDataset(kitchen.store, "train")[1].maps)
    assert len(entry.attrs["files"]) == 8


def test_a_downscaled_ego4d_clip_gives_the_annotated_frame_and_scaled_detections(kitchen):
    """The clip starts at frame 900 of its video, and has half its size and timestamps in milliseconds."""
    Numbered(suffix=".mkv").write(kitchen.root / "clips" / "c.mkv")
    found = {"v_0000950": [{"box": [20, 40, 200, 100], "score": 0.9, "noun_category_id": 1}]}
    (write_sta(kitchen.root / "sta") / "object_detections.json").write_text(json.dumps(found))
    config = kitchen.config(extraction={"detector": f"precomputed:{kitchen.root / 'sta'}"})
    request = Request(kitchen.root / "clips", kitchen.root / "sta", kitchen.store, config, dataset="ego4d-sta")
    assert run(plan(request, extraction)).stored == ["c"]
    (clip,) = ClipDataset(kitchen.store, "train")
    assert shown_numbers(read_frames(kitchen.root / "clips" / "c.mkv", clip.frame_seconds).pixels) == [27, 35, 42, 50]
    assert clip.boxes_xyxy[-1, 0].tolist() == [10, 20, 100, 50]
    (kitchen.root / "clips" / "c.mkv").unlink()
    assert run(plan(request, extraction)).stored == ["c"]
