"""The `naopipe` command. Each command imports what it needs when it runs, so that `--help` answers at once."""

import errno
import sys

import typer

from naopipe.annotations.errors import InputError, UnfinishedError
from naopipe.cli import curating, disk, exchanging, extracting, inspecting, modelling, running

app = typer.Typer(
    help="Next-active-object labels, cached video features and anticipation models for egocentric video.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (curating, extracting, modelling, inspecting, disk, exchanging, running):
    for command in module.COMMANDS:
        app.command()(command)


def main() -> None:
    try:
        app()
    except InputError as error:
        _end(str(error), 2)
    except UnfinishedError as error:
        _end(str(error), 1)
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)  # which is no fault of the call
        _end(f"{error}. Check the path, its permissions and the free disk space.", 1 if is_full else 2)


def _end(message: str, status: int) -> None:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(status)
