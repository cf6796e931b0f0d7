"""Streams whose timestamps, or first stream, are not what a player goes by."""

from fractions import Fraction

import av
import numpy as np
import pytest
import torch

from naopipe.annotations.errors import VideoError
from naopipe.pipeline import read_frames
from naopipe.pipeline.video import display_order, nvdec_reader, packets
from naopipe.pipeline.video.decoding import Decoding
from naopipe.pipeline.video.earlier_reader import was_misread_by_format_1
from naopipe.pipeline.video.index import read_index
from tests.numbered import KINDS, encode, ffmpeg, in_decoding_order, plain_decode, remux, shown_numbers, x264

MPEG = {"g": "12", "bf": "2"}


def numbers_at(path, ticks):
    """The frames' numbers at these twenty-fifths of a second, which must be the same asked together and alone."""
    together = read_frames(path, np.divide(ticks, 25)).pixels
    for tick, pixels in zip(ticks, together, strict=True):
        assert torch.equal(read_frames(path, [tick / 25]).pixels[0], pixels)
    return shown_numbers(together)


def join(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_a_copy_of_an_avis_stream_is_read_in_display_order(tmp_path, suffix):
    copy = remux(encode(tmp_path / "a.mp4", options=x264()), tmp_path / f"copy.{suffix}", in_decoding_order)
    assert numbers_at(copy, range(50)) == list(range(50)) and was_misread_by_format_1(copy)


@pytest.mark.parametrize("suffix", ["avi", "mp4", "mkv"])
@pytest.mark.parametrize(("gop", "b_frames"), [(250, 2), (10, 1), (11, 3)])
def test_packed_b_frames_come_as_ffmpeg_gives_them(tmp_path, suffix, gop, b_frames):
    source = encode(tmp_path / "source.mp4")
    path = ffmpeg("-i", source, "-c:v", "libxvid", "-q:v", 3, "-g", gop, "-bf", b_frames, tmp_path / "packed.avi")
    if suffix != "avi":
        path = ffmpeg("-fflags", "+genpts", "-i", path, "-c", "copy", path.with_suffix(f".{suffix}"))
    truth, seconds = plain_decode(path), read_index(path).frame_seconds
    assert numbers_at(path, seconds * 25) == shown_numbers(truth) == sorted(set(shown_numbers(truth)))
    assert torch.equal(read_frames(path, seconds).pixels, truth)
    with av.open(
        path.with_suffix(".avi")
    ) as container:  # a player shows a frame at the time of the packet that frees it
        due = np.array([frame.dts for frame in container.decode(video=0) if frame.dts is not None])
    assert seconds[: len(due)] == pytest.approx((due - due[0]) / 25)


@pytest.mark.parametrize(
    ("codec", "options"), [("libx264", x264(12, 0)), ("libx264", x264()), ("mpeg4", {}), ("mpeg4", MPEG)]
)
def test_a_frame_stays_on_screen_through_an_avis_dropped_frames(tmp_path, codec, options):
    ticks = [tick for tick in range(60) if tick not in (9, 10, 11, 30, 41)]
    path = encode(tmp_path / "a.avi", codec, options, len(ticks), ticks=ticks)
    assert numbers_at(path, range(60)) == (np.searchsorted(ticks, range(60), side="right") - 1).tolist()


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_an_interlaced_transport_stream_gives_whole_frames(tmp_path, codec):
    options = (x264(extra="tff=1") if codec == "libx264" else MPEG) | {"flags": "+ildct+ilme"}
    path = encode(tmp_path / "a.MTS", codec, options, format="mpegts")
    assert numbers_at(path, range(50)) == list(range(50))


@pytest.mark.parametrize("second_start", [0, 40, 5000])
@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [("a.ts", "libx264", x264()), ("a.ts", "libx264", x264(12, 0)), ("a.mpg", "mpeg2video", MPEG)],
)
def test_joined_recordings_follow_each_other(tmp_path, name, codec, options, second_start):
    first = encode(tmp_path / name, codec, options)
    second = encode(tmp_path / f"b{name}", codec, options, first=50, ticks=range(second_start, second_start + 50))
    path = join(tmp_path / f"joined{name}", first, second)
    assert numbers_at(path, range(100)) == list(range(100)) and read_index(path).duration_seconds == pytest.approx(4)


@pytest.mark.parametrize("number", [20, 24])
@pytest.mark.parametrize(("codec", "options"), [("libvpx", {"g": "12"}), ("libx264", x264(12, 0)), ("libx264", x264())])
def test_a_repeated_timestamp_moves_no_other_frame(tmp_path, codec, options, number):
    def repeat(packets):
        next(each for each in packets if each.pts == 40 * number).pts -= 40
        for place, packet in enumerate(packets):
            packet.dts = 40 * (place - 3)
        return packets

    path = remux(encode(tmp_path / "a.mkv", codec, options), tmp_path / "b.mkv", repeat)
    assert numbers_at(path, range(50)) == list(range(50)) and not was_misread_by_format_1(path)


def test_a_transport_stream_that_starts_inside_a_gop_starts_at_its_first_keyframe(tmp_path):
    path = remux(encode(tmp_path / "a.ts", options=x264()), tmp_path / "b.ts", lambda packets: packets[5:])
    assert numbers_at(path, range(38)) == list(range(12, 50))


def test_a_cut_stream_with_intra_refresh_starts_where_a_plain_decode_does(tmp_path):
    whole = encode(tmp_path / "a.ts", options=x264(12, 0, "intra-refresh=1:ref=1"), count=90)
    path = remux(whole, tmp_path / "b.ts", lambda packets: packets[5:])
    assert torch.equal(read_frames(path, read_index(path).frame_seconds).pixels, plain_decode(path))


@pytest.mark.parametrize("codec", ["msmpeg4v3", "mpeg4", "libvpx", "libx264"])
def test_an_avi_without_an_index_is_not_entered_between_keyframes(tmp_path, codec):
    path = encode(tmp_path / "a.avi", codec, {"g": "12"}, count=150)
    data = path.read_bytes().partition(b"idx1")[0]
    path.write_bytes(data[:4] + bytes(4) + data[8:])  # as a recording that was never closed
    picks = np.array([5, 70, 149])
    assert torch.equal(read_frames(path, picks / 25).pixels, plain_decode(path)[picks])


def test_a_palette_holds_for_the_frames_after_it(tmp_path):
    path = ffmpeg("-i", encode(tmp_path / "a.mp4"), "-c:v", "rawvideo", "-pix_fmt", "pal8", tmp_path / "a.avi")
    assert torch.equal(read_frames(path, [1]).pixels[0], plain_decode(path)[25])


def test_vp8s_invisible_pictures_are_not_frames(tmp_path):
    source = ("-i", encode(tmp_path / "source.mp4"), "-c:v", "libvpx", "-auto-alt-ref", 1, "-lag-in-frames", 16)
    for number in (1, 2):
        path = ffmpeg(*source, "-pass", number, "-passlogfile", tmp_path / "log", tmp_path / "a.webm")
    assert numbers_at(path, range(50)) == list(range(50)) and len(read_index(path).packet_pts) > 50


def test_a_file_that_cannot_be_sought_in_is_read_once_from_its_start(tmp_path, monkeypatch):
    path = encode(tmp_path / "a.mp4", options=x264(6, 2, "open-gop=1"), count=120)
    index, opened, open_video = read_index(path), [], packets.open_video
    monkeypatch.setattr(packets.PacketReader, "_seek_container", lambda *_: False)
    monkeypatch.setattr(packets, "open_video", lambda *arguments: opened.append(1) or open_video(*arguments))
    frames = torch.stack(list(Decoding(threads=1).frames(index, np.arange(120)))).permute(0, 3, 1, 2)
    assert shown_numbers(frames) == list(range(120)) and len(opened) <= 5


@pytest.mark.parametrize("name", KINDS)
def test_ordinary_videos_are_indexed_without_decoding_and_were_read_rightly_before(tmp_path, name, monkeypatch):
    monkeypatch.setattr(display_order, "_decode_all", None)
    path = KINDS[name].write(tmp_path / f"a{KINDS[name].suffix}")
    assert read_index(path).irregularity is None and not was_misread_by_format_1(path)


@pytest.mark.parametrize("suffix", ["mkv", "mov"])
@pytest.mark.parametrize(("count", "side"), [(1, 32), (1, 320), (50, 32)])
def test_a_still_or_a_thumbnail_stream_is_not_the_video(tmp_path, suffix, count, side):
    extra = encode(tmp_path / "extra.mov", "mjpeg", count=count, size=(side, side), first=900, pix_fmt="yuvj420p")
    video = encode(tmp_path / "video.mov", options=x264())
    for name, sources in {"first": (extra, video), "second": (video, extra)}.items():
        path = tmp_path / f"{name}.{suffix}"
        with av.open(sources[0]) as one, av.open(sources[1]) as other, av.open(path, "w") as target:
            streams = [target.add_stream_from_template(each.streams.video[0]) for each in (one, other)]
            for source, stream in zip((one, other), streams, strict=True):
                for packet in filter(lambda each: each.size, source.demux()):
                    packet.stream = stream
                    target.mux(packet)
        assert numbers_at(path, [0, 7, 49]) == [0, 7, 49] and was_misread_by_format_1(path) == (name == "first")


def test_the_other_decoders_refuse_what_only_pyav_reads_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(nvdec_reader, "is_available", lambda _: True)
    plain = encode(tmp_path / "a.mp4", options=x264(), size=(160, 192))
    assert nvdec_reader.obstacle(read_index(plain), torch.device("cuda")) is None
    hdr = encode(tmp_path / "hdr.mp4", options=x264(), size=(160, 192), color_trc=18, colorspace=1)
    for path in (remux(plain, tmp_path / "b.mp4", in_decoding_order), remux(plain, tmp_path / "a.ts"), hdr):
        assert "not used for this video" in nvdec_reader.obstacle(read_index(path), torch.device("cuda"))
        with pytest.raises(VideoError, match="Use the decoder auto or pyav"):
            read_frames(path, [0], decoder="decord")


@pytest.mark.parametrize("suffix", ["h264", "avi", "mpg"])
def test_a_stream_without_display_times_keeps_its_rate(tmp_path, suffix):
    path = encode(tmp_path / f"a.{suffix}", options=x264(), rate=Fraction(30000, 1001))
    assert read_index(path).frame_seconds == pytest.approx(np.arange(50) * 1001 / 30000, abs=1e-4)


@pytest.mark.parametrize("whole_file_bytes", [0, 2**28])
def test_disorder_that_starts_late_in_a_file_is_known_to_have_been_misread(tmp_path, monkeypatch, whole_file_bytes):
    monkeypatch.setattr("naopipe.pipeline.video.earlier_reader._WHOLE_FILE_BYTES", whole_file_bytes)

    def disorder_the_end(packets):
        for packet in packets[240:]:
            packet.pts = packet.dts + packets[0].pts - packets[0].dts
        return packets

    sound = encode(tmp_path / "sound.mp4", options=x264(), count=300)
    assert was_misread_by_format_1(remux(sound, tmp_path / "late.mp4", disorder_the_end))
    monkeypatch.setattr("naopipe.pipeline.video.earlier_reader.read_index", read_index if whole_file_bytes else None)
    assert not was_misread_by_format_1(sound)
