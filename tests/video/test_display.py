"""Pixel aspect and HDR: frames as a player shows them."""

from fractions import Fraction

import av
import numpy as np
import pytest

from naopipe.pipeline import read_frames
from naopipe.pipeline.video.earlier_reader import has_square_pixels, was_misread_by_format_1
from naopipe.pipeline.video.index import read_index
from naopipe.pipeline.video.overlay import Caption, write_overlay
from naopipe.pipeline.video.picture import HLG, PQ, Picture
from naopipe.pipeline.video.tone_mapping import tone_map
from tests.numbered import encode, ffmpeg, plain_decode, shown_numbers


@pytest.mark.parametrize("rotation", [0, 90])
def test_pixel_aspect_changes_the_display_size_and_not_the_frames(tmp_path, rotation):
    stored, path = encode(tmp_path / "a.mp4", count=5, sample_aspect_ratio=Fraction(3, 2)), tmp_path / "b.mp4"
    with av.open(stored) as source, av.open(path, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        stream.set_display_rotation(rotation)
        for packet in filter(lambda each: each.size, source.demux()):
            packet.stream = stream
            target.mux(packet)
    index, upright = read_index(path), slice(None, None, -1 if rotation else 1)
    assert (index.size, index.display_size) == ((96, 128)[upright], (96, 192)[upright])
    assert read_frames(path, [0]).size == index.size
    assert not has_square_pixels(path) and not was_misread_by_format_1(path)

    write_overlay(index, [Caption(0, (1, 1, 9, 9), "cup")], tmp_path / "overlay.mp4")
    height, width = read_index(tmp_path / "overlay.mp4").display_size
    assert width / height == pytest.approx(0.5 if rotation else 2, rel=0.01)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_an_aspect_that_only_the_container_states_counts(tmp_path, suffix):
    square = encode(tmp_path / "a.mp4", count=5)
    path = ffmpeg("-i", square, "-c", "copy", "-aspect", "2:1", tmp_path / f"b.{suffix}")
    assert read_index(path).display_size == (96, 192) and has_square_pixels(square) and not has_square_pixels(path)


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_an_hdr_copy_looks_as_its_sdr_twin_does(tmp_path, transfer):
    twin = encode(tmp_path / "sdr.mkv", "ffv1", count=3, pix_fmt="yuv444p")
    to_hdr = (
        "setparams=range=tv:color_primaries=bt709:color_trc=bt709:colorspace=smpte170m,"
        f"zscale=p=2020:t={transfer}:m=2020_ncl:r=tv:npl=203,format=yuv444p10le"
    )
    tags = ("-color_trc", transfer, "-color_primaries", "bt2020", "-colorspace", "bt2020nc")
    path = ffmpeg("-i", twin, "-vf", to_hdr, *tags, "-c:v", "libx265", "-x265-params", "lossless=1", tmp_path / "a.mp4")
    truth, pixels = plain_decode(twin).float(), read_frames(path, np.arange(3) / 25).pixels
    assert (pixels - truth).abs().mean() < 1.5 and (plain_decode(path) - truth).abs().mean() > 15
    assert was_misread_by_format_1(path)


@pytest.mark.parametrize(("transfer", "white"), [(PQ, 0.58), (HLG, 0.75)])
def test_reference_white_is_white_unless_highlights_need_the_room(transfer, white):
    """The two levels are those that ITU-R BT.2408 gives."""
    for top in (white, 1):
        signal = np.linspace(0, 65535 * top, 400).astype(np.uint16)[None, :, None].repeat(3, 2)
        (greys,) = tone_map(signal, Picture(1, 400, "", transfer=transfer)).astype(int)
        assert np.ptp(greys, axis=1).max() <= 1 and (np.diff(greys[:, 1]) >= 0).all()
        assert greys[0, 1] == 0 and greys[-1, 1] >= 254 and (greys[:, 1] >= 254).mean() < 0.1
    assert 185 < greys[round(400 * white), 1] < 215


def test_a_phones_hlg_clip_has_zimgs_shadows_and_keeps_its_sky(real_data, tmp_path):
    path = real_data / "camera" / "dolbyVision-hdr.MOV"
    to_sdr = "zscale=t=linear:npl=203,format=gbrpf32le,zscale=p=709,zscale=t=709:r=pc,format=gbrp"
    clipped = plain_decode(ffmpeg("-i", path, "-vf", to_sdr, "-frames:v", 1, tmp_path / "a.png"))[0].float()
    pixels = read_frames(path, [0]).pixels[0].float()
    assert (pixels - clipped)[:, clipped.amax(0) < 110].abs().mean() < 2
    assert (clipped.amax(0) == 255).float().mean() > 0.4 and (pixels.amax(0) == 255).float().mean() < 0.05


def test_a_rare_transfer_function_is_read_as_it_is(tmp_path):
    assert shown_numbers(read_frames(encode(tmp_path / "a.mp4", count=9, color_trc=9), [0.2]).pixels) == [5]
