"""From NAOGAT's outputs on a split to the numbers that a run reports."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from naopipe.model.metrics.recall import in_top5, mean_top5_recall
from naopipe.model.metrics.sta import MATCH_IOU, Objects, average_precisions, overlaps_of
from naopipe.model.naogat.network import Prediction, frame_extent
from naopipe.model.naogat.targets import Labels, Targets
from naopipe.model.training.task import Metrics
from naopipe.pipeline.extraction.dataset import Clip, ClipDataset

_HEADS = ("verb", "noun", "action")


def score_split(dataset: ClipDataset, labels: Labels, outputs: Iterable[tuple[Clip, Targets, Prediction]]) -> Metrics:
    """An action without a clip is a miss in every recall, and its box, if it has one, in every precision."""
    batches = [_condense(*output) for output in outputs]
    samples = [*dataset.samples, *dataset.left_out]

    def joined(name: str, for_the_left_out: float = 0) -> NDArray[Any]:
        rows = np.concatenate([batch[name] for batch in batches])
        missed = np.full((len(dataset.left_out), *rows.shape[1:]), for_the_left_out, rows.dtype)
        return np.concatenate((rows, missed))

    targets = labels.targets(samples, actions={})
    truth = Objects(*map(_array, (targets.boxes_xyxy, targets.nouns, targets.verbs, targets.ttc_seconds)))
    metrics: Metrics = {
        "actions": len(samples),
        "left_out": dict(Counter(map(str, dataset.left_out.values()))),
        "boxes": int((truth.nouns >= 0).sum()),
        "recall": mean_top5_recall(samples, {head: joined(head) for head in _HEADS}, dataset.manifest.table.subsets),
    }
    if metrics["boxes"]:
        predicted = Objects(joined("boxes"), joined("nouns", -1), joined("verbs"), joined("ttc"))
        precisions = average_precisions(truth, predicted, joined("scores"))
        has_ttc = np.isfinite(truth.ttc_seconds).any()
        metrics["sta"] = {name: value for name, value in precisions.items() if has_ttc or "ttc" not in name}
        among_inputs = overlaps_of(joined("detections", -1), truth.boxes_xyxy).max(1) > MATCH_IOU
        metrics["target_among_detections"] = float(100 * among_inputs[truth.nouns >= 0].mean())
    return metrics


def _condense(clip: Clip, targets: Targets, prediction: Prediction) -> dict[str, NDArray[Any]]:
    scores, nouns = prediction.nouns.float().softmax(-1)[..., :-1].max(-1)
    logits = (prediction.clip_verbs, prediction.clip_nouns, prediction.clip_actions)
    hits = {
        head: in_top5(_array(each), _array(getattr(targets, head))) for head, each in zip(_HEADS, logits, strict=True)
    }
    objects = {
        "boxes": prediction.boxes_xyxy.clamp(0, 1) * frame_extent(clip)[:, None],
        "nouns": nouns,
        "verbs": prediction.verbs.argmax(-1),
        "ttc": prediction.ttc_seconds,
        "scores": scores,
        "detections": clip.boxes_xyxy[:, -1],
    }
    return hits | {name: _array(tensor) for name, tensor in objects.items()}


def _array(tensor: Tensor) -> NDArray[Any]:
    return (tensor.float() if tensor.is_floating_point() else tensor).cpu().numpy()
