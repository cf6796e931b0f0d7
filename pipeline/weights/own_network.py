"""A user's own `nn.Module`, named as `FILE.py:NAME` or `module:NAME`, together with the weights that it declares."""

import contextlib
import importlib
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from naopipe.annotations.errors import InputError
from naopipe.annotations.registry import Member
from naopipe.pipeline.weights.finding import HUB, URL, Weights, absolute, find_weights

if TYPE_CHECKING:
    import torch

_MANUAL = "docs/extending.md"


@dataclass(frozen=True)
class OwnNetwork:
    """Where the class and its weights are. It holds no code, so it can be sent to a worker."""

    member: Member[Any]
    file: Path
    weights: Weights | None = None

    @classmethod
    def of(cls, member: Member[Any]) -> Self:
        """Imports the class, and checks that it is an `nn.Module`."""
        from torch import nn

        found, is_file = member.load(), member.module.endswith(".py")
        own = cls(member, Path(member.module if is_file else str(importlib.import_module(member.module).__file__)))
        if not (isinstance(found, type) and issubclass(found, nn.Module)):
            raise own.error("is not a subclass of torch.nn.Module", "Name a class that is")
        return own

    def with_weights(self, download: bool) -> Self:
        """Finds the class's `weights`, if it has any. A relative path starts at the folder of the class's file."""
        declared = self.attribute("weights", None, "a path, a URL or hf:MODEL_ID", lambda v: isinstance(v, str | Path))
        if declared is None:
            return self
        prefix = HUB if (source := str(declared)).startswith(HUB) else ""
        beside = self.file.parent / Path(source.removeprefix(prefix)).expanduser()
        is_local = beside.is_dir() if prefix else not source.startswith(URL)
        return replace(self, weights=find_weights(f"{prefix}{beside}" if is_local else source, download=download))

    @property
    def spec(self) -> str:
        return f"{self.member.module}:{self.member.attribute}"

    def attribute(self, name: str, default: Any, wanted: str, is_valid: Callable[[Any], bool]) -> Any:
        """Returns an attribute of the class, or `default`. `wanted` says in words what `is_valid` accepts."""
        if (value := getattr(self.member.load(), name, None)) is not None and not is_valid(value):
            raise self.error(f"has {name} = {value!r}", f"Make it {wanted}")
        return default if value is None else value

    def flag(self, name: str) -> bool:
        """Returns a boolean attribute of the class, which is False if it is absent."""
        return bool(self.attribute(name, False, "True or False", lambda value: isinstance(value, bool)))

    def build(self, device: "torch.device", **arguments: Any) -> Any:
        """Returns the network in evaluation mode. Its constructor gets `arguments`, and `weights` if it has any."""
        import torch

        network_class = self.member.load()
        if self.weights:
            arguments["weights"] = self.weights.path
        # The seed makes parameters that no weights overwrite the same in every run and on every worker.
        with self.reporting_errors(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return network_class(**arguments).to(device).eval()

    def error(self, problem: str, remedy: str) -> InputError:
        return InputError(f"{self.member.attribute} in {self.file} {problem}. {remedy}; see {_MANUAL}.")

    @contextlib.contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """Turns an error in the user's code into an `InputError` that names the line."""
        import torch

        try:
            yield
        except (InputError, torch.OutOfMemoryError, MemoryError):  # without memory, the batch is run again in halves
            raise
        except Exception as error:  # the user's code can raise anything
            lines = [
                each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == str(self.file)
            ]
            place, cause = f" at line {lines[-1]}" if lines else "", str(error).strip().rstrip(".")
            raise self.error(f"fails{place} with {type(error).__name__}: {cause}", "Correct it") from None


def portable_own_code(spec: str) -> str:
    """Returns `FILE.py:NAME` with an absolute path, and `module:NAME` as it is. Nothing is imported."""
    module, _, name = spec.rpartition(":")
    return f"{absolute(module)}:{name}" if module.endswith(".py") else spec
