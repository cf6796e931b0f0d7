"""What the trainer and the evaluator need to know of a model and its data."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import Tensor, nn

from naopipe.annotations.samples import Sample, SampleTable
from naopipe.annotations.submissions import ActionPredictions, ObjectPredictions
from naopipe.model.training.batches import Columns

Metrics = dict[str, Any]
"""Numbers in nested dictionaries, as JSON holds them."""
Outputs = Callable[[str], Iterable[tuple[Columns, Any]]]
"""Runs the model on a split: each batch with its output, in the order of the split's samples."""


@dataclass(frozen=True)
class Result:
    """A model's work on one split."""

    metrics: Metrics
    """Empty if the split has no labels."""
    actions: ActionPredictions
    objects: ObjectPredictions | None = None
    rivals: dict[str, ActionPredictions] = field(default_factory=dict)
    """What other scoring rules predict."""


class Task(Protocol):
    name: str
    identity: dict[str, Any]
    """Everything about the model and its data that decides the result. A run continues only under the same."""
    origin: dict[str, Any]
    """Where its data lies, so that a run can be evaluated from its folder alone."""
    table: SampleTable
    samples: dict[str, Sequence[Sample]]
    """Those that can be read, by split. There may be no validation split."""

    def describe(self, split: str) -> str:
        """What the split holds, in words."""

    def build_model(self) -> nn.Module: ...

    def read(self, samples: Sequence[Sample]) -> Columns:
        """The inputs and targets of neighbouring samples of one video."""

    @property
    def rows_per_sample(self) -> int:
        """How many rows `read_training` gives for each."""

    def read_training(self, samples: Sequence[Sample]) -> Columns:
        """As `read`, with any augmented views as further rows."""

    def forward(self, model: nn.Module, batch: Columns) -> tuple[dict[str, Tensor], Any]:
        """The terms whose sum is the loss, and the model's output."""

    def score(self, split: str, outputs: Outputs) -> Result: ...

    def merit(self, metrics: Metrics) -> float:
        """What the best checkpoint has most of."""
