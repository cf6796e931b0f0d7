"""Scoring a run's best checkpoint on any stored split, and writing its submission."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from naopipe.annotations import submissions
from naopipe.annotations.samples import VALIDATION, Sample, SampleTable
from naopipe.model.catalogue import reopen_task
from naopipe.model.metrics.recall import NOUN_SLOTS, Ranking, rank
from naopipe.model.metrics.submissions import flatten
from naopipe.model.training.batches import Batches
from naopipe.model.training.runs import Run
from naopipe.model.training.task import Result
from naopipe.model.training.trainer import run_model
from naopipe.pipeline.runtime.hardware import Hardware

_MEMORY_BYTES = 2**30  # every row is used once, so little need be held


@dataclass(frozen=True)
class Evaluation:
    table: SampleTable
    split: str
    result: Result

    @property
    def samples(self) -> list[Sample]:
        """All of the split's, with or without a prediction."""
        return self.table.split(self.split)

    @property
    def figures(self) -> dict[str, Any]:
        return flatten(self.result.metrics)

    def recall_by_class(self, head: str = "action") -> dict[str, float]:
        """Top-5 recall of each `verb`, `noun` or `action` that the split has, by name."""
        recalls = rank(self.samples, self.result.actions)[head].recall_by_class()
        return {self.name_of(head, number): recall for number, recall in recalls.items()}

    def name_of(self, head: str, number: int) -> str:
        verbs, nouns = self.table.vocabulary.verbs, self.table.vocabulary.nouns
        if head == "action":
            return f"{verbs[number // NOUN_SLOTS]} {nouns[number % NOUN_SLOTS]}"
        return (verbs if head == "verb" else nouns)[number]

    def plot_recall_change(self, folder: Path) -> Path:
        """CA-EAA's Figure 4, for the run's own rule and the paper's, each against the factual scores."""
        from naopipe.model.plots import plot_recall_change

        def top1(predictions: submissions.ActionPredictions) -> dict[int, float]:
            labels, best = rank(self.samples, predictions)["action"]
            return Ranking(labels, best[:, :1]).recall_by_class()

        before, path = top1(self.result.rivals["factual"]), folder / f"recall-change-{self.split}.png"
        order = Counter(rank(self.samples, self.result.actions)["action"].labels.tolist()).most_common()
        panels = {
            f"{rule} against factual": {self.name_of("action", each): after[each] - before[each] for each, _ in order}
            for rule, predictions in self.result.rivals.items()
            if (rule == "paper" or predictions is self.result.actions) and (after := top1(predictions))
        }
        plot_recall_change(panels, path)
        return path

    def write_submission(self, path: Path) -> None:
        ids = [sample.id for sample in self.samples]
        if self.table.has_objects and self.result.objects:
            submissions.write_objects(path, ids, self.result.objects)
        else:
            submissions.write_actions(path, ids, self.result.actions, self.table.dataset)


def evaluate_run(
    run: str | Path,
    split: str | None = None,
    *,
    store: Path | None = None,
    labels: Sequence[Path] = (),
    device: str = "auto",
) -> Evaluation:
    """By default on the split that training scored, with the store and the labels that it used."""
    folder = Run(Path(run))
    state = folder.require_state()
    split = VALIDATION if split == "val" else split or state.split
    task, hardware = reopen_task(folder, state, split, store, labels), Hardware.choose(device, training=True)
    model = folder.load_best(task.build_model()).to(hardware.device).eval()
    batch_size = state.identity["training"]["batch_size"]
    batches = Batches(task.samples[split], task.read, hardware.device, _MEMORY_BYTES)
    result = task.score(
        split, lambda _: ((batch, output) for batch, _, output in run_model(task, model, hardware, batches(batch_size)))
    )
    return Evaluation(task.table, split, result)
