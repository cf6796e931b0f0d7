"""A bad picture costs the frames that need it, and a cut file costs the video."""

import os
import shutil

import numpy as np
import pytest
import torch

from naopipe.annotations.errors import VideoError
from naopipe.pipeline import read_frames
from naopipe.pipeline.video.decoding import Decoding, find_damaged_frames
from naopipe.pipeline.video.earlier_reader import was_misread_by_format_1
from naopipe.pipeline.video.errors import DamagedPictureError
from naopipe.pipeline.video.index import read_index
from naopipe.pipeline.video.overlay import Caption, write_overlay
from tests.numbered import encode, overwrite, packet_extents, plain_decode, remux, shown_numbers, x264

# Both have closed GOPs of 13 frames, stored as 0 3 1 2 6 4 5 9 7 8 12 10 11.
H264 = ("libx264", x264(13, 2, "b-pyramid=none"))
MPEG4 = ("mpeg4", {"g": "13", "bf": "2", "flags": "+cgop", "sc_threshold": "1000000000"})


def lost_frames(path, truth, decoder="pyav"):
    """The frames that are reported as damaged. Each must be refused, and all the others must equal `truth`."""
    index, ticks = read_index(path), np.arange(len(truth))
    asked = index.frames_at(ticks / 25)
    is_lost = np.isin(asked, find_damaged_frames(index, asked))
    assert torch.equal(read_frames(path, ticks[~is_lost] / 25, decoder=decoder).pixels, truth[~is_lost])
    for tick in ticks[is_lost]:
        with pytest.raises(DamagedPictureError, match=rf"{path.name} is damaged: the frame at"):
            read_frames(path, [tick / 25], decoder=decoder)
    for threads in (1, 8) if is_lost.any() else ():
        with pytest.raises(DamagedPictureError):
            for pixels, right in zip(Decoding(threads=threads).frames(index, np.unique(asked)), truth, strict=False):
                assert torch.equal(pixels.permute(2, 0, 1), right)
    return ticks[is_lost].tolist()


def spoil_picture(path, position):
    offset, size = packet_extents(path)[position]
    overwrite(path, offset + size // 3, b"\0\0\x80\xff".ljust(size - size // 3, b"\0"))


@pytest.mark.parametrize("suffix", ["mp4", "avi"])
@pytest.mark.parametrize("coding", [H264, MPEG4], ids=["h264", "mpeg4"])
@pytest.mark.parametrize(
    ("position", "lost"),
    [(0, range(13)), (13, range(13, 26)), (17, range(17, 26)), (18, [17])],
    ids=["first", "I", "P", "B"],
)
def test_a_bad_picture_costs_only_the_frames_predicted_from_it(tmp_path, suffix, coding, position, lost):
    path = encode(tmp_path / f"a.{suffix}", *coding, count=52)
    truth = plain_decode(path)
    spoil_picture(path, position)
    assert lost_frames(path, truth) == list(lost)


@pytest.mark.parametrize(
    "coding", [H264, ("libx265", {"x265-params": "keyint=13:log-level=none:pools=2"})], ids=["h264", "hevc"]
)
def test_threads_report_the_damage_that_one_thread_does(tmp_path, coding):
    sound, random = encode(tmp_path / "sound.mp4", *coding, count=13, size=(240, 320)), np.random.default_rng(0)
    checked = 0
    for number, (offset, size) in enumerate(packet_extents(sound)[1:]):
        path = shutil.copy(sound, tmp_path / f"{number}.mp4")
        overwrite(path, offset + size // 2, random.bytes(6))
        index = read_index(path)
        lost = find_damaged_frames(index, range(13), threads=1)
        assert (index.frame_positions[lost] > number).all()
        for frame_index in lost[:3]:
            checked += 1
            with pytest.raises(DamagedPictureError):
                next(Decoding(threads=8).frames(index, np.array([frame_index])))
    assert checked > 10


def test_decord_is_not_stopped_by_a_bad_picture_that_no_wanted_frame_needs(tmp_path):
    path = encode(tmp_path / "a.mp4", *H264, count=52)
    truth = plain_decode(path)
    spoil_picture(path, 17)
    assert lost_frames(path, truth, "decord") == list(range(17, 26))


@pytest.mark.parametrize(("position", "lost"), [(0, range(13)), (17, range(17, 26)), (18, [17])])
def test_a_packet_of_broken_structure_is_one_bad_picture(tmp_path, position, lost):
    path = encode(tmp_path / "a.mp4", *H264, count=52)
    truth = plain_decode(path)
    overwrite(path, packet_extents(path)[position][0], b"\x7f\xff")
    assert lost_frames(path, truth) == list(lost)


@pytest.mark.parametrize("position", [13, 17, 18, 19])
@pytest.mark.parametrize("coding", [H264, MPEG4], ids=["h264", "mpeg4"])
def test_a_picture_that_an_avi_has_lost_shifts_no_other(tmp_path, coding, position):
    path = encode(tmp_path / "a.avi", *coding, count=52)
    truth, (offset, size) = plain_decode(path), packet_extents(path)[position]
    overwrite(path, offset, b"\x55" * size)
    lost = lost_frames(path, truth)
    assert 25 in lost and set(lost) <= set(range(12, 26))  # a lost packet's type is unknown, and so is its place


@pytest.mark.parametrize(
    ("codec", "options", "settings"),
    [
        ("libx265", {"x265-params": "keyint=13:bframes=0:scenecut=0:log-level=none"}, {}),
        ("libvpx-vp9", {"g": "13", "deadline": "realtime"}, {}),
        ("mpeg2video", {"g": "13"}, {}),
        ("mjpeg", {}, {"pix_fmt": "yuvj420p"}),
    ],
)
def test_other_codecs_lose_the_rest_of_one_gop_at_most(tmp_path, codec, options, settings):
    path = encode(tmp_path / "a.mp4", codec, options, **settings)
    truth, (offset, size) = plain_decode(path), packet_extents(path)[20]
    overwrite(path, offset, bytes(size))
    assert lost_frames(path, truth) == ([20] if codec == "mjpeg" else list(range(20, 26)))


def test_a_bad_picture_that_an_edit_list_hides_still_costs_its_gop(tmp_path):
    def hide(packets):
        for packet in packets:
            packet.pts, packet.dts = packet.pts - 5 * 512, packet.dts - 5 * 512
        return packets

    path = remux(encode(tmp_path / "a.mp4", *H264, count=52), tmp_path / "b.mp4", hide)
    truth = plain_decode(path)
    spoil_picture(path, 1)
    assert shown_numbers(truth)[0] == 5 and lost_frames(path, truth) == list(range(8))


@pytest.mark.parametrize("suffix", ["ts", "mkv"])
def test_frames_in_a_lost_stretch_are_not_replaced_by_the_one_before(tmp_path, suffix):
    source = encode(tmp_path / "source.mp4", *H264, count=52)
    path = remux(source, tmp_path / f"a.{suffix}", **({"cluster_time_limit": "200"} if suffix == "mkv" else {}))
    truth, extents = plain_decode(path), packet_extents(path)
    start, end = extents[17][0] - 3 * (suffix == "mkv"), extents[20][0]
    overwrite(path, start, bytes(end - start))
    lost = lost_frames(path, truth)
    assert {17, 18, 19} <= set(lost) <= set(range(13, 26))


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [("mkv", "libx264"), ("webm", "libvpx"), ("avi", "mpeg4"), ("wmv", "wmv2"), ("flv", "flv"), ("mxf", "mpeg2video")],
)
def test_a_file_that_is_shorter_than_its_header_says_fails(tmp_path, suffix, codec):
    path = encode(tmp_path / f"a.{suffix}", codec)
    os.truncate(path, packet_extents(path)[35][0])
    with pytest.raises(VideoError, match=rf"a\.{suffix} is damaged.* shorter than its header says"):
        read_index(path)
    assert was_misread_by_format_1(path) or suffix != "mkv"


def test_a_download_that_reserved_its_space_and_stopped_fails(tmp_path):
    path = encode(tmp_path / "a.mkv", *H264)
    overwrite(path, path.stat().st_size // 2, bytes(path.stat().st_size - path.stat().st_size // 2))
    with pytest.raises(VideoError, match="ends in zeros"):
        read_index(path)


def test_a_file_that_is_mostly_garbage_fails_as_a_whole(tmp_path):
    path = encode(tmp_path / "a.mp4", *H264)
    for offset, size in packet_extents(path)[10:]:
        overwrite(path, offset, b"\xff" * size)
    with pytest.raises(VideoError, match="40 of its 50 packets are broken"):
        read_index(path)


def test_an_overlay_leaves_damaged_frames_out(tmp_path):
    path = encode(tmp_path / "a.mp4", *H264, count=52)
    spoil_picture(path, 17)
    write_overlay(read_index(path), [Caption(0, (60, 80, 70, 90), "")], tmp_path / "overlay.mp4")
    assert shown_numbers(plain_decode(tmp_path / "overlay.mp4")) == [*range(17), *range(26, 52)]
