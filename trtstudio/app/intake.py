"""Brings class names, anchors and data to a model: the data as samples before its conversion, and to be run."""

from __future__ import annotations

import collections
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from trtstudio.app import choices
from trtstudio.app.arrival import Arrival
from trtstudio.app.model import OpenModel
from trtstudio.app.observer import Notice, Observer, report
from trtstudio.app.queue import JobQueue, QueuedJob
from trtstudio.app.runs import Runs
from trtstudio.core import jobs
from trtstudio.core.drops import DataSurvey, NamesFile, UnusablePath
from trtstudio.core.findings import Inspection, Question
from trtstudio.core.jobs import Failure
from trtstudio.core.label_answers import LabelAnswers
from trtstudio.core.options import Options
from trtstudio.runtime.data_options import DataOptions
from trtstudio.runtime.spec import ExportSpec, TaskSpec
from trtstudio.runtime.wording import count

TOLD_CAUSES = 2
_NAMES_CLASSES = re.compile(r"(?i)(\A|[^a-z])(class(es)?|labels?|names)\.|\.(names|labels)$")  # any other text is data
NEEDS_FILES = "Drop the model's own files, and convert it again."


def refuse(observer: Observer, unusable: Sequence[UnusablePath]) -> None:
    causes = list(dict.fromkeys(each.cause for each in unusable))
    more = [f"{count(len(causes) - TOLD_CAUSES, 'more file')} could not be used."] if causes[TOLD_CAUSES:] else []
    if causes:
        observer.noticed(Notice("\n".join((*causes[:TOLD_CAUSES], *more)), failed=True))


@dataclass(frozen=True)
class Intake:
    queue: JobQueue
    runs: Runs
    observer: Observer
    change: Callable[[OpenModel, Options], None]
    proceed: Callable[[OpenModel], None]  # which calls `advance`, and starts a conversion that has waited

    def offer(self, model: OpenModel, arrival: Arrival) -> None:
        model.arrivals.append(arrival)
        self.advance(model)

    def advance(self, model: OpenModel) -> None:
        """Look at what has waited longest, if the model's inputs are settled."""
        inspection = model.inspection
        if given := next((arrival for arrival in model.arrivals if arrival.anchors), None):
            self._give_anchors(model, given)
        if model.arrivals and model.has_settled_inputs and inspection and not (arrival := model.arrivals[0]).survey:
            if inspection.text and arrival.names and not _NAMES_CLASSES.search(arrival.names.path.name):
                arrival.paths, arrival.names = (arrival.names.path,), None
            if arrival.anchors:
                self.advance(model)
            elif arrival.unless_text and not inspection.text:
                refuse(self.observer, model.arrivals.pop(0).unless_text)
                self.advance(model)
            elif arrival.names is None:
                job = jobs.SurveyData(arrival.paths, _export_spec(model, inspection), model.options.data)
                arrival.question = None
                arrival.survey = self.queue.submit(
                    QueuedJob(job, lambda result: self._surveyed(model, arrival, result))
                )
            elif not (model.locked and model.files):
                model.arrivals.remove(arrival)
                self._name_classes(model, arrival.names, inspection)
                self.advance(model)
        self.observer.state_changed()

    def give_up(self, model: OpenModel) -> None:
        """Do without the data that the open question is about."""
        asked, model.questions = model.questions, model.inspection.questions if model.inspection else ()
        if model.options.labelled_data and (not model.options.samples or any(it.kind == "labels" for it in asked)):
            self.change(model, replace(model.options, labelled_data=None, labels=None, label_answers=LabelAnswers()))
        elif model.arrivals and model.arrivals[0].question in asked:
            model.arrivals.pop(0)
            if not model.options.samples:
                self.remove_samples(model)  # for the answers that were given about it
        else:
            self.remove_samples(model)
        self.proceed(model)

    def remove_samples(self, model: OpenModel) -> None:
        if not (model.export or model.run.folder):
            model.run.inputs = tuple(path for path in model.run.inputs if path not in model.options.samples)
        self.change(model, replace(model.options, samples=(), data=DataOptions()))

    def stop(self, model: OpenModel) -> None:
        """The model's inputs may change, so what was being looked at is looked at again."""
        for arrival in model.arrivals:
            survey, arrival.survey = arrival.survey, None
            if survey:
                self.queue.cancel(survey)

    def _surveyed(self, model: OpenModel, arrival: Arrival, result: DataSurvey | Failure) -> None:
        if arrival.survey is None or arrival.survey in self.queue.pending:  # it was stopped
            return
        arrival.survey = None
        as_samples = not model.locked and (arrival.as_samples or model.export is None)
        question = result.question if isinstance(result, Failure) else None
        if question and (as_samples or question.kind == "preset") and model.files:
            self._ask(model, arrival, question)
            if model.locked:
                return  # until the conversion has ended
        else:
            model.arrivals.remove(arrival)
            if isinstance(result, DataSurvey):
                self._take(model, arrival, result, as_samples)
            elif question is None:
                model.convert_when_ready = False
                report(self.observer, result)
            elif question.kind == "preset":
                self._refuse(f"{model.name} was converted without knowing how to scale pictures. {NEEDS_FILES}")
            else:  # Run asks it
                self.runs.add_data(model, arrival.paths)
        self.proceed(model)

    def _ask(self, model: OpenModel, arrival: Arrival, question: Question) -> None:
        if question.kind == "preset":
            question = choices.preset_question(converted=model.export is not None)
        if not model.locked:
            arrival.question = choices.for_conversion(question)
            model.questions, model.failure = (arrival.question,), None

    def _take(self, model: OpenModel, arrival: Arrival, survey: DataSurvey, as_samples: bool) -> None:
        if not arrival.incidental:
            refuse(self.observer, survey.unusable)
        earlier = model.options.samples
        if as_samples and (new := tuple(path for path in survey.usable if path not in earlier)):
            if new == survey.usable and (not earlier or earlier in model.sample_counts):
                counts = collections.Counter(survey.counts) + collections.Counter(model.sample_counts.get(earlier))
                model.sample_counts[*earlier, *new] = counts
            if model.run.options == DataOptions() and not model.run.folder:  # so that Run does not ask again
                self.runs.choose(model, model.options.data)
            self.change(model, replace(model.options, samples=(*earlier, *new)))
        if survey.usable:
            self.runs.add_data(model, survey.usable, show=not as_samples)

    def _name_classes(self, model: OpenModel, names: NamesFile, inspection: Inspection) -> None:
        name, classes = names.path.name, choices.class_counts(inspection)
        if not model.files:
            self._refuse(f"Class names are a part of an export. {NEEDS_FILES}")
        elif classes is None:
            self._refuse(f"{name} is plain text, and {model.name} is not known to have classes for it to name.")
        elif classes and classes.isdisjoint((names.names, names.lines)) and names.path.suffix != ".pbtxt":
            self._refuse(
                f"{name} has {count(names.names, 'line')}, and {model.name} has {max(classes):,} classes. "
                "To name them, drop a text file with one name a line."
            )
        elif names.path != model.options.names:
            model.convert_when_ready |= model.export is not None  # the names are a part of the export
            self.change(model, replace(model.options, names=names.path))

    def _give_anchors(self, model: OpenModel, arrival: Arrival) -> None:
        is_wanted = bool(model.options.anchors) or any(question.kind == "anchors" for question in model.questions)
        if model.has_settled_inputs or (is_wanted and not model.pending):
            model.arrivals.remove(arrival)
            if is_wanted and not model.locked:
                self.change(model, replace(model.options, anchors=arrival.anchors))
            else:
                self._refuse(f"The anchors were left out, since {model.name} has not asked for any.")

    def _refuse(self, text: str) -> None:
        self.observer.noticed(Notice(text, failed=True))


def _export_spec(model: OpenModel, found: Inspection) -> ExportSpec:
    if model.export:
        return model.export.manifest.export_spec
    return ExportSpec(
        found.inputs, found.outputs, (), found.batched, found.image, found.task or TaskSpec(), text=found.text
    )
