"""Fetches the model whose name the user has given, and opens it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from trtstudio.app.observer import Observer
from trtstudio.app.queue import JobQueue, QueuedJob
from trtstudio.core import jobs
from trtstudio.core.events import Event, Progress
from trtstudio.core.jobs import Failure
from trtstudio.core.model_names import without_prefix


class Downloads:
    def __init__(self, queue: JobQueue, observer: Observer, open_paths: Callable[[Sequence[Path]], None]) -> None:
        self._queue, self._observer, self._open_paths = queue, observer, open_paths
        self.running: QueuedJob | None = None
        self.progress = Progress(None)
        self.complaint = ""

    def start(self, name: str) -> None:
        if self.running:
            return
        if name := without_prefix(name.strip()):
            self.progress, self.complaint = Progress(None, "Starting"), ""
            self.running = self._queue.submit(QueuedJob(jobs.Download(name), self._done, self._follow))
        else:
            self.complaint = "Type a model's name, such as microsoft/resnet-50, or paste the address of its page."
        self._observer.state_changed()

    def cancel(self) -> None:
        if self.running:
            self._queue.cancel(self.running)

    def _follow(self, events: Sequence[Event]) -> None:
        if reports := [event for event in events if isinstance(event, Progress)]:
            self.progress = reports[-1]
            self._observer.state_changed()

    def _done(self, result: jobs.Downloaded | Failure) -> None:
        was_cancelled, self.running = bool(self.running and self.running.cancelled), None
        if isinstance(result, Failure):
            self.complaint = "" if was_cancelled else result.message
        elif not was_cancelled:
            self._open_paths([Path(result.location)])
        self._observer.state_changed()
