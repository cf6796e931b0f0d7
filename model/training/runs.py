"""A run's folder: its checkpoints, and the history that travels inside the last one."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from naopipe.annotations.errors import InputError, UnfinishedError
from naopipe.annotations.files import replacing, write_text
from naopipe.model.training.task import Metrics

FORMAT_VERSION = 1
_OPTIMIZER = "optimizer."


class Epoch(TypedDict):
    epoch: int
    """From 1."""
    losses: dict[str, float]
    """The training terms and their `total`."""
    loss: float
    """On the split that was scored."""
    metrics: Metrics


@dataclass
class RunState:
    identity: dict[str, Any]
    memory_bytes: int
    """Kept, since it decides how the rows are shuffled."""
    split: str
    """The one that is scored: validation, or train if there is no other."""
    history: list[Epoch]
    best_epoch: int = 0
    step: int = 0


@dataclass(frozen=True)
class Run:
    path: Path

    @property
    def last(self) -> Path:
        return self.path / "last.safetensors"

    @property
    def best(self) -> Path:
        return self.path / "best.safetensors"

    def read_state(self) -> RunState | None:
        """None for a run that has not finished an epoch."""
        if not self.last.exists():
            return None
        try:
            with safe_open(self.last, "np") as file:
                fields = json.loads(file.metadata()["naopipe"])
        except (SafetensorError, ValueError, LookupError, TypeError) as error:
            raise InputError(f"{self.last} is damaged or not naopipe's: {error}. Choose another --run.") from None
        if (version := fields.pop("format_version")) != FORMAT_VERSION:
            raise InputError(f"{self.last} has format {version}; this release reads {FORMAT_VERSION}. Upgrade naopipe.")
        return RunState(**fields)

    def require_state(self) -> RunState:
        if state := self.read_state():
            return state
        raise InputError(f"{self.path} holds no trained run. Give the folder that `naopipe train` printed.")

    def read_origin(self) -> dict[str, Any]:
        """The store and the label files that it was last trained from, if the checkpoint says."""
        with safe_open(self.last, "np") as file:
            return dict(json.loads(file.metadata().get("origin", "{}")))

    def load_best(self, model: nn.Module) -> nn.Module:
        try:
            model.load_state_dict(load_file(self.best))
        except (SafetensorError, RuntimeError) as error:
            raise InputError(f"{self.best} is damaged, or of other classes: {str(error)[:200]}. Train again.") from None
        return model

    def save(self, state: RunState, origin: dict[str, Any], model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        """`last` alone says how far the run has come, so it is written after `best`."""
        metadata = {
            "naopipe": json.dumps(vars(state) | {"format_version": FORMAT_VERSION}),
            "origin": json.dumps(origin),
        }
        weights = model.state_dict()
        if state.best_epoch == len(state.history):
            _save(self.best, weights, metadata)
        moments = {
            f"{_OPTIMIZER}{number}.{name}": value
            for number, values in optimizer.state_dict()["state"].items()
            for name, value in values.items()
        }
        _save(self.last, weights | moments, metadata)

    def write_metrics(self, state: RunState) -> None:
        report = {"split": state.split, "best_epoch": state.best_epoch, "history": state.history}
        write_text(self.path / "metrics.json", json.dumps(report, indent=1) + "\n")

    def restore(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        tensors = load_file(self.last)
        moments: dict[int, dict[str, Tensor]] = {}
        for key in [key for key in tensors if key.startswith(_OPTIMIZER)]:
            _, number, name = key.split(".")
            moments.setdefault(int(number), {})[name] = tensors.pop(key)
        model.load_state_dict(tensors)
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})


def _save(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    with replacing(path) as scratch:
        try:
            save_file(tensors, scratch, metadata)
        except SafetensorError as error:  # which is how it reports a full disk
            raise UnfinishedError(path.parent, error) from None
