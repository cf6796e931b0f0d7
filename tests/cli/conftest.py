import json
import os
import subprocess
import sys

import pytest

from naopipe.cli.main import main


@pytest.fixture
def naopipe(monkeypatch, capsys):
    """The command, in this process. Returns its exit status, stdout and stderr."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["naopipe", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return subprocess.CompletedProcess(arguments, ending.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def environment(tmp_path):
    """For commands in processes of their own, with a Prefect that knows nothing of the user's."""
    own = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    return own | {"PREFECT_HOME": str(tmp_path / "prefect")}


@pytest.fixture
def arguments(kitchen):
    """What curation and extraction need to work on the kitchen."""
    lines = [
        line
        for heading, values in kitchen.settings.items()
        for line in (f"[{heading}]", *(f"{name} = {json.dumps(value)}" for name, value in values.items()))
    ]
    (kitchen.root / "settings.toml").write_text("\n".join(lines))
    places = {"videos": kitchen.videos, "annotations": kitchen.annotations, "store": kitchen.store}
    return [*(f"--{name}={path}" for name, path in places.items()), f"--config={kitchen.root / 'settings.toml'}"]
