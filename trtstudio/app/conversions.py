"""The jobs that take a model to its engine: its check, its conversion, the timing, and what those lack."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from trtstudio.app import choices, records
from trtstudio.app.activity import Activity
from trtstudio.app.computers import Computers
from trtstudio.app.health import Health
from trtstudio.app.model import OpenModel
from trtstudio.app.observer import Notice, Observer
from trtstudio.app.queue import JobQueue, QueuedJob
from trtstudio.core import jobs
from trtstudio.core.events import Event, Inspected
from trtstudio.core.findings import Inspection
from trtstudio.core.jobs import Failure, Result
from trtstudio.core.results import Export, SampleComparison
from trtstudio.store.history import History, HistoryEntry
from trtstudio.store.settings import SettingsFile


@dataclass
class Conversions:
    queue: JobQueue
    history: History
    settings: SettingsFile
    observer: Observer
    computers: Computers
    health: Health
    is_current: Callable[[OpenModel], bool]
    proceed: Callable[[OpenModel], None]  # takes up what has waited for its job
    stop_dependants: Callable[[OpenModel], None]  # other steps' jobs, which its next one outdates
    go_on_with: Callable[[str, str], None]  # a component was added on that computer

    def check(self, model: OpenModel) -> None:
        def checked(inspection: Inspection) -> None:
            model.inspection, model.questions = inspection, inspection.questions
            self.settings.remember(model.files)

        self.stop(model)
        model.forget_results()
        model.questions = () if model.request else model.questions  # others stay, to be corrected if they are refused
        model.activity, model.again, model.run_folder = Activity(), lambda: self.check(model), None
        self._start(model, jobs.Check(model.files, model.options), checked)

    def convert(self, model: OpenModel) -> None:
        """While the model or its data is still being checked, the conversion follows if nothing is in the way."""
        model.convert_when_ready = model.phase == "checking" or (model.looks_at_data and not model.pending)
        if model.pending or model.convert_when_ready:
            self.observer.state_changed()
            return
        try:
            run = self.history.begin(model.name, model.files, model.options)
        except OSError as error:
            text = (
                f"TRT Studio cannot write to {self.history.folder} ({error.strerror}). Make room there and try again."
            )
            model.failure = Failure("refused", text, machine=True)
            self.observer.state_changed()
            return
        self.stop(model)
        model.set_results_aside()
        model.again, model.run_folder = lambda: self.convert(model), run.folder
        job = jobs.Convert(model.files, run.export, model.options, draft=True)
        self._start(model, job, lambda export: model.take_export(export, job.options), run)

    def follow(self, model: OpenModel, run: HistoryEntry, job: jobs.Convert) -> None:
        """Take up a conversion that was left on another computer."""
        model.again, model.run_folder = lambda: self.convert(model), run.folder
        self._start(model, job, lambda export: model.take_export(export, run.options), self.history.reopen(run))

    def measure(self, model: OpenModel) -> None:
        """Verify a finished export on the GPU and time it, which Bench does in one job."""
        if model.export and not model.pending:
            self.bench(model, jobs.Bench(model.export.folder, self.settings.current.machine))

    def bench(self, model: OpenModel, job: jobs.Bench) -> None:
        def measured(export: Export) -> None:
            model.take_export(export, model.options)
            model.exported_to = None
            records.refresh(self.history, export)

        model.activity, model.again = Activity(), lambda: self.measure(model)
        self._start(model, job, measured)

    def dismiss_failure(self, model: OpenModel) -> None:
        model.failure = None
        self.observer.state_changed()

    def cancel(self, model: OpenModel) -> None:
        model.convert_when_ready = False
        if model.pending:
            self.queue.cancel(model.pending)
        self.observer.state_changed()

    def try_out(self, model: OpenModel) -> None:
        """Run the user's samples through the original and the export."""

        def done(result: tuple[SampleComparison, ...] | Failure) -> None:
            if model.trying is queued:
                model.trying = None
                model.trials, model.trial_failure = ((), result) if isinstance(result, Failure) else (result, None)
                if isinstance(result, Failure) and result.question:
                    model.trial_failure, model.questions = None, (result.question,)

        tried = model.trying or model.trials or model.trial_failure
        if model.export and model.options.samples and not (tried or model.pending or model.questions):
            options, machine = model.options, self.settings.current.machine
            job = jobs.TryOut(model.export.folder, options.samples, machine, options.white_level, options.data)
            model.trying = queued = self.queue.submit(QueuedJob(job, done))
            self.queue.promote(queued)
            self.observer.state_changed()

    def add_missing(self, model: OpenModel) -> None:
        """Install the component that it lacks, on the computer that lacks it, and go on with all that waited for it."""

        def added(_: str) -> None:
            self.health.findings = ()
            self.go_on_with(*lack)

        if (lack := (model.lacks_component, model.asked_by))[0] and not model.pending:
            model.activity = Activity()
            self._start(model, jobs.AddComponent(lack[0]), added, computer=model.asked_by)

    def time_against_gpu(self, model: OpenModel) -> None:
        """Add what runs the original on the GPU, and time both again."""

        def added(_: str) -> None:
            self.health.findings = ()
            self.measure(model)

        if model.export and not model.pending:
            model.activity, model.again = Activity(), lambda: self.time_against_gpu(model)
            self._start(model, jobs.AddComponent("onnxruntime-gpu"), added)

    def open_export(self, model: OpenModel, folder: Path) -> None:
        model.again, model.run_folder = lambda: self.open_export(model, folder), folder.parent
        self._start(model, jobs.OpenExport(folder), lambda export: model.take_export(export, model.options))

    def stop(self, model: OpenModel) -> None:
        stopped = [queued for queued in (model.pending, model.trying) if queued]
        model.pending = model.trying = None
        self.stop_dependants(model)
        for queued in stopped:
            self.queue.cancel(queued)

    def _start(
        self,
        model: OpenModel,
        job: jobs.Job[Result],
        succeeded: Callable[[Result], None],
        run: HistoryEntry | None = None,
        computer: str = "",
    ) -> None:
        checking = job.kind.phase == "checking"

        def on_events(events: Sequence[Event]) -> None:
            if run:
                run.journal(events)
            if model.pending is queued:
                self._take_events(model, events)

        def on_done(result: Result | Failure) -> None:
            if run and isinstance(result, Export | Failure):
                records.finish(self.history, run, result, began=not queued.waiting)
            if model.pending is not queued:
                return
            model.pending, model.asked_by = None, queued.computer
            if not isinstance(result, Failure):
                succeeded(result)
            elif result.question:
                model.questions = (choices.for_conversion(result.question),)
            elif result.kind == "cancelled" and (model.inspection or model.request) and not checking:
                model.take_results_back()
                self.observer.noticed(Notice(f"Cancelled. {model.name} is as it was before."))
            else:
                model.failure = result
            model.before = None
            if checking and model.lacks_component and not queued.computer:
                self.computers.unreadable_here.add(model.files)
                if self.computers.chosen:  # which has the component, or is where it belongs
                    self.check(model)
            if job.kind.lane == "engines" and not queued.cancelled:
                self.observer.finished(model)
            self.proceed(model)

        queued = QueuedJob(job, on_done, on_events, lambda: checking and not self.is_current(model), computer=computer)
        model.pending, model.last_phase, model.failure = queued, job.kind.phase, None
        self.queue.submit(queued)
        self.observer.state_changed()

    def _take_events(self, model: OpenModel, events: Sequence[Event]) -> None:
        if model.last_phase != "opening":  # a past run keeps its own log
            model.activity.take(events)
        inspections = [event.inspection for event in events if isinstance(event, Inspected)]
        # A conversion scans again; its bare graph must not replace the diagnosed one.
        if inspections and (model.last_phase == "checking" or model.inspection is None):
            model.inspection = inspections[-1]
            self.observer.state_changed()
        self.observer.progressed(model)
