"""Builds, compares and times one candidate at a time."""

from __future__ import annotations

import contextlib
import logging
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx

from trtstudio.build.engine import BuildError, build_engine
from trtstudio.build.targets import BuildSettings
from trtstudio.core.errors import EngineDoesNotCompile, EngineDoesNotLoad
from trtstudio.core.events import StageStarted, emit, tell
from trtstudio.core.options import Machine
from trtstudio.core.results import Candidate, CandidateAccuracy, Comparison, Timing
from trtstudio.core.summary import PRECISION_TITLES, loss_text
from trtstudio.measure.compare import CPU_TOLERANCE, GPU_TOLERANCE, ReferenceOutputs
from trtstudio.measure.rounding import Rewrite, copy_graphs, rounding_graphs
from trtstudio.measure.tf32 import compare_model
from trtstudio.measure.timing import time_model
from trtstudio.runtime.errors import CpuRunFailed
from trtstudio.runtime.model import Model
from trtstudio.runtime.outcome import engine_tolerance
from trtstudio.runtime.spec import Arrays, ExportSpec
from trtstudio.tune.budget import BudgetJudge
from trtstudio.tune.recipe import GraphRecipe

# The CPU rounds only each layer's inputs and outputs. A GPU rounds its sums too, for about three times the error.
IMITATED_TOLERANCE = GPU_TOLERANCE / 3


def open_model(folder: Path, export_spec: ExportSpec, machine: Machine, cpu: bool = False) -> Model:
    return Model(
        folder, cpu=cpu, gpu=machine.gpu, cuda=machine.cuda, memory_limit=machine.memory_limit, export_spec=export_spec
    )


def build_segments(folder: Path, export_spec: ExportSpec, settings: BuildSettings) -> int:
    """Build each segment's engine beside its graph, and return their size. Raises BuildError."""
    return sum(
        (folder / segment.engine).write_bytes(
            build_engine(
                folder / segment.graph, segment.profile, settings, report_progress=True, choices=segment.choices
            )
        )
        for segment in export_spec.segments
        if segment.engine
    )


@dataclass(frozen=True)
class BuiltCandidate:
    candidate: Candidate
    folder: Path | None = None  # its engines and graphs
    runs: tuple[int, ...] | None = None  # the sample batches that it was judged on, where not all
    holds_accuracy: bool = False  # it is within a budget that leaves no doubt
    recipe: GraphRecipe = field(default_factory=lambda: GraphRecipe(rewrites=()))
    seconds: float = 0.0  # that it took to load, compare and time

    @property
    def excused(self) -> bool:
        """Its answers may differ. No accuracy excuses NaN, or a wrong shape."""
        comparison = self.candidate.comparison
        return self.holds_accuracy and comparison is not None and comparison.error is not None

    @property
    def acceptable(self) -> bool:
        comparison = self.candidate.comparison
        return self.folder is not None and comparison is not None and (comparison.outcome != "failed" or self.excused)

    @property
    def is_proved(self) -> bool:
        comparison = self.candidate.comparison
        return self.acceptable and comparison is not None and (comparison.outcome == "passed" or self.excused)


@dataclass
class Tuner:
    folder: Path  # the FP32 graphs and their engines
    export_spec: ExportSpec
    settings: BuildSettings
    machine: Machine
    samples: Sequence[Arrays]
    reference_outputs: ReferenceOutputs
    has_gpu: bool
    timing: bool
    judge: BudgetJudge | None = None
    cpu_tolerance: float = CPU_TOLERANCE  # that the FP32 graphs were held to
    remarks: list[str] = field(default_factory=list)
    setbacks: int = 0  # candidates that were not built, did not compile, or failed only in a full batch

    def engine_graphs(self) -> Iterator[onnx.ModelProto]:
        return (onnx.load(self.folder / segment.graph) for segment in self.export_spec.segments if segment.engine)

    def segment_inputs(self, samples: Iterable[Arrays]) -> Iterator[Arrays]:
        """For each batch, the inputs of every segment."""
        if len(self.export_spec.segments) == 1:
            yield from samples
            return
        with open_model(self.folder, self.export_spec, self.machine, cpu=True) as model:
            model.chain.reset(seed=0)
            yield from map(model.chain.run, samples)

    @contextlib.contextmanager
    def rounding_on_cpu(self, folder: Path) -> Iterator[Model]:
        with (
            rounding_graphs(folder, self.export_spec) as graphs,
            open_model(graphs, self.export_spec, self.machine, cpu=True) as model,
        ):
            yield model

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder.parent))

    @contextlib.contextmanager
    def temporary(self, rewrite: Rewrite) -> Iterator[Path]:
        folder = self.new_folder()
        try:
            copy_graphs(self.folder, folder, self.export_spec, rewrite)
            yield folder
        finally:
            shutil.rmtree(folder)

    def write(self, candidate: Candidate, recipe: GraphRecipe, runs: tuple[int, ...] | None = None) -> BuiltCandidate:
        """Its graphs, which are not built yet."""
        folder = self.new_folder()
        rewrites = recipe.write(self.folder, folder, self.export_spec)
        return BuiltCandidate(replace(candidate, rewrites=rewrites), folder, runs, recipe=recipe)

    def build(self, written: BuiltCandidate) -> BuiltCandidate:
        """Build its graphs, and measure them."""
        assert written.folder
        candidate = written.candidate
        emit(StageStarted("build", PRECISION_TITLES[candidate.precision]))
        try:
            size = build_segments(written.folder, self.export_spec, self.settings)
        except BuildError:
            self.setbacks += 1
            title = PRECISION_TITLES["fp16" if candidate.precision == "mixed" else candidate.precision]
            return BuiltCandidate(replace(candidate, remark=f"TensorRT does not build this model in {title}."))
        try:
            return self.measure(replace(written, candidate=replace(candidate, engine_bytes=size)))
        except CpuRunFailed as error:
            if not candidate.rewrites:
                raise
            return BuiltCandidate(replace(candidate, remark=str(error)))  # it is tried without them next

    def attempt(self, candidate: Candidate, recipe: GraphRecipe, runs: tuple[int, ...] | None = None) -> BuiltCandidate:
        """With the rewrites for speed and, if it then does not build or pass, without them."""
        setbacks, attempt = self.setbacks, self.build(self.write(candidate, recipe, runs))
        if attempt.acceptable or not attempt.candidate.rewrites:
            return attempt
        self.setbacks = setbacks
        return self.build(self.write(candidate, replace(recipe, rewrites=()), runs))

    def attempt_in_16_bits(self, candidate: Candidate, recipe: GraphRecipe, imitated: Rewrite) -> BuiltCandidate:
        """With no GPU it is judged by `imitated`, a graph that shows its rounding on the CPU."""
        attempt = self.attempt(candidate, recipe)
        if self.has_gpu or not attempt.acceptable:
            return attempt
        with self.temporary(imitated) as rounded:
            comparison = self.compare(rounded, IMITATED_TOLERANCE, cpu=True)
        return replace(attempt, candidate=replace(attempt.candidate, comparison=comparison))

    def compare(self, folder: Path, tolerance: float, cpu: bool, runs: Sequence[int] | None = None) -> Comparison:
        with open_model(folder, self.export_spec, self.machine, cpu) as model:
            return self._compare(model, tolerance, runs, full_batch=False)  # no verdict rests on a GPU's answer here

    def measure(self, attempt: BuiltCandidate, on_cpu: Comparison | None = None) -> BuiltCandidate:
        """Compare and time a built candidate on the GPU. With none, its graph is compared on the CPU."""
        assert attempt.folder
        precision, started = attempt.candidate.precision, time.monotonic()
        title, tolerance, timing = PRECISION_TITLES[precision], engine_tolerance(precision), None
        try:
            model = self._load(attempt.folder, title)
        except EngineDoesNotCompile:
            self.setbacks += 1
            remark = f"TensorRT builds this model in {title}, but cannot compile it for the {self.settings.card}."
            return BuiltCandidate(replace(attempt.candidate, remark=remark))
        emit(StageStarted("verify", title))
        if model:
            with model:
                comparison = self._compare(model, tolerance, attempt.runs, precision == "fp32")
                self.setbacks += comparison.outcome == "failed" and comparison.full_batch > 0
                if self.timing:
                    emit(StageStarted("time", title))
                    timing = time_model(model, self.samples[0], precision)
                measured = self._with_accuracy(attempt, comparison, timing, model)
            return replace(measured, seconds=time.monotonic() - started)
        tolerance = self.cpu_tolerance if precision == "fp32" else tolerance
        comparison = on_cpu or self.compare(attempt.folder, tolerance, cpu=True, runs=attempt.runs)
        return self._with_accuracy(attempt, comparison, None, None)

    def _with_accuracy(
        self, attempt: BuiltCandidate, comparison: Comparison, timing: Timing | None, engine: Model | None
    ) -> BuiltCandidate:
        candidate = replace(attempt.candidate, comparison=comparison, timing=timing)
        if not (self.judge and attempt.folder):
            return replace(attempt, candidate=candidate)
        emit(StageStarted("score", candidate.title))
        budget, is_fp32 = self.judge.budget, candidate.precision == "fp32"
        if is_fp32 and not engine:
            accuracy: CandidateAccuracy | None = self.judge.of_original()
        else:
            with contextlib.nullcontext(engine) if engine else self.rounding_on_cpu(attempt.folder) as model:
                accuracy = self.judge.judge(model)
        holds = accuracy is not None and accuracy.within_budget
        if not (holds or is_fp32):  # the held-out samples show that its answers differ, whatever the others did
            remark = "It gives no usable answer for some of the labelled samples."
            if accuracy:
                remark = f"On your labels its accuracy {loss_text(accuracy)}, and may lose only {budget.max_drop:g}."
            comparison = replace(comparison, outcome="failed", remark=f"{remark} {comparison.remark}".strip())
        candidate = replace(candidate, comparison=comparison, accuracy=accuracy)
        return replace(attempt, candidate=candidate, holds_accuracy=holds and not (is_fp32 or budget.doubt))

    def _load(self, folder: Path, title: str) -> Model | None:
        if not self.has_gpu:
            return None
        emit(StageStarted("build", f"{title}, compiling it for this GPU"))
        try:
            return open_model(folder, self.export_spec, self.machine)
        except EngineDoesNotLoad as error:
            if isinstance(error, EngineDoesNotCompile) and folder != self.folder:
                raise  # the FP32 engine may well run
            self.has_gpu = False
            self.setbacks += isinstance(error, EngineDoesNotCompile)
            self.remarks.append(f"{error} The doctor can say more.")
            tell(self.remarks[-1], logging.WARNING)
            return None

    def _compare(
        self, model: Model, tolerance: float, runs: Sequence[int] | None, fp32: bool = False, full_batch: bool = True
    ) -> Comparison:
        chosen = range(len(self.samples)) if runs is None else runs
        inputs = [self.samples[run] for run in chosen]
        return compare_model(model, inputs, self.reference_outputs.of_runs(chosen), tolerance, fp32, full_batch)
