"""CA-EAA on a run's rows, as the trainer sees it."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from naopipe.annotations.samples import TRAIN, Sample
from naopipe.annotations.submissions import ActionPredictions
from naopipe.model.caeaa import rules
from naopipe.model.caeaa.modalities import modalities_of
from naopipe.model.caeaa.network import CaEaa, Logits, caeaa_losses, chances
from naopipe.model.caeaa.past import find_past_actions
from naopipe.model.caeaa.settings import CaEaaSettings
from naopipe.model.metrics.recall import class_mean
from naopipe.model.runs.history import Metrics
from naopipe.model.runs.record import RunRecord
from naopipe.model.runs.splits import Split, SplitData
from naopipe.model.training.actions import join_predictions
from naopipe.model.training.batches import Columns
from naopipe.model.training.task import Outputs, Result, Selection, Task, action_metrics

FUSION = "fusion"


class CaEaaTask(Task[CaEaaSettings]):
    def __init__(self, record: RunRecord, settings: CaEaaSettings, train: Split) -> None:
        super().__init__(record, settings, train)
        self._modalities = modalities_of(record.features)
        self._past: dict[str, dict[Sample, Sample | None]] = {}
        self._inputs: dict[SplitData, Metrics] = {}

    def build_model(self) -> nn.Module:
        return CaEaa(self.settings, [each.width for each in self._modalities.values()], self.class_counts)

    def read(self, data: SplitData, samples: Sequence[Sample], *, training: bool = False) -> Columns:
        if data.split.name not in self._past:
            self._past[data.split.name] = find_past_actions(
                data.split.table.samples, self.record.features[0].gap_seconds
            )
        past = self.actions.classes([self._past[data.split.name][sample] for sample in samples])[:, -1]
        return (
            self.actions.classes(samples),
            past,
            *(each.pooled(data, samples) for each in self._modalities.values()),
        )

    def forward(self, model: nn.Module, batch: Columns) -> tuple[dict[str, Tensor], list[Logits]]:
        future, past, *snippets = batch
        outputs = model(snippets)
        return caeaa_losses(outputs, future, past, self.settings), outputs

    def select(self, data: SplitData, outputs: Outputs) -> Selection:
        """Tunes every rule's strength for every modality, and scores the run's own rule on their fusion."""
        held, objective, rule = self._chances(outputs), partial(self._objective_of, data.samples), self.settings.rule
        tuned = {name: rules.tune(heads[-1], objective) for name, heads in held.items()}
        name, heads = held.popitem()
        return Selection(objective(rules.RULES[rule].score(heads[-1], tuned[name][rule])), tuned)

    def score(self, data: SplitData, outputs: Outputs, tuned: Any = None) -> Result:
        """Scores every rule on every modality and on their fusion. A strength that was not tuned corrects least."""
        by_modality = self._chances(outputs)  # the fusion comes last
        tuned = tuned or {name: {rule: each.strengths[0] for rule, each in rules.RULES.items()} for name in by_modality}
        metrics: Metrics = {"inputs": self._measure(data), "tuned": tuned}
        for name, heads in by_modality.items():
            by_rule = {
                rule: self._predict(data.samples, heads, rule, strength) for rule, strength in tuned[name].items()
            }
            figures = {rule: action_metrics(data, predictions) for rule, predictions in by_rule.items()}
            if data.is_labelled:
                metrics.setdefault("rules", {})[name] = {rule: _headline(each) for rule, each in figures.items()}
        return Result(metrics | figures[self.settings.rule], by_rule[self.settings.rule], by_rule=by_rule)

    def describe(self, data: SplitData) -> str:
        if data.split.name != TRAIN or data.samples[0].id in data.split.held_out:
            return ""
        inputs = self._measure(data).items()
        spans = (f"{name} {each['span_seconds']:g} s at {each['rows_per_second']:g} rows/s" for name, each in inputs)
        return f" ({', '.join(spans)})"

    @cached_property
    def _priors(self) -> list[Tensor]:
        """The share of each verb, noun and action in training."""
        counts = self.actions.classes(self.train.table.samples).T
        return [
            (labels[labels >= 0].bincount(minlength=size) + 1) / (len(labels) + size)
            for labels, size in zip(counts, self.class_counts, strict=True)
        ]

    def _measure(self, data: SplitData) -> Metrics:
        if data not in self._inputs:
            self._inputs[data] = {name: each.measure(data) for name, each in self._modalities.items()}
        return self._inputs[data]

    def _chances(self, outputs: Outputs) -> dict[str, list[rules.Chances]]:
        """Both branches' probabilities, by modality, for verb, noun and action."""
        batches = [
            [[chances(logits).cpu() for logits in (*each.visual, *each.semantic)] for each in output]
            for _, output in outputs
        ]
        modalities = {}
        for name, own in zip(self._modalities, zip(*batches, strict=True), strict=True):
            columns = [torch.cat(column) for column in zip(*own, strict=True)]
            modalities[name] = list(map(rules.Chances, columns[:3], columns[3:], self._priors))
        return modalities | ({FUSION: rules.fuse(modalities)} if len(modalities) > 1 else {})

    def _predict(
        self, samples: Sequence[Sample], heads: list[rules.Chances], rule: str, strength: float
    ) -> ActionPredictions:
        verbs, nouns, actions = (rules.RULES[rule].score(head, strength) for head in heads)
        return join_predictions(samples, [(verbs, nouns, *self.actions.best(actions))])

    def _objective_of(self, samples: Sequence[Sample], action_scores: Tensor) -> float:
        """Top-1 accuracy or mean top-5 recall, in percent. Quicker than the whole metrics, since tuning asks often."""
        labels = torch.tensor([self.actions.number(sample) for sample in samples])
        hits = (action_scores.topk(min(5, len(self.actions))).indices == labels[:, None]).numpy()
        if self.objective == "accuracy":
            return 100 * float(hits[:, 0].mean())
        return class_mean(np.asarray(hits.any(1)), labels.numpy()) or 0


def _headline(figures: Metrics) -> Metrics:
    """The action head's figures."""
    return {"mean_top5_recall": figures["recall"]["overall"]["action"], **figures["accuracy"]["action"]}
