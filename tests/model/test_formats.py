"""What a release has stored must open in every later one. The archives hold generated data, and are never rewritten."""

import json
import shutil
from pathlib import Path

import pytest
import zarr

from naopipe.annotations.errors import InputError
from naopipe.model.evaluation import evaluate_run
from naopipe.model.metrics.submissions import flatten
from naopipe.model.prediction import predict_video
from naopipe.model.training.setup import build_trainer
from naopipe.pipeline import ClipDataset
from naopipe.pipeline.config.layers import Config
from naopipe.pipeline.exchange.importing import import_features
from naopipe.pipeline.store.root import Store
from naopipe.pipeline.store.run_index import known_runs
from naopipe.pipeline.store.summary import read_status
from tests.kitchen import snapshot
from tests.numbered import Numbered

GOLDEN = Path(__file__).parents[1] / "golden"


def test_a_store_and_a_run_of_format_1_open_and_continue(tmp_path):
    shutil.unpack_archive(GOLDEN / "format-1.zip", tmp_path)

    (status,) = read_status(tmp_path, verify=True)
    assert (status.stored, status.samples) == (["P01_01"], {"train": {"stored": 1, "starts_too_early": 1}})
    (clip,) = ClipDataset(tmp_path, "train")
    assert clip.maps[0, 0, 0, :3].tolist() == [0.55419921875, 0.96923828125, -1.9384765625]
    assert clip.classes[:, 0].tolist() == [0, 12]

    network = {"width": 16, "heads": 1, "layers": 1, "feedforward": 16}
    config = Config(overrides={"naogat": network, "training": {"epochs": 2}})
    trainer = build_trainer("naogat", tmp_path, config, run=tmp_path / "runs" / "one")
    assert trainer.remaining_epochs == 1 and len(trainer.fit().history) == 2


RUNS = ["outside", "store/runs/inside"]
PLACES = ["--videos", "EPIC-KITCHENS", "--annotations", "annotations", "--preset", "paper"]
STORE = ["--store", "store", "--config", "settings.toml", "--inline"]


@pytest.fixture
def released(tmp_path, monkeypatch):
    """A store, its inputs, a run of NAOGAT outside it, one of CA-EAA inside, and an export, all made by 0.3.0."""
    shutil.unpack_archive(GOLDEN / "release-0.3.0.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    return {run: best_figures(run) for run in RUNS}


def best_figures(run):
    metrics = json.loads(Path(run, "metrics.json").read_text())
    return flatten(metrics["history"][metrics["best_epoch"] - 1]["metrics"])


def assert_as_released(released):
    for run, expected in released.items():
        figures = evaluate_run(run, store="store").figures
        assert {name: figures[name] for name in expected if name != "merit"}.items() <= expected.items()


def swap_splits():
    train, validation = (Path(f"annotations/EPIC_100_{split}.csv") for split in ("train", "validation"))
    rows = train.read_text()
    train.write_text(validation.read_text())
    validation.write_text(rows)


def test_runs_of_format_1_give_their_figures_and_then_own_their_data(released):
    assert_as_released(released)
    assert "chose this checkpoint" in evaluate_run("outside", store="store").notes[0]
    shutil.rmtree("store/jobs")
    shutil.rmtree("store/annotations")
    assert_as_released(released)


def test_the_upgrade_recomputes_nothing_and_keeps_what_unopened_runs_need(released, naopipe):
    shards = {path: stamp for path, stamp in snapshot(Path("store")).items() if path.name.startswith("c.")}
    for command in ("curate-ek100", "extract-features"):
        assert "Nothing to do" in naopipe(command, *PLACES, *STORE).stdout
    assert shards.items() <= snapshot(Path("store")).items()
    assert zarr.open_group("store", mode="r").attrs["naopipe_format_version"] == 2

    swap_splits()
    Numbered(count=170, hidden=20).write(Path("EPIC-KITCHENS/P02/videos/P02_01.MP4"))
    for call in (["curate-ek100", "--gap", 0.5], ["extract-features"], ["extract-features", "--detector", "none"]):
        assert naopipe(*call, *PLACES, *STORE).returncode == 0
    assert_as_released(released)


def test_labels_of_format_1_are_known_to_be_stale_once_their_video_is_replaced(released, naopipe):
    Numbered(count=170, hidden=20).write(Path("EPIC-KITCHENS/P02/videos/P02_01.MP4"))
    features = naopipe("extract-features", *PLACES, *STORE).stdout.partition(":")[0]
    assert "were curated on another video file" in naopipe("train", "naogat", *STORE, "--features", features).stderr


def test_a_run_of_format_1_whose_data_was_overwritten_is_scored_only_with_a_warning_that_is_asked_for(released):
    labels = Path("store/annotations/ek100_nao_validation.csv")
    labels.write_text(labels.read_text().replace(",90.0,", ",95.0,"))
    with pytest.raises(InputError, match="no longer has the samples and boxes"):
        evaluate_run("outside", store="store")
    assert "may have been trained on" in " ".join(evaluate_run("outside", store="store", latest=True).notes)
    assert not Path("outside/run.json").exists()
    assert str(Path("outside").resolve()) in [run.name for run in known_runs(Store(Path("store")))]


def test_a_run_of_format_1_is_scored_against_other_labels_at_its_first_opening(released):
    labels = Path("store/annotations/ek100_nao_validation.csv")
    Path("other.csv").write_text(labels.read_text().replace(",90.0,", ",95.0,"))
    assert "other.csv" in " ".join(evaluate_run("outside", store="store", labels=["other.csv"]).notes)
    assert_as_released(released)


@pytest.mark.parametrize(("model", "run"), list(zip(["naogat", "ca-eaa"], RUNS, strict=True)))
def test_a_run_of_format_1_continues(released, naopipe, model, run):
    result = naopipe("train", model, "--store", "store", "--run", run, "--epochs", 4, "--inline")
    assert result.returncode == 0 and "3 epochs done, 1 to do" in result.stdout
    assert len(json.loads(Path(run, "metrics.json").read_text())["history"]) == 4
    assert evaluate_run(run).figures["actions"] == 6


def test_a_run_of_format_1_predicts_and_its_export_imports(released):
    weights = {"backbone": "hf:backbone", "detector": "precomputed:rulstm"}
    found = predict_video("EPIC-KITCHENS/P02/videos/P02_01.MP4", "outside", every_seconds=0.5, store="store", **weights)
    stored = evaluate_run("outside", store="store").result.objects
    assert found.moments[1]["objects"][0]["box"] == pytest.approx(
        stored.objects.boxes_xyxy[0, stored.scores[0].argmax()], abs=1
    )
    import_features(Path("export.h5"), Path("again"))
    assert ClipDataset("again", "train")[3].maps.equal(
        ClipDataset("store", "train", read_status(Path("again"))[0].name)[3].maps
    )
