"""An epoch's line on the terminal and its points in TensorBoard."""

from collections.abc import Iterator, Mapping
from typing import Any

from naopipe.model.runs.folder import Run
from naopipe.model.runs.history import RunState
from naopipe.pipeline.runtime.progress import console


def log_epoch(run: Run, state: RunState, epochs: int) -> None:
    from torch.utils.tensorboard import SummaryWriter

    epoch = state.history[-1]
    scalars = {"loss": epoch["losses"], state.split: epoch["metrics"] | {"loss": epoch["loss"]}}
    scalars |= {"selection": dict(epoch["held_out"] or {})}
    # purge_step hides the points of an epoch that was killed before its checkpoint.
    with SummaryWriter(run.path / "tensorboard", purge_step=epoch["epoch"]) as writer:
        for tag, value in _flatten(scalars):
            writer.add_scalar(tag, value, epoch["epoch"])
    best = ", the best so far" if state.chosen_on and state.best_epoch == epoch["epoch"] else ""
    losses = f"loss {epoch['losses']['total']:.3f}, on {state.split} {epoch['loss']:.3f}"
    console.print(f"Epoch {epoch['epoch']}/{epochs}: {losses}{best}")


def _flatten(values: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from ((f"{name}/{tag}", number) for tag, number in _flatten(value))
        elif value is not None:
            yield name, value
