"""The change in each class's recall from one scoring rule to another, as in CA-EAA's Figure 4."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure, SubFigure

from naopipe.annotations.files import replacing

_NAMED_CLASSES = 12
_GAIN, _LOSS = "#1b7837", "#b2182b"


def plot_recall_change(panels: Mapping[str, Mapping[str, float]], caption: str, path: Path) -> None:
    """Draws a panel for each title, of percentage points by class name, the commonest class first."""
    figure = Figure((13, 5 * len(panels)), layout="constrained")
    figure.suptitle(caption, parse_math=False)
    for part, (title, changes) in zip(figure.subfigures(len(panels), squeeze=False).flat, panels.items(), strict=True):
        _draw(part, title, changes)
    with replacing(path) as scratch:
        figure.savefig(scratch, format="png", dpi=110)


def _draw(figure: SubFigure, title: str, changes: Mapping[str, float]) -> None:
    overview, extremes = figure.subplots(1, 2, width_ratios=(3, 2))
    gains, losses = (sum(sign * change > 0 for change in changes.values()) for sign in (1, -1))
    figure.suptitle(
        f"{title}: {gains} classes gain, {losses} lose, {len(changes) - gains - losses} stay", parse_math=False
    )

    overview.vlines(range(len(changes)), 0, list(changes.values()), [_colour(each) for each in changes.values()])
    overview.axhline(0, color="black", linewidth=0.5)
    overview.set(xlabel="Action classes, the commonest first", ylabel="Change in top-1 recall, points")

    ranked = sorted((name for name in changes if changes[name]), key=changes.__getitem__)
    names = list(
        dict.fromkeys(
            [*ranked[:_NAMED_CLASSES], *sorted(ranked, key=lambda name: -changes[name])[:_NAMED_CLASSES][::-1]]
        )
    )
    extremes.barh(
        range(len(names)), [changes[name] for name in names], color=[_colour(changes[name]) for name in names]
    )
    extremes.set_yticks(range(len(names)), names, fontsize=8, parse_math=False)
    extremes.set_xlabel("The largest changes, points")


def _colour(change: float) -> str:
    return _GAIN if change > 0 else _LOSS
