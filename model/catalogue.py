"""The models that can be trained, by name, and the way from a run's folder back to its data."""

from collections.abc import Sequence
from pathlib import Path

from naopipe.annotations.errors import InputError
from naopipe.model.caeaa.task import CaEaaTask
from naopipe.model.naogat.task import NaogatTask
from naopipe.model.settings import CaEaaSettings, CaEaaTraining, NaogatSettings, TrainingSettings
from naopipe.model.training.runs import Run, RunState
from naopipe.model.training.task import Task
from naopipe.model.training.team import Team
from naopipe.model.training.trainer import Trainer
from naopipe.pipeline.config.layers import Config
from naopipe.pipeline.config.settings import ComputeSettings
from naopipe.pipeline.runtime.hardware import Hardware
from naopipe.pipeline.store.catalogue import find_extraction
from naopipe.pipeline.store.root import Store


def build_trainer(
    model: str,
    store: Path,
    config: Config,
    *,
    features: str | Sequence[str] | None = None,
    labels: Sequence[Path] = (),
    run: Path | None = None,
) -> Trainer:
    """Checks the call and writes nothing. CA-EAA takes several `features`, and fuses them."""
    names = [features] if isinstance(features, str) else list(features or ())
    compute, team = config.read(ComputeSettings), Team.from_environment()
    hardware = Hardware.choose(team.device(compute.device), compute.precision, training=True)
    task: Task
    if model == NaogatTask.name:
        if len(names) > 1:
            raise InputError("NAOGAT trains on one set of features. Give --features once.")
        settings = config.read(TrainingSettings)
        task = NaogatTask(store, config.read(NaogatSettings), next(iter(names), None), labels)
    elif model == CaEaaTask.name:
        if labels:
            raise InputError("CA-EAA uses no boxes. Leave out --labels.")
        # The presets' [training] is NAOGAT's.
        settings = Config(file=config.file, overrides=config.overrides).read(CaEaaTraining)
        task = CaEaaTask(store, config.read(CaEaaSettings), names)
    else:
        raise InputError(f"There is no model {model!r}. Choose {NaogatTask.name} or {CaEaaTask.name}.")
    return Trainer(task, settings, hardware, store / "runs", run, team=team, compile=compute.compile)


def find_store(run: Run, given: Path | None) -> Store:
    """The one that is given, else the one that the run lies in, else the one that it was trained from."""
    places = [given] if given else [run.path.resolve().parent.parent, Path(run.read_origin().get("store", "."))]
    if not given and run.path.resolve().parent.name != "runs":
        places.reverse()
    if store := next((Store(place) for place in places if Store(place).exists()), None):
        return store
    raise InputError(f"There is no store at {places[0]}. Name the one that {run.path} was trained from with --store.")


def reopen_task(run: Run, state: RunState, split: str, store: Path | None, labels: Sequence[Path]) -> Task:
    """The task of scoring a run on one split, from features that were made as its own were."""
    root, identity = find_store(run, store), state.identity
    if NaogatTask.name in identity:
        labels = labels or [Path(path) for path in run.read_origin().get("labels", [])]
        name = find_extraction(root, identity["features"], split).name
        return NaogatTask(root.path, NaogatSettings(**identity["naogat"]), name, labels, trained=identity, split=split)
    names = [find_extraction(root, products, split).name for products in identity["features"]]
    tuned = state.history[state.best_epoch - 1]["metrics"]["tuned"]
    return CaEaaTask(
        root.path, CaEaaSettings(**identity["ca-eaa"]), names, trained=identity | {"tuned": tuned}, split=split
    )
