"""Metrics as tables, on stdout."""

from collections.abc import Mapping
from typing import Any

from naopipe.cli.printing import counts_text, say, say_table

_SUBSETS = ("overall", "unseen", "tail")


def figures(values: Mapping[str, Any]) -> None:
    """Whichever of the keys that docs/evaluation.md lists are there."""
    if left_out := values.get("left_out"):
        say(f"{sum(left_out.values())} actions have no clip and count as misses{counts_text(left_out)}.")
    if missing := values.get("actions_without_predictions"):
        say(f"{missing} actions have no prediction, and count as misses. The official script refuses such a file.")
    if "overall" in values:
        recalls = {subset: values[subset] for subset in _SUBSETS}
        if "recall_in_view" in values:
            recalls["without tail actions that have no box"] = values["recall_in_view"]
        _percentages("Mean top-5 recall", recalls)
        _percentages("Accuracy", _transposed(values["accuracy"]))
    for modality, rules in values.get("rules", {}).items():
        tuned = values["tuned"][modality]
        _percentages(f"Actions, {modality}", {f"{rule} ({tuned[rule]:g})": each for rule, each in rules.items()})
    if "ap_box" in values:
        _objects(values)
    elif values.get("boxes") == 0:
        say("No action has a box, so there is no AP.")


def _objects(values: Mapping[str, Any]) -> None:
    columns = {
        "%": values,
        "official script": values.get("official"),
        "detector alone": values.get("detector_baseline"),
    }
    names = sorted(name for name in values if name.startswith(("map_", "ap_")))
    _percentages("Top-5 AP", {name: {title: each[name] for title, each in columns.items() if each} for name in names})
    if empty := values.get("images_without_predictions"):
        say(f"{empty} images have no prediction. They are misses; the official script leaves them out.")
    if missed := values.get("missed_by_detector"):
        say(
            f"{values['target_among_detections']:.1f}% of {values['boxes']} targets are among the input detections. "
            f"Of {missed['boxes']} that are not, the model's best box finds {missed['found']}."
        )


def _transposed(rows: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    names = dict.fromkeys(name for row in rows.values() for name in row)
    return {name: {column: row.get(name) for column, row in rows.items()} for name in names}


def _percentages(title: str, rows: Mapping[str, Mapping[str, float | None]]) -> None:
    cells = [(name, *(None if each is None else f"{each:.2f}" for each in row.values())) for name, row in rows.items()]
    say_table((title, *next(iter(rows.values()))), cells)
