"""What the trainer needs to know of a model and its data."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from torch import Tensor, nn

from naopipe.annotations.samples import Sample
from naopipe.model.training.batches import Columns

TRAIN, VALIDATION = "train", "validation"
Metrics = dict[str, Any]
"""Numbers in nested dictionaries, as JSON holds them."""


class Task(Protocol):
    name: str
    identity: dict[str, Any]
    """Everything about the model and its data that decides the result. A run continues only under the same."""
    samples: dict[str, Sequence[Sample]]
    """Those that can be read, by split. There may be no validation split."""

    def describe(self, split: str) -> str:
        """What the split holds, in words."""

    def build_model(self) -> nn.Module: ...

    def read(self, samples: Sequence[Sample]) -> Columns:
        """The inputs and targets of neighbouring samples of one video."""

    def forward(self, model: nn.Module, batch: Columns) -> tuple[dict[str, Tensor], Any]:
        """The terms whose sum is the loss, and the model's output."""

    def score(self, split: str, outputs: Iterable[tuple[Columns, Any]]) -> Metrics:
        """From each batch with its output, in the order of the split's samples."""

    def merit(self, metrics: Metrics) -> float:
        """What the best checkpoint has most of."""
