import contextlib
import os
import sys

import httpx
import pytest

from naopipe.pipeline.jobs.runner import run as run_plan
from tests.cli.lab import Lab
from tests.kitchen import Kitchen
from tests.setting import Setting, free_port, running, until, write_toml
from tests.weights import save_timm


@pytest.fixture
def environment(tmp_path):
    """For commands in processes of their own, with a Prefect that knows nothing of the user's."""
    return with_prefect_home(tmp_path / "prefect")


def with_prefect_home(path):
    own = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    return own | {"PREFECT_HOME": str(path)}


class Server:
    """A real Prefect server on loopback, which looks for due runs more often than it would."""

    def __init__(self, home):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}/api"
        self.environment = with_prefect_home(home) | {
            "PREFECT_API_URL": self.url,
            "DO_NOT_TRACK": "1",
            "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "1",
            "PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "1",
            "PREFECT_RUNNER_POLL_FREQUENCY": "1",
            "PREFECT_WORKER_QUERY_SECONDS": "1",
        }
        self._command = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", port]
        self._command += ["--analytics-off", "--no-ui"]
        self._client, self._stack = (
            httpx.Client(base_url=self.url, timeout=120, trust_env=False),
            contextlib.ExitStack(),
        )

    def start(self):
        if not self._answers():
            until(self._answers, self._stack.enter_context(running(self._command, env=self.environment)))

    def kill(self):
        self._stack.close()

    def post(self, path, **body):
        def answer():  # 503 means that its SQLite file is busy, and Prefect's own client tries again too
            response = self._client.post(path, json=body)
            return response.status_code != 503 and response

        return until(answer).raise_for_status().json()

    def _answers(self):
        with contextlib.suppress(httpx.TransportError):
            return self._client.get("health").is_success
        return False


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    server = Server(tmp_path_factory.getbasetemp() / "prefect-server")
    yield server
    server.kill()


@pytest.fixture
def server(shared_server):
    shared_server.start()
    return shared_server


@pytest.fixture
def arguments(kitchen):
    """What curation and extraction need to work on the kitchen."""
    write_toml(kitchen.root / "settings.toml", kitchen.settings)
    places = {"videos": kitchen.videos, "annotations": kitchen.annotations, "store": kitchen.store}
    return [*(f"--{name}={path}" for name, path in places.items()), f"--config={kitchen.root / 'settings.toml'}"]


@pytest.fixture(scope="session")
def original(tmp_path_factory, swin_path):
    """With a store that nothing has disturbed."""
    root = tmp_path_factory.mktemp("original")
    setting = Setting(Kitchen(root, swin_path), save_timm("test_resnet", root / "resnet")).fill()
    for job in setting.jobs():
        run_plan(job)
    return setting


@pytest.fixture
def setting(original, tmp_path):
    """A copy without the store, in a folder whose name needs quoting."""
    return original.copy(tmp_path / "Zoë's données")


@pytest.fixture
def lab(naopipe, setting, monkeypatch):
    monkeypatch.chdir(setting.root)
    lab = Lab(setting, naopipe)
    lab.split(train=["P01_01", "P01_02"], validation=["P02_01"])
    return lab
