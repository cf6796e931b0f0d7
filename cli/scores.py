"""A run's plan, and metrics as tables, on stdout."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from naopipe.annotations.samples import VALIDATION
from naopipe.cli.printing import say, say_table
from naopipe.model.metrics.submissions import flatten

if TYPE_CHECKING:
    from naopipe.model.training.trainer import Trainer

_SUBSETS = ("overall", "unseen", "tail")
_REASONS = {
    "starts_too_early": "start too early in their video to be observed",
    "after_video_end": "lie after the end of their video",
    "video_missing": "are in videos that were missing at extraction",
    "video_failed": "are in videos that could not be extracted",
    "damaged_frame": "need a frame that is damaged",
}


def training_plan(trainer: "Trainer") -> None:
    parts = (f"{len(data.samples)} {name} actions{trainer.task.describe(data)}" for name, data in trainer.data.items())
    done, remaining = len(trainer.state.history), trainer.remaining_epochs
    say(f"{trainer.run.path}: {'; '.join(parts)}; {done} epochs done, {remaining or 'nothing'} to do.")
    for note in dict.fromkeys(note for data in trainer.data.values() for note in data.split.notes):
        say(note)


def trained(trainer: "Trainer") -> None:
    state, metrics = trainer.state, trainer.state.best["metrics"]
    title = f"Run {trainer.run.path}, {state.describe_best()}, on {metrics['actions']} {state.split} actions"
    notes = (
        [] if state.split == VALIDATION else ["There is no validation split, so these figures are of training videos."]
    )
    notes += ["These actions chose the checkpoint, so the figures are too high."] * (state.split == state.chosen_on)
    figures(title, flatten(metrics) | {"notes": notes})
    say(f"Checkpoints, config.toml, metrics.json and TensorBoard logs: {trainer.run.path}")


def figures(title: str, values: Mapping[str, Any]) -> None:
    """Prints whichever of the keys that docs/evaluation.md lists are there, under a title that says whose they are."""
    say(f"{title}.")
    for note in values.get("notes", ()):
        say(note)
    for reason, count in values.get("left_out", {}).items():
        outcome = "They count as misses" if "overall" in values else "A submission has no prediction for them"
        say(f"{count} actions {_REASONS[reason]} ({reason}). {outcome}.")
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
            f"The detector proposed {values['target_among_detections']:.1f}% of the {values['boxes']} true boxes. "
            f"It missed {missed['boxes']}, and the model's best box found {missed['found']} of those anyway."
        )


def _transposed(rows: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    names = dict.fromkeys(name for row in rows.values() for name in row)
    return {name: {column: row.get(name) for column, row in rows.items()} for name in names}


def _percentages(title: str, rows: Mapping[str, Mapping[str, float | None]]) -> None:
    cells = [(name, *(None if each is None else f"{each:.2f}" for each in row.values())) for name, row in rows.items()]
    say_table((title, *next(iter(rows.values()))), cells)
