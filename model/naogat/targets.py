"""What NAOGAT is trained towards: each sample's action, and its next active objects where there are any."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from naopipe.annotations.samples import Sample, StaObject
from naopipe.annotations.submissions import Objects
from naopipe.model.training.actions import Actions


class Targets(NamedTuple):
    """For B samples with room for M objects each."""

    verb: Tensor
    noun: Tensor
    action: Tensor
    """-1 for a pair of verb and noun that training never saw."""
    boxes_xyxy: Tensor
    """B x M x 4, in pixels of the video."""
    nouns: Tensor
    """B x M; -1 where there is no object."""
    verbs: Tensor
    ttc_seconds: Tensor
    """B x M; NaN where there is nothing to learn."""

    @classmethod
    def of(
        cls, samples: Sequence[Sample], objects: Sequence[Sequence[StaObject]], actions: Actions, room: int
    ) -> "Targets":
        padding = [StaObject((0, 0, 0, 0), -1, -1, torch.nan)] * room
        boxes, nouns, verbs, ttc = map(torch.tensor, Objects.of([[*each, *padding][:room] for each in objects]))
        verb, noun, action = actions.classes(samples).T
        return cls(verb, noun, action, boxes.float(), nouns, verbs, ttc.float())
