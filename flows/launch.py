"""Running work that a command has already planned as a flow."""

import contextlib
import logging
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from prefect import flow
from prefect.runtime import flow_run
from prefect.settings import get_current_settings

from naopipe.pipeline.progress import console

Result = TypeVar("Result")

# Waits until its parent is gone, however that came about, and then ends the given process.
_REAPER = "import os, signal, sys; sys.stdin.read(); os.kill(int(sys.argv[1]), signal.SIGKILL)"


def launch(name: str, work: Callable[[], Result], prepare: Callable[[], object] = lambda: None) -> Result:
    """`prepare` does the loading that can refuse the call, while Prefect's temporary server starts."""
    logging.getLogger("prefect").setLevel(logging.CRITICAL)  # the commands report failures in their own words

    @flow(name=name, persist_result=False)
    def planned() -> Result:
        console.print(f"Prefect flow run {name}/{flow_run.name}")
        return work()

    with _temporary_server(prepare):
        return planned()


@contextlib.contextmanager
def _temporary_server(meanwhile: Callable[[], object]) -> Iterator[None]:
    """Unless the user has a server. Prefect would start one by itself, but later, and a kill would orphan it."""
    if get_current_settings().api.url:
        meanwhile()
        yield
        return
    from prefect.server.api.server import SubprocessASGIServer

    server = SubprocessASGIServer()
    with ThreadPoolExecutor(1) as pool:
        starting = pool.submit(server.start)
        meanwhile()
        starting.result()
    assert server.server_process
    with subprocess.Popen(
        [sys.executable, "-c", _REAPER, str(server.server_process.pid)], stdin=subprocess.PIPE
    ) as reaper:
        try:
            yield
        finally:
            reaper.kill()
