"""The user's other computers: which one does the work, how each stands, and the jobs that are there."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trtstudio.app import computer_status
from trtstudio.app.activity import Activity
from trtstudio.app.errands import Call, Errand, LoginQuestion, RemoteJob
from trtstudio.app.model import has_tensorrt
from trtstudio.app.observer import Notice, Observer
from trtstudio.app.queue import Cancel, Launch, OnDone, OnEvents, QueuedJob, Report
from trtstudio.core import jobs
from trtstudio.core.cluster import ClusterOffer
from trtstudio.core.errors import UserError
from trtstudio.core.events import Event, StageStarted
from trtstudio.core.found_data import FoundData
from trtstudio.core.jobs import Failure, Job
from trtstudio.core.remote_paths import remote_path, split_remote
from trtstudio.store.computers import Computer, forget_computer, keep_computer, stored_computers
from trtstudio.store.settings import SettingsFile

if TYPE_CHECKING:  # too slow to load before the first paint
    from trtstudio.executors.remote.server import DiskUsage, JobStatus, RemoteFolder, Server
    from trtstudio.executors.remote.tickets import Ticket

LASTING = (jobs.Convert, jobs.Bench, jobs.RunExport, jobs.Evaluate)  # worth leaving there, and bringing home later
_SOME_GPU = ("GPU",)
CANCEL_SECONDS = 10  # for which quitting waits until the servers have ended their jobs


@dataclass(eq=False)
class OtherComputer:
    computer: Computer
    questions: list[LoginQuestion]
    is_kept: bool = True  # not before it has let the user in
    is_new: bool = False  # it is chosen once it is set up
    errand: Errand | None = None
    doing: str = ""  # what the errand is for
    activity: Activity = field(default_factory=Activity)
    failure: Failure | None = None
    gpus: tuple[str, ...] | None = None  # None where only a job can tell
    offer: ClusterOffer | None = None
    last_folder: str = "~"  # in which data was picked
    usage: DiskUsage | None = None
    jobs: Sequence[JobStatus] = ()

    @property
    def name(self) -> str:
        return self.computer.name

    @cached_property
    def server(self) -> Server:
        from trtstudio.executors.remote.server import Server

        return Server(self.computer, partial(Errand.ask, self.name, self.questions))


class Computers:
    def __init__(self, launch: Launch, settings: SettingsFile, observer: Observer, on_move: Callable[[], None]) -> None:
        """`on_move` is called when another computer is chosen."""
        self._launch, self._settings, self._observer, self._on_move = launch, settings, observer, on_move
        self.questions: list[LoginQuestion] = []
        self.known = {name: OtherComputer(own, self.questions) for name, own in stored_computers().items()}
        self.running: dict[QueuedJob, RemoteJob] = {}
        self.unreadable_here: set[tuple[Path, ...]] = set()  # models for which this computer lacks a component
        self._errands: set[Errand] = set()
        self._taken_up: list[Ticket] = []
        self._is_closed = False

    @property
    def chosen(self) -> str:
        """Empty for this computer."""
        return name if (name := self._settings.current.computer) in self.known else ""

    def choose(self, name: str) -> None:
        if name != self.chosen:
            self._settings.update(computer=name)
            self._on_move()
            if name and not self.known[name].usage:
                self.survey(self.known[name])
        self._observer.state_changed()

    # Where a job goes

    def holder_of(self, paths: Iterable[Path | None]) -> str:
        """The computer on which some of them lie, and which therefore has to do the work."""
        places = filter(None, (split_remote(path) for path in paths if path))
        return next((self.known[name].name for name, _ in places if name in self.known), "")

    def computer_for(self, job: Job[Any]) -> str:
        if ticket := self.ticket_of(job):
            return ticket.request.computer
        fields = vars(job)
        data = (*fields.get("inputs", ()), *fields.get("paths", ()), *map(fields.get, ("data", "labels", "file")))
        paths = (*data, *getattr(fields.get("options"), "paths", ()))
        if holder := self.holder_of(path for path in paths if isinstance(path, Path)):
            return holder
        if not self.chosen or fields.get("live"):
            return ""
        if job.kind.lane == "checks" and (fields["files"] in self.unreadable_here or not has_tensorrt()):
            return self.chosen
        return self.chosen if job.kind.lane == "engines" else ""

    def gpus_of(self, name: str, found: FoundData) -> tuple[str, ...]:
        """`found` tells of this computer's. Another that has not been asked yet is taken to have a GPU."""
        if not name:
            return found.gpus
        if (other := self.known[name]).offer:
            partition = other.server.computer.launch.get("partition")
            has_gpus = any(own.max_gpus() for own in other.offer.partitions if partition in (None, own.name))
            return _SOME_GPU if has_gpus else ()
        return _SOME_GPU if other.gpus is None else other.gpus

    def start(self, queued: QueuedJob, on_done: OnDone) -> Cancel:
        def on_events(events: Sequence[Event]) -> None:
            for event in events:
                queued.news = computer_status.news(other.name, event, queued.news)
            queued.on_events(events)
            self._observer.connection_changed()

        def done(result: object) -> None:
            del self.running[queued]
            self._taken_up = [own for own in self._taken_up if own is not ticket]
            is_there = errand.supervisor.ticket.submitted.exists()
            if isinstance(result, Failure) and is_there:
                if self._is_closed and not queued.cancelled:
                    return  # its records stay as they are, for the next start
                result = computer_status.still_there(other.name, result, queued.cancelled)
            if not is_there:
                other.jobs = [job for job in other.jobs if job.id != errand.supervisor.ticket.id]
            on_done(
                _located(result, other.name, vars(queued.job)["paths"]) if isinstance(result, FoundData) else result
            )
            if not (isinstance(result, Failure) or other.usage):
                self.survey(other)

        other, ticket = self.known[queued.computer], self.ticket_of(queued.job)
        errand = self.running[queued] = self._launch(
            partial(RemoteJob, ticket or queued.job, other.server), on_events, done
        )
        return errand.cancel

    # Jobs that were left there

    def left_on(self, other: OtherComputer) -> list[Ticket]:
        """Those whose results belong on this computer, and that this window does not follow."""
        from trtstudio.executors.remote.tickets import tickets_of

        return [ticket for ticket in tickets_of(other.name) if ticket.id not in self.followed]

    def awaits(self, destination: Path) -> bool:
        """A job that was left there is to fill it."""
        tickets = (ticket for other in self.known.values() for ticket in self.left_on(other))
        return any(str(destination) in ticket.request.returned for ticket in tickets)

    @property
    def followed(self) -> set[str]:
        return {ticket.id for ticket in (*self._taken_up, *(own.supervisor.ticket for own in self.running.values()))}

    def take_up(self, ticket: Ticket) -> None:
        """Once `ticket.job` is in the queue, it is followed, and not sent again."""
        self._taken_up.append(ticket)

    @property
    def leavable(self) -> list[QueuedJob]:
        there = (queued for queued, errand in self.running.items() if errand.supervisor.ticket.submitted.exists())
        return [queued for queued in there if isinstance(queued.job, LASTING) and not queued.cancelled]

    def ticket_of(self, job: Job[Any]) -> Ticket | None:
        return next((ticket for ticket in self._taken_up if ticket.job is job), None)

    # Errands

    def add(self, computer: Computer) -> None:
        """It is remembered once it has let the user in, and chosen once it is set up."""
        earlier = self.known.get(computer.name)
        if (earlier and (earlier.is_kept or earlier.errand)) or computer.name in stored_computers():
            raise UserError(f"There is a computer called {computer.name} already. Give this one another name.")
        self.known[computer.name] = OtherComputer(computer, self.questions, is_kept=False, is_new=True)
        self.survey(self.known[computer.name])

    def survey(self, other: OtherComputer) -> None:
        """Log in, set up what is missing, and learn how it stands."""

        def call(report: Report, stop: threading.Event) -> None:
            report(StageStarted("connect", other.name))
            server.connect(stop)
            if is_first := not other.is_kept:
                keep_computer(server.computer)
                other.is_kept = True
            other.offer = server.cluster(stop)
            if is_first and other.offer:  # the set-up goes by the cards that are chosen
                return
            server.set_up(report, stop)
            other.gpus = server.gpus(stop)
            other.jobs, other.usage = server.jobs(stop), server.usage(stop)

        def done() -> None:
            if other.is_new and other.usage:
                other.is_new = False
                self.choose(other.name)
                self._observer.noticed(Notice(f"{other.name} is ready, and now does the work."))

        server = other.server
        self._attend(other, "", call, done)

    def cancel(self, other: OtherComputer) -> None:
        if other.errand:
            other.errand.cancel()

    def clear(self, other: OtherComputer) -> None:
        """Remove the copies of the user's files there."""
        self._attend(
            other, "Removing your files", lambda _, stop: other.server.clear(stop=stop), partial(self.survey, other)
        )

    def remove_job(self, other: OtherComputer, id: str) -> None:
        self._attend(
            other, "Ending the job", lambda _, stop: other.server.remove_job(id, stop), partial(self.survey, other)
        )

    def remove(self, other: OtherComputer, with_files: bool) -> None:
        def forget() -> None:
            if other.is_kept:
                forget_computer(other.name)
            if self.chosen == other.name:
                self.choose("")
            other.server.close()
            del self.known[other.name]
            self._observer.state_changed()

        if with_files:
            self._attend(other, "Removing our folder", lambda _, stop: other.server.clear(True, stop), forget)
        else:
            forget()

    def list_folder(self, name: str, path: str, on_done: Callable[[RemoteFolder | Failure], None]) -> Cancel:
        server = self.known[name].server
        return self._send(lambda _, stop: server.list_folder(path, stop), lambda events: None, on_done).cancel

    def read_file(self, name: str, path: str, limit: int) -> bytes:
        """It blocks, so not in the window's thread. It waits for a login that is under way, and begins none."""
        while (other := self.known.get(name)) and not self._is_closed:
            is_in_use = other.errand or any(queued.computer == name for queued in list(self.running))
            if "server" in vars(other) and (data := other.server.read_file(path, limit)) is not None:
                return data
            if not is_in_use:
                break
            time.sleep(0.2)
        raise UserError(f"This file lies on {name}. Connect to it on the Servers page, and open the results again.")

    def _attend(self, other: OtherComputer, doing: str, call: Call, succeeded: Callable[[], None]) -> None:
        def done(result: object) -> None:
            other.errand = None
            if isinstance(result, Failure):
                other.failure = result
            elif not self._is_closed:
                succeeded()
            self._observer.state_changed()

        if not (other.errand or self._is_closed):
            other.doing, other.activity, other.failure = doing, Activity(), None
            other.errand = self._send(call, other.activity.take, done)
            self._observer.state_changed()

    def _send(self, call: Call, on_events: OnEvents, on_done: OnDone) -> Errand:
        def follow(events: Sequence[Event]) -> None:
            on_events(events)
            self._observer.connection_changed()

        def done(result: object) -> None:
            self._errands.remove(errand)
            on_done(result)

        self._errands.add(errand := self._launch(partial(Errand, call), follow, done))
        return errand

    # Quitting

    def leave(self) -> list[QueuedJob]:
        """Let the lasting jobs go on there. Gives them."""
        for queued in (left := self.leavable):
            self.running[queued].detach()
        return left

    def close(self) -> None:
        """After every other job was cancelled."""
        self._is_closed, end = True, time.monotonic() + CANCEL_SECONDS
        for errand in (*self._errands, *self.running.values()):
            errand.cancel()
        for errand in (*self._errands, *self.running.values()):
            if not errand.ended.wait(max(end - time.monotonic(), 0)):
                errand.detach()
                errand.ended.wait()
        for other in self.known.values():
            if "server" in vars(other):
                other.server.close()


def _located(found: FoundData, computer: str, given: Sequence[Path]) -> FoundData:
    """A file that was not sent from here lies there."""

    def place(location: str) -> str:
        is_sent = ".." not in Path(location).parts and any(map(Path(location).is_relative_to, given))
        return location if is_sent else str(remote_path(computer, location)) if location.startswith("/") else ""

    return replace(found, first=tuple((name, place(location)) for name, location in found.first))
