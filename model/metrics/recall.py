"""EK-100's mean top-5 recall."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from naopipe.annotations.samples import Sample, Subsets

Recalls = dict[str, dict[str, float | None]]
_TOP = 5


def in_top5(scores: NDArray[Any], labels: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each row's label is among its five best classes. Of equal scores, the higher class ranks first.

    A label of -1, which stands for a class that has no score, is a miss.
    """
    own = scores[np.arange(len(scores)), labels][:, None]
    ahead = (scores > own) | ((scores == own) & (np.arange(scores.shape[1]) > labels[:, None]))
    return np.asarray((ahead.sum(1) < _TOP) & (labels >= 0) & ~np.isnan(own[:, 0]))


def mean_top5_recall(samples: Sequence[Sample], hits: Mapping[str, NDArray[np.bool_]], subsets: Subsets) -> Recalls:
    """Percentages by subset and head, averaged over the classes in the subset's rows; None if it has none.

    `hits` says for `verb`, `noun` and `action` whether each sample's class was in the top five.
    """
    verbs, nouns = np.array([(sample.verb, sample.noun) for sample in samples], np.int64).reshape(-1, 2).T
    classes = {"verb": verbs, "noun": nouns, "action": verbs * (nouns.max(initial=0) + 1) + nouns}
    tail_verb, tail_noun = np.isin(verbs, subsets.tail_verbs), np.isin(nouns, subsets.tail_nouns)
    unseen = np.array([sample.participant_id in subsets.unseen_participants for sample in samples], bool)
    rows = {
        "overall": dict.fromkeys(classes, np.ones(len(samples), bool)),
        "unseen": dict.fromkeys(classes, unseen),
        "tail": {"verb": tail_verb, "noun": tail_noun, "action": tail_verb | tail_noun},
    }
    return {
        subset: {head: _class_mean(hits[head][chosen], classes[head][chosen]) for head, chosen in heads.items()}
        for subset, heads in rows.items()
    }


def _class_mean(hits: NDArray[np.bool_], classes: NDArray[Any]) -> float | None:
    _, members, counts = np.unique(classes, return_inverse=True, return_counts=True)
    return float(100 * np.mean(np.bincount(members, hits) / counts)) if len(hits) else None
