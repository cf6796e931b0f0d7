import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from naopipe.cli.main import main
from tests.kitchen import Kitchen
from tests.weights import faster_rcnn_tensors, kinetics_swin, save_owlv2

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
# A run in the background ignores Ctrl-C, and so would the commands that the tests start and then interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("NAOPIPE_TEST_DATA"):
        pytest.skip("NAOPIPE_TEST_DATA does not name a folder of real footage and labels")
    return Path(os.environ["NAOPIPE_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def faster_rcnn_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "r50.pth"
    torch.save({"model": faster_rcnn_tensors(), "iteration": 9}, path)
    return path


@pytest.fixture(scope="session")
def swin_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "swin3d_t.pth"
    torch.save(kinetics_swin().state_dict(), path)
    return path


@pytest.fixture(scope="session")
def owlv2_folder(tmp_path_factory):
    return save_owlv2(tmp_path_factory.mktemp("owlv2"))


@pytest.fixture
def kitchen(tmp_path, swin_path):
    return Kitchen(tmp_path, swin_path).fill()


@pytest.fixture
def naopipe(monkeypatch, capsys):
    """The command, in this process. Returns its exit status, stdout and stderr."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["naopipe", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return subprocess.CompletedProcess(arguments, ending.value.code, *capsys.readouterr())

    return run
