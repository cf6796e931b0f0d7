"""Each fault ends in the store of an undisturbed run, or in a failure with a name."""

import os
import shutil
import subprocess
import threading
import time
from pathlib import Path

import av
import numpy as np
import pytest

from naopipe.pipeline.jobs import arrivals
from naopipe.pipeline.jobs.runner import run as run_plan
from naopipe.pipeline.store.summary import read_status
from naopipe.pipeline.video import crash_check, decord_reader, index, pyav_reader
from tests.kitchen import after_each_pass, snapshot
from tests.numbered import Numbered
from tests.setting import CURATE, EXTRACT, assert_same
from tests.weights import save_timm


def write_audio(path):
    with av.open(path, "w", "mp4") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])


def assert_fails_alone(result, message):
    assert result.returncode == 1 and "2 stored, 1 failed" in result.stdout
    assert message in result.stdout.partition("failed P01_02: ")[2]


BAD_VIDEOS = {
    "truncated": (lambda path: os.truncate(path, path.stat().st_size // 2), "P01_02.MP4 is damaged"),
    "empty": (lambda path: os.truncate(path, 0), "P01_02.MP4 is damaged"),
    "audio only": (write_audio, "it has no video stream"),
    "shorter than listed": (Numbered(count=90).write, "lasts 3.0 s, not the listed 5.0 s"),
}


@pytest.mark.parametrize("how", BAD_VIDEOS)
def test_a_bad_video_fails_by_name_until_it_is_replaced(naopipe, setting, original, how):
    spoil, message = BAD_VIDEOS[how]
    (setting.kitchen.annotations / "EPIC_100_video_info.csv").write_text("video_id,duration\nP01_02,5.02\n")
    spoil(setting.kitchen.video("P01_02"))
    assert_fails_alone(naopipe(*setting.call(EXTRACT, "--inline")), message)
    shutil.copy(original.kitchen.video("P01_02"), setting.kitchen.video("P01_02"))
    assert naopipe(*setting.call(EXTRACT, "--inline")).returncode == 0
    assert_same(setting.store, original.store, EXTRACT)


def test_a_video_that_is_replaced_while_it_is_read_or_afterwards_is_done_again(naopipe, setting, original, monkeypatch):
    path = setting.kitchen.video("P01_02")

    def replace_meanwhile(video_id):
        if video_id == "P01_02":
            Numbered(count=150, rate=25).write(path)

    with monkeypatch.context() as patch:
        after_each_pass(patch, replace_meanwhile)
        assert_fails_alone(naopipe(*setting.call(EXTRACT, "--inline")), "changed while it was read")
    assert run_plan(setting.jobs()[1]).computed == ["P01_02"]
    shutil.copy(original.kitchen.video("P01_02"), path)
    assert run_plan(setting.jobs()[1]).computed == ["P01_02"]
    assert_same(setting.store, original.store, EXTRACT)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "name", "message"), [(pyav_reader, "read_segments", "gave no frame"), (index, "scan", "was not indexed")]
)
def test_a_decoder_that_hangs_fails_its_video_at_the_deadline(naopipe, setting, monkeypatch, module, name, message):
    released = threading.Event()
    monkeypatch.setattr(module, name, lambda *_: released.wait())
    result = naopipe(*setting.call(EXTRACT, "--inline", "--split", "validation", compute={"deadline_seconds": 1}))
    released.set()
    assert result.returncode == 1 and "failed P02_01" in result.stdout and "deadline_seconds" in result.stdout
    assert message in result.stdout or "was not indexed" in result.stdout  # as on a machine that is very busy


def test_a_decoder_process_that_crashes_fails_its_video(naopipe, setting, monkeypatch):
    (script := setting.root / "crash.py").write_text("import os; input(); os.abort()")
    monkeypatch.setattr(decord_reader, "_WORKER", script)
    monkeypatch.setattr(decord_reader, "_idle_workers", [])
    monkeypatch.setattr(decord_reader, "obstacle", lambda _: None)
    result = naopipe(*setting.call(EXTRACT, "--inline", "--split", "validation", "--decoder", "decord"))
    assert result.returncode == 1 and "P02_01.MP4: decord crashed" in result.stdout

    monkeypatch.setattr(index, "_LARGE_FILE_BYTES", 0)
    monkeypatch.setattr(index, "_SCAN_SCRIPT", "import os; os.abort()")
    result = naopipe(*setting.call(EXTRACT, "--inline", "--split", "validation"))
    assert result.returncode == 1 and "crashed or stalled on it (Aborted)" in result.stdout


def test_a_sound_video_passes_its_trial(setting):
    assert crash_check.try_decoding(setting.kitchen.video("P01_01"), 120) is None


def test_a_video_of_too_many_frames_is_refused(setting, monkeypatch):
    monkeypatch.setattr(index, "MAX_FRAMES", 149)
    with pytest.raises(ValueError, match="has over 149 frames"):
        index.read_index(setting.kitchen.video("P01_01"))


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[::-1])])
def test_verify_names_a_lost_or_altered_chunk_and_the_next_run_repairs_it(naopipe, setting, original, spoil):
    shutil.copytree(original.store, setting.store)
    spoil(next(setting.store.glob("curation/*/P01_02/boxes_xyxy/c.*")))
    result = naopipe("status", "--store", setting.store, "--verify")
    assert result.returncode == 1 and "damaged P01_02" in result.stdout and "boxes_xyxy/c.0" in result.stdout
    assert naopipe(*setting.call(CURATE, "--inline")).stderr == "P01_02 stored, 0 to go\n"
    assert_same(setting.store, original.store)


@pytest.mark.parametrize("change", ["weights", "sampling"])
def test_changed_weights_or_sampling_give_what_a_fresh_store_gets(naopipe, setting, original, change):
    shutil.copytree(original.store, setting.store)
    changes = {
        "weights": lambda: {"extraction": {"backbone": f"hf:{save_timm('test_byobnet', setting.root / 'other')}"}},
        "sampling": lambda: {"clip": {"frames_per_second": 2}},
    }[change]()
    for store in (setting.store, fresh := setting.root / "fresh"):
        assert naopipe(*setting.call(EXTRACT, "--inline", store=store, **changes)).returncode == 0
    (new,), (old,) = read_status(fresh), read_status(original.store)[1:]
    assert new.name != old.name
    assert_same(setting.store, fresh, new.name)
    assert_same(setting.store, original.store, old.name)


def test_no_command_touches_a_store_of_a_newer_format(naopipe, setting, original):
    shutil.copytree(original.store, setting.store)
    root = setting.store / "zarr.json"
    root.write_text(root.read_text().replace('version": 2', 'version": 3'))
    before = snapshot(setting.store)
    lookers = ([command, "--store", setting.store] for command in ("status", "prune"))
    for call in (*map(setting.call, (CURATE, EXTRACT, "train")), *lookers):
        result = naopipe(*call)
        assert result.returncode == 2 and "has format 3; this release reads 2. Upgrade" in result.stderr
    assert snapshot(setting.store) == before


@pytest.fixture
def disk(tmp_path):
    """A small file system of this test's own, and a function that remounts it. Root is bound by it as anyone is."""
    script = (
        'mount -t tmpfs -o size=8m tmpfs "$0" && while echo && read new; do mount -o "remount,$new" tmpfs "$0"; done'
    )
    (point := tmp_path / "disk").mkdir()
    if not shutil.which("unshare"):
        pytest.skip("there is no unshare to mount a file system with")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["unshare", "--map-root-user", "--mount", "sh", "-c", script, point], **pipes) as owner:
        if not owner.stdout.readline():
            pytest.skip("this user may not mount a file system")

        def remount(options):
            print(options, file=owner.stdin, flush=True)
            owner.stdout.readline()

        yield Path(f"/proc/{owner.pid}/root{point}"), remount


@pytest.mark.parametrize("command", [CURATE, EXTRACT])
def test_a_disk_that_fills_up_is_named_and_loses_nothing(naopipe, setting, original, disk, monkeypatch, command):
    store, filler = disk[0] / "store", disk[0] / "filler"

    def fill_up(video_id):
        if video_id == "P01_02":
            with pytest.raises(OSError, match="No space"):
                filler.write_bytes(bytes(2**23))

    with monkeypatch.context() as patch:
        after_each_pass(patch, fill_up)
        result = naopipe(*setting.call(command, "--inline", store=store))
    assert result.returncode == 1 and "No space left on device" in result.stdout + result.stderr
    assert "P01_02 failed" in result.stderr and read_status(store, verify=True)[0].stored == ["P01_01"]
    fill_up("P01_02")  # the failed videos have given their room back
    assert "Make room" in naopipe(*setting.call(command, "--inline", store=store)).stderr
    filler.unlink()
    assert naopipe(*setting.call(command, "--inline", store=store)).returncode == 0
    assert_same(store, original.store, command)


@pytest.mark.slow
def test_a_disk_that_is_full_when_training_saves_is_named(naopipe, setting, disk):
    for job in setting.jobs(**setting.swin):
        run_plan(job)
    disk[1]("size=64k")
    call = setting.call("train", "--inline", "--epochs", 1, "--run", disk[0] / "run")
    result = naopipe(*call)
    assert result.returncode == 1 and "No space left on device" in result.stderr
    disk[1]("size=16m")
    assert naopipe(*call).returncode == 0


def test_a_read_only_store_can_be_used_and_refuses_new_work(naopipe, setting, original, disk):
    store = disk[0] / "store"
    for command in (CURATE, EXTRACT):
        naopipe(*setting.call(command, "--inline", store=store))
    for job in store.glob("jobs/*"):
        (job / "unfinished").mkdir(exist_ok=True)  # as after any failure
    disk[1]("ro")
    for command in (CURATE, EXTRACT):
        assert "Nothing to do" in naopipe(*setting.call(command, store=store)).stdout
    assert naopipe("status", "--store", store, "--verify").returncode == 0
    for call in (setting.call(EXTRACT, "--gap", 2, store=store), ["prune", "--store", store]):
        result = naopipe(*call)
        assert result.returncode == 2 and f"{store} is read-only" in result.stderr
    result = naopipe(*setting.call(CURATE, store=store, curation={"noun_threshold": 0.5}))  # new labels, and no video
    assert result.returncode == 1 and "Read-only file system" in result.stderr
    assert_same(store, original.store)


def test_a_video_that_is_being_copied_waits_for_the_next_run(setting, original, monkeypatch):
    path = setting.kitchen.video("P01_02")
    whole = path.read_bytes()
    path.write_bytes(whole[:100])
    with monkeypatch.context() as patch:
        patch.setattr(arrivals.time, "sleep", lambda _: path.write_bytes(whole[: path.stat().st_size + 100]))
        jobs = setting.jobs(settle_seconds=30)
    for job in jobs:
        summary = run_plan(job)
        assert (job.inputs.arriving, summary.computed, summary.failed) == (["P01_02"], ["P01_01", "P02_01"], {})
    path.write_bytes(whole)
    assert [run_plan(job).computed for job in setting.jobs(settle_seconds=0.01)] == [["P01_02"]] * 2
    assert_same(setting.store, original.store)


def test_files_that_have_long_been_quiet_cost_no_wait(setting, monkeypatch):
    waits, later = [], time.time() + 31
    with monkeypatch.context() as patch:
        patch.setattr(arrivals.time, "sleep", waits.append)
        patch.setattr(arrivals.time, "time", lambda: later)
        arriving = arrivals.still_arriving([setting.kitchen.video("P01_01")], 30)
    assert (arriving, waits) == (set(), [0])


@pytest.mark.parametrize(
    ("options", "changes", "message"),
    [
        ([], {"training": {"epoch": 3}}, "[training] epoch = 3. No such setting; choose from epochs"),
        ([], {"slurm": {"partition": "gpu"}}, "[slurm] partition = 'gpu'. No such setting; choose from queue"),
        ([], {"clusters": {"workers": 2}}, "'clusters' is not a section"),
        (["--workers", 0], {}, "[cluster] workers = 0"),
        (["--workers", 2, "--inline"], {}, "--inline runs without Dask"),
    ],
)
def test_a_misspelt_setting_of_any_step_stops_this_one(naopipe, setting, options, changes, message):
    result = naopipe(*setting.call(EXTRACT, *options, **changes))
    assert result.returncode == 2 and message in result.stderr and not setting.store.exists()


@pytest.mark.parametrize("name", ["zarr.json", "x" * 201])
def test_a_file_whose_name_would_break_the_store_is_refused(naopipe, setting, name):
    video = setting.kitchen.video("P01_01").rename(setting.root / f"{name}.mp4")
    result = naopipe("extract-features", "--videos", video, "--store", setting.store)
    assert result.returncode == 2 and "cannot name a video" in result.stderr and not setting.store.exists()
