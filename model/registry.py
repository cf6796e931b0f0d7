"""The models that can be trained, by name."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from naopipe.annotations.errors import InputError
from naopipe.annotations.registry import Member, Registry
from naopipe.model.settings import ClassifierSettings, ModelSpec

# A member is a `ModelSpec`, or a plain `nn.Module` as `classifier.py` describes it.
MODELS = Registry[Any](
    "model",
    {
        "naogat": "naopipe.model.naogat.settings:NAOGAT",
        "ca-eaa": "naopipe.model.caeaa.settings:CA_EAA",
    },
)
_CLASSIFIER = ModelSpec(ClassifierSettings, "naopipe.model.classifier:ClassifierTask")


@dataclass(frozen=True)
class Model:
    member: Member[Any]
    spec: ModelSpec

    @property
    def task_class(self) -> Callable[..., Any]:
        """Imports the model's `Task`, and with it torch."""
        task = pkgutil.resolve_name(self.spec.task) if isinstance(self.spec.task, str) else self.spec.task
        return partial(task, network=self.member) if self.spec is _CLASSIFIER else task


def find_model(name: str) -> Model:
    """`name` is a built-in model's, or `FILE.py:CLASS` or `module:CLASS`, whose code this runs."""
    member = MODELS.find(name)
    if isinstance(found := member.load(), ModelSpec):
        return Model(member, found)
    from torch import nn

    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise InputError(f"{name} is not a subclass of torch.nn.Module. Name the model's class after the colon.")
    return Model(member, _CLASSIFIER)
