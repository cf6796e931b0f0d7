"""The training loop.

An epoch depends only on the seed, its number and the checkpoint before it. The learning rate depends on the
step and not on how many epochs are planned. So a run that is killed, or extended, equals one that never stopped.
"""

import contextlib
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from filelock import FileLock, Timeout
from rich.progress import MofNCompleteColumn
from torch import Tensor, nn

from naopipe.annotations.digests import value_digest
from naopipe.annotations.errors import InputError
from naopipe.annotations.samples import TRAIN, VALIDATION, Sample
from naopipe.model.settings import TrainingSettings
from naopipe.model.training.batches import Batches, Columns, memory_for_batches
from naopipe.model.training.logs import log_epoch
from naopipe.model.training.runs import Epoch, Run, RunState
from naopipe.model.training.task import Metrics, Task
from naopipe.model.training.team import Team
from naopipe.pipeline.runtime.hardware import Hardware
from naopipe.pipeline.runtime.progress import console, progress_bar

_MAX_WARM_UP_STEPS = 500
_SGD_MOMENTUM = 0.9
_SAMPLES_THAT_REPAY_COMPILING = 5000


class Trainer:
    def __init__(
        self,
        task: Task,
        settings: TrainingSettings,
        hardware: Hardware,
        runs: Path,
        run: Path | None = None,
        *,
        team: Team | None = None,
        compile: bool | Literal["auto"] = False,
    ) -> None:
        """Without a `run` folder, the settings and the data name one in `runs`, so that the same call continues."""
        self.task, self.settings, self.team, self._hardware = task, settings, team or Team(), hardware
        if settings.batch_size % self.team.size:
            raise InputError(
                f"{self.team.size} processes cannot share a batch_size of {settings.batch_size}. Choose a multiple."
            )
        identity = task.identity | {"training": settings.identity()}
        self._identity = json.loads(json.dumps(identity))  # as it comes back from a checkpoint
        self.run = Run(run or runs / f"{task.name}-{value_digest(identity)[:8]}")
        self.state = self._read_state()
        self.batches: dict[str, Batches] = {}
        # By the data's size alone, so that a run that is resumed or extended decides as it did before.
        is_long = hardware.device.type == "cuda" and len(task.samples[TRAIN]) >= _SAMPLES_THAT_REPAY_COMPILING
        self._compiles = is_long if compile == "auto" else compile

    @property
    def remaining_epochs(self) -> int:
        return max(0, self.settings.epochs - len(self.state.history))

    def prepare(self) -> None:
        """Read the data. That finds damaged clips and labels that do not fit, before anything is written."""
        own = self.task.samples if self.team.leads else {}
        for split, samples in (own | {TRAIN: self.team.share(self.task.samples[TRAIN])}).items():
            if split not in self.batches:
                self.batches[split] = self._load(samples, self.task.read_training if split == TRAIN else self.task.read)

    def fit(self) -> RunState:
        if self.remaining_epochs:
            self.team.meet(self._hardware.device)
            self.prepare()
            with self._alone():
                self.state = self.team.agree(self._read_state())  # another process may have gone on meanwhile
                model, optimizer = self.start()
                shared = self.team.wrap(model)
                while self.remaining_epochs:
                    losses = self.train_epoch(shared, optimizer)
                    loss, metrics = self.team.agree(self.evaluate(model) if self.team.leads else (0.0, {}))
                    self._record(Epoch(epoch=len(self.state.history) + 1, losses=losses, loss=loss, metrics=metrics))
                    if self.team.leads:
                        log_epoch(self.run, self.state, self.settings.epochs)
                        self.run.save(self.state, self.task.origin, model, optimizer)
                        self.run.write_metrics(self.state)
        elif self.team.leads:
            self.run.write_metrics(self.state)  # a kill may have come between the checkpoint and this file
        return self.state

    def start(self) -> tuple[nn.Module, torch.optim.Optimizer]:
        """The model and its optimizer, as the last checkpoint has them if there is one."""
        with _reproducible(self._hardware.device, self.settings.seed):
            model = self.task.build_model().to(self._hardware.device)
        optimizer = self._build_optimizer(model)
        if self.state.history:
            self.run.restore(model, optimizer)
        if self._compiles:
            _compile_layers(model)
        return model, optimizer

    def evaluate(self, model: nn.Module) -> tuple[float, Metrics]:
        """The mean loss and the metrics, on the split that the run scores."""
        model.eval()
        totals: list[Tensor] = []

        def outputs(split: str) -> Iterator[tuple[Columns, Any]]:
            is_plain = split != TRAIN or (self.team.size == 1 and self.task.rows_per_sample == 1)
            batches = self.batches[split] if is_plain else self._load(self.task.samples[split], self.task.read)
            totals.clear()  # the scored split comes last
            for batch, loss, output in run_model(self.task, model, self._hardware, batches(self.settings.batch_size)):
                totals.append(loss * len(batch[0]) / batches.count)
                yield batch, output

        with torch.compiler.set_stance("force_eager") if self._compiles else contextlib.nullcontext():
            metrics = self.task.score(self.state.split, outputs).metrics
        return torch.stack(totals).sum().item(), metrics

    def train_epoch(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, float]:
        """The mean of each term of the loss, and their total."""
        settings, batches, epoch = self.settings, self.batches[TRAIN], len(self.state.history) + 1
        random = np.random.default_rng([settings.seed, epoch, self.team.rank])
        model.train()
        batch_size, terms = settings.batch_size // self.team.size, []
        steps = math.ceil(batches.count / batch_size)
        with (
            _reproducible(self._hardware.device, int(random.integers(2**63))),
            progress_bar(MofNCompleteColumn()) as progress,
        ):
            shuffled = batches(batch_size, random)
            for batch in progress.track(shuffled, steps, description=f"Epoch {epoch}") if self.team.leads else shuffled:
                self.state.step += 1
                for group in optimizer.param_groups:
                    group["lr"] = learning_rate(settings, self.state.step, steps)
                with self._hardware.autocast():
                    losses, _ = self.task.forward(model, batch)
                stacked = torch.stack(list(losses.values()))
                optimizer.zero_grad()
                stacked.sum().backward()
                if settings.max_gradient_norm:
                    nn.utils.clip_grad_norm_(model.parameters(), settings.max_gradient_norm)
                optimizer.step()
                terms.append(stacked.detach())  # left on the device, which is never waited for
        means = self.team.average(torch.stack(terms).mean(0)).tolist()
        return dict(zip(losses, means, strict=True)) | {"total": sum(means)}

    def _load(self, samples: Sequence[Sample], read: Callable[[Sequence[Sample]], Columns]) -> Batches:
        spare = self.state.memory_bytes - sum(each.resident_bytes for each in self.batches.values())
        with console.status(f"Reading {len(samples)} {samples[0].split} samples"):
            return Batches(samples, read, self._hardware.device, spare)

    def _record(self, epoch: Epoch) -> None:
        if not math.isfinite(epoch["losses"]["total"] + epoch["loss"]):
            raise InputError(f"The loss is not finite in epoch {epoch['epoch']}. Lower [training] learning_rate.")
        self.state.history.append(epoch)
        best = max(self.state.history, key=lambda each: (self.task.merit(each["metrics"]), -each["loss"]))
        self.state.best_epoch = best["epoch"]

    def _build_optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        rate, decay = self.settings.learning_rate, self.settings.weight_decay
        if self.settings.optimizer == "sgd":
            return torch.optim.SGD(model.parameters(), rate, momentum=_SGD_MOMENTUM, weight_decay=decay)
        return torch.optim.AdamW(model.parameters(), rate, weight_decay=decay, fused=True)

    def _read_state(self) -> RunState:
        state = self.run.read_state()
        if state is None:
            gib = self.settings.memory_gib
            memory_bytes = int(gib * 2**30) if gib else memory_for_batches(self._hardware.device, self.team.local_size)
            return RunState(self._identity, memory_bytes, VALIDATION if VALIDATION in self.task.samples else TRAIN, [])
        if differing := list(_differences(state.identity, self._identity)):
            raise InputError(f"{self.run.path} was trained with other {', '.join(differing)}. Choose another --run.")
        return state

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        try:
            with FileLock(self.run.path / ".lock", blocking=False) if self.team.leads else contextlib.nullcontext():
                yield
        except Timeout:
            raise InputError(
                f"Another process is training in {self.run.path}. Wait, or choose another --run."
            ) from None


def run_model(
    task: Task, model: nn.Module, hardware: Hardware, batches: Iterable[Columns]
) -> Iterator[tuple[Columns, Tensor, Any]]:
    """Each batch with its loss and the model's output, without gradients."""
    for batch in batches:
        with torch.no_grad(), hardware.autocast():
            losses, output = task.forward(model, batch)
        yield batch, torch.stack(list(losses.values())).sum(), output


def learning_rate(settings: TrainingSettings, step: int, steps_per_epoch: int) -> float:
    """A linear warm-up over the first epoch, at most 500 steps, and an exponential or a stepped decay."""
    warmth = min(1, step / min(steps_per_epoch, _MAX_WARM_UP_STEPS))
    decay: float = 0.5 ** (step / settings.half_life_steps) if settings.half_life_steps else 1
    if settings.tenth_after_epochs:
        decay /= 10 ** ((step - 1) // (steps_per_epoch * settings.tenth_after_epochs))
    return settings.learning_rate * warmth * decay


def _compile_layers(model: nn.Module) -> None:
    """Layer by layer, since equal layers then share one compilation. One that fails to compile runs as it is."""
    torch._dynamo.config.suppress_errors, torch._dynamo.config.recompile_limit = True, 64
    for module in model.modules():
        if getattr(module, "compiles_alone", False):
            module.compile(dynamic=False)


def _differences(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    for name, value in (dict.fromkeys(old) | new).items():
        if isinstance(value, dict) and isinstance(old.get(name), dict):
            yield from (f"{name}.{inner}" for inner in _differences(old[name], value))
        elif old.get(name) != value:
            yield name


@contextlib.contextmanager
def _reproducible(device: torch.device, seed: int) -> Iterator[None]:
    """Attention's backward pass on a GPU otherwise adds in any order. The caller's state is put back."""
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(seed)
            yield
    finally:
        torch.use_deterministic_algorithms(before)
