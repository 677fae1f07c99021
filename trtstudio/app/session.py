"""Everything that one window has open, and every step that the user can take."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from trtstudio.app import choices, records
from trtstudio.app.accuracy import Evaluations
from trtstudio.app.activity import Activity
from trtstudio.app.arrival import Arrival
from trtstudio.app.computers import Computers
from trtstudio.app.downloads import Downloads
from trtstudio.app.exports import Exports
from trtstudio.app.health import Health
from trtstudio.app.intake import Intake
from trtstudio.app.model import OpenModel
from trtstudio.app.observer import Notice, Observer
from trtstudio.app.queue import JobQueue, Launch, QueuedJob, start_here
from trtstudio.app.routing import Router
from trtstudio.app.runs import Runs
from trtstudio.core import jobs
from trtstudio.core.events import Event, Inspected
from trtstudio.core.findings import Inspection, Question
from trtstudio.core.jobs import Failure, Result
from trtstudio.core.options import Machine, Options, Target
from trtstudio.core.remote_paths import absolute_if_local
from trtstudio.core.results import Export, SampleComparison
from trtstudio.store.history import History, HistoryEntry
from trtstudio.store.settings import SettingsFile

# Changing any other option changes the graph, which is then checked again.
BUILD_OPTIONS = (
    "precision",
    "overflow",
    "search_minutes",
    "samples",
    "data",
    "labelled_data",
    "labels",
    "label_answers",
    "max_drop",
    "int8_recipe",
    "keep_samples",
    "timing",
    "accept_mismatch",
    "score_threshold",
    "iou_threshold",
    "fit",
)

DATA_OPTIONS = ("samples", "white_level", "data", "labelled_data", "labels", "label_answers")


class Session:
    def __init__(self, home: Path, launch: Launch, observer: Observer) -> None:
        self.settings = SettingsFile(home / "settings.json")
        self.history = History(home / "history")
        self.computers = Computers(launch, self.settings, observer, self._moved)
        self.queue = JobQueue(partial(start_here, launch), observer.state_changed, self.computers, self._vetted)
        self.observer = observer
        self.exports = Exports(self.queue, self.settings, observer)
        self.runs = Runs(home, self.queue, self.settings, observer, self.computers)
        self.evaluations = Evaluations(self.queue, self.settings, observer, self.computers)
        self.intake = Intake(self.queue, self.runs, observer, self.change, self._proceed)
        self.models: list[OpenModel] = []
        self.current: OpenModel | None = None
        self.openings = 0  # each one brings its model to the front
        self.router = Router(self, self.intake)
        self.downloads = Downloads(self.queue, observer, self.open_paths)
        self.health = Health(self.queue, self.settings, observer, self._go_on_with)

    # Opening and closing

    def open_paths(self, paths: Sequence[Path], labelled: bool = False) -> None:
        """With `labelled`, whatever is no model, export or results goes to the current model's Accuracy step."""
        self.router.take(paths, self.evaluations.take if labelled else None)

    def open_model(self, files: tuple[Path, ...], options: Options | None = None, name: str = "") -> OpenModel:
        """A model that is open already is read again, since its files may have changed."""
        model = next((model for model in self.models if model.files[:1] == files[:1]), None)
        if model is None:
            model = self._add(name or records.model_name(files), files, Options())
        self.current = model
        self.openings += 1
        if not model.locked:
            model.files = files
            model.options = self._for_this_computer(options or model.options)
            self.check(model)
        model.run.inputs = model.run.inputs or model.options.samples
        self.observer.state_changed()
        return model

    def open_export(self, folder: Path) -> OpenModel:
        shown = (model for model in self.models if not model.files and model.export and model.export.folder == folder)
        if (model := next(shown, None)) is None:
            self._open_export(model := self._add(folder.name, (), Options()), folder)
        return model

    def open_run(self, run: HistoryEntry) -> None:
        """Show a past conversion as it ended."""
        self.openings += 1
        self.current = next((model for model in self.models if records.run_folder(model) == run.folder), None)
        if self.current is None:
            model = self._add(run.name, run.files, self._for_this_computer(run.options))
            model.activity.take(run.replay())
            model.last_phase, model.again, model.run_folder = "converting", lambda: self.convert(model), run.folder
            if run.status == "done":
                self._open_export(model, run.export)
            else:
                model.failure = Failure("cancelled" if run.status == "cancelled" else "refused", records.sentence(run))
        self.observer.state_changed()

    def open_results(self, folder: Path) -> None:
        """Show a results folder (see `runs.results_folder`), and offer to go on where its run stopped."""
        if model := next((it for it in self.models if it.run.job and it.run.folder == folder), None):
            self.bring_forward(model)  # on another computer, it has no folder here yet
            self.runs.show(model)
        else:
            self.runs.open_results(folder, partial(self.model_of, folder))

    def model_of(self, results: Path, export: Path | None) -> OpenModel:
        """Bring forward the model that these results, or this export, belong to. It is opened if need be."""
        known = (it for it in self.models if it.run.folder == results or (it.export and it.export.folder == export))
        past = next((run for run in self.history.runs() if run.export == export), None)
        if model := next(known, None):
            self.current = model
        elif past:
            self.open_run(past)
        elif export:
            self.open_export(export)
        elif not (self.current and self.current.export):
            self._add(results.name, (), Options())
        self.openings += 1
        assert self.current
        return self.current

    def repeat(self, run: HistoryEntry) -> None:
        self.convert(self.open_model(run.files, run.options, run.name))

    def delete_run(self, run: HistoryEntry) -> None:
        self.close(*(model for model in self.models if records.run_folder(model) == run.folder))
        self.history.delete(run)

    def select(self, model: OpenModel) -> None:
        self.current = model
        if model.pending and model.phase == "checking":
            self.queue.promote(model.pending)
        self.observer.state_changed()

    def bring_forward(self, model: OpenModel) -> None:
        self.openings += 1
        self.select(model)

    def close(self, *models: OpenModel) -> None:
        place = self.models.index(self.current) if self.current else 0
        self.models = [model for model in self.models if model not in models]
        # Those that wait go first, or each would start as the one before it stopped.
        for model in sorted(models, key=lambda model: not (model.pending and model.pending.waiting)):
            self._cancel_jobs(model)
            self.runs.stop_all(model)
            self.evaluations.stop_all(model)
        if self.current in models:
            self.current = None
            if self.models:
                self.select(self.models[min(place, len(self.models) - 1)])
        self.observer.state_changed()

    # Choosing

    def change(self, model: OpenModel, options: Options) -> None:
        if options != model.options:
            if options.int8_recipe is model.options.int8_recipe:  # it was found for the options as they were
                options = replace(options, int8_recipe=None)
            model.earlier.append(model.options)
            self._adopt(model, options)

    def trust(self, model: OpenModel) -> None:
        """Let the code in the model's own files run."""
        model.consent.give(model.files)
        self._answer(model, replace(model.options, trust_code=True))

    def use_code(self, model: OpenModel, file: Path) -> None:
        """Let the author's Python file run."""
        model.consent.give([file])
        model.offered_code = None
        self._answer(model, replace(model.options, custom_code=file))

    def _answer(self, model: OpenModel, options: Options) -> None:
        if options == model.options:
            self.check(model)
        else:
            self.change(model, options)

    def add_samples(self, model: OpenModel, paths: Sequence[Path]) -> None:
        """To compare on, even where that takes another conversion."""
        self.intake.offer(model, Arrival(tuple(map(absolute_if_local, paths)), as_samples=True))

    def undo(self, model: OpenModel) -> None:
        self._adopt(model, self._for_this_computer(model.earlier.pop()))

    def ask(self, model: OpenModel, question: Question | None) -> None:
        """Put a question of the window's own, or with None take it back."""
        model.questions = (question,) if question else model.inspection.questions if model.inspection else ()
        self._proceed(model)

    def use_machine(self, machine: Machine, target: Target) -> None:
        before = self.settings.current.machine
        self.settings.update(machine=machine, target=target)
        if replace(machine, memory_limit_mb=before.memory_limit_mb) != before:
            self.health.examine()
        for model in self.models:
            model.options = self._for_this_computer(model.options)
            if machine.backend != before.backend and model.phase in ("ready", "blocked"):  # each takes other nodes
                self.check(model)
        self.observer.state_changed()

    # Working

    def check(self, model: OpenModel) -> None:
        def checked(inspection: Inspection) -> None:
            model.inspection, model.questions = inspection, inspection.questions
            self.settings.remember(model.files)

        self._cancel_jobs(model)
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
        self._cancel_jobs(model)
        model.set_results_aside()
        model.again, model.run_folder = lambda: self.convert(model), run.folder
        job = jobs.Convert(model.files, run.export, model.options, draft=True)
        self._start(model, job, lambda export: model.take_export(export, job.options), run)

    def follow_conversion(self, run: HistoryEntry, job: jobs.Convert) -> None:
        """One that was left on another computer."""
        self.close(*(model for model in self.models if model.run_folder == run.folder))
        model = self._add(run.name, run.files, run.options)
        model.again, model.run_folder = lambda: self.convert(model), run.folder
        self._start(model, job, lambda export: model.take_export(export, run.options), self.history.reopen(run))

    def follow_timing(self, job: jobs.Bench) -> None:
        """As `follow_conversion`."""
        model = self.model_of(job.folder, job.folder)
        self._cancel_jobs(model)
        self._measure(model, job)

    def convert_all(self) -> None:
        for model in self.models:
            if model.convertible:
                self.convert(model)

    def measure(self, model: OpenModel) -> None:
        """Verify a finished export on the GPU and time it, which Bench does in one job."""
        if model.export and not model.pending:
            self._measure(model, jobs.Bench(model.export.folder, self.settings.current.machine))

    def _measure(self, model: OpenModel, job: jobs.Bench) -> None:
        def measured(export: Export) -> None:
            model.take_export(export, model.options)
            model.exported_to = None
            records.refresh(self.history, export)

        model.activity, model.again = Activity(), lambda: self.measure(model)
        self._start(model, job, measured)

    def retry(self, model: OpenModel) -> None:
        """Do again what failed, with the settings that the failure suggests."""
        if model.failure and model.failure.retry:
            model.earlier.append(model.options)
            model.options = self._for_this_computer(model.failure.retry)
        model.again()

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
            self._go_on_with(*lack)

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

    def _go_on_with(self, component: str, computer: str) -> None:
        """Ultralytics brings PyTorch along."""
        added = (component, "pytorch") if component == "ultralytics" else (component,)
        for model in self.models:
            if model.lacks_component in added and model.asked_by == computer and not model.pending:
                model.questions = ()
                model.again()

    @property
    def working(self) -> bool:
        """Closing the window now would throw work away."""
        phases = ("queued", "converting", "measuring", "adding")
        return self.health.is_adding or any(model.phase in phases or model.exporting for model in self.models)

    # Following jobs

    def _add(self, name: str, files: tuple[Path, ...], options: Options) -> OpenModel:
        # A file that could not be read at all makes way for the next try.
        self.models = [m for m in self.models if m.takes_data or m.last_phase != "checking"]
        self.current = OpenModel(name, files, options)
        self.models.append(self.current)
        self.openings += 1
        return self.current

    def _moved(self) -> None:
        """Another computer does the work from now on."""
        self.health.forget()
        for model in self.models:
            is_stuck = model.failure and model.failure.machine and model.last_phase == "checking"
            if is_stuck or (model.lacks_component and not model.pending):
                self.check(model)

    def _vetted(self, job: jobs.Job[Any]) -> jobs.Job[Any]:
        """No job starts with leave to run code that came from the history, or was given for files that have changed."""
        files, options = vars(job).get("files"), vars(job).get("options")
        if not (files and isinstance(options, Options)) or self.computers.ticket_of(job):
            return job
        model = next((it for it in self.models if it.files == files and it.pending and it.pending.job is job), None)
        model = model or next((it for it in self.models if it.files == files), OpenModel("", files, options))
        if (limited := model.consent.limit(files, options)) == options:
            return job
        model.offered_code = model.offered_code if limited.custom_code == options.custom_code else options.custom_code
        model.options = model.consent.limit(files, model.options)
        return replace(job, options=limited)  # type: ignore[type-var]

    def _for_this_computer(self, options: Options) -> Options:
        return replace(options, machine=self.settings.current.machine, target=self.settings.current.target)

    def _proceed(self, model: OpenModel) -> None:
        """Take up what has waited for a job or an answer."""
        if model in self.models:
            self.intake.advance(model)
            if model.convert_when_ready and not (model.pending or model.looks_at_data):
                model.convert_when_ready = False
                if model.phase in ("ready", "done") or (model.failure and model.last_phase == "converting"):
                    self.convert(model)

    def _adopt(self, model: OpenModel, options: Options) -> None:
        before, model.options = model.options, options
        if any(getattr(options, name) != getattr(before, name) for name in DATA_OPTIONS):
            trying, model.trying, model.trials, model.trial_failure = model.trying, None, (), None
            model.questions = tuple(each for each in model.questions if each.kind not in choices.ABOUT_DATA)
            if trying:
                self.queue.cancel(trying)
        if model.files and replace(options, **{name: getattr(before, name) for name in BUILD_OPTIONS}) != before:
            self.check(model)
        elif model.last_phase == "converting" and model.inspection:
            model.failure = None  # the user's own remedy takes the place of the one proposed
        self._proceed(model)

    def _cancel_jobs(self, model: OpenModel) -> None:
        stopped = [queued for queued in (model.pending, model.trying) if queued]
        model.pending = model.trying = None
        self.intake.stop(model)
        self.evaluations.cancel(model)
        for queued in stopped:
            self.queue.cancel(queued)

    def _open_export(self, model: OpenModel, folder: Path) -> None:
        model.again, model.run_folder = lambda: self._open_export(model, folder), folder.parent
        self._start(model, jobs.OpenExport(folder), lambda export: model.take_export(export, model.options))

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
            self._proceed(model)

        queued = QueuedJob(job, on_done, on_events, lambda: checking and model is not self.current, computer=computer)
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
