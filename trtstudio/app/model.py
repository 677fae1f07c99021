"""One open model, and how far along it is."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeAlias

from trtstudio.app import dropped
from trtstudio.app.accuracy_state import AccuracyStep
from trtstudio.app.activity import Activity
from trtstudio.app.arrival import Arrival
from trtstudio.app.choices import ABOUT_DATA, REQUESTS
from trtstudio.app.consent import Consent
from trtstudio.app.queue import QueuedJob
from trtstudio.app.run_state import DataRun
from trtstudio.core.evaluation import EvaluationOutcome
from trtstudio.core.findings import Inspection, Problem, Question
from trtstudio.core.jobs import Failure, JobPhase
from trtstudio.core.options import Options
from trtstudio.core.results import Export, SampleComparison
from trtstudio.store.sources import recall_sources

Phase: TypeAlias = Literal[
    "queued", "checking", "asking", "blocked", "ready", "converting", "measuring", "adding", "done", "failed"
]


def has_tensorrt() -> bool:
    from trtstudio.runtime import flavours  # too slow to load before the first paint

    return bool(flavours.installed())


@dataclass(eq=False)
class OpenModel:
    """`files` is empty for a dropped export, which can be verified and timed but not converted again."""

    name: str
    files: tuple[Path, ...]
    options: Options
    earlier: list[Options] = field(default_factory=list)  # for Undo
    inspection: Inspection | None = None
    questions: tuple[Question, ...] = ()
    asked_by: str = ""  # the other computer whose job raised them
    consent: Consent = field(default_factory=Consent)
    offered_code: Path | None = None  # a Python file that may be its author's, and that has no leave to run
    failure: Failure | None = None
    activity: Activity = field(default_factory=Activity)

    pending: QueuedJob | None = None  # the check, conversion or measurement under way
    last_phase: JobPhase | None = None  # of that job, or of the last one
    again: Callable[[], None] = lambda: None  # takes that step once more
    run_folder: Path | None = None  # in the history, where that job's log or results are
    convert_when_ready: bool = False

    sorting: int = 0  # drops on it whose files are still being sorted
    arrivals: list[Arrival] = field(default_factory=list)
    sample_counts: dict[tuple[Path, ...], Mapping[str, int]] = field(default_factory=dict)  # their files, by kind

    export: Export | None = None
    converted_with: Options | None = None
    exporting: QueuedJob | None = None
    exported_to: Path | None = None

    before: OpenModel | None = None  # as it stood when the conversion began, for Cancel to go back to

    run: DataRun = field(default_factory=DataRun)
    accuracy: AccuracyStep = field(default_factory=AccuracyStep)

    trying: QueuedJob | None = None
    trials: tuple[SampleComparison, ...] = ()
    trial_failure: Failure | None = None

    @property
    def phase(self) -> Phase:
        if self.pending and self.last_phase in ("converting", "measuring", "adding"):
            return "queued" if self.pending.waiting else self.last_phase
        if self.pending:
            return "checking"
        if self.failure:
            return "failed"
        if self.questions:
            return "asking"
        if self.export:
            return "done"
        return "blocked" if self.without_engine or any(problem.blocking for problem in self.problems) else "ready"

    @property
    def measured(self) -> EvaluationOutcome | None:
        """The accuracy that was just measured or, until other data is given, the one that the export keeps."""
        kept = self.export and not self.accuracy.is_begun and self.export.evaluation
        return self.accuracy.outcome or (EvaluationOutcome(kept) if kept else None)

    @property
    def locked(self) -> bool:
        """Its options cannot change now."""
        return self.phase in ("queued", "converting", "measuring", "adding") or not self.files

    @property
    def has_settled_inputs(self) -> bool:
        """Data can be held against them."""
        if self.phase in ("checking", "asking", "adding") or (self.failure and self.last_phase == "checking"):
            return False
        return self.export is not None or bool(self.inspection and self.inspection.diagnosed)

    @property
    def takes_data(self) -> bool:
        """Now or later: it is not a file that could not be opened."""
        return bool(self.inspection or self.pending or self.questions)

    @property
    def request(self) -> Question | None:
        """A question that comes before any other, and is answered with a click."""
        return next((question for question in self.questions if question.kind in REQUESTS), None)

    @property
    def lacks_component(self) -> str:
        return self.request.subject if self.request and self.request.kind == "component" else ""

    @property
    def asks_about_data(self) -> bool:
        if self.arrivals and self.arrivals[0].question in self.questions:
            return True
        return bool(self.options.samples or self.options.labelled_data) and any(
            question.kind in ABOUT_DATA for question in self.questions
        )

    @property
    def looks_at_data(self) -> bool:
        return self.sorting > 0 or any(arrival.survey for arrival in self.arrivals)

    @property
    def stale(self) -> bool:
        """The options have changed since the results were made."""
        return bool(self.export and self.files) and self.options != self.converted_with

    @property
    def convertible(self) -> bool:
        """Convert all would take it."""
        if self.phase == "checking":
            return self.last_phase == "checking" and not self.convert_when_ready
        return self.phase == "ready" or (self.phase == "done" and self.stale)

    @property
    def awaits_export(self) -> bool:
        return bool(self.files) and self.phase == "done" and not (self.mismatch or self.exporting or self.exported_to)

    @property
    def problems(self) -> tuple[Problem, ...]:
        return self.inspection.problems if self.inspection else ()

    @property
    def without_engine(self) -> bool:
        """The check left every part of it on the CPU."""
        found = self.inspection
        return bool(found and found.diagnosed and all(segment.runs_on != "tensorrt" for segment in found.segments))

    @property
    def needs_other_computer(self) -> bool:
        """The check failed since this computer has no TensorRT, as on a Mac."""
        return bool(self.failure and self.failure.machine and self.last_phase == "checking" and not has_tensorrt())

    @property
    def mismatch(self) -> bool:
        return self.export is not None and self.export.manifest.results.verdict == "mismatch"

    @property
    def takes_any_file(self) -> bool:
        """Its one input is a file's bytes, such as a WAV recording."""
        return self.inspection is not None and [spec.dtype for spec in self.inspection.inputs] == ["string"]

    def lacks(self, path: Path) -> bool:
        return not self.locked and dropped.completes(path, self.files, readable=self.inspection is not None)

    def problems_by_cause(self) -> list[list[Problem]]:
        """Those that stop the conversion first, then the commonest."""
        causes: dict[str, list[Problem]] = {}
        for problem in self.problems:
            causes.setdefault(problem.reason, []).append(problem)
        return sorted(causes.values(), key=lambda group: (not group[0].blocking, -len(group)))

    def take_export(self, export: Export, options: Options) -> None:
        """A job that was given only the export names the source files, but cannot say where they are."""
        files = recall_sources(export.manifest.id) if export.manifest.id else ()
        if self.files and not files:
            given = {file.name: file for file in self.files}
            files = tuple(given.get(file.name, self.files[0].parent / file) for file in export.inspection.files)
        self.inspection = replace(export.inspection, files=files or export.inspection.files)
        self.export, self.questions, self.converted_with = export, (), options

    def set_results_aside(self) -> None:
        self.before = replace(self, before=None, accuracy=replace(self.accuracy))
        self.forget_results()
        self.activity = Activity()

    def take_results_back(self) -> None:
        if (before := self.before) and before.export and before.export.folder.exists():
            self.export, self.exported_to = before.export, before.exported_to
            self.converted_with, self.activity = before.converted_with, before.activity
            self.accuracy.outcome, self.accuracy.saved_to = before.accuracy.outcome, before.accuracy.saved_to

    def forget_results(self) -> None:
        self.export = self.converted_with = self.exported_to = self.trial_failure = None
        self.trials = ()
        self.accuracy.outcome = self.accuracy.saved_to = self.accuracy.question = self.accuracy.failure = None
