"""Against the official evaluators' results, through the files that users have."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

from naopipe.annotations.errors import InputError
from naopipe.annotations.samples import Sample
from naopipe.annotations.submissions import ActionPredictions
from naopipe.model.metrics.recall import rank
from naopipe.model.metrics.submissions import evaluate_submission

GOLDEN = Path(__file__).parents[1] / "golden" / "metrics"


def sta_files(folder, case):
    golden = json.loads((GOLDEN / f"sta_case_{case}.json").read_text())
    for name in ("predictions", "annotations"):
        (folder / f"{name}.json").write_text(json.dumps(golden[name]))
    return golden, folder / "predictions.json", folder / "annotations.json"


def recall_files(folder, case):
    golden = json.loads((GOLDEN / f"recall_case_{case}.json").read_text())
    labels, scores, actions = golden["labels"], golden["scores"], np.array(golden["actions"])
    if golden["mode"] == "marginalise":  # as RULSTM does it: a class without an action gets action 0's score
        chances = softmax(scores["action"], 1)
        for column, head in enumerate(("verb", "noun")):
            members = [np.flatnonzero(actions[:, column] == each) for each in range(golden[f"num_{head}s"])]
            scores[head] = np.stack([chances[:, each if len(each) else [0]].sum(1) for each in members], 1).tolist()
    keys = {
        "verb": range(golden["num_verbs"]),
        "noun": range(golden["num_nouns"]),
        "action": [f"{v},{n}" for v, n in actions],
    }
    results = {
        f"id{row}": {head: dict(zip(keys[head], rows[row], strict=True)) for head, rows in scores.items()}
        for row in range(len(labels["verb"]))
    }
    (folder / "test.json").write_text(json.dumps({"results": results}))

    subsets, many_shot = golden["subsets"], golden["subsets"].get("many_shot", {})
    tables = {
        "EPIC_100_validation": (
            "narration_id,participant_id,verb_class,noun_class",
            zip(results, golden["participants"], labels["verb"], labels["noun"], strict=True),
        ),
        "EPIC_100_tail_verbs": ("verb", zip(subsets["tail_verbs"])),
        "EPIC_100_tail_nouns": ("noun", zip(subsets["tail_nouns"])),
        "EPIC_100_unseen_participant_ids_validation": ("participant_id", zip(subsets["unseen_participants"])),
        "EPIC_many_shot_verbs": ("verb_class", zip(many_shot.get("verb", []))),
        "EPIC_many_shot_nouns": ("noun_class", zip(many_shot.get("noun", []))),
        "EPIC_many_shot_actions": ("verb_class,noun_class", actions[many_shot.get("action", [])]),
    }
    for name, (header, rows) in tables.items():
        (folder / f"{name}.csv").write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return golden, folder / "test.json"


@pytest.mark.parametrize("case", [1, 3, 4, 5])
def test_sta_equals_the_official_evaluator_and_counts_empty_images_as_misses(tmp_path, case):
    golden, *files = sta_files(tmp_path, case)
    figures = evaluate_submission(*files)
    assert ("official" in figures) == (case == 3)
    assert figures.pop("official", figures) == pytest.approx(golden["expected"], abs=1e-9)
    figures.pop("images_without_predictions", None)
    assert figures == pytest.approx(golden["expected_keep_empty_images"], abs=1e-9)


@pytest.mark.parametrize("case", [1, 2, 3, 4, 6])
def test_recall_and_accuracy_equal_the_official_evaluators(tmp_path, case):
    golden, submission = recall_files(tmp_path, case)
    figures = evaluate_submission(submission, tmp_path if case % 2 else tmp_path / "EPIC_100_validation.csv")
    for subset, expected in golden["expected"].items():
        assert figures[subset] == pytest.approx(expected, abs=1e-9)
    for head, expected in golden["expected_ek55"].items():
        assert figures["accuracy"][head] == pytest.approx(expected, abs=1e-9)


def test_without_action_scores_pairs_rank_by_the_product_of_the_softmaxes(tmp_path):
    golden, submission = recall_files(tmp_path, 1)
    document = json.loads(submission.read_text())
    for scores in document["results"].values():
        product = np.outer(*(softmax(list(scores[head].values())) for head in ("verb", "noun")))
        scores["action"] = {f"{verb},{noun}": value for (verb, noun), value in np.ndenumerate(product)}
    submission.write_text(json.dumps(document))
    spelled_out = evaluate_submission(submission, tmp_path)
    submission.write_text(
        json.dumps({"results": {uid: each | {"action": {}} for uid, each in document["results"].items()}})
    )
    assert evaluate_submission(submission, tmp_path) == spelled_out != golden["expected"]


def test_a_score_that_is_not_a_number_and_a_missing_row_are_misses():
    nothing = np.full((1, 9), np.nan)
    predictions = ActionPredictions(["a"], nothing, np.ones((1, 2)), np.zeros((1, 9, 2), int), nothing)
    rankings = rank([Sample(name, "", "", "", 0, 0, 0) for name in "ab"], predictions)
    assert [each.hits.tolist() for each in rankings.values()] == [[False, False], [True, False], [False, False]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "truncated"),
        ("[]", "Expected `object`"),
        ('{"results": {}}', "has no results"),
        ('{"results": {"other": []}}', "None is in both"),
        ('{"results": {"a": [{"box": [1, 2, 3]}]}}', r"result a: .*length 4"),
        ('{"results": {"a": {"verb": {"1": 0.5}, "noun": {"0": 1}}}}', "result a: .*every verb and noun from 0"),
    ],
)
def test_a_bad_submission_is_named_with_its_place(tmp_path, text, message):
    _, submission, annotations = sta_files(tmp_path, 1)
    submission.write_text(text)
    with pytest.raises(InputError, match=message):
        evaluate_submission(submission, annotations)
