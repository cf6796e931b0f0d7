"""CA-EAA on a store's rows, as the trainer sees it."""

import bisect
import itertools
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from naopipe.annotations.digests import value_digest
from naopipe.annotations.errors import InputError
from naopipe.annotations.samples import TRAIN, VALIDATION, Reason, Sample, by_video
from naopipe.annotations.submissions import ActionPredictions
from naopipe.model.caeaa import rules
from naopipe.model.caeaa.modalities import SPAN_SECONDS, Modality, modalities_of
from naopipe.model.caeaa.network import CaEaa, Logits, caeaa_losses, chances
from naopipe.model.metrics.recall import accuracies, class_mean, mean_top5_recall, rank
from naopipe.model.settings import CaEaaSettings
from naopipe.model.training.actions import Actions, join_predictions
from naopipe.model.training.batches import Columns
from naopipe.model.training.task import Metrics, Outputs, Result
from naopipe.pipeline.store.catalogue import open_extraction
from naopipe.pipeline.store.kinds import FEATURES, WINDOWS
from naopipe.pipeline.store.manifests import Manifest
from naopipe.pipeline.store.root import Store

HELD_OUT, FUSION = "held_out", "fusion"


class CaEaaTask:
    name = "ca-eaa"
    rows_per_sample = 1

    def __init__(
        self,
        store: Path,
        settings: CaEaaSettings,
        features: Sequence[str] = (),
        *,
        trained: dict[str, Any] | None = None,
        split: str = VALIDATION,
    ) -> None:
        """With the identity of a `trained` run and its `tuned` strengths, the task is to score that on one `split`."""
        self._settings, self._tuned = settings, trained["tuned"] if trained else None
        manifests = [
            open_extraction(Store(store), name, kinds=(WINDOWS, FEATURES), labelled=True) for name in features or [""]
        ]
        self.table, self._gap = manifests[0].table, manifests[0].gap_seconds
        self._objective = settings.objective or ("recall" if self.table.dataset.startswith("ek100") else "accuracy")
        self._modalities = _name_apart([each for manifest in manifests for each in modalities_of(manifest)])
        splits = [split] if trained else [TRAIN, VALIDATION] if VALIDATION in manifests[0].splits else [TRAIN]
        self._left_out, digests = {}, []
        self.samples: dict[str, Sequence[Sample]] = {}
        for each in splits:
            usable, self._left_out[each], digest = self._find_samples(manifests, each)
            self.samples |= {each: usable} if usable else {}
            digests.append(digest)
        if splits[0] not in self.samples:
            raise InputError(f"{store} has no stored rows for the {splits[0]} split. `naopipe status` says why.")

        self._inputs = {name: modality.measure(self.samples[splits[0]]) for name, modality in self._modalities.items()}
        self._actions = Actions(trained["actions"]) if trained else Actions.of(self.table.split(TRAIN))
        self._classes = (len(self.table.vocabulary.verbs), len(self.table.vocabulary.nouns), len(self._actions))
        counts = self._actions.classes(self.table.split(TRAIN)).T
        self._priors = [
            (labels[labels >= 0].bincount(minlength=size) + 1) / (len(labels) + size)
            for labels, size in zip(counts, self._classes, strict=True)
        ]
        self._past = {
            sample: past
            for each in splits
            for sample, past in find_past_actions(self.table.split(each), self._gap).items()
        }
        if not trained:
            self._hold_out()
        self.origin = {"store": str(store.resolve())}
        self.identity: dict[str, Any] = {
            "ca-eaa": settings.model_dump(),
            "features": [manifest.products for manifest in manifests],
            "rows": value_digest(
                [digests, self._gap, vars(self.table.subsets), [past and past.id for past in self._past.values()]]
            ),
            "inputs": self._inputs,
            "classes": self._classes,
            "actions": self._actions.pairs,
        }

    def describe(self, split: str) -> str:
        inputs = ", ".join(
            f"{name} {each['span_seconds']:g} s at {each['rows_per_second']:g} rows/s"
            for name, each in self._inputs.items()
        )
        return f"{len(self.samples[split])} {split} actions" + (f" ({inputs})" if split == TRAIN else "")

    def build_model(self) -> nn.Module:
        return CaEaa(self._settings, [int(each["width"]) for each in self._inputs.values()], self._classes)

    def read(self, samples: Sequence[Sample]) -> Columns:
        past = self._actions.classes([self._past[sample] for sample in samples])[:, -1]
        return (self._actions.classes(samples), past, *(each.pooled(samples) for each in self._modalities.values()))

    read_training = read

    def forward(self, model: nn.Module, batch: Columns) -> tuple[dict[str, Tensor], list[Logits]]:
        future, past, *snippets = batch
        outputs = model(snippets)
        return caeaa_losses(outputs, future, past, self._settings), outputs

    def score(self, split: str, outputs: Outputs) -> Result:
        """Every rule on every modality and on their fusion. The strengths come from the held-out videos alone."""
        metrics: Metrics = {"inputs": self._inputs, "tuned": self._tuned}
        if not self._tuned:
            tuning = HELD_OUT if HELD_OUT in self.samples else TRAIN
            held, merit = self._chances(outputs, tuning), partial(self._merit_of, self.samples[tuning])
            metrics["tuned"] = {name: rules.tune(heads[-1], merit) for name, heads in held.items()}
            name, heads = held.popitem()
            metrics["merit"] = merit(
                rules.RULES[self._settings.rule].score(heads[-1], metrics["tuned"][name][self._settings.rule])
            )

        samples, by_rule = self.samples[split], {}
        everyone = [*samples, *self._left_out[split]]
        for name, heads in self._chances(outputs, split).items():  # the fusion comes last
            by_rule = {
                rule: self._predict(samples, heads, rule, strength) for rule, strength in metrics["tuned"][name].items()
            }
            if samples[0].verb is not None:
                figures = {rule: self._figures(everyone, predictions) for rule, predictions in by_rule.items()}
                metrics.setdefault("rules", {})[name] = {rule: _headline(each) for rule, each in figures.items()}
                metrics |= figures[self._settings.rule]
        metrics |= {"actions": len(everyone), "left_out": dict(Counter(map(str, self._left_out[split].values())))}
        return Result(metrics if "rules" in metrics else {}, by_rule[self._settings.rule], rivals=by_rule)

    def merit(self, metrics: Metrics) -> float:
        """On the held-out videos, so that the validation figures are of data that chose nothing."""
        return float(metrics["merit"])

    def _chances(self, outputs: Outputs, split: str) -> dict[str, list[rules.Chances]]:
        """By modality, for verb, noun and action."""
        batches = [
            [[chances(logits).cpu() for logits in (*each.visual, *each.semantic)] for each in output]
            for _, output in outputs(split)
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
        return join_predictions(samples, [(verbs, nouns, *self._actions.best(actions))])

    def _figures(self, samples: Sequence[Sample], predictions: ActionPredictions) -> Metrics:
        rankings = rank(samples, predictions)
        recall = mean_top5_recall(samples, rankings, self.table.subsets)
        return {"recall": recall, "accuracy": accuracies(rankings, self.table.many_shot)}

    def _merit_of(self, samples: Sequence[Sample], action_scores: Tensor) -> float:
        labels = torch.tensor([self._actions.number(sample) for sample in samples])
        hits = (action_scores.topk(min(5, len(self._actions))).indices == labels[:, None]).numpy()
        return (
            100 * float(hits[:, 0].mean())
            if self._objective == "accuracy"
            else class_mean(np.asarray(hits.any(1)), labels.numpy()) or 0
        )

    def _find_samples(
        self, manifests: Sequence[Manifest], split: str
    ) -> tuple[list[Sample], dict[Sample, Reason], str]:
        """Those that every set of features has rows for, the others with the reason, and a digest of both."""
        samples = self.table.split(split)
        left_out = {
            s: Reason.STARTS_TOO_EARLY
            for s in samples
            if s.cutoff_seconds(self._gap) < self._settings.min_history_seconds
        }
        digests = []
        for manifest in manifests:
            if split not in manifest.splits:
                raise InputError(
                    f"{manifest.name} has no split {split!r}. Make it with --annotations and --split {split}."
                )
            if manifest.table.split(split) != samples or manifest.gap_seconds != self._gap:
                raise InputError(f"{manifest.name} and {manifests[0].name} differ in actions or gap. Make both alike.")
            standings = manifest.usable_standings(videos := {sample.video_id for sample in samples})
            left_out |= {
                sample: why for sample, why in manifest.locate(split, standings).items() if isinstance(why, Reason)
            }
            digests += [
                entry.digest for video, each in standings.items() if video in videos for entry in each.entries.values()
            ]
        usable = [
            sample for group in by_video(each for each in samples if each not in left_out).values() for sample in group
        ]
        return usable, left_out, value_digest([digests, [sample.essence for sample in samples]])

    def _hold_out(self) -> None:
        """Whole videos, since neighbouring actions of one look alike. Which ones depends on their names alone."""
        samples = self.samples[TRAIN]
        videos = sorted({sample.video_id for sample in samples}, key=value_digest)
        if len(videos) > 1:
            held = set(videos[: max(1, round(self._settings.held_out_share * len(videos)))])
            self.samples[TRAIN] = [sample for sample in samples if sample.video_id not in held]
            self.samples[HELD_OUT] = [sample for sample in samples if sample.video_id in held]


def find_past_actions(samples: Sequence[Sample], gap_seconds: float) -> dict[Sample, Sample | None]:
    """The recogniser's targets: the latest action that began by the cut-off and reaches into the observed seconds."""
    past = {}
    for group in by_video(samples).values():
        starts = [each.start_seconds for each in group]
        reach = list(itertools.accumulate((each.stop_seconds or each.start_seconds for each in group), max))
        for sample in group:
            cutoff = sample.cutoff_seconds(gap_seconds)
            begun = min(bisect.bisect_right(starts, cutoff), bisect.bisect_left(starts, sample.start_seconds))
            earlier = (group[n] for n in range(begun - 1, bisect.bisect_left(reach, cutoff - SPAN_SECONDS) - 1, -1))
            past[sample] = next(
                (each for each in earlier if (each.stop_seconds or each.start_seconds) >= cutoff - SPAN_SECONDS), None
            )
    return past


def _headline(figures: Metrics) -> Metrics:
    """Of the action head."""
    return {"mean_top5_recall": figures["recall"]["overall"]["action"], **figures["accuracy"]["action"]}


def _name_apart(modalities: Sequence[Modality]) -> dict[str, Modality]:
    counts = Counter(each.name for each in modalities)
    return {
        each.name if counts[each.name] == 1 else f"{each.name}-{each.manifest.name[-6:]}": each for each in modalities
    }
