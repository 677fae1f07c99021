"""Decides when each job runs. Whoever owns the threads supplies `Launch`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeAlias, TypeVar

from trtstudio.app.computer_status import JobNews
from trtstudio.core.events import Event
from trtstudio.core.jobs import CANCELLED, Job

OnEvents: TypeAlias = Callable[[Sequence[Event]], None]
OnDone: TypeAlias = Callable[[Any], None]
Cancel: TypeAlias = Callable[[], None]
Start: TypeAlias = Callable[[Job[Any], OnEvents, OnDone], Cancel]
Report: TypeAlias = Callable[[Event], None]


class ThreadWork(Protocol):
    def run(self) -> object: ...

    def cancel(self) -> None: ...


Work = TypeVar("Work", bound=ThreadWork)


class Launch(Protocol):
    def __call__(self, make: Callable[[Report], Work], on_events: OnEvents, on_done: OnDone) -> Work:
        """Run what `make` gives in a thread. Its events and its result come back on the caller's."""


@dataclass(eq=False)
class QueuedJob:
    job: Job[Any]
    on_done: OnDone
    on_events: OnEvents = lambda events: None
    can_wait: Callable[[], bool] = lambda: False  # until no engine is timed, since a busy CPU flatters the speed-up
    stop: Cancel | None = None  # set once it runs
    cancelled: bool = False
    computer: str = ""  # the other one that does it
    news: JobNews = JobNews()  # from there

    @property
    def lane(self) -> tuple[str, str]:
        return self.computer, self.job.kind.lane

    @property
    def waiting(self) -> bool:
        return self.stop is None


class Elsewhere(Protocol):
    def computer_for(self, job: Job[Any]) -> str: ...

    def start(self, queued: QueuedJob, on_done: OnDone) -> Cancel: ...


def start_here(launch: Launch, job: Job[Any], on_events: OnEvents, on_done: OnDone) -> Cancel:
    from trtstudio.executors.supervisor import Supervisor  # too slow to load before the first paint

    return launch(lambda report: Supervisor(job, report), on_events, on_done).cancel


class JobQueue:
    """`vet` gives the job as it may run, at the moment when it starts."""

    def __init__(
        self,
        start: Start,
        on_change: Callable[[], None],
        elsewhere: Elsewhere | None = None,
        vet: Callable[[Job[Any]], Job[Any]] = lambda job: job,
    ) -> None:
        self._start, self._elsewhere, self._vet = start, elsewhere, vet
        self._on_change = on_change
        self.pending: list[QueuedJob] = []

    def submit(self, queued: QueuedJob) -> QueuedJob:
        queued.computer = queued.computer or (self._elsewhere.computer_for(queued.job) if self._elsewhere else "")
        self.pending.append(queued)
        self._advance()
        return queued

    def promote(self, queued: QueuedJob) -> None:
        self.pending.sort(key=lambda other: other is not queued)
        self._advance()

    def cancel(self, queued: QueuedJob) -> None:
        """Its `on_done` is still called, once its process is gone."""
        queued.cancelled = True
        if queued.stop:
            queued.stop()
        else:
            self._finish(queued, CANCELLED)

    def cancel_all(self, but: Sequence[QueuedJob] = ()) -> None:
        for queued in sorted(self.pending, key=lambda queued: not queued.waiting):
            if queued not in but:
                self.cancel(queued)

    def _advance(self) -> None:
        busy = {queued.lane for queued in self.pending if not queued.waiting}
        timing = any(queued.lane == ("", "engines") for queued in self.pending)
        for queued in self.pending:
            if queued.lane not in busy and not (timing and queued.can_wait()):
                busy.add(queued.lane)
                self._run(queued)

    def _run(self, queued: QueuedJob) -> None:
        on_done, queued.job = partial(self._finish, queued), self._vet(queued.job)
        if self._elsewhere and queued.computer:
            queued.stop = self._elsewhere.start(queued, on_done)
        else:
            queued.stop = self._start(queued.job, queued.on_events, on_done)

    def _finish(self, queued: QueuedJob, result: object) -> None:
        self.pending.remove(queued)
        try:
            queued.on_done(result)
        finally:
            self._advance()
            self._on_change()
