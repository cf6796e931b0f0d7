"""The action classes of a model: the pairs of verb and noun that its training split has."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from naopipe.annotations.samples import Sample
from naopipe.annotations.submissions import SUBMITTED_ACTIONS, ActionPredictions


class Actions:
    def __init__(self, pairs: Iterable[Sequence[int | None]]) -> None:
        self.pairs = sorted(set(map(tuple, pairs)))
        self._table = torch.tensor(self.pairs, dtype=torch.int32)
        self._numbers = {pair: number for number, pair in enumerate(self.pairs)}

    def __len__(self) -> int:
        return len(self.pairs)

    def classes(self, samples: Sequence[Sample | None]) -> Tensor:
        """N x (verb, noun, action), with -1 for what is not labelled or was never trained on."""
        rows = [
            (-1, -1, -1) if not each or each.verb is None else (each.verb, each.noun, self.number(each))
            for each in samples
        ]
        return torch.tensor(rows).view(-1, 3)

    def number(self, sample: Sample) -> int:
        return self._numbers.get((sample.verb, sample.noun), -1)

    def best(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Returns as many of the best pairs as a submission takes, and their scores, from the scores of all actions."""
        values, numbers = scores.float().topk(min(SUBMITTED_ACTIONS, len(self)))
        return self._table[numbers.cpu()], values.cpu()


def join_predictions(samples: Sequence[Sample], batches: Iterable[Sequence[Tensor]]) -> ActionPredictions:
    """Joins each batch's verb scores, noun scores, pairs and pair scores."""
    columns = (torch.cat(column).cpu().numpy() for column in zip(*batches, strict=True))
    return ActionPredictions([sample.id for sample in samples], *columns)
