"""The `naopipe` command. Each command imports what it needs when it runs, so that `--help` answers at once."""

import sys

import typer

from naopipe.annotations.errors import InputError
from naopipe.cli import curating, exchanging, extracting, inspecting, modelling, running

app = typer.Typer(
    help="Next-active-object labels, cached video features and anticipation models for egocentric video.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (curating, extracting, modelling, inspecting, exchanging, running):
    for command in module.COMMANDS:
        app.command()(command)


def main() -> None:
    try:
        app()
    except InputError as error:
        _refuse(str(error))
    except OSError as error:
        _refuse(f"{error}. Check the path, its permissions and the free disk space.")


def _refuse(message: str) -> None:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)
