import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

from naopipe.annotations.samples import Sample, Subsets
from naopipe.model.metrics.recall import in_top5, mean_top5_recall
from naopipe.model.metrics.sta import Objects, average_precisions

GOLDEN = Path(__file__).parents[1] / "golden" / "metrics"


def padded(images):
    """Lists of objects as in Ego4D's JSON, to arrays and their scores."""
    slots = max(map(len, images))
    fields = {"box": [0] * 4, "noun_category_id": -1, "verb_category_id": 0, "time_to_contact": 0, "score": 0}
    *columns, scores = (
        np.array([[each.get(name, 0) for each in image] + [empty] * (slots - len(image)) for image in images])
        for name, empty in fields.items()
    )
    return Objects(*columns), scores


@pytest.mark.parametrize("case", [1, 3, 4, 5])
@pytest.mark.parametrize(
    ("key", "options"),
    [
        ("expected", {"count_empty_images": False}),
        ("expected_keep_empty_images", {}),
    ],
)
def test_sta_equals_the_official_evaluator(case, key, options):
    golden = json.loads((GOLDEN / f"sta_case_{case}.json").read_text())
    annotations = golden["annotations"]["annotations"]
    truth, _ = padded([each["objects"] for each in annotations])
    predicted, scores = padded([golden["predictions"]["results"][each["uid"]] for each in annotations])
    assert average_precisions(truth, predicted, scores, **options) == pytest.approx(golden[key], abs=1e-9)


@pytest.mark.parametrize("case", [1, 2, 3, 4, 6])
def test_recall_equals_the_official_evaluator(case):
    golden = json.loads((GOLDEN / f"recall_case_{case}.json").read_text())
    labels, scores = golden["labels"], {head: np.array(rows) for head, rows in golden["scores"].items()}
    if golden["mode"] == "marginalise":  # as RULSTM does it: a class without an action gets action 0's score
        actions, chances = np.array(golden["actions"]), softmax(scores["action"], 1)
        for column, head in enumerate(("verb", "noun")):
            members = [np.flatnonzero(actions[:, column] == each) for each in range(golden[f"num_{head}s"])]
            scores[head] = np.stack([chances[:, each if len(each) else [0]].sum(1) for each in members], 1)
    rows = zip(golden["participants"], labels["verb"], labels["noun"], strict=True)
    samples = [Sample("", "", "", participant, 0, verb, noun) for participant, verb, noun in rows]
    subsets = Subsets(*(golden["subsets"][name] for name in ("tail_verbs", "tail_nouns", "unseen_participants")))

    recalls = mean_top5_recall(
        samples, {head: in_top5(scores[head], np.array(labels[head])) for head in scores}, subsets
    )

    for subset, expected in golden["expected"].items():
        assert recalls[subset] == pytest.approx(expected, abs=1e-9)


def test_a_score_that_is_not_a_number_is_a_miss():
    assert not in_top5(np.full((1, 9), np.nan), np.array([3])).any()
