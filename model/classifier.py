"""Training any `nn.Module` that maps tokens to class scores. docs/extending.md has an example.

class Net(nn.Module):
    def __init__(self, shapes: Shapes): ...
    def forward(self, batch: Batch): return {"action": logits}  # and "verb" and "noun", if it has them
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from naopipe.annotations.errors import InputError
from naopipe.annotations.registry import Member, blaming
from naopipe.annotations.samples import TIME_TOLERANCE_SECONDS, Sample
from naopipe.model.metrics.recall import HEADS
from naopipe.model.runs.record import RunRecord
from naopipe.model.runs.splits import Split, SplitData
from naopipe.model.settings import ClassifierSettings
from naopipe.model.training.actions import join_predictions
from naopipe.model.training.batches import Columns
from naopipe.model.training.rows import TimedRows, rows_before
from naopipe.model.training.task import Outputs, Result, Task, action_metrics
from naopipe.pipeline.loaders.clips import ClipReader
from naopipe.pipeline.store.kinds import FEATURES, WINDOWS


class Shapes(NamedTuple):
    """What a model is built from."""

    channels: int
    steps: int
    verbs: int
    nouns: int
    actions: int


class Batch(NamedTuple):
    tokens: Tensor
    """float32, B x T x N x C. N is 49 for maps and 1 for pooled rows. The last step ends at the cut-off."""
    padded: Tensor
    """bool, B x T: nothing was seen yet at this step, since it lies before the video or the stored rows."""


class ClassifierTask(Task[ClassifierSettings]):
    def __init__(self, record: RunRecord, settings: ClassifierSettings, train: Split, *, network: Member[Any]) -> None:
        super().__init__(record, settings, train)
        self._network, self._file, self._features = network, network.file, record.features[0]
        self._kind = FEATURES if FEATURES in self._features.products else WINDOWS
        self._array = "maps" if "maps" in self._features.shapes[self._kind] else "pooled"

    def build_model(self) -> nn.Module:
        shape = self._features.shapes[self._kind][self._array]
        with blaming(self._file):
            steps = shape[0] if self._kind == FEATURES else self.settings.steps
            model: nn.Module = self._network.load()(Shapes(shape[-1], steps, *self.class_counts))
        if not any(each.requires_grad for each in model.parameters()):
            raise InputError(f"{self._network.name} in {self._file} has no parameter to train. Give it one.")
        return model

    def read(self, data: SplitData, samples: Sequence[Sample], *, training: bool = False) -> Columns:
        gap = self._features.gap_seconds
        if self._kind == FEATURES:
            clips = ClipReader(data.entries[0], gap).read_arrays(FEATURES, samples, ("maps", "padded", "frame_seconds"))
            tokens, ends = clips["maps"].flatten(2, 3), clips["padded"].flip(1)
            padded = ends[:, :: self._features.recipes[FEATURES]["temporal_stride"]].flip(1)
        else:
            cutoffs = [sample.cutoff_seconds(gap) for sample in samples]
            rows = rows_before(
                data.entries[0][samples[0].video_id][WINDOWS], self._array, cutoffs, self.settings.span_seconds
            )
            tokens, padded = map(torch.stack, zip(*map(self._steps_of, rows, cutoffs), strict=True))
        return self.actions.classes(samples), tokens, padded

    def forward(self, model: nn.Module, batch: Columns) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        classes, tokens, padded = batch
        with blaming(self._file):
            logits = model(Batch(tokens.float(), padded))
        expected = {head: (len(tokens), count) for head, count in zip(HEADS, self.class_counts, strict=True)}
        found = (
            {name: tuple(getattr(each, "shape", ())) for name, each in logits.items()}
            if isinstance(logits, Mapping)
            else {}
        )
        if "action" not in found or not found.items() <= expected.items():
            raise InputError(
                f"{self._network.name} in {self._file} returns {found or type(logits).__name__}. "
                f'Return a dict of logits with the shapes {expected}, of which only "action" is needed.'
            )
        losses = {
            head: functional.cross_entropy(logits[head].float(), own, ignore_index=-1, reduction="sum")
            / (own >= 0).sum().clamp(min=1)
            for head, own in zip(HEADS, classes.T, strict=True)
            if head in logits
        }
        return losses, logits

    def score(self, data: SplitData, outputs: Outputs, tuned: Any = None) -> Result:
        """A model without a verb or noun head gives each the summed probability of its actions."""
        pairs, heads = torch.tensor(self.actions.pairs), []
        for _, logits in outputs:
            chances = logits["action"].float().softmax(1).cpu()
            verbs, nouns = (
                logits[head].float()
                if head in logits
                else chances.new_zeros(len(chances), count).index_add_(1, own, chances)
                for head, own, count in zip(HEADS[:2], pairs.T, self.class_counts[:2], strict=True)
            )
            heads.append((verbs, nouns, *self.actions.best(logits["action"])))
        predictions = join_predictions(data.samples, heads)
        return Result(action_metrics(data, predictions), predictions)

    def _steps_of(self, rows: TimedRows, cutoff_seconds: float) -> tuple[Tensor, Tensor]:
        """Divides the span into equal steps. Each is the mean of its rows, or the last row before it if it has none."""
        values = rows.values[:, -1] if self._array == "maps" else rows.values  # a window's last step
        values = values.reshape(len(values), int(np.prod(values.shape[1:-1])), values.shape[-1])
        edges = np.linspace(cutoff_seconds - self.settings.span_seconds, cutoff_seconds, self.settings.steps + 1)
        rows_so_far = rows.seconds.searchsorted(edges + TIME_TOLERANCE_SECONDS, "right")
        stops = rows_so_far[1:]
        starts = np.minimum(rows_so_far[:-1], stops - 1).clip(min=0)
        sums = np.concatenate([np.zeros((1, *values.shape[1:])), values.cumsum(0, np.float64)])
        means = (sums[stops] - sums[starts]) / (stops - starts).clip(min=1)[:, None, None]
        return torch.from_numpy(
            means.astype(np.float16 if values.dtype == np.float16 else np.float32)
        ), torch.from_numpy(stops == 0)
