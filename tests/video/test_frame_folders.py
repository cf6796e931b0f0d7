"""Folders and tars of numbered images, read as videos."""

import os
import tarfile

import numpy as np
import pytest
from PIL import Image

from naopipe.annotations.errors import InputError, VideoError
from naopipe.pipeline import read_frames
from naopipe.pipeline.video.crash_check import decode
from naopipe.pipeline.video.decoding import find_damaged_frames
from naopipe.pipeline.video.errors import DamagedPictureError
from naopipe.pipeline.video.index import listed_seconds, read_index
from tests.numbered import numbered_frame, overwrite, shown_numbers


def write_images(folder, pattern="frame_{:010d}.jpg", numbers=range(1, 25)):
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        Image.fromarray(numbered_frame(number, (48, 96))).save(folder / pattern.format(number))
    return folder


def pack(folder, prefix=".", mode="w", tar_format=tarfile.GNU_FORMAT):
    """In an order that is not the frames'."""
    with tarfile.open(path := folder.with_suffix(".tar"), mode, format=tar_format) as tar:
        for image in sorted(folder.iterdir(), key=lambda each: each.name[::-1]):
            tar.add(image, f"{prefix}/{image.name}".lstrip("/"))
    return path


@pytest.mark.parametrize("prefix", [None, "", ".", "data/video 7"])
@pytest.mark.parametrize(
    ("pattern", "first"),
    [("frame_{:010d}.jpg", 1), ("{}.png", 0), ("P01_01_img{:05d}.JPEG", 90), ("{:03d}_cam2.bmp", 1), ("f.{}.tif", 1)],
)
def test_images_come_in_the_order_of_their_numbers_with_pillows_pixels(tmp_path, pattern, first, prefix):
    numbers = range(first, first + 24)
    folder = write_images(tmp_path / "video", pattern, numbers)
    for stray in (f"._{pattern.format(first)}", ".DS_Store", "notes.txt", "cover.jpg"):
        (folder / stray).write_bytes(b"\0\5\x16\7")
    path = folder if prefix is None else pack(folder, prefix)
    frames = read_frames(path, np.arange(24)[::-1] / 10 + 0.09, frame_rate=10)
    truth = np.stack([Image.open(folder / pattern.format(number)) for number in numbers[::-1]])
    assert np.array_equal(frames.pixels.permute(0, 2, 3, 1), truth)
    assert frames.seconds.tolist() == [number / 10 for number in range(24)][::-1]
    assert read_index(path, frame_rate=10).duration_seconds == listed_seconds(path, 10) == 2.4


@pytest.mark.parametrize("tar_format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_every_format_of_tar_is_read_with_long_names_and_hard_links(tmp_path, tar_format):
    folder = write_images(tmp_path / "video", "{}.jpg", range(9))
    (folder / "9.jpg").hardlink_to(folder / "0.jpg")
    for prefix in ("a", "a" * (94 if tar_format == tarfile.USTAR_FORMAT else 120)):
        path = pack(folder, prefix, tar_format=tar_format)
        assert shown_numbers(read_frames(path, range(10), frame_rate=1).pixels) == [*range(9), 0]


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "I;16"])
def test_other_kinds_of_png_become_rgb(tmp_path, mode):
    grey = np.full((8, 8), 102, np.uint8)
    image = Image.fromarray(grey * np.uint16(257)) if mode == "I;16" else Image.fromarray(grey).convert(mode)
    for number in range(2):
        image.save(tmp_path / f"{number}.png")
    assert read_frames(tmp_path, [1], frame_rate=1).pixels.tolist() == np.full((1, 3, 8, 8), 102).tolist()


@pytest.mark.parametrize(("name", "rate"), [("P01_01", 60), ("P30_107", 50), ("p30_107", 50)])
def test_epics_rate_follows_from_the_id_unless_one_is_given(tmp_path, name, rate):
    folder = write_images(tmp_path / name, numbers=range(3, 25))  # the labels count from frame 1 all the same
    for path in (folder, pack(folder)):
        assert shown_numbers(read_frames(path, [0.2]).pixels) == [1 + rate // 5]
        assert shown_numbers(read_frames(path, [0.2], frame_rate=25).pixels) == [6]


def test_other_images_need_a_rate(tmp_path):
    with pytest.raises(VideoError, match=r"kitchen holds images.*--image-rate or \[clip\] image_rate"):
        read_frames(write_images(tmp_path / "kitchen"), [0])
    with pytest.raises(InputError, match="The frame rate is 0"):
        read_frames(tmp_path / "kitchen", [0], frame_rate=0)


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_missing_or_broken_image_costs_only_its_frame(tmp_path, is_packed):
    folder = write_images(tmp_path / "video", "{}.jpg", range(24))
    (folder / "0.jpg").write_text("<html>")
    (folder / "3.jpg").unlink()
    os.truncate(folder / "5.jpg", 0)
    os.truncate(folder / "8.jpg", (folder / "8.jpg").stat().st_size - 100)
    overwrite(folder / "13.jpg", (folder / "13.jpg").stat().st_size - 200, b"\xff\xd3")
    Image.new("RGB", (10, 10)).save(folder / "21.jpg")
    path, lost = pack(folder) if is_packed else folder, [0, 3, 5, 8, 13, 21]
    assert find_damaged_frames(read_index(path, frame_rate=1), range(24)).tolist() == lost
    sound = [number for number in range(24) if number not in lost]
    assert shown_numbers(read_frames(path, sound, frame_rate=1).pixels) == sound
    for number in lost:
        with pytest.raises(DamagedPictureError, match=rf"{number}(\.jpg, which cannot be read|, which is missing)"):
            read_frames(path, [number], frame_rate=1)
    assert decode(path, 0) is None


@pytest.mark.parametrize("place", ["offset", "offset_data"])
def test_a_cut_tar_fails(tmp_path, place):
    path = pack(write_images(tmp_path / "P01_01"))
    with tarfile.open(path) as tar:
        os.truncate(path, getattr(tar.getmembers()[12], place))
    with pytest.raises(VideoError, match=r"P01_01\.tar is not a whole, uncompressed tar"):
        read_index(path)


def test_what_is_not_one_video_is_refused_with_the_remedy(tmp_path):
    with pytest.raises(VideoError, match=r"uncompressed tar.*unpack it"):
        read_index(pack(write_images(tmp_path / "P01_01"), mode="w:gz"))
    with pytest.raises(VideoError, match="has no numbered images"):
        read_index(tmp_path, frame_rate=1)
    with pytest.raises(VideoError, match="two series of images"):
        read_index(write_images(tmp_path / "P01_01", "depth_{}.png"))
    with pytest.raises(VideoError, match="two images with the number"):
        read_index(write_images(write_images(tmp_path / "a", "{}.jpg"), "{}.png"), frame_rate=1)


def test_a_folder_that_grows_is_indexed_again(tmp_path):
    folder = write_images(tmp_path / "P01_01")
    assert len(read_index(folder).frame_seconds) == 24
    assert len(read_index(write_images(folder, numbers=range(25, 31))).frame_seconds) == 30
