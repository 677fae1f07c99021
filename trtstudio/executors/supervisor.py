"""Runs one job through an executor, and reports on it until it ends."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO, Generic, TextIO

import psutil

from trtstudio import scratch, sidecar
from trtstudio.core.errors import UserError
from trtstudio.core.events import STAGE_TITLES, Event, Log, RunProgress, Stage, StageStarted
from trtstudio.core.jobs import BUG, CANCELLED, Failure, Job, Result
from trtstudio.core.options import Machine
from trtstudio.executors.base import Executor
from trtstudio.executors.endings import cancellation, sudden_end, with_retry
from trtstudio.executors.job_folder import JobFolder
from trtstudio.executors.local import LocalExecutor
from trtstudio.executors.meter import Meter

METER_SECONDS = 0.1
STOP_SECONDS = 3  # for a run to end by itself; by then it has recorded all that it had


def _not_started(error: OSError) -> Failure:
    message = f"The work could not start ({error.strerror}). Free some disk space and memory, and try again."
    return Failure("not_started", message, machine=True)


class Supervisor(Generic[Result]):
    """`on_event` is called one event at a time, from any thread. The log file also gets what is too detailed for it."""

    def __init__(self, job: Job[Result], on_event: Callable[[Event], None], executor: Executor | None = None) -> None:
        self.job = job
        self._executor = executor or LocalExecutor()
        self.pid: int | None = None
        self.log_path: Path | None = None
        self._on_event = on_event
        self._stage: Stage | None = None
        self._detail = ""  # of that stage
        self._log: TextIO | None = None
        self._cancelled = False
        self._alive = False
        self._input: IO[bytes] | None = None
        self._is_running = False  # a run's loop, which heeds a request to stop
        self._deadline = threading.Timer(STOP_SECONDS, self.cancel)
        self._deadline.daemon = True
        self._reporting = threading.Lock()
        self._ending = threading.RLock()

    def run(self) -> Result | Failure:
        """Block until the job ends. Whatever the end, no process is left, and no file but a failure's log."""
        with contextlib.ExitStack() as stack:
            try:
                scratch.clear_abandoned()
                self.log_path = scratch.new_log_file()
                self._log = self.log_path.open("w", buffering=1, encoding="utf-8", errors="replace")
            except OSError as error:
                return _not_started(error)
            stack.callback(self._close_log)
            outcome = self._attempt(stack)
        if not isinstance(outcome, Failure) or outcome.kind == "cancelled" or outcome.question:
            with contextlib.suppress(OSError):
                self.log_path.unlink()
            self.log_path = None
        if not isinstance(outcome, Failure):
            return outcome
        failure = replace(outcome, stage=self._stage, log=self.log_path)
        return with_retry(failure, vars(self.job)["options"]) if self.job.kind.retries else failure

    def cancel(self) -> None:
        """A run is first asked to stop, and what is live then ends well. Anything else is killed at once."""
        with self._ending:
            may_ask, self._cancelled = self._is_running and self._alive and not self._cancelled, True
            if may_ask:
                self._deadline.start()
                with contextlib.suppress(OSError):
                    sidecar.send(self._input, b"stop\n")
            else:
                self._kill()

    def _attempt(self, stack: contextlib.ExitStack) -> Result | Failure:
        try:
            process, folder = self._executor.start(self.job)
        except OSError as error:
            return _not_started(error)
        stack.callback(scratch.clear_job, folder.folder)
        return self._watch(process, folder)

    def _watch(self, process: subprocess.Popen[bytes], folder: JobFolder) -> Result | Failure:
        with self._ending:
            self.pid, self._alive, self._input = process.pid, True, process.stdin
            if self._cancelled:
                self._kill()
        ended = threading.Event()
        threads = [
            threading.Thread(target=self._relay_prints, args=(process.stderr,)),
            threading.Thread(target=self._relay_memory, args=(process.pid, ended)),
        ]
        for thread in threads:
            thread.start()
        outcome = None
        try:
            outcome = self._relay_events(process, folder)
        finally:
            ended.set()
            if outcome is None:
                self._let_it_end(process.pid)
            with self._ending:
                self._kill()
                self._alive = False
                self._deadline.cancel()
            for thread in threads:
                thread.join()
            with contextlib.suppress(OSError), process:  # closing a dead pipe may fail
                pass
            process.wait()
        if outcome is not None and outcome != CANCELLED:
            return outcome
        if self._cancelled:
            return cancellation(self.job, scratch.has_saved(folder.folder))
        return sudden_end(process.returncode, self._stage, self._detail)

    @staticmethod
    def _let_it_end(pid: int) -> None:
        """A worker closes its pipe a moment before it exits, and killing it then would hide its own exit status."""
        with contextlib.suppress(psutil.Error):
            for _ in range(50):
                if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                    return
                time.sleep(0.01)

    def _relay_events(self, process: subprocess.Popen[bytes], folder: JobFolder) -> Result | Failure | None:
        """None where the worker ends without a result, perhaps in the middle of a line."""
        assert process.stdout
        result_type = self.job.result_type
        while (line := process.stdout.readline()).endswith(b"\n"):
            try:
                message: Event | Result | Failure = folder.decode(line, result_type)
            except UserError as error:
                return Failure("refused", str(error))
            except (OSError, ValueError, TypeError, KeyError) as error:
                self._report(Log(logging.DEBUG, f"The worker's message cannot be read: {error!r}"))
                return BUG
            if not isinstance(message, Event):
                return message
            self._report(message)
        return None

    def _relay_prints(self, stream: IO[bytes]) -> None:
        in_traceback = False
        for line in stream:
            text = line.decode(errors="replace").rstrip()
            in_traceback |= text.startswith("Traceback (most recent")
            if text:
                self._report(Log(logging.DEBUG if in_traceback else logging.INFO, text))
            in_traceback &= text.startswith(("Traceback", " "))

    def _relay_memory(self, pid: int, ended: threading.Event) -> None:
        holder = self.job if hasattr(self.job, "machine") else getattr(self.job, "options", None)
        machine: Machine = getattr(holder, "machine", Machine())
        with contextlib.suppress(psutil.NoSuchProcess), contextlib.closing(Meter(pid, machine.gpu)) as meter:
            while not ended.wait(METER_SECONDS):
                if memory := meter.read():
                    self._report(memory)

    def _report(self, event: Event) -> None:
        with self._reporting:
            if isinstance(event, StageStarted):
                self._stage, self._detail, self._is_running = event.stage, event.detail, False
                if event.stage in ("export", "draw") and vars(self.job).get("live"):
                    self._deadline.cancel()  # Cancel was the recording's end, and its table is still to be saved
                self._write(f"== {STAGE_TITLES[event.stage]} {event.detail}")
            elif isinstance(event, RunProgress):
                self._is_running = True
            elif isinstance(event, Log):
                self._write(f"{logging.getLevelName(event.level)} {event.text}")
                if event.level < logging.INFO:
                    return
            self._on_event(event)

    def _write(self, line: str) -> None:
        with contextlib.suppress(OSError):  # the job itself reports a full disk
            print(line, file=self._log)

    def _close_log(self) -> None:
        with contextlib.suppress(OSError):
            assert self._log
            self._log.close()

    def _kill(self) -> None:
        if not (self._alive and self.pid):
            return
        # A Mac denies the signal to a group that has ended and not been waited for.
        with contextlib.suppress(ProcessLookupError, PermissionError, psutil.Error):
            if sys.platform == "win32":
                worker = psutil.Process(self.pid)
                for process in (worker, *worker.children(recursive=True)):
                    with contextlib.suppress(psutil.Error):  # it has ended with its parent
                        process.kill()
            else:
                os.killpg(self.pid, signal.SIGKILL)
