import gc
import json
import shutil

import numpy as np
import pytest
from filelock import FileLock
from safetensors.numpy import save_file

from naopipe.pipeline import ClipDataset
from naopipe.pipeline.jobs.runner import run as run_plan
from naopipe.pipeline.store.manifests import Manifest
from naopipe.pipeline.store.root import Store
from naopipe.pipeline.store.summary import read_status
from tests.kitchen import snapshot
from tests.setting import assert_same


@pytest.fixture
def prune(naopipe, setting):
    def run(*options):
        gc.collect()  # this process's finished jobs would count as users
        return naopipe("prune", "--store", setting.store, *options)

    return run


@pytest.fixture
def second(setting, original):
    """A second extraction, which shares the first one's features and has detections of its own."""
    shutil.copytree(original.store, setting.store)
    name = run_plan(setting.jobs(extraction={"detections_per_step": 3})[1]).name
    return Manifest.load(Store(setting.store), name)


def train_on(manifest):
    (run := manifest.store.path / "runs" / "one").mkdir(parents=True)
    save_file({"w": np.zeros(1)}, run / "last.safetensors", {"naopipe": json.dumps({"features": manifest.products})})


def test_status_shows_each_products_bytes_and_users(naopipe, setting, second):
    train_on(second)
    disk = json.loads(naopipe("status", "--store", setting.store, "--json").stdout)["disk"]
    files = [path for path in setting.store.glob("[!.]*/**/*") if path.is_file()]
    for product in disk["products"]:
        own = [path for path in files if path.is_relative_to(setting.store / product["name"])]
        assert (product["videos"], product["bytes"]) == (3, sum(path.stat().st_size for path in own))
    users = {each["name"]: (len(each["jobs"]), each["runs"]) for each in disk["products"]}
    assert users.pop(second.products["features"]) == (2, ["runs/one"])
    assert users.pop(second.products["detections"]) == (1, ["runs/one"])
    assert list(users.values()) == [(1, [])] * 2 and disk["leftover_bytes"] == 0
    assert f"{second.products['detections']}: 3 videos" in naopipe("status", "--store", setting.store).stdout


def test_leftovers_and_unused_products_go_and_all_else_stays(naopipe, prune, setting, original, second):
    shutil.rmtree(Manifest.folder(second.store, second.name))
    leftovers = [".staging/features-P01_01/new/maps/c.0", f"annotations/.labels.csv.{'a' * 32}"]
    own = ["annotations/edited-ek100_nao_train.txt", "annotations/.notes", "features/mine/a", "mine/0123456789ab/a"]
    for path in (setting.store / name for name in leftovers + own):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("text")
    assert f"{second.products['detections']}: 3 videos; unused" in naopipe("status", "--store", setting.store).stdout
    before = snapshot(setting.store)
    assert "Would free" in prune("--dry-run").stdout and snapshot(setting.store) == before

    assert prune().returncode == 0
    gone = {path.relative_to(setting.store).as_posix() for path in before.keys() - snapshot(setting.store).keys()}
    assert {name for name in gone if not name.startswith(second.products["detections"])} == set(leftovers)
    assert not (setting.store / second.products["detections"]).exists()
    assert_same(setting.store, original.store)
    assert prune().stdout == "Nothing to delete.\n"


def test_a_job_that_is_given_up_takes_only_its_own_products(prune, setting, original, second):
    assert "has no job '../runs'" in prune("--job", "../runs").stderr
    assert prune("--job", second.name).returncode == 0
    assert len(list(setting.store.glob("detections/*/P01_01"))) == 1
    assert_same(setting.store, original.store)


def test_what_a_run_was_trained_on_stays(prune, setting, second):
    train_on(second)
    result = prune("--job", second.name)
    assert result.returncode == 2 and "runs/one was trained on" in result.stderr
    (first,) = {each.name for each in read_status(setting.store)[1:]} - {second.name}
    assert prune("--job", first).returncode == 0
    shutil.rmtree(Manifest.folder(second.store, second.name))
    assert prune().stdout == "Nothing to delete.\n"


def test_a_damaged_manifest_protects_every_product(prune, second):
    (Manifest.folder(second.store, second.name) / "manifest.json").write_text("{")
    assert f"{second.name} in " in prune().stderr
    assert second.products["detections"] in prune("--job", second.name).stdout


def test_a_store_in_use_is_not_pruned(prune, setting, second):
    for open_store in (setting.jobs, lambda: ClipDataset(setting.store, "train", second.name)):
        user = open_store()
        assert "is using" in prune("--job", second.name).stderr
        del user
    (staged := setting.store / ".staging" / "features-P01_01").mkdir()
    with FileLock(setting.store / ".locks" / staged.name):
        assert "still writing" in prune().stderr and staged.exists()
    assert prune("--job", second.name).returncode == 0
