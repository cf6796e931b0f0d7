"""Progress bars and notes. They go to stderr, so that stdout holds only results."""

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, TextColumn, TimeRemainingColumn

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def progress_bar(*columns: ProgressColumn) -> Progress:
    """Returns a progress bar with these further columns. It is drawn only on a terminal, and vanishes at its end."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        *columns,
        TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
