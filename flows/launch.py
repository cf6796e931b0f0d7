"""Running work that a command has already planned as a flow."""

import contextlib
import functools
import logging
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, TypeVar

from prefect import flow, get_client
from prefect.runtime import flow_run
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, get_current_settings, temporary_settings

from naopipe.annotations.errors import InputError
from naopipe.flows.artifacts import SERVER_ERRORS, drop_unsent_events
from naopipe.flows.running import crew_for, run_job, run_training, trains_here
from naopipe.pipeline.config.layers import Config
from naopipe.pipeline.jobs.job import Job
from naopipe.pipeline.runtime.progress import console
from naopipe.pipeline.store.summary import Summary

if TYPE_CHECKING:
    from naopipe.model.training.trainer import Trainer

Result = TypeVar("Result")
_RETRIES = 1  # Prefect's five take a minute for each call to a lost server

# Waits until its parent is gone, however that came about, and then ends the given process.
_REAPER = "import os, signal, sys; sys.stdin.read(); os.kill(int(sys.argv[1]), signal.SIGKILL)"
_reapers: list[subprocess.Popen[bytes]] = []  # their pipes must stay open for as long as this process lives


def launch_job(job: Job) -> Summary:
    with contextlib.ExitStack() as stack:
        # Counting the GPUs imports torch, which can wait until the server is starting.
        crew = functools.cache(lambda: stack.enter_context(crew_for(job)))
        return launch(job.command, lambda: run_job(job, crew()), prepare=lambda: job.prepare(crew()))


def launch_training(trainer: "Trainer", build: Callable[[], "Trainer"], config: Config) -> None:
    prepare = trainer.prepare if trains_here(config) else lambda: None
    launch("train", lambda: run_training(trainer, build, config), prepare)


def launch(name: str, work: Callable[[], Result], prepare: Callable[[], object] = lambda: None) -> Result:
    """`prepare` does the loading that can refuse the call, while Prefect's temporary server starts."""
    logging.getLogger("prefect").setLevel(logging.CRITICAL)  # the commands report failures in their own words
    starting = None if get_current_settings().api.url else _start_temporary_server()
    prepare()
    if not starting:
        require_server("or add --inline")
    elif error := starting.result():
        raise InputError(f"Prefect's temporary server does not answer: {error}. Check PREFECT_HOME, or add --inline.")

    outcome: Future[Result] = Future()

    @flow(name=name, persist_result=False)
    def planned() -> None:
        console.print(f"Prefect flow run {name}/{flow_run.name}")
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)
            raise

    # The server only watches: losing it must neither stop the work nor hide how that ended.
    try:
        with temporary_settings(set_defaults={PREFECT_CLIENT_MAX_RETRIES: _RETRIES}):
            planned()
    except SERVER_ERRORS as error:
        if not outcome.done() or outcome.exception() is not error:
            drop_unsent_events()
            console.print(f"The Prefect server was lost ({error}), so its record of this run is incomplete.")
    return outcome.result() if outcome.done() else work()


def require_server(alternative: str) -> None:
    if error := get_client(sync_client=True).api_healthcheck():
        url = get_current_settings().api.url
        raise InputError(f"The Prefect server at {url} does not answer: {error}. Check PREFECT_API_URL, {alternative}.")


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
