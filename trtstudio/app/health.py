"""What the doctor found on the computer that does the work, and the components that its page adds there."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from trtstudio.app.activity import Activity
from trtstudio.app.observer import Notice, Observer
from trtstudio.app.queue import JobQueue, QueuedJob
from trtstudio.core import jobs
from trtstudio.core.events import Event
from trtstudio.core.jobs import Failure
from trtstudio.core.results import Finding
from trtstudio.store.settings import SettingsFile


class Health:
    """`added` hears of a component, and of the computer that now has it."""

    def __init__(
        self, queue: JobQueue, settings: SettingsFile, observer: Observer, added: Callable[[str, str], None]
    ) -> None:
        self._queue, self._settings, self._observer, self._added = queue, settings, observer, added
        self.examining: QueuedJob | None = None
        self.findings: tuple[Finding, ...] | Failure = ()
        self.adding = Activity()

    @property
    def is_adding(self) -> bool:
        return self.examining is not None and isinstance(self.examining.job, jobs.AddComponent)

    def examine(self) -> None:
        """Ask the doctor."""

        def done(result: tuple[Finding, ...] | Failure) -> None:
            if self.examining is queued:
                self.examining, self.findings = None, result

        if not self.is_adding:
            self._start(queued := QueuedJob(jobs.Doctor(self._settings.current.machine), done))

    def add_component(self, component: str) -> None:
        """Install it, and then ask the doctor again."""

        def follow(events: Sequence[Event]) -> None:
            self.adding.take(events)
            self._observer.state_changed()

        def done(result: str | Failure) -> None:
            self.examining = None
            if isinstance(result, Failure):
                self._observer.noticed(Notice(result.message, result.kind != "cancelled", result.log))
                return
            self._observer.noticed(Notice(result))
            self._added(component, queued.computer)
            self.examine()

        if not self.is_adding:
            self.adding = Activity()
            self._start(queued := QueuedJob(jobs.AddComponent(component), done, follow))

    def forget(self) -> None:
        """For when another computer does the work."""
        self.findings = ()
        if self.examining and not self.is_adding:
            earlier, self.examining = self.examining, None
            self._queue.cancel(earlier)

    def _start(self, queued: QueuedJob) -> None:
        earlier, self.examining = self.examining, self._queue.submit(queued)
        if earlier:
            self._queue.cancel(earlier)
        self._observer.state_changed()
