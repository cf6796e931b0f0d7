import itertools
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from naopipe.annotations.errors import VideoError
from naopipe.pipeline.config.settings import ClipSettings
from naopipe.pipeline.extraction.sampling import clip_frames
from naopipe.pipeline.video import pyav_reader
from naopipe.pipeline.video.decoding import Decoding
from naopipe.pipeline.video.index import VideoIndex, read_index
from naopipe.pipeline.video.plan import plan_segments
from naopipe.pipeline.video.prefetching import Prefetcher
from tests.numbered import Numbered


@st.composite
def streams(draw):
    """An index of anchors (I or P) with B-frames between them, and the packets that each packet refers to."""
    groups = draw(st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=1, max_size=20))
    pts, keyframes, refers_to, anchor = [0], [0], [[]], 0
    for b_frames, is_key in groups:
        shown, before, anchor = pts[anchor], anchor, len(pts)
        keyframes += [anchor] * is_key
        pts += [shown + b_frames + 1, *range(shown + 1, shown + b_frames + 1)]
        refers_to += [[] if is_key else [before], *[[before, anchor]] * b_frames]
    steps = draw(st.lists(st.floats(0.01, 0.5), min_size=len(pts), max_size=len(pts)))
    *seconds, duration = itertools.accumulate(steps, initial=0)
    disposable = np.array([len(references) == 2 for references in refers_to])
    arrays = (np.array(pts), disposable, np.array(keyframes), False, np.argsort(pts), np.array(seconds))
    return VideoIndex(Path("a.mp4"), "h264", None, *arrays, duration), refers_to


@given(streams(), st.data())
def test_each_segment_holds_what_its_frames_depend_on_and_no_other_disposable_packet(stream, data):
    index, refers_to = stream
    wanted = np.array(sorted(data.draw(st.sets(st.integers(0, len(refers_to) - 1), min_size=1))))
    segments = plan_segments(index, wanted)
    assert np.concatenate([segment.frame_indices for segment in segments]).tolist() == wanted.tolist()
    for segment in segments:
        own, decoded = set(index.frame_positions[segment.frame_indices]), set(segment.positions)
        assert segment.positions[0] in index.keyframes and segment.positions[-1] in own and own <= decoded
        assert all(set(refers_to[position]) <= decoded for position in decoded)
        assert not index.disposable[list(decoded - own)].any()


@given(streams(), st.floats(0, 0.999), st.sampled_from([1.0, 4.0, 30.0]))
def test_a_clip_shows_what_is_on_screen_and_nothing_past_its_cutoff(stream, share, rate):
    index, _ = stream
    cutoff = share * index.duration_seconds
    (frames,), (padding,) = clip_frames(index, [cutoff], ClipSettings(frames_per_second=rate))
    for back, seconds, padded in zip(range(15, -1, -1), index.frame_seconds[frames], padding, strict=True):
        time = cutoff - back / rate + 1e-6
        assert seconds == max((shown for shown in index.frame_seconds if shown <= time), default=0)
        assert padded == (time < 0)


def test_a_prefetcher_stops_at_its_depth_when_its_consumer_sleeps():
    made = []
    prefetcher = Prefetcher((made.append(number) or number for number in itertools.count()), depth=3)
    assert prefetcher.take(5) == 0
    time.sleep(0.2)
    assert len(made) <= 5  # the one taken, three ready and one in hand
    prefetcher.close()


def test_a_decoder_that_hangs_fails_by_name_within_the_deadline(tmp_path, monkeypatch):
    index, released = read_index(Numbered(count=10).write(tmp_path / "hangs.mp4")), threading.Event()
    monkeypatch.setattr(pyav_reader, "read_segments", lambda *_: (released.wait() for _ in ([0])))
    with pytest.raises(VideoError, match=r"hangs\.mp4: pyav gave no frame for 0.1 s"):
        list(Decoding("pyav", deadline_seconds=0.1).frames(index, np.array([3])))
    released.set()
