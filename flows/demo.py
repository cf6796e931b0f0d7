"""The three steps on a generated data set, inside one flow."""

from pathlib import Path
from typing import NamedTuple

from naopipe.annotations import nao
from naopipe.flows.running import run_job
from naopipe.model.catalogue import build_trainer
from naopipe.model.training.runs import Run, RunState
from naopipe.pipeline.config.layers import Config
from naopipe.pipeline.curation.job import Curation
from naopipe.pipeline.demo.data import generate
from naopipe.pipeline.demo.pictures import save_pictures
from naopipe.pipeline.extraction.job import Extraction
from naopipe.pipeline.jobs.job import Request
from naopipe.pipeline.store.summary import Summary


class Demo(NamedTuple):
    curation: Summary
    extraction: Summary
    run: Run
    state: RunState
    pictures: list[Path]


def run_demo(folder: Path, device: str | None = None) -> Demo:
    """`folder` gets `generated/`, `store/` and `frames/`."""
    config = Config("small", overrides={"compute": {"device": device}, "training": {"batch_size": 4, "epochs": 15}})
    request = Request(*generate(folder / "generated"), folder / "store", config)
    curation = Curation(request)
    curated, extracted = run_job(curation), run_job(Extraction(request))
    labels = [label for file in curated.labels.values() for label in nao.read_csv(file.path).values()]
    pictures = save_pictures(labels, curation.videos, curation.table.vocabulary, folder / "frames")
    trainer = build_trainer("naogat", request.store, config, features=extracted.name)
    return Demo(curated, extracted, trainer.run, trainer.fit(), pictures)
