"""How far a run has come. This travels inside its checkpoints."""

from dataclasses import dataclass
from typing import Any, TypedDict

from naopipe.model.runs.splits import HELD_OUT

BEST_FILE = "best.safetensors"
Metrics = dict[str, Any]
"""Numbers in nested dictionaries, as JSON holds them."""


class HeldOut(TypedDict):
    """An epoch's result on the held-out training videos."""

    score: float
    loss: float


class Epoch(TypedDict):
    epoch: int
    """From 1."""
    losses: dict[str, float]
    """The training terms and their `total`."""
    loss: float
    """On the split that is scored, as the metrics are."""
    metrics: Metrics
    held_out: HeldOut | None
    tuned: Any
    """Whatever else the model has chosen on the held-out videos."""


@dataclass
class RunState:
    run_id: str
    """That of the run's record. Empty in a checkpoint of format 1."""
    products: list[str]
    """What it reads, by which a store knows a run that was copied into it."""
    memory_bytes: int
    """Kept, since it decides how the rows are shuffled."""
    split: str
    """The one that is scored after each epoch: validation, else the held-out videos, else train."""
    history: list[Epoch]
    best_epoch: int = 0
    chosen_on: str | None = None
    """The split that chose the best epoch. None if it is simply the last."""
    step: int = 0

    @property
    def best(self) -> Epoch:
        return self.history[self.best_epoch - 1]

    def add(self, epoch: Epoch) -> None:
        """The best epoch has the highest held-out score, and of equals the lowest loss. Without those, the last."""
        self.history.append(epoch)
        ranked = [(held["score"], -held["loss"], each["epoch"]) for each in self.history if (held := each["held_out"])]
        self.best_epoch, self.chosen_on = (max(ranked)[-1], HELD_OUT) if epoch["held_out"] else (epoch["epoch"], None)

    def name_checkpoint(self) -> dict[str, Any]:
        """How JSON outputs name the best checkpoint."""
        return {"file": BEST_FILE, "epoch": self.best_epoch, "chosen_on": self.chosen_on}

    def describe_best(self) -> str:
        """The best checkpoint in words, such as "best.safetensors (epoch 7, chosen on held-out training videos)"."""
        if not self.chosen_on:
            return f"{BEST_FILE} (epoch {self.best_epoch}, the last)"
        place = "held-out training videos" if self.chosen_on == HELD_OUT else f"the {self.chosen_on} split"
        return f"{BEST_FILE} (epoch {self.best_epoch}, chosen on {place})"
