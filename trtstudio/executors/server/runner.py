"""The program that a launcher starts: it supervises one job as on any computer, and writes down its events."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtstudio import sidecar
from trtstudio.core.events import Event, Log, Memory, RunProgress
from trtstudio.core.jobs import Failure, Job
from trtstudio.core.run_record import FOR_WINDOWS_VARIABLE
from trtstudio.executors.server import staging
from trtstudio.executors.server.folder import ServerJob
from trtstudio.executors.supervisor import Supervisor
from trtstudio.store.files import COMPONENTS_VARIABLE
from trtstudio.store.sources import remember_sources

PRINTED = "printed.txt"  # where a launcher sends the runner's own output
INTERRUPTED = Failure("crashed", "The job was ended on the other computer, as by a restart. Start it again.")
_LOG_BYTES = 100_000


def command(job: ServerJob) -> list[str]:
    return [*sidecar.command(__name__, "main"), str(job.folder)]


def main() -> None:
    job = ServerJob(Path(sys.argv[1]))
    outcome = perform(job, job.read_job(), job.append)
    staging.finish(job, INTERRUPTED if outcome is None else outcome)


def perform(job: ServerJob, work: Job[Any], report: Callable[[Event], None]) -> Any:
    """The result or the Failure of `work`, which is the job or a part of it. None where a signal stopped it."""
    os.umask(0o077)
    os.environ["TRTSTUDIO_HOME"] = str(job.folder / "home")
    os.environ[COMPONENTS_VARIABLE] = str(job.root / "components")
    if job.request.is_windows:
        os.environ[FOR_WINDOWS_VARIABLE] = "1"
    if job.request.export_id:
        remember_sources(job.request.export_id, [Path(job.here(file)) for file in job.request.sources])
    supervisor, ended = Supervisor(work, _thinned(report)), threading.Event()
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))

    def watch() -> None:
        while not (signals or job.cancel_file.exists()):
            if ended.wait(0.1):
                return
        supervisor.cancel()

    threading.Thread(target=watch, daemon=True).start()
    outcome = supervisor.run()
    ended.set()
    if log := supervisor.log_path:
        if isinstance(outcome, Failure):
            report(Log(logging.DEBUG, log.read_bytes()[-_LOG_BYTES:].decode(errors="replace")))
        log.unlink()
    if not isinstance(outcome, Failure):
        return outcome
    return None if signals and not job.cancel_file.exists() else replace(outcome, log=None, retry=None)


def _thinned(report: Callable[[Event], None]) -> Callable[[Event], None]:
    """A job of days would write gigabytes of figures, so they come less often as it goes on: every 5 s at last."""
    seconds, due = 0.0, {Memory: 0.0, RunProgress: 0.0}

    def thin(event: Event) -> None:
        nonlocal seconds
        seconds = event.seconds if isinstance(event, Memory) else seconds
        if isinstance(event, Memory) or (isinstance(event, RunProgress) and event.files_done < event.files):
            if seconds < due[type(event)]:
                return
            due[type(event)] = seconds + min(seconds / 600, 5) * (seconds > 60)
        with contextlib.suppress(OSError):  # the job itself reports a full disk
            report(event)

    return thin
