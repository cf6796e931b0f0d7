import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from naopipe.annotations.errors import InputError
from naopipe.pipeline import ClipDataset
from naopipe.pipeline.extraction.stage import extraction
from naopipe.pipeline.jobs.plan import plan
from naopipe.pipeline.jobs.runner import run as run_plan
from naopipe.pipeline.store import writer as writing
from naopipe.pipeline.store.records import Record
from naopipe.pipeline.store.root import Product, Store
from naopipe.pipeline.store.summary import read_status
from tests.kitchen import VIDEO_IDS, after_each_pass


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "flipped": ("maps/c.*", flip_a_byte),
    "deleted": ("maps/c.*", lambda path: path.unlink()),
    "truncated": ("last_map/c.*", lambda path: path.write_bytes(path.read_bytes()[:-9])),
    "array gone": ("padded", shutil.rmtree),
    "array relabelled": ("maps/zarr.json", lambda path: path.write_text(path.read_text().replace("little", "big   "))),
    "rows swapped": ("zarr.json", lambda path: path.write_text(path.read_text().replace('["a", "b"]', '["b", "a"]'))),
}


@pytest.mark.parametrize("how", DAMAGE)
def test_damage_is_an_error_that_verify_finds_and_the_next_run_repairs(kitchen, how):
    run_plan(plan(kitchen.request(), extraction))
    good = [clip.maps for clip in ClipDataset(kitchen.store, "train")]
    pattern, spoil = DAMAGE[how]
    spoil(next(kitchen.store.glob(f"features/*/P01_01/{pattern}")))

    with pytest.raises(InputError, match=r"P01_01.* is damaged"):
        list(ClipDataset(kitchen.store, "train"))
    assert list(read_status(kitchen.store, verify=True)[0].damaged) == ["P01_01"]
    repair = plan(kitchen.request(), extraction)
    assert repair.pending == {"P01_01": ["features"]} and run_plan(repair).stored == VIDEO_IDS
    assert all(map(np.array_equal, good, (clip.maps for clip in ClipDataset(kitchen.store, "train"))))


def test_rows_that_span_several_shards_read_back(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_CHUNK_BYTES", 32)
    monkeypatch.setattr(writing, "_SHARD_BYTES", 100)
    product, rows = Product(Store(tmp_path), "features/key"), np.arange(92, dtype=np.float32).reshape(23, 4) // 40
    product.create({})
    with product.writer("video", len(rows)) as writer:
        for part in np.split(rows, [1, 9, 10]):
            writer.append({"values": part})
        assert product.entry("video") is None
        writer.publish(Record({}, [], {}, 1, 1, 1, 1, {}))
    assert np.array_equal(product.entry("video").read("values"), rows)
    assert len(product.entry("video").files) == 5


def test_an_interrupted_run_publishes_nothing_of_its_video_and_is_continued(kitchen, monkeypatch):
    def interrupt(video_id):
        if video_id != "P01_01":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        after_each_pass(patch, interrupt)
        run_plan(plan(kitchen.request(), extraction))
    (status,) = read_status(kitchen.store, verify=True)
    assert (status.stored, status.pending, status.damaged) == (["P01_01"], ["P01_02", "P02_01"], {})
    with pytest.raises(InputError, match="P01_02 is not extracted yet"):
        ClipDataset(kitchen.store, "train")
    assert run_plan(plan(kitchen.request(), extraction)).computed == ["P01_02", "P02_01"]


def test_two_runs_at_once_compute_each_video_once(kitchen, monkeypatch):
    computed = []
    after_each_pass(monkeypatch, computed.append)
    with ThreadPoolExecutor(2) as pool:
        summaries = list(pool.map(run_plan, [plan(kitchen.request(), extraction), plan(kitchen.request(), extraction)]))
    assert sorted(computed) == VIDEO_IDS
    assert [summary.stored for summary in summaries] == [VIDEO_IDS] * 2


@pytest.mark.parametrize(("attributes", "message"), [({}, "did not make"), ({"naopipe_format_version": 3}, "Upgrade")])
def test_a_foreign_or_newer_store_is_left_alone(kitchen, attributes, message):
    kitchen.store.mkdir()
    (kitchen.store / "zarr.json").write_text(json.dumps({"attributes": attributes}))
    with pytest.raises(InputError, match=message):
        plan(kitchen.request(), extraction)


def test_a_damaged_manifest_is_reported_and_written_again(kitchen):
    run_plan(plan(kitchen.request(), extraction))
    next(kitchen.store.glob("jobs/*/manifest.json")).write_text("{}")
    assert list(read_status(kitchen.store)[0].damaged) == ["manifest"]
    assert run_plan(plan(kitchen.request(preset="default"), extraction)).computed == []
    assert [summary.stored for summary in read_status(kitchen.store)] == [VIDEO_IDS]
