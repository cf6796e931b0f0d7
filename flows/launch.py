"""Running work that a command has already planned as a flow."""

import logging
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from prefect import flow, get_client
from prefect.runtime import flow_run
from prefect.settings import get_current_settings

from naopipe.annotations.errors import InputError
from naopipe.pipeline.progress import console

Result = TypeVar("Result")

# Waits until its parent is gone, however that came about, and then ends the given process.
_REAPER = "import os, signal, sys; sys.stdin.read(); os.kill(int(sys.argv[1]), signal.SIGKILL)"
_reapers: list[subprocess.Popen[bytes]] = []  # their pipes must stay open for as long as this process lives


def launch(name: str, work: Callable[[], Result], prepare: Callable[[], object] = lambda: None) -> Result:
    """`prepare` does the loading that can refuse the call, while Prefect's temporary server starts."""
    logging.getLogger("prefect").setLevel(logging.CRITICAL)  # the commands report failures in their own words
    url = get_current_settings().api.url
    starting = None if url else _start_temporary_server()
    prepare()
    if error := starting.result() if starting else get_client(sync_client=True).api_healthcheck():
        server = f"The Prefect server at {url}" if url else "Prefect's temporary server"
        raise InputError(f"{server} does not answer: {error}. Check PREFECT_API_URL and PREFECT_HOME, or add --inline.")

    @flow(name=name, persist_result=False)
    def planned() -> Result:
        console.print(f"Prefect flow run {name}/{flow_run.name}")
        return work()

    return planned()


def _start_temporary_server() -> Future[Exception | None]:
    """Prefect would start it by itself, but later, and in a way that Ctrl-C breaks and a kill orphans."""
    from prefect.server.api.server import SubprocessASGIServer

    server = SubprocessASGIServer()
    started: Future[Exception | None] = Future()

    def start() -> None:
        # The server inherits the mask, and so outlives a Ctrl-C long enough to record the end of the run.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            server.start()
        except Exception as error:
            started.set_result(error)
        else:
            started.set_result(None)

    threading.Thread(target=start, daemon=True).start()
    while not (server.server_process or started.done()):
        time.sleep(0.01)
    if server.server_process:
        command = [sys.executable, "-c", _REAPER, str(server.server_process.pid)]
        quiet = subprocess.DEVNULL
        _reapers.append(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True)
        )
    return started
