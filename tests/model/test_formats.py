"""What a release has stored must open in every later one. The archive is generated data, and is never rewritten."""

import shutil
from pathlib import Path

from naopipe.model.catalogue import build_trainer
from naopipe.pipeline import ClipDataset
from naopipe.pipeline.config.layers import Config
from naopipe.pipeline.store.summary import read_status


def test_a_store_and_a_run_of_format_1_open_and_continue(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "golden" / "format-1.zip", tmp_path)

    (status,) = read_status(tmp_path, verify=True)
    assert (status.stored, status.samples) == (["P01_01"], {"train": {"stored": 1, "starts_too_early": 1}})
    (clip,) = ClipDataset(tmp_path, "train")
    assert clip.maps[0, 0, 0, :3].tolist() == [0.55419921875, 0.96923828125, -1.9384765625]
    assert clip.classes[:, 0].tolist() == [0, 12]

    network = {"width": 16, "heads": 1, "layers": 1, "feedforward": 16}
    config = Config(overrides={"naogat": network, "training": {"epochs": 2}})
    trainer = build_trainer("naogat", tmp_path, config, run=tmp_path / "runs" / "one")
    assert trainer.remaining_epochs == 1 and len(trainer.fit().history) == 2
