"""EK-100's mean top-5 recall, and EK-55's accuracy and class averages."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from naopipe.annotations.samples import Sample, Subsets
from naopipe.annotations.submissions import ActionPredictions

Recalls = dict[str, dict[str, float | None]]
HEADS = ("verb", "noun", "action")
NOUN_SLOTS = 2**20
"""An action's class is its verb times this, plus its noun."""
_TOP = 5


class Ranking(NamedTuple):
    """One head's results."""

    labels: NDArray[np.int64]
    best: NDArray[np.int64]
    """N x 5 classes, the best first; -1 for a sample without a prediction."""

    @property
    def hits(self) -> NDArray[np.bool_]:
        return np.asarray((self.best == self.labels[:, None]).any(1))

    def recall_by_class(self) -> dict[int, float]:
        classes, members, counts = np.unique(self.labels, return_inverse=True, return_counts=True)
        return dict(zip(classes.tolist(), (100 * np.bincount(members, self.hits) / counts).tolist(), strict=True))


def rank(samples: Sequence[Sample], predictions: ActionPredictions) -> dict[str, Ranking]:
    """By head. A sample that has no prediction is a miss."""
    verbs, nouns = np.array([(sample.verb, sample.noun) for sample in samples], np.int64).reshape(-1, 2).T
    row_of = {sample_id: row for row, sample_id in enumerate(predictions.ids)}
    rows = np.array([row_of.get(sample.id, -1) for sample in samples], np.intp)
    actions = predictions.pairs[..., 0].astype(np.int64) * NOUN_SLOTS + predictions.pairs[..., 1]
    best = (_top5(predictions.verbs), _top5(predictions.nouns), _top5(predictions.pair_scores, actions))
    return {
        head: Ranking(labels, np.pad(classes, ((0, 1), (0, 0)), constant_values=-1)[rows])
        for head, labels, classes in zip(HEADS, (verbs, nouns, verbs * NOUN_SLOTS + nouns), best, strict=True)
    }


def tail_rows(samples: Sequence[Sample], subsets: Subsets) -> dict[str, NDArray[np.bool_]]:
    """By head. An action is of the tail if its verb or its noun is."""
    verb = np.isin([sample.verb for sample in samples], subsets.tail_verbs)  # type: ignore[arg-type]
    noun = np.isin([sample.noun for sample in samples], subsets.tail_nouns)  # type: ignore[arg-type]
    return {"verb": verb, "noun": noun, "action": verb | noun}


def mean_top5_recall(samples: Sequence[Sample], rankings: Mapping[str, Ranking], subsets: Subsets) -> Recalls:
    """Percentages by subset and head, averaged over the classes in the subset's rows; None if it has none."""
    unseen = np.array([sample.participant_id in subsets.unseen_participants for sample in samples], bool)
    rows = {
        "overall": dict.fromkeys(HEADS, np.ones(len(samples), bool)),
        "unseen": dict.fromkeys(HEADS, unseen),
        "tail": tail_rows(samples, subsets),
    }
    return {
        subset: {
            head: class_mean(rankings[head].hits[chosen], rankings[head].labels[chosen])
            for head, chosen in heads.items()
        }
        for subset, heads in rows.items()
    }


def accuracies(rankings: Mapping[str, Ranking], many_shot: Mapping[str, list[list[int]]]) -> Recalls:
    """Percentages by head: top-1, top-5, and precision and recall averaged over the classes that the labels have.

    Where there is a many-shot list, also the official averages, which are over its classes alone.
    """
    results: Recalls = {}
    for head, (labels, best) in rankings.items():
        right, hits = best[:, 0] == labels, rankings[head].hits
        results[head] = {"top1": float(100 * right.mean()), "top5": float(100 * hits.mean())}
        groups = {"": np.unique(labels)}
        if head in many_shot:
            listed = np.array(many_shot[head]) @ ([NOUN_SLOTS, 1] if head == "action" else [1])
            groups["_many_shot"] = np.intersect1d(labels, listed)
        for suffix, classes in groups.items():
            said, meant = np.isin(best[:, 0], classes), np.isin(labels, classes)
            # A class that is never predicted has precision 0, and stays in the mean.
            said_share = len(np.unique(best[said, 0])) / max(len(classes), 1)
            results[head][f"avg_cp{suffix}"] = (class_mean(right[said], best[said, 0]) or 0) * said_share
            results[head][f"avg_cr{suffix}"] = class_mean(right[meant], labels[meant])
            if suffix:
                results[head][f"mt5r{suffix}"] = class_mean(hits[meant], labels[meant])
    return results


def class_mean(hits: NDArray[np.bool_], classes: NDArray[Any]) -> float | None:
    _, members, counts = np.unique(classes, return_inverse=True, return_counts=True)
    return float(100 * np.mean(np.bincount(members, hits) / counts)) if len(hits) else None


def _top5(scores: NDArray[Any], classes: NDArray[np.int64] | None = None) -> NDArray[np.int64]:
    """Of equal scores the later column ranks first. One that is not a number does not rank."""
    columns = np.argsort(np.nan_to_num(scores, nan=-np.inf), axis=1, kind="stable")[:, : -_TOP - 1 : -1]
    best = columns if classes is None else np.take_along_axis(classes, columns, 1)
    return np.where(np.isnan(np.take_along_axis(scores, columns, 1)), -1, best)
