"""Runs one job on another computer, and reports on it as on one here. A lost connection is made again."""

from __future__ import annotations

import contextlib
import itertools
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from types import NoneType
from typing import Any, TypeVar

from trtstudio.core import jobs
from trtstudio.core.errors import UserError
from trtstudio.core.events import Event, Inspected, Log, Memory, Queued, StageStarted
from trtstudio.core.findings import Inspection
from trtstudio.core.jobs import CANCELLED, Failure, Job, Result
from trtstudio.core.remote_paths import split_remote
from trtstudio.core.results import Export
from trtstudio.executors.job_folder import JOB, JobFolder
from trtstudio.executors.remote import transfer
from trtstudio.executors.remote.connection import Connection
from trtstudio.executors.remote.errors import Abandoned, BadAnswer, ConnectionLost, NotReachable
from trtstudio.executors.remote.server import JobStatus, Server
from trtstudio.executors.remote.tickets import Ticket, tickets_of
from trtstudio.executors.server.folder import CargoItem, JobEnding, read_cargo, read_returned
from trtstudio.executors.supervisor import Supervisor
from trtstudio.results.locking import locked

T = TypeVar("T")
POLL_SECONDS = 0.2
_FIRST_TRIES = 4  # before any connection has worked
_MAX_WAIT_SECONDS = 30  # between two tries
_CANCEL_SECONDS = 10  # for which Cancel waits for a connection
_MAX_LINE, _MAX_LISTING = 256 << 20, 2 << 30


class RemoteSupervisor(Supervisor[Result]):
    """Give a job, or the Ticket of one that is there already. The same job again takes up its earlier ticket.

    Where `run` gives a Failure and `ticket.submitted` still exists, the job is still there, and can be followed.
    """

    def __init__(self, job: Job[Result] | Ticket, on_event: Callable[[Event], None], server: Server) -> None:
        super().__init__(job.job if isinstance(job, Ticket) else job, on_event)
        self.ticket = job if isinstance(job, Ticket) else Ticket()
        self._server, self._name = server, server.computer.name
        self._leaving = threading.Event()
        self._helper: Supervisor[Any] | None = None
        self._has_connected = isinstance(job, Ticket)
        self._offset, self._line = 0, b""
        self._sources: set[Path] = set()
        self._queued: Queued | None = None

    def cancel(self) -> None:
        """The results so far are still fetched. A second call does not wait for that."""
        with self._ending:
            was_cancelled, self._cancelled = self._cancelled, True
            with contextlib.suppress(OSError):
                self.ticket.cancelled.touch()
            if was_cancelled or not self.ticket.submitted.exists():
                self.detach()

    def detach(self) -> None:
        """End `run`, and let the job go on there. One that has not got there yet is given up."""
        self._leaving.set()
        if helper := self._helper:
            helper.cancel()

    def _attempt(self, stack: contextlib.ExitStack) -> Result | Failure:
        stack.callback(self._drop_spent_ticket)
        try:
            return self._see_through(stack)
        except UserError as error:
            failure = Failure("cancelled" if isinstance(error, Abandoned) else "refused", str(error))
        except OSError as error:
            failure = Failure("refused", f"A file could not be used ({error}). Check it and the disk, and try again.")
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            self._report(Log(logging.DEBUG, repr(error)))
            failure = Failure("refused", str(BadAnswer(error)))
        if not self.ticket.submitted.exists():
            return CANCELLED if self._leaving.is_set() else failure
        cause = "" if self._leaving.is_set() else f"{failure.message} "
        fate = "to end it there" if self.ticket.cancelled.exists() else "to go on with it"
        follow = f"trtstudio computer follow {self._name} {self.ticket.id}"
        return replace(failure, message=f"{cause}The job is still on {self._name}. Follow it, {fate}: {follow}")

    def _drop_spent_ticket(self) -> None:
        if not self.ticket.submitted.exists():
            self.ticket.discard()

    def _see_through(self, stack: contextlib.ExitStack) -> Result | Failure:
        if self.ticket.submitted.exists():
            messages = self.ticket.messages
            stack.enter_context(locked(self.ticket.folder, Path(self.ticket.request.title)))
        else:
            messages = self._write_job()
            if isinstance(failure := self._here(jobs.PackJob(self.ticket.folder, self._name)), Failure):
                return failure
            self._take_ticket(stack)
        ticket = self.ticket
        self._sources = set(map(Path, ticket.request.sources))
        if not ticket.landed.exists():
            self._persist(self._submit)
            ending = self._persist(lambda connection: self._follow(connection, messages))
            self._persist(lambda connection: self._fetch(connection, ending))
            if not ticket.request.returned:
                ticket.answer.replace(ticket.landed)
            elif isinstance(failure := self._here(jobs.LandJob(ticket.folder)), Failure):
                raise UserError(failure.message)
        outcome: Result | Failure = self._vetted(messages.decode(ticket.landed.read_bytes(), self.job.result_type))
        with contextlib.suppress(UserError):  # then it shows in the list of jobs there, and can be removed
            self._persist(lambda connection: connection.call(NoneType, "remove", self._leaving, id=ticket.id), 5)
        ticket.submitted.unlink()
        return outcome

    def _write_job(self) -> JobFolder:
        if vars(self.job).get("live"):
            raise UserError(
                f"A camera or a stream runs only on this computer. Record it, and run that on {self._name}."
            )
        self.ticket.folder.mkdir(0o700, parents=True)
        (messages := JobFolder(self.ticket.folder)).write_job(self.job)
        self.ticket.write_places(self._server.computer, messages.places)
        return messages

    def _take_ticket(self, stack: contextlib.ExitStack) -> None:
        self.ticket = own = Ticket(self.ticket.id)  # as the packing left it
        for other in tickets_of(self._name):
            if other.is_same_job(own) and not other.cancelled.exists():
                with contextlib.suppress(UserError):  # another process follows it
                    stack.enter_context(locked(other.folder, other.folder))
                    self._tell(f"This job is on {self._name} already, so that one is followed.")
                    self.ticket = other
                    return own.discard()
        stack.enter_context(locked(own.folder, own.folder))
        return None

    def _here(self, job: Job[Any]) -> Any:
        """A worker does what needs the readers or the heavy libraries."""
        self._helper = Supervisor(job, lambda event: None if isinstance(event, Memory) else self._report(event))
        if self._leaving.is_set():
            self._helper.cancel()
        outcome = self._helper.run()
        if log := self._helper.log_path:
            if isinstance(outcome, Failure):
                self._report(Log(logging.DEBUG, log.read_text("utf-8")))
            log.unlink()
        return outcome

    def _persist(self, step: Callable[[Connection], T], patience: float = float("inf")) -> T:
        """`step` must be safe to do again."""
        tries, since = 0, 0.0
        while True:
            try:
                report = self._report if self._stage != "fetch" and not self._offset else lambda _: None
                connection = self._server.set_up(report, self._leaving, self.ticket.request.needs_tensorflow)
                self._has_connected = True
                if tries:
                    self._tell(f"Connected to {self._name} again.")
                tries = 0
                return step(connection)
            except ConnectionLost as error:
                self._has_connected |= self._server.has_logged_in
                since, tries = since if tries else time.monotonic(), tries + 1
                is_hopeless = not self._has_connected and (isinstance(error, NotReachable) or tries == _FIRST_TRIES)
                if is_hopeless or time.monotonic() - since > (_CANCEL_SECONDS if self._cancelled else patience):
                    raise
                self._report(Log(logging.INFO, str(error)))
                if tries == 1:
                    self._tell(f"The connection to {self._name} was lost. Trying again.", logging.WARNING)
                self._pause(min(0.1 * 2 ** min(tries, 10), _MAX_WAIT_SECONDS))

    def _pause(self, seconds: float) -> None:
        end, was_cancelled = time.monotonic() + seconds, self._cancelled
        while time.monotonic() < end and self._cancelled == was_cancelled:
            if self._leaving.wait(0.1):
                raise Abandoned("Cancelled.")

    def _submit(self, connection: Connection) -> None:
        ticket, stop = self.ticket, self._leaving
        if ticket.submitted.exists() and connection.call(JobStatus, "state", stop, id=ticket.id).state != "unknown":
            return
        ticket.submitted.unlink(missing_ok=True)
        connection.call(str, "launcher", stop)  # which may refuse, before anything is sent
        if cargo := read_cargo(ticket.cargo):
            self._report(StageStarted("send", self._name))
        transfer.send(connection, [*cargo, transfer.item_of(ticket.cargo)], self._report, stop)
        with self._ending:
            if ticket.cancelled.exists() or self._cancelled:
                self._leaving.set()
                raise Abandoned("Cancelled.")
            ticket.submitted.touch()
        job = (ticket.folder / JOB).read_text()
        try:
            connection.call(NoneType, "submit", stop, id=ticket.id, job=job, details=asdict(ticket.request))
        except UserError as error:
            if not isinstance(error, ConnectionLost | Abandoned):
                ticket.submitted.unlink()
                connection.notify("remove", id=ticket.id)
            raise

    def _follow(self, connection: Connection, messages: JobFolder) -> JobEnding:
        ticket, stop, has_told = self.ticket, self._leaving, False
        self._queued, progress = None, None
        while True:
            if (self._cancelled or ticket.cancelled.exists()) and not has_told:
                connection.call(NoneType, "cancel", stop, id=ticket.id)
                has_told = True
            status = connection.call(JobStatus, "state", stop, id=ticket.id)
            if status.state == "unknown":
                ticket.submitted.unlink()
                raise UserError(f"The job is no longer on {self._name}: its folder was removed. Start it again.")
            while self._offset < status.length:
                if not (block := connection.call(bytes, "events", stop, id=ticket.id, offset=self._offset)):
                    break
                self._read(block, messages)
            if status.queued and status.queued != self._queued:
                self._report(status.queued)
            if status.progress and status.progress != progress:
                if self._queued or self._stage != "run":
                    self._report(StageStarted("run"))
                self._report(status.progress)
            self._queued, progress = status.queued, status.progress
            if status.ending:
                return status.ending
            if status.state == "ended":
                raise UserError(f"The results could not be written on {self._name}. Free some space there.")
            self._pause(POLL_SECONDS)

    def _read(self, block: bytes, messages: JobFolder) -> None:
        *lines, rest = (self._line + block).split(b"\n")
        if len(rest) > _MAX_LINE:
            raise BadAnswer("a message is too long")
        self._offset, self._line = self._offset + len(block), rest
        for line in lines:
            if messages.is_event(line):
                self._report(self._vetted(messages.decode(line)))
            else:  # its arrays have yet to come
                self.ticket.answer.write_bytes(line)

    def _fetch(self, connection: Connection, ending: JobEnding) -> None:
        ticket, stop = self.ticket, self._leaving
        if not 0 <= ending.size <= _MAX_LISTING or not ticket.answer.exists():
            raise BadAnswer("the job's ending")
        transfer.fetch(connection, [CargoItem("", ending.cargo, ending.size)], ticket.inbox, lambda _: None, stop)
        ticket.returned.write_bytes(ticket.inbox.path(ending.cargo).read_bytes())
        here = {item.path: item.digest for item in read_cargo(ticket.cargo)}
        if new := [item for item in read_returned(ticket.returned) if here.get(item.path) != item.digest]:
            last, self._stage = self._stage, "fetch"
            self._on_event(StageStarted("fetch", self._name))
            try:
                transfer.fetch(connection, new, ticket.inbox, self._report, stop)
            finally:
                self._stage = last  # where a failure happened
        arrays = (f"array-{number}.npy" for number in itertools.count())
        digests = {item.path: item.digest for item in new}
        for name in itertools.takewhile(digests.__contains__, arrays):
            (ticket.folder / name).write_bytes(ticket.inbox.path(digests[name]).read_bytes())

    def _vetted(self, message: Any) -> Any:
        """A later job may send the files that a message names, or run its code. So a server names none of ours."""
        if isinstance(message, Failure):
            if (asked := message.question) and asked.kind == "component":
                there = replace(asked, flag=f"{asked.flag} --on {self._name}")
                message = replace(message, message=message.message.replace(asked.flag, there.flag), question=there)
            return replace(message, log=None, retry=None, retry_changes=None)
        if isinstance(message, Inspection):
            named = (file if split_remote(file) else file.absolute() for file in message.files)
            return replace(message, files=tuple(file for file in named if file in self._sources or split_remote(file)))
        if isinstance(message, Export) and not self.ticket.request.returned:  # it stays there
            folder = vars(self.job).get("destination") or vars(self.job)["folder"]
            return replace(message, folder=folder, inspection=self._vetted(message.inspection))
        if isinstance(message, tuple) and isinstance(self.job, jobs.Doctor):
            # The set-up leaves these two out on purpose.
            kept = (
                it for it in message if it.topic != "Window" and (it.status, it.component) != ("note", "tensorflow")
            )
            again = f"Have it set up anew: trtstudio computer clear {self._name} --software"
            return tuple(
                replace(it, component="", remedy=again) if jobs.AddComponent(it.component).changes_the_app else it
                for it in kept
            )
        if isinstance(message, Inspected):
            return replace(message, inspection=self._vetted(message.inspection))
        return message

    def _tell(self, text: str, level: int = logging.INFO) -> None:
        self._report(Log(level, text, plain=True))
