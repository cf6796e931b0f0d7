"""Every use of a part of Prefect that it does not promise to keep. Look here first when a new release breaks a flow."""

import contextlib
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future

# Waits until its parent is gone, however that came about, and then ends the given process.
_REAPER = "import os, signal, sys; sys.stdin.read(); os.kill(int(sys.argv[1]), signal.SIGKILL)"
_reapers: list[subprocess.Popen[bytes]] = []  # their pipes must stay open for as long as this process lives


def drop_unsent_events() -> None:
    """Empties the queue of events for a lost server.

    At exit, Prefect would try for seconds to send each one: hours for a data set. It has no public way to give up.
    """
    from prefect.events.worker import EventsWorker

    with contextlib.suppress(AttributeError):
        for service in list(EventsWorker._instances.values()):  # type: ignore[misc]
            service._queue.queue.clear()


def start_temporary_server() -> Future[Exception | None]:
    """Starts Prefect's temporary server in the background. The future has the error, if it does not come up.

    Prefect would start it by itself, but later, and in a way that Ctrl-C breaks and a kill orphans.
    """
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
