import dataclasses
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from naopipe.annotations.errors import InputError
from naopipe.pipeline import WindowDataset, read_frames
from naopipe.pipeline.config.settings import ClipSettings
from naopipe.pipeline.extraction.sampling import ends_before, sliding_ends
from naopipe.pipeline.extraction.stage import extraction
from naopipe.pipeline.jobs.plan import plan
from naopipe.pipeline.jobs.runner import run
from naopipe.pipeline.store.summary import read_status
from tests.kitchen import VIDEO_IDS
from tests.numbered import Numbered
from tests.pipeline.test_backbones import normalised
from tests.weights import kinetics_swin, save_timm


def slide(kitchen, videos=None, **sections):
    request = dataclasses.replace(kitchen.request(**sections), annotations=None, videos=videos or kitchen.videos)
    return run(plan(request, extraction))


@pytest.fixture
def tiny(kitchen):
    return {"backbone": f"hf:{save_timm('test_resnet', kitchen.root / 'resnet')}", "detector": "none"}


@given(st.integers(1, 400), st.integers(1, 40), st.integers(1, 40))
def test_windows_start_with_the_video_keep_their_stride_and_end_with_it(count, window, stride):
    ends = (sliding_ends(count / 30, ClipSettings(frames=window, frames_per_second=30), stride) * 30).round()
    assert (ends[0], ends[-1]) == (min(window, count) - 1, count - 1)
    assert (np.diff(ends)[:-1] == stride).all() and ((np.diff(ends) > 0) & (np.diff(ends) <= stride)).all()


@given(st.lists(st.integers(0, 3000), max_size=9))
def test_windows_before_actions_are_those_within_six_seconds_of_a_cutoff(hundredths):
    ends = (ends_before([each / 100 for each in hundredths], 6, 0.2)[0] * 100).round().tolist()
    assert ends == [end for end in range(0, 3001, 20) if any(0 <= each - end <= 600 for each in hundredths)]


@pytest.mark.parametrize("crop", ["none", "centre"])
@torch.inference_mode()
def test_pooled_windows_equal_torchvisions_whole_swin(kitchen, crop):
    video = kitchen.video("P01_01")
    slide(kitchen, video, clip={"frames_per_second": 30}, windows={"stride": 100, "crop": crop})
    rows = WindowDataset(kitchen.store).read("P01_01")
    assert (rows["frame_seconds"][:, [0, -1]] * 30).round().tolist() == [[0, 3], [100, 103], [146, 149]]
    assert rows["class_scores"].nonzero()[:, 1].tolist() == [3, 103, 149] == rows["classes"][:, 0].tolist()

    if crop == "centre":
        large = functional.interpolate(
            read_frames(video, rows["frame_seconds"][1]).pixels.float(), (256, 307), mode="bilinear"
        )
        pixels = large[..., 16:240, 42:266]
    else:
        pixels = read_frames(video, rows["frame_seconds"][1], size=(224, 224)).pixels
    model = kinetics_swin()
    model.head = torch.nn.Identity()
    assert torch.allclose(rows["pooled"][1], model(normalised(pixels).transpose(0, 1)[None])[0], atol=1e-4)


def test_an_image_models_window_is_made_of_its_steps_last_frames(kitchen, tiny):
    sampling = {"clip": {"frames": 1}, "windows": {"stride": 1, "pooled": False}, "extraction": tiny}
    frames = WindowDataset(kitchen.store, slide(kitchen, **sampling).name)
    windows = WindowDataset(kitchen.store, slide(kitchen, windows={"pooled": False}, extraction=tiny).name)
    assert (len(frames), len(windows), windows.locate(-1)) == (60, 27, ("P02_01", 8))
    assert torch.allclose(windows[1]["maps"], torch.cat([frames[3]["maps"], frames[5]["maps"]]), atol=1e-2)


def test_any_files_are_taken_a_bad_one_fails_alone_and_later_folders_add_up(kitchen, tiny):
    folder = kitchen.root / "mes vidéos"
    for name in ("jour 1/GX01.mp4", "jour 2/GX01.mp4", "été.MOV"):
        Numbered(count=9).write(folder / name)
    (folder / "broken.mp4").write_text("not a video")
    (folder / "._été.MOV").write_text("a Mac's side file")
    summary = slide(kitchen, folder, extraction=tiny)
    assert (summary.stored, list(summary.failed)) == (["jour 1-GX01.mp4", "jour 2-GX01.mp4", "été"], ["broken"])
    assert WindowDataset(kitchen.store).read("été")["padded"].tolist() == [[True, True, False, False]]

    shutil.rmtree(folder)
    assert slide(kitchen, extraction=tiny).computed == VIDEO_IDS and not slide(kitchen, extraction=tiny).computed
    (status,) = read_status(kitchen.store, verify=True)
    assert len(status.stored) == 6 and not status.failed


def test_with_annotations_windows_cover_the_seconds_before_each_action(kitchen, tiny):
    run(plan(kitchen.request(extraction=tiny, windows={"stride": 2, "span_seconds": 1}), extraction))
    assert WindowDataset(kitchen.store).read("P01_01")["frame_seconds"][:, -1].tolist() == pytest.approx([0, 3, 3.5])


@pytest.mark.parametrize(
    ("sections", "message"),
    [({"clip": {"frames": 20}}, "cannot take 20 frames"), ({"extraction": {"views": 2}}, "Views are of annotated")],
)
def test_windows_that_cannot_be_made_are_refused(kitchen, sections, message):
    with pytest.raises(InputError, match=message):
        slide(kitchen, **sections)
    assert not kitchen.store.exists()
