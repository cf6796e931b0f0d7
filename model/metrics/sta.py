"""Ego4D's top-5 average precision for short-term anticipation, computed for all images at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from naopipe.annotations.boxes import iou
from naopipe.annotations.submissions import Objects

MATCH_IOU = 0.5
TTC_SECONDS = 0.25
_FORGIVEN_PER_OBJECT = 4  # "top-5": an image's best false positives do not count
_CLASS_AGNOSTIC = ("", "noun", "verb", "ttc", "noun_verb", "noun_ttc", "verb_ttc", "noun_verb_ttc")
_PER_NOUN = ("noun", "noun_verb", "noun_ttc", "noun_verb_ttc")


def average_precisions(
    truth: Objects, predicted: Objects, scores: NDArray[Any], *, count_empty_images: bool = True
) -> dict[str, float]:
    """Percentages: the challenge's four `map_*`, by noun, and the eight class-agnostic `ap_*` of NAOGAT's Table 1.

    The official script drops the objects of an image without predictions, which rewards abstaining. It is
    matched by `count_empty_images=False`.
    """
    order = _best_first(np.where(predicted.nouns >= 0, scores, -np.inf))
    images = np.arange(len(scores))[:, None]
    predicted, scores = Objects(*(column[images, order] for column in predicted)), scores[images, order]
    present = predicted.nouns >= 0
    counted = (truth.nouns >= 0) & (count_empty_images | present.any(1, keepdims=True))

    overlaps = overlaps_of(predicted.boxes_xyxy, truth.boxes_xyxy)
    agrees = {
        "": counted[:, None] & present[..., None] & (overlaps > MATCH_IOU),
        "noun": predicted.nouns[..., None] == truth.nouns[:, None],
        "verb": predicted.verbs[..., None] == truth.verbs[:, None],
        "ttc": abs(predicted.ttc_seconds[..., None].astype(float) - truth.ttc_seconds[:, None]) <= TTC_SECONDS,
    }
    results = {}
    for criterion in _CLASS_AGNOSTIC:
        eligible = np.logical_and.reduce([agrees[field] for field in ("", *criterion.split("_"))])
        correct = _match(np.where(eligible, overlaps, 0))
        wrong = present & ~correct
        forgiven = wrong & (wrong.cumsum(1) <= _FORGIVEN_PER_OBJECT * counted.sum(1, keepdims=True))
        kept = present & ~forgiven
        hits, ranks, nouns = correct[kept], scores[kept], predicted.nouns[kept]
        results[f"ap_box_{criterion}".rstrip("_")] = _precision(hits, ranks, counted.sum())
        if criterion in _PER_NOUN:
            totals = zip(*np.unique(truth.nouns[counted], return_counts=True), strict=True)
            by_noun = [_precision(hits[nouns == noun], ranks[nouns == noun], total) for noun, total in totals]
            results[f"map_box_{criterion}"] = float(np.mean(by_noun or 0))
    return results


def overlaps_of(boxes_xyxy: NDArray[Any], truth_xyxy: NDArray[Any]) -> NDArray[Any]:
    """The official IoU of images x P boxes with images x M objects: images x P x M."""
    return iou(boxes_xyxy.astype(float)[:, :, None], truth_xyxy.astype(float)[:, None], last_pixel=1)


def _best_first(scores: NDArray[Any]) -> NDArray[np.intp]:
    """Of equal scores the later comes first, as in the official script."""
    return np.argsort(scores, axis=-1, kind="stable")[..., ::-1]


def _match(overlaps: NDArray[Any]) -> NDArray[np.bool_]:
    """Each prediction in turn takes the free object that it overlaps most. Returns which got one."""
    images = np.arange(len(overlaps))
    correct = np.zeros(overlaps.shape[:2], bool)
    for rank in range(overlaps.shape[1]):
        best = overlaps[:, rank].argmax(1)
        correct[:, rank] = won = overlaps[images, rank, best] > 0
        overlaps[images[won], :, best[won]] = 0
    return correct


def _precision(hits: NDArray[np.bool_], scores: NDArray[Any], total: int) -> float:
    """All-point average precision."""
    hits = hits[_best_first(scores)]
    precision = hits.cumsum() / np.arange(1, len(hits) + 1)
    return float(100 * np.maximum.accumulate(precision[::-1])[::-1][hits].sum() / max(total, 1))
