"""Everything that one window has open, with the options chosen for each model. The steps have their own modules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from trtstudio.app import choices, records
from trtstudio.app.accuracy import Evaluations
from trtstudio.app.arrival import Arrival
from trtstudio.app.computers import Computers
from trtstudio.app.conversions import Conversions
from trtstudio.app.downloads import Downloads
from trtstudio.app.exports import Exports
from trtstudio.app.health import Health
from trtstudio.app.intake import Intake
from trtstudio.app.model import OpenModel
from trtstudio.app.observer import Observer
from trtstudio.app.queue import JobQueue, Launch, start_here
from trtstudio.app.routing import Router
from trtstudio.app.runs import Runs
from trtstudio.core import jobs
from trtstudio.core.findings import Question
from trtstudio.core.jobs import Failure
from trtstudio.core.options import Machine, Options, Target
from trtstudio.core.remote_paths import absolute_if_local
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
        self.conversions = Conversions(
            self.queue,
            self.history,
            self.settings,
            observer,
            self.computers,
            self.health,
            is_current=lambda model: model is self.current,
            proceed=self._proceed,
            stop_dependants=self._stop_dependants,
            go_on_with=self._go_on_with,
        )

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
            self.conversions.check(model)
        model.run.inputs = model.run.inputs or model.options.samples
        self.observer.state_changed()
        return model

    def open_export(self, folder: Path) -> OpenModel:
        shown = (model for model in self.models if not model.files and model.export and model.export.folder == folder)
        if (model := next(shown, None)) is None:
            self.conversions.open_export(model := self._add(folder.name, (), Options()), folder)
        return model

    def open_run(self, run: HistoryEntry) -> None:
        """Show a past conversion as it ended."""
        self.openings += 1
        self.current = next((model for model in self.models if records.run_folder(model) == run.folder), None)
        if self.current is None:
            model = self._add(run.name, run.files, self._for_this_computer(run.options))
            model.activity.take(run.replay())
            model.last_phase, model.again, model.run_folder = (
                "converting",
                lambda: self.conversions.convert(model),
                run.folder,
            )
            if run.status == "done":
                self.conversions.open_export(model, run.export)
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
        self.conversions.convert(self.open_model(run.files, run.options, run.name))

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
            self.conversions.stop(model)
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
            self.conversions.check(model)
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
                self.conversions.check(model)
        self.observer.state_changed()

    # Working

    def follow_conversion(self, run: HistoryEntry, job: jobs.Convert) -> None:
        """One that was left on another computer."""
        self.close(*(model for model in self.models if model.run_folder == run.folder))
        self.conversions.follow(self._add(run.name, run.files, run.options), run, job)

    def follow_timing(self, job: jobs.Bench) -> None:
        """As `follow_conversion`."""
        model = self.model_of(job.folder, job.folder)
        self.conversions.stop(model)
        self.conversions.bench(model, job)

    def convert_all(self) -> None:
        for model in self.models:
            if model.convertible:
                self.conversions.convert(model)

    def retry(self, model: OpenModel) -> None:
        """Do again what failed, with the settings that the failure suggests."""
        if model.failure and model.failure.retry:
            model.earlier.append(model.options)
            model.options = self._for_this_computer(model.failure.retry)
        model.again()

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

    # Joining the steps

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
                self.conversions.check(model)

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
                    self.conversions.convert(model)

    def _adopt(self, model: OpenModel, options: Options) -> None:
        before, model.options = model.options, options
        if any(getattr(options, name) != getattr(before, name) for name in DATA_OPTIONS):
            trying, model.trying, model.trials, model.trial_failure = model.trying, None, (), None
            model.questions = tuple(each for each in model.questions if each.kind not in choices.ABOUT_DATA)
            if trying:
                self.queue.cancel(trying)
        if model.files and replace(options, **{name: getattr(before, name) for name in BUILD_OPTIONS}) != before:
            self.conversions.check(model)
        elif model.last_phase == "converting" and model.inspection:
            model.failure = None  # the user's own remedy takes the place of the one proposed
        self._proceed(model)

    def _stop_dependants(self, model: OpenModel) -> None:
        self.intake.stop(model)
        self.evaluations.cancel(model)
