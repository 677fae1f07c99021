"""The INT8 candidates: the best of three kinds of range, and then with the most sensitive layers in FP16."""

from __future__ import annotations

import bisect
import contextlib
import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import get_args

import numpy as np

from trtstudio.build.engine import BuildError, build_engine
from trtstudio.build.targets import BuildSettings
from trtstudio.core.errors import EngineDoesNotCompile, UserError
from trtstudio.core.events import Progress, StageStarted, emit, tell
from trtstudio.core.options import Int8Recipe, Options, RangeMethod
from trtstudio.core.results import Candidate, Timing
from trtstudio.ir.builder import GraphBuilder, empty_model
from trtstudio.ir.provenance import sources_of
from trtstudio.measure.int8_noise import layer_noise
from trtstudio.measure.ranges import SizeHistogram, histograms
from trtstudio.measure.rounding import Rewrite
from trtstudio.measure.samples import Samples
from trtstudio.rewrite.quantize import calibrated_tensors, int8_layers, to_int8, to_int8_and_fp16
from trtstudio.runtime import flavours
from trtstudio.runtime.spec import Arrays, TensorSpec
from trtstudio.runtime.wording import count
from trtstudio.tune import fp16
from trtstudio.tune.calibration import CalibrationSamples, other_samples
from trtstudio.tune.held_out import CALIBRATION_SAMPLES
from trtstudio.tune.recipe import GraphRecipe
from trtstudio.tune.tuner import BuiltCandidate, Tuner, build_segments, open_model

MIN_SAMPLES = 8
HELD_OUT_EVERY = 4
RANKING_SAMPLES = 32
_RANGES: dict[RangeMethod, str] = {"max": "largest values", "percentile": "percentiles", "entropy": "entropy"}


@functools.cache
def takes_int8(settings: BuildSettings) -> bool:
    """Whether the installed TensorRT builds a quantised convolution."""
    model = empty_model()
    builder = GraphBuilder(model.graph)
    data = builder.input(TensorSpec("x", "float32", (1, 16, 8, 8)))
    kernel = builder.constant(np.random.default_rng(0).normal(size=(16, 16, 3, 3)))
    builder.output(builder.op("Conv", data, kernel), TensorSpec("y", "float32", (1, 16, 6, 6)))
    to_int8(model, {data: 1.0})
    try:
        build_engine(model, settings=settings)
    except BuildError:
        return False
    return True


def obstacle(samples: Samples | None, settings: BuildSettings, subject: str = "INT8") -> str:
    """What INT8 still needs; empty if nothing."""
    needs = []
    if samples and (samples.kind == "generated" or samples.count < MIN_SAMPLES or len(samples.batches) < 2):
        needs.append(
            f"at least {MIN_SAMPLES} of your own samples (--samples or --data), and two batches, to calibrate on"
        )
    if not takes_int8(settings):
        needs.append(
            f"TensorRT-RTX 1.7 or later, or classic TensorRT ({flavours.load(settings.flavour).title} refuses it)"
        )
    return f"{subject} needs {', and '.join(needs)}." if needs else ""


def try_int8(tuner: Tuner, options: Options, to_beat: Timing | None = None) -> list[BuiltCandidate]:
    """From the most layers in INT8 to the fewest. Only an engine that is faster than `to_beat` is worth mending."""
    return _Int8Search(tuner, options).candidates(options.int8_recipe, to_beat)


def ladder(most: int) -> list[int]:
    """How many layers may go back to FP16: 1, 2, 3, 4, 6, 9, 13 ... `most`."""
    rungs = [0]
    while rungs[-1] < most:
        rungs.append(min(max(rungs[-1] + 1, rungs[-1] * 3 // 2), most))
    return rungs[1:]


class _Int8Search:
    def __init__(self, tuner: Tuner, options: Options) -> None:
        self._tuner, self._judge, self._is_asked_for = tuner, tuner.judge, options.precision == "int8"
        self._sources = {node.name: sources_of(node) for it in tuner.engine_graphs() for node in int8_layers(it)}
        # Samples that came from the labelled data are held out already.
        self._runs = tuple(range(0, len(tuner.samples), HELD_OUT_EVERY)) if other_samples(options) else None
        compared = [tuner.samples[run] for run in self._runs] if self._runs else tuner.samples
        self._samples = CalibrationSamples(options, tuner.folder, tuner.export_spec, tuner.judge, compared)
        self._remark = "Built with the ranges of an earlier conversion."

    def candidates(self, given: Int8Recipe | None, to_beat: Timing | None) -> list[BuiltCandidate]:
        if not self._sources:
            return [BuiltCandidate(Candidate("int8", remark="The model has no layer that gains from INT8."))]
        if given:
            return [self._attempt(self._fitting(given))]
        choices = self._calibrate()
        if not (calibrated := self._samples.count):
            remark = "INT8 needs samples to calibrate on that differ from those on which it is judged."
            return [BuiltCandidate(Candidate("int8", remark=remark))]
        noise = self._noise(choices)
        recipes = [Int8Recipe(it, choices[it]) for it in sorted(choices, key=lambda it: sum(noise[it].values()))]
        searches = self._judge is not None and self._judge.learning is not None
        plain = min(recipes, key=self._drop) if searches else recipes[0]
        self._remark = f"Calibrated by {_RANGES[plain.method]} on {count(calibrated, 'sample')}, and judged on others."
        attempts = [self._attempt(plain)]
        timing = attempts[0].candidate.timing
        is_slower = timing and to_beat and timing.median_ms >= to_beat.median_ms
        if searches and attempts[0].folder and not attempts[0].acceptable and not is_slower:
            ranked = sorted(self._sources, key=noise[plain.method].__getitem__, reverse=True)
            # Only a timing could show that an engine which is mostly FP16 beats the one that is all FP16.
            most = len(ranked) - 1 if timing or self._is_asked_for else len(ranked) // 2
            attempts += self._mended([replace(plain, fp16_layers=tuple(ranked[:it])) for it in ladder(most)])
        return attempts

    def _mended(self, recipes: list[Int8Recipe]) -> Iterator[BuiltCandidate]:
        """The first recipe that holds on the samples to learn from; then ever safer ones, until the rest agree."""
        assert self._judge
        tell("INT8 loses too much. Giving the most sensitive layers back to FP16.")
        allowed, last = self._judge.budget.max_drop, len(recipes) - 1
        first = bisect.bisect_left(recipes, True, hi=max(last, 0), key=lambda recipe: self._drop(recipe) <= allowed)
        for rung in dict.fromkeys(min(first + 2**step - 1, last) for step in range(len(recipes))):
            yield (attempt := self._attempt(recipes[rung]))
            if attempt.acceptable or not attempt.folder:
                return

    def _calibrate(self) -> dict[RangeMethod, dict[str, float]]:
        emit(StageStarted("rewrite", "calibrating INT8"))
        found: dict[str, SizeHistogram] = {}
        for model in self._tuner.engine_graphs():
            if tensors := calibrated_tensors(model):
                found |= histograms(model, tensors, self._inputs(CALIBRATION_SAMPLES))
        return {method: {name: own.range(method) for name, own in found.items()} for method in get_args(RangeMethod)}

    def _noise(self, choices: dict[RangeMethod, dict[str, float]]) -> dict[RangeMethod, dict[str, float]]:
        emit(StageStarted("rewrite", "finding the layers that INT8 disturbs most"))
        noise: dict[RangeMethod, dict[str, float]] = {method: {} for method in choices}
        for model in filter(int8_layers, self._tuner.engine_graphs()):
            for method, own in layer_noise(model, choices, self._inputs(RANKING_SAMPLES)).items():
                noise[method] |= own
        return noise

    def _inputs(self, wanted: int) -> Iterable[Arrays]:
        for inputs in self._tuner.segment_inputs(self._samples.batches(wanted)):
            emit(Progress(self._samples.count / wanted))
            yield inputs

    def _fitting(self, recipe: Int8Recipe) -> Int8Recipe:
        tensors = {name for model in self._tuner.engine_graphs() for name in calibrated_tensors(model)}
        if tensors != recipe.ranges.keys() or not self._sources.keys() >= set(recipe.fp16_layers):
            raise UserError("The INT8 engine that was picked is of another graph. Convert with the precision auto.")
        return recipe

    @functools.cached_property
    def _overflowing(self) -> set[str]:
        return fp16.survey(self._tuner, softens_masks=False)[1]

    def _rewrite(self, recipe: Int8Recipe) -> Rewrite:
        spared = recipe.fp16_layers
        overflowing = self._overflowing if spared else ()
        return functools.partial(to_int8_and_fp16, ranges=recipe.ranges, spared=spared, overflowing=overflowing)

    def _drop(self, recipe: Int8Recipe) -> float:
        assert self._judge
        tuner, title = self._tuner, Candidate("int8", int8_recipe=recipe).title
        emit(StageStarted("score", f"trying {title}, by {_RANGES[recipe.method]}"))
        with tuner.temporary(self._rewrite(recipe)) as folder:
            if not tuner.has_gpu:
                with tuner.rounding_on_cpu(folder) as model:
                    return self._judge.drop_in_learning(model)
            with contextlib.suppress(BuildError, EngineDoesNotCompile):
                build_segments(folder, tuner.export_spec, tuner.settings)
                with open_model(folder, tuner.export_spec, tuner.machine) as model:
                    return self._judge.drop_in_learning(model)
        return math.inf

    def _attempt(self, recipe: Int8Recipe) -> BuiltCandidate:
        spared = recipe.fp16_layers
        halves = fp16.source_nodes((name for name in spared if name not in self._overflowing), self._sources)
        singles = fp16.source_nodes((name for name in spared if name in self._overflowing), self._sources)
        kept = (f" Kept in {title}: {fp16.named(own)}." for title, own in (("FP16", halves), ("FP32", singles)) if own)
        candidate = Candidate(
            "int8", fp32_nodes=singles, fp16_nodes=halves, int8_recipe=recipe, remark=self._remark + "".join(kept)
        )
        return self._tuner.attempt(candidate, GraphRecipe(self._rewrite(recipe)), self._runs)
