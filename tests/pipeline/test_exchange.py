import dataclasses
import json

import h5py
import numpy as np
import pytest

from naopipe.annotations import nao
from naopipe.annotations.errors import InputError
from naopipe.pipeline import WindowDataset
from naopipe.pipeline.exchange import hdf5, rulstm
from naopipe.pipeline.exchange.exporting import export_boxes, export_features
from naopipe.pipeline.exchange.importing import import_features
from naopipe.pipeline.extraction.stage import extraction
from naopipe.pipeline.jobs.plan import plan
from naopipe.pipeline.jobs.runner import run
from naopipe.pipeline.store.summary import read_status
from tests.kitchen import snapshot
from tests.rows import write_hdf5, write_lmdb
from tests.weights import save_timm


def content(store):
    return {str(path.relative_to(store)): path.read_bytes() for path in store.glob("[!.]*/**/*") if path.is_file()}


def round_trip(store, folder):
    export_features(store, folder / "out.h5")
    import_features(folder / "out.h5", folder / "again")
    assert content(folder / "again") == content(store)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for module in (hdf5, rulstm):
        monkeypatch.setattr(module, "BLOCK_BYTES", 40)


def test_an_lmdb_comes_in_with_its_times_and_goes_out_and_in_unchanged(tmp_path):
    rows = np.random.default_rng(0).normal(size=(9, 4)).astype("f4")
    videos = {
        "P01_01": dict(zip([1, 2, 3, 10, 11, 300, 301], rows, strict=False)),
        "P01_01_b": {5: rows[8]},
        "P01_010": {1: [1], 2: [1, 2]},
    }
    summary = import_features(write_lmdb(tmp_path / "rgb", videos), tmp_path / "store")
    assert summary.stored == ["P01_01", "P01_01_b"] and "vectors of one length" in summary.failed["P01_010"]
    stored = WindowDataset(tmp_path / "store", "rgb").read("P01_01")
    assert np.array_equal(stored["pooled"], rows[:7]) and (
        30 * stored["frame_seconds"][-3:, 0]
    ).tolist() == pytest.approx([11, 300, 301])

    del videos["P01_010"]
    import_features(write_lmdb(tmp_path / "flow", videos), tmp_path / "other")
    before = snapshot(tmp_path / "other")
    assert (
        not import_features(tmp_path / "flow", tmp_path / "other").computed and snapshot(tmp_path / "other") == before
    )
    round_trip(tmp_path / "other", tmp_path)


@pytest.mark.parametrize("labelled", [True, False])
def test_extracted_features_go_out_and_in_byte_for_byte(kitchen, labelled):
    request = kitchen.request(extraction={"backbone": f"hf:{save_timm('test_resnet', kitchen.root / 'resnet')}"})
    run(plan(request if labelled else dataclasses.replace(request, annotations=None), extraction))
    round_trip(kitchen.store, kitchen.root)
    assert read_status(kitchen.root / "again", verify=True) == read_status(kitchen.store)
    with h5py.File(kitchen.root / "out.h5") as file:
        assert file["P01_01/features/maps" if labelled else "P01_01/windows/pooled"].shape[-1] == 96


def test_foreign_rows_take_their_own_times_or_a_rate(tmp_path):
    rows = np.arange(12, dtype="f2").reshape(4, 3)
    arrays = {
        "a": rows,
        "b/features": rows,
        "b/times": [[0, 1], [1, 2], [2, 3], [3, 5.0]],
        "c": rows * np.nan,
        "d": [1.0],
    }
    path = write_hdf5(tmp_path / "mine.h5", arrays)
    with pytest.raises(InputError, match="--rate"):
        import_features(path, tmp_path / "store")
    assert not (tmp_path / "store").exists()
    assert list(import_features(path, tmp_path / "store", rate=2, first_seconds=1).failed) == ["c", "d"]
    windows = WindowDataset(tmp_path / "store")
    assert [windows.read(name)["frame_seconds"].flatten().tolist() for name in "ab"] == [[1, 1.5, 2, 2.5], [1, 2, 3, 5]]
    assert windows.read("a")["pooled"].numpy().dtype == rows.dtype


@pytest.mark.parametrize("problem", ["escape", "cut", "not hdf5", "no lmdb"])
def test_a_bad_source_is_refused_before_anything_is_written(tmp_path, problem):
    source = write_lmdb(
        tmp_path / "rgb", {"../../out" if problem == "escape" else "a": {n: [0] * 999 for n in range(9)}}
    )
    if problem == "cut":
        (source / "data.mdb").write_bytes((source / "data.mdb").read_bytes()[:12288])
    with pytest.raises(InputError):
        import_features({"not hdf5": source / "lock.mdb", "no lmdb": tmp_path}.get(problem, source), tmp_path / "store")
    assert not (tmp_path / "store").exists()


def test_boxes_go_out_in_cocos_format(kitchen):
    run(
        plan(
            kitchen.request(extraction={"backbone": f"hf:{save_timm('test_resnet', kitchen.root / 'resnet')}"}),
            extraction,
        )
    )
    with pytest.raises(InputError, match="has no boxes"):
        export_boxes(kitchen.store, kitchen.root / "coco.json")
    labels = [
        nao.NaoLabel("a", "P01_01", 0, 1, 0.4, (20, 30.5, 80, 100), 0.7, "noun_match"),
        nao.NaoLabel("b", "P01_01", 1, 2, 3.5),
    ]
    nao.write_csv(kitchen.store / "annotations" / "ek100_nao_train.csv", labels)
    assert export_boxes(kitchen.store, kitchen.root / "coco.json") == 1
    coco = json.loads((kitchen.root / "coco.json").read_text())
    (image,), (box,) = coco["images"], coco["annotations"]
    assert (image["width"], image["height"], image["frame_seconds"], box["image_id"]) == (192, 160, 0.4, image["id"])
    assert (box["bbox"], box["area"], box["score"]) == ([20, 30.5, 60, 69.5], 4170, 0.7)
    assert {"id": box["category_id"], "name": "cup"} in coco["categories"]
