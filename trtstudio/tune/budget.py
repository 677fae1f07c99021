"""Holds a candidate's accuracy on the user's labels to the original's."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from trtstudio.core.accuracy import LOWER_IS_BETTER, Figures
from trtstudio.core.errors import UserError
from trtstudio.core.events import StageStarted, emit, tell
from trtstudio.core.options import Options
from trtstudio.core.results import AccuracyBudget, CandidateAccuracy
from trtstudio.labels import find_labels
from trtstudio.measure.devices import cpu_name, device_name
from trtstudio.measure.sample_stream import SampleStream
from trtstudio.metrics import Scores
from trtstudio.metrics.intervals import MIN_UNITS
from trtstudio.runtime.model import Model
from trtstudio.runtime.spec import ExportSpec
from trtstudio.runtime.wording import count
from trtstudio.tune.held_out import split

MIN_TO_EXCUSE = 50  # held-out samples
OVER_GUESSING = 0.1  # of the way from a blind guess to a perfect figure


class BudgetJudge:
    """The FP32 graphs in `folder`, on the CPU, stand for the original: the conversion holds them to it."""

    def __init__(self, options: Options, folder: Path, export_spec: ExportSpec, calibrates: bool) -> None:
        assert options.labelled_data
        emit(StageStarted("labels"))
        data = find_labels(options.labelled_data, options.labels, export_spec, options.label_answers, options.data)
        SampleStream(data.files, export_spec, data.options, 0).require_preset()
        emit(StageStarted("score", "the original"))
        with Model(folder, cpu=True, export_spec=export_spec) as original:
            self.learning, self.held_out, self._original = split(data, original, calibrates)
        self._scorer = self.held_out.scorer(export_spec)
        figures = self._scorer.figures(self.held_out.own(self._original))
        if figures.headline is None:
            raise UserError("The original has no accuracy on these labels: they mark nothing, or it answers NaN.")
        for remark in data.remarks:
            tell(remark)
        if skipped := self._original.skipped:
            tell(f"{count(len({it.source.name for it in skipped}), 'file')} could not be used: {skipped[0].error}")
        self.budget = AccuracyBudget(figures.main, figures.headline, options.max_drop, figures.count, _doubt(figures))

    def judge(self, model: Model) -> CandidateAccuracy | None:
        """None where it has no figure, or no answer for a sample that the original answered."""
        budget, before, after = self.budget, self.held_out.own(self._original), self.held_out.scores(model)
        if (value := self._headline(before, after)) is None:
            return None
        difference = self._scorer.differences(before, after)[budget.figure]
        drop = self._points(difference.value, budget.original)
        low, high = sorted(self._points(end, budget.original) for end in (difference.low, difference.high))
        too_few = low <= budget.max_drop < high or difference.units < MIN_UNITS
        device, on_gpu = device_name(model), model.gpu is not None
        return CandidateAccuracy(value, drop, low, high, drop <= budget.max_drop, too_few, device, on_gpu)

    def of_original(self) -> CandidateAccuracy:
        """For the FP32 graphs on the CPU, which need no second run."""
        return CandidateAccuracy(self.budget.original, 0.0, 0.0, 0.0, True, False, cpu_name(), False)

    def drop_in_learning(self, model: Model) -> float:
        """On the part that is not held out, which alone may steer a search."""
        assert self.learning
        before = self.learning.own(self._original)
        value = self._headline(before, self.learning.scores(model))
        if value is None or (original := self._scorer.headline(before)) is None:
            return math.inf
        return self._points(value - original, original)

    def _headline(self, before: Scores[Any], after: Scores[Any]) -> float | None:
        if not before.records or before.records.keys() - after.records.keys():
            return None
        return self._scorer.headline(after.where(before.records.__contains__))

    def _points(self, change: float, original: float) -> float:
        worse = change / max(original, 1e-12) if self.budget.figure in LOWER_IS_BETTER else -change
        return round(100 * worse, 6) + 0.0  # one sample of 200 is 0.5 points and no more, and nothing is not -0


def _doubt(original: Figures) -> str:
    """A figure that any engine would reach, or that rests on a handful of samples, shows nothing."""
    if original.count < MIN_TO_EXCUSE:
        return f"Under {MIN_TO_EXCUSE} samples are held out, so an engine had to give the same answers too."
    guess, counts = 0.0, [own.count for own in original.classes]
    if original.task in ("classify", "segment"):  # always the commonest class
        guess = max(counts) / sum(counts) / (len(counts) if original.task == "segment" else 1)
    figure = original.values["r2"] if original.task == "regress" else original.headline
    if figure is None or figure <= guess + OVER_GUESSING * (1 - guess):
        return (
            "The original itself is hardly better than a guess on these labels, so an engine had to give the same "
            "answers too. Check the labels, and how the inputs are scaled."
        )
    return ""
