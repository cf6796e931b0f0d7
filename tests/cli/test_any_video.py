"""The commands on other containers, damaged pictures, and folders and tars of frames."""

import json
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import Image

from naopipe.pipeline import ClipDataset, WindowDataset, read_frames
from naopipe.pipeline.store.entries import Entry
from naopipe.pipeline.store.summary import read_status
from tests.kitchen import VIDEO
from tests.numbered import encode, in_decoding_order, numbered_frame, overwrite, packet_extents, remux, x264
from tests.setting import EXTRACT, write_toml


@pytest.fixture
def slide(naopipe, original, tmp_path, monkeypatch):
    """Extracts windows of two frames from `videos`, and returns the result with the ids that it computed."""
    monkeypatch.chdir(tmp_path)
    Path("videos").mkdir()

    def run(*options, crop="none", status=0):
        write_toml(Path("settings.toml"), {"windows": {"crop": crop}})
        models = ["--backbone", f"hf:{original.backbone}", "--detector", "none", "--window", 2, "--fps", 5]
        places = ["--videos", "videos", "--store", "store", "--config", "settings.toml"]
        result = naopipe(EXTRACT, *places, *models, "--inline", *options)
        assert result.returncode == status, result.stdout + result.stderr
        return result, sorted(line.split()[0] for line in result.stderr.splitlines() if " stored, " in line)

    return run


def write_frames(folder, pixels, suffix=".png"):
    folder.mkdir(parents=True, exist_ok=True)
    for number, frame in enumerate(pixels, start=1):
        Image.fromarray(frame).save(folder / f"frame_{number:010d}{suffix}")
    return folder


def test_every_container_is_stored_and_whatever_is_passed_over_is_named(slide):
    for name, codec in {"a.avi": "mpeg4", "b.ts": "libx264", "c.wmv": "wmv2", "d.mpg": "mpeg2video"}.items():
        encode(Path("videos", name), codec)
    Path("videos/e.mp4.part").write_bytes(b"half")
    Image.new("RGB", (32, 32)).save("videos/cover.jpg")
    write_frames(Path("videos/stills"), map(numbered_frame, range(5)))

    result, computed = slide()
    assert computed == ["a", "b", "c", "d"]
    assert "Passed over (a still image): videos/cover.jpg" in result.stderr
    assert "Passed over (an unfinished download): videos/e.mp4.part" in result.stderr
    assert "if you give --image-rate): videos/stills" in result.stderr


def test_only_what_the_first_reader_misread_is_made_again(slide):
    encode(Path("videos/sound.mp4"), options=x264())
    remux(Path("videos/sound.mp4"), Path("videos/misordered.mp4"), in_decoding_order)
    encode(Path("videos/anamorphic.mp4"), sample_aspect_ratio=2)

    for crop, misread in (("none", ["misordered"]), ("centre", ["anamorphic", "misordered"])):
        slide(crop=crop)
        for record_file in Path("store/windows").glob("*/*/zarr.json"):
            entry = Entry.open(record_file.parent)
            replace(entry, record=replace(entry.record, reader=1)).save_record()
        assert slide(crop=crop)[1] == misread
        assert slide(crop=crop)[1] == []


def test_a_folder_and_a_tar_of_frames_give_the_features_of_their_video(slide):
    video = encode(Path("videos/file.mp4"))
    pixels = read_frames(video, torch.arange(50) / 25).pixels.permute(0, 2, 3, 1).numpy()
    folder = write_frames(Path("videos/folder"), pixels)
    with tarfile.open("videos/packed.tar", "w") as tar:
        tar.add(folder, ".")

    assert slide("--image-rate", 25)[1] == ["file", "folder", "packed"]
    windows = WindowDataset("store")
    for name in ("folder", "packed"):
        torch.testing.assert_close(windows.read(name), windows.read("file"), rtol=0.002, atol=0.002)


def test_a_folder_is_done_again_when_an_image_or_the_rate_changes_and_not_when_it_is_copied(slide, monkeypatch):
    monkeypatch.setattr("naopipe.pipeline.store.records._IMAGES_TO_HASH", 2)
    folder = write_frames(Path("videos/day.1"), map(numbered_frame, range(10)), ".bmp")
    assert "Give the images per second as --image-rate" in slide(status=2)[0].stderr
    assert slide("--image-rate", 5)[1] == ["day.1"]

    shutil.copytree(folder, "videos/elsewhere/day.1", copy_function=shutil.copy)
    shutil.rmtree(folder)
    assert slide("--image-rate", 5)[1] == []
    Image.fromarray(numbered_frame(77)).save("videos/elsewhere/day.1/frame_0000000003.bmp")  # of the same size
    assert slide("--image-rate", 5)[1] == ["day.1"]
    assert slide("--image-rate", 2.5)[1] == ["day.1"]
    assert WindowDataset("store").read("day.1")["frame_seconds"].max() == pytest.approx(3.6)


def test_epics_frame_folders_are_curated_extracted_reported_and_predicted_on(lab, naopipe):
    kitchen = lab.setting.kitchen
    for video_id in ("P01_01", "P01_02", "P02_01"):
        kitchen.video(video_id).unlink()
        frames = (numbered_frame(number // 2) for number in range(2 * VIDEO.count))  # these ids have 60 a second
        folder = write_frames(kitchen.videos / video_id[:3] / "rgb_frames" / video_id, frames, ".jpg")
    lab.curate()
    lab.extract(**lab.setting.swin)
    assert [float(clip.frame_seconds[-1]) for clip in ClipDataset("store", "validation")] == pytest.approx(
        [0.5, 1.1, 1.7, 2.3, 2.9]
    )
    assert naopipe("report", "--store", "store", "--videos", kitchen.videos).returncode == 0
    assert len(list(Path("store/report/frames/P02_01").iterdir())) >= 5

    lab.train()
    detector = f"precomputed:{lab.setting.root / 'rulstm'}"
    assert naopipe("predict", folder, "--run", "first", "--every", 2, "--detector", detector).returncode == 0
    predictions = json.loads(Path("P02_01-predictions.json").read_text())["predictions"]
    assert [each["seconds"] for each in predictions] == [0, 2, 4]


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
def test_a_bad_picture_costs_only_the_samples_that_need_it(lab, naopipe, codec):
    path = lab.setting.kitchen.video("P02_01")
    options = x264(gop=6, b_frames=0) if codec == "libx264" else {"g": "6", "sc_threshold": "1000000000"}
    encode(path, codec, options, count=150, rate=30, size=(160, 192))
    lab.extract(**lab.setting.swin)
    sound = {sample.id: clip.maps for sample, clip in samples_and_clips()}

    offset, size = packet_extents(path)[50]  # frames 50 to 53 are lost. The clips end on 15, 33, 51, 69 and 87.
    overwrite(path, offset + size // 3, b"\0\0\x80\xff".ljust(size - size // 3, b"\0"))
    lab.curate()
    result = lab.extract(**lab.setting.swin)
    assert "P02_01 has damaged frames, and lacks the 1 clip" in result.stdout
    assert [each.samples["validation"] for each in read_status(Path("store"))] == [
        {"stored": 4, "damaged_frame": 1}
    ] * 2
    left = {sample.id: clip.maps for sample, clip in samples_and_clips()}
    del sound["P02_01_2"]
    torch.testing.assert_close(left, sound, rtol=0.002, atol=0.01)

    lab.train()
    assert naopipe("report", "--store", "store", "--videos", lab.setting.kitchen.videos).returncode == 0
    detector = f"precomputed:{lab.setting.root / 'rulstm'}"
    result = naopipe("predict", path, "--run", "first", "--every", 1.7, "--detector", detector)
    assert result.returncode == 0 and "2 predictions" in result.stdout and "1 more would need" in result.stdout


def samples_and_clips():
    clips = ClipDataset("store", "validation")
    return zip(clips.samples, clips, strict=True)
