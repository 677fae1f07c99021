"""What every task's scorer offers: from a run's answers to figures, and to a comparison of two sides."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from trtstudio.core.accuracy import (
    LOWER_IS_BETTER,
    FigureDifference,
    Figures,
    PairedAccuracy,
    SampleList,
    ShownAnswer,
    ShownSample,
    main_figure,
)
from trtstudio.core.errors import OpenQuestion, UserError
from trtstudio.labels.base import LabelledData, Truth
from trtstudio.metrics import intervals
from trtstudio.runtime.data_options import DataOptions
from trtstudio.runtime.datasets.base import Chunk, skipped
from trtstudio.runtime.errors import UnknownWhiteLevel, UnsettledOption
from trtstudio.runtime.prediction import Answered, Prediction, Skipped
from trtstudio.runtime.predictor import Predictor
from trtstudio.runtime.spec import Array, ExportSpec
from trtstudio.runtime.streaming import stream_chunks

R = TypeVar("R")
# From how often each sample counts in each round (rounds x samples), each main figure in each round.
Statistic: TypeAlias = Callable[[Array], dict[str, Array]]
MARGIN = 0.01  # one point, or for an error one percent of the original's
SHOWN = 24
_PLACES = ("page", "frame", "row")


class SampleKey(NamedTuple):
    file: str
    place: tuple[tuple[str, int], ...] = ()  # such as (("row", 7),)


@dataclass
class Scores(Generic[R]):
    """What is kept of one side's answers, in the data's order."""

    records: dict[SampleKey, R] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)
    unlabelled: int = 0  # rows, pages or frames that were run and have no label
    tiled: set[str] = field(default_factory=set)

    def where(self, wanted: Callable[[SampleKey], bool]) -> Scores[R]:
        """Such as the samples that calibration did not see."""
        return Scores({key: own for key, own in self.records.items() if wanted(key)}, self.skipped, 0, self.tiled)


class Scorer(abc.ABC, Generic[R]):
    """`R` is the record of one sample, which holds its label too."""

    rounds: ClassVar[int] = 1000
    joins_regions: ClassVar[bool] = False  # or else each tile is a sample

    def __init__(self, data: LabelledData, export_spec: ExportSpec) -> None:
        self.data, self.export_spec = data, export_spec

    @property
    def options(self) -> DataOptions:
        """For the Predictor of each side."""
        return self.data.options

    def run(self, predictors: Sequence[Predictor], progress: Callable[[Scores[R]], None] | None = None) -> Scores[R]:
        """One side through all the data. `progress` is called after each batch, and may raise to stop."""
        scores: Scores[R] = Scores()
        stream = stream_chunks(self.data.chunks(predictors[0]), predictors, self.step)
        try:
            for batch in stream:
                if not isinstance(batch, Chunk):
                    self.add(scores, batch)
                    if progress:
                        progress(scores)
        finally:
            stream.close()
        return scores

    def step(self, answers: Sequence[Answered]) -> Scores[R]:
        """The `finish` of `stream_chunks`: it may run on many threads at once, and keeps none of the outputs."""
        batch: Scores[R] = Scores()
        samples, truths = [], []
        for answer in answers:
            if isinstance(answer, Skipped):
                if isinstance(answer.error, UnsettledOption | UnknownWhiteLevel):
                    raise answer.error
                batch.skipped.append(answer)
                continue
            for sample in self._rows(answer):
                if (truth := self.data.truth(sample.source.name, sample.place)) is None:
                    batch.unlabelled += 1
                else:
                    samples.append(sample)
                    truths.append(truth)
        for sample, record in zip(samples, self.reduce(samples, truths) if samples else (), strict=True):
            if isinstance(record, Skipped):
                batch.skipped.append(record)
            else:
                self._put(batch, self.key(sample), record)
            if sample.region and self.joins_regions:
                batch.tiled.add(sample.source.name)
        return batch

    def add(self, scores: Scores[R], batch: Scores[R]) -> None:
        """On one thread, in the stream's order."""
        for key, record in batch.records.items():
            self._put(scores, key, record)
        for failure in batch.skipped:  # each tile or row may repeat its file's fault
            last = scores.skipped[-1] if scores.skipped else None
            if not (last and last.source == failure.source and str(last.error) == str(failure.error)):
                scores.skipped.append(failure)
        scores.unlabelled += batch.unlabelled
        scores.tiled |= batch.tiled

    def headline(self, scores: Scores[R]) -> float | None:
        """The task's main figure alone, which is far quicker than `figures`."""
        records = list(self._whole(scores).values())
        found = self.statistic(records)(np.ones((1, len(records))))
        values = {name: finite(value[0]) for name, value in found.items()}
        return values[main_figure(self.data.task, values)]

    def figures(self, scores: Scores[R]) -> Figures:
        return self.measure(list(self._whole(scores).values()))

    def differences(
        self, original: Scores[R], engine: Scores[R], margin: float = MARGIN
    ) -> dict[str, FigureDifference]:
        """On the samples that both have. A figure that either side lacks is left out."""
        keys, before, after = self._paired(original, engine)
        files = np.unique([key.file for key in keys], return_inverse=True)[1]
        # The frames of a video are alike, so it is the files that are drawn, where there are enough of them.
        units = files if files.max() + 1 >= intervals.MIN_UNITS else np.arange(len(keys))
        return self.compare_figures(before, after, units, margin)

    def compare(
        self, original: Scores[R], engine: Scores[R], margin: float = MARGIN, shown: int = SHOWN
    ) -> PairedAccuracy:
        keys, before, after = self._paired(original, engine)
        locations = {file.name: file.location for file in self.data.files}

        def listed(weights: Array) -> SampleList:
            count, samples = int(np.count_nonzero(weights)), []
            for at in np.argsort(-weights, kind="stable")[: min(count, shown)].tolist():
                (truth, one), (_, other), (name, place) = self.show(before[at]), self.show(after[at]), keys[at]
                size = getattr(before[at], "size", None)
                samples.append(ShownSample(name, locations[name], dict(place), truth, one, other, size))
            return SampleList(count, tuple(samples))

        disagree, both_wrong = map(listed, self.contrast(before, after))
        differences = self.differences(original, engine, margin)
        figures = self.measure(before), self.measure(after)
        return PairedAccuracy(*figures, differences, disagree, both_wrong, self.data.names)

    def name(self, index: int) -> str:
        return self.data.names[index] if 0 <= index < len(self.data.names) else str(index)

    # What each task says for itself.

    @abc.abstractmethod
    def reduce(self, samples: Sequence[Prediction], truths: Sequence[Truth]) -> Iterable[R | Skipped]:
        """A record for each sample of a batch."""

    @abc.abstractmethod
    def measure(self, records: Sequence[R]) -> Figures:
        """By the field's own libraries."""

    @abc.abstractmethod
    def statistic(self, records: Sequence[R]) -> Statistic:
        """The main figures of `measure`, for many weightings of the samples at once."""

    @abc.abstractmethod
    def contrast(self, original: Sequence[R], engine: Sequence[R]) -> tuple[Array, Array]:
        """For each sample, how plainly the sides disagree, and how plainly both are wrong; 0 for not at all."""

    @abc.abstractmethod
    def show(self, record: R) -> tuple[ShownAnswer, ShownAnswer]:
        """The label and the answer."""

    def join(self, record: R, region: R) -> R:
        """With one more region of the same picture."""
        return region

    def scale(self, name: str, before: float, after: float, records: Sequence[R]) -> tuple[float, float]:
        """How far a figure would move if every sample differed, and what its margin is a share of."""
        return 1.0, 1.0

    def compare_figures(
        self, original: Sequence[R], engine: Sequence[R], units: Array, margin: float
    ) -> dict[str, FigureDifference]:
        sides, count = (self.statistic(original), self.statistic(engine)), int(units.max()) + 1
        before, after = (side(np.ones((1, len(units)))) for side in sides)
        blocks = [[side(weights) for side in sides] for weights in intervals.resamples(units, self.rounds)]
        found = {}
        for name in before:
            one, other = float(before[name][0]), float(after[name][0])
            if math.isfinite(value := other - one):
                with np.errstate(invalid="ignore"):
                    draws = np.concatenate([second[name] - first[name] for first, second in blocks])
                reach, unit = self.scale(name, one, other, original)
                interval = intervals.widened(value, draws, count, reach)
                found[name] = intervals.judged(
                    value, interval, margin * unit, name in LOWER_IS_BETTER, "bootstrap", count
                )
        return found

    def _rows(self, answer: Prediction) -> Sequence[Prediction]:
        """An array file may hold several samples."""
        if answer.size or answer.place or not self.export_spec.batched:
            return (answer,)
        if (count := len(next(iter(answer.outputs.values())))) == 1:
            return (answer,)
        rows = ({name: array[row : row + 1] for name, array in answer.outputs.items()} for row in range(count))
        return [Prediction(answer.source, outputs, place={"row": row}) for row, outputs in enumerate(rows)]

    def key(self, sample: Prediction) -> SampleKey:
        if not (sample.place or sample.region):
            return SampleKey(sample.source.name)
        place = [(name, int(sample.place[name])) for name in _PLACES if name in sample.place]
        if sample.region and not self.joins_regions:
            place += sample.region._asdict().items()
        return SampleKey(sample.source.name, tuple(place))

    def _put(self, scores: Scores[R], key: SampleKey, record: R) -> None:
        scores.records[key] = self.join(scores.records[key], record) if key in scores.records else record

    def _whole(self, scores: Scores[R]) -> dict[SampleKey, R]:
        """A tiled picture that could be read only in part would seem to have missed what is in the rest."""
        torn = scores.tiled & {failure.source.name for failure in scores.skipped}
        records = {key: own for key, own in scores.records.items() if key.file not in torn} if torn else scores.records
        if not records:
            raise scores.skipped[0].error if scores.skipped else UserError(_NOTHING)
        return records

    def _paired(self, original: Scores[R], engine: Scores[R]) -> tuple[list[SampleKey], list[R], list[R]]:
        before, after = self._whole(original), self._whole(engine)
        if not (keys := [key for key in before if key in after]):
            raise UserError(_NOTHING)
        return keys, [before[key] for key in keys], [after[key] for key in keys]


_NOTHING = "No sample has both a label and an answer. Check that the labels belong to this data."


def each(
    reduce: Callable[[Prediction, Truth], R], samples: Sequence[Prediction], truths: Sequence[Truth]
) -> Iterable[R | Skipped]:
    """A sample whose label cannot be used is skipped, with the reason."""
    for sample, truth in zip(samples, truths, strict=True):
        try:
            yield reduce(sample, truth)
        except OpenQuestion:
            raise
        except (UserError, OSError) as error:
            yield skipped(sample.source, error)


def finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def mean_of_defined(values: Array) -> Array:
    """Along the last axis, and NaN where none is."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, -1) / np.isfinite(values).sum(-1))
