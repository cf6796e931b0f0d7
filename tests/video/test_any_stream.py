"""Containers, codecs and GOP shapes in seeded combinations, against a plain decode from start to end."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from naopipe.pipeline import read_frames
from naopipe.pipeline.video.decoding import Decoding, find_damaged_frames
from naopipe.pipeline.video.index import read_index
from tests.numbered import encode, in_decoding_order, plain_decode, remux, shown_numbers, x264

CONTAINERS = {
    "libx264": ["mp4", "mkv", "avi", "ts", "flv", "mpg", "nut", "asf", "h264"],
    "libx265": ["mp4", "mkv", "ts", "hevc"],
    "mpeg4": ["mp4", "mkv", "avi", "ts", "asf", "3gp"],
    "mpeg2video": ["mov", "mkv", "avi", "ts", "mpg", "vob", "mxf", "m2v"],
    "mpeg1video": ["mpg"],
    "libvpx": ["webm", "avi", "ivf"],
    "libvpx-vp9": ["webm", "mp4"],
    "libsvtav1": ["mp4", "mkv"],
    "wmv2": ["wmv", "avi"],
    "flv": ["flv"],
    "ffv1": ["mkv", "avi"],
    "mjpeg": ["avi", "mov"],
    "gif": ["gif"],
}
PIXEL_FORMATS = {"mjpeg": "yuvj420p", "gif": "rgb8"}


def encoder_options(codec, gop, b_frames, is_open, has_pyramid):
    if codec == "libx264":
        return x264(gop, b_frames, f"open-gop={int(is_open)}:b-pyramid={'normal' if has_pyramid else 'none'}")
    if codec == "libx265":
        shape = f"keyint={gop}:bframes={b_frames}:open-gop={int(is_open)}:b-pyramid={int(has_pyramid)}"
        return {"preset": "ultrafast", "x265-params": f"{shape}:b-adapt=0:scenecut=0:log-level=none:pools=none"}
    if codec.startswith("mpeg"):
        is_closed = not is_open and codec != "mpeg1video"
        return {"g": str(gop), "bf": str(b_frames), "sc_threshold": "1000000000"} | (
            {"flags": "+cgop"} if is_closed else {}
        )
    return {"g": str(gop)} | {"libsvtav1": {"preset": "12"}}.get(
        codec, {"deadline": "realtime"} if "vpx" in codec else {}
    )


@pytest.mark.parametrize(("codec", "suffix"), [(codec, each) for codec, all in CONTAINERS.items() for each in all])
@settings(max_examples=6)
@given(seed=st.integers(0, 2**32))
def test_any_frames_equal_those_of_a_plain_decode(tmp_path_factory, codec, suffix, seed):
    random = np.random.default_rng([seed, *f"{codec}{suffix}".encode()])
    count, gop, b_frames = random.integers(10, 60), random.choice([2, 5, 12, 250]), random.integers(5)
    options = encoder_options(codec, gop, b_frames, *random.random(2) < 0.6)
    path = tmp_path_factory.mktemp("stream") / f"video.{suffix}"
    encode(path, codec, options, count, pix_fmt=PIXEL_FORMATS.get(codec, "yuv420p"))
    if suffix == "mp4" and random.random() < 0.5:
        path = remux(path, path.with_stem("copy"), in_decoding_order)
    truth, index = plain_decode(path), read_index(path)

    assert shown_numbers(truth) == list(range(count))
    assert index.frame_seconds == pytest.approx(np.arange(count) / 25, abs=1e-6)
    assert index.duration_seconds == pytest.approx(count / 25)
    assert not len(find_damaged_frames(index, np.arange(count)))
    for picks in (np.arange(count), *(random.integers(count, size=size) for size in (1, 3, 9))):
        assert torch.equal(read_frames(path, picks / 25).pixels, truth[picks])
        for threads in (1, 6):
            frames = Decoding(threads=threads).frames(index, np.unique(picks))
            assert torch.equal(torch.stack(list(frames)).permute(0, 3, 1, 2), truth[np.unique(picks)])
