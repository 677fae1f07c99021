"""The first half of the verify stage: the samples, the answers to hold to, and the FP32 graph's check on the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from trtstudio.core.errors import UserError
from trtstudio.core.events import StageStarted, emit, tell
from trtstudio.core.options import Options
from trtstudio.core.results import Comparison, Reference
from trtstudio.ir.saving import save_model
from trtstudio.measure.compare import CPU_TOLERANCE, GPU_TOLERANCE, ReferenceOutputs, in_batch_of
from trtstudio.measure.devices import cpu_name
from trtstudio.measure.divergence import find_divergence
from trtstudio.measure.rounding import rounding_allowance
from trtstudio.measure.samples import Samples, made_up_samples, user_samples
from trtstudio.pipeline.plan import BuildPlan
from trtstudio.rewrite.simplify import simplify
from trtstudio.runtime.batches import batch_range
from trtstudio.runtime.model import Model
from trtstudio.runtime.reference import run_in_batches
from trtstudio.runtime.spec import Arrays

UNSEEDED = "The model draws random numbers in TensorFlow, so no two runs give the same answers."
_ROWS_ON_CPU = 3


@dataclass(frozen=True)
class CpuCheck:
    samples: Samples
    reference_outputs: ReferenceOutputs
    reference: Reference
    on_cpu: Comparison  # of the FP32 graphs
    diverges_at: str | None = None
    node_errors: dict[str, float] = field(default_factory=dict)


def gather_samples(plan: BuildPlan, options: Options) -> Samples:
    if options.samples:
        return user_samples(options.samples, plan.folder, plan.export_spec, options.data)
    plan = plan.single or plan
    with Model(plan.folder, cpu=True, export_spec=plan.export_spec) as model:
        return made_up_samples(model, plan.hints)


def check_on_cpu(plan: BuildPlan, samples: Samples) -> CpuCheck:
    emit(StageStarted("verify", "CPU"))
    export_spec = plan.export_spec
    expected, reference = plan.source.reference(samples, export_spec)
    noise = plan.source.noise(samples.batches, export_spec, expected)
    unprovable = UNSEEDED if plan.unseeded_randomness else ""
    reference_outputs = ReferenceOutputs(tuple(expected), export_spec.task, unprovable, noise=noise)
    tell(f"The reference is {reference.name}.")
    with Model(plan.folder, cpu=True, export_spec=export_spec) as model:
        got = model.run_from_start(samples.batches)
        tolerance = GPU_TOLERANCE if plan.quantizes_activations or plan.half_precision else CPU_TOLERANCE
        on_cpu = reference_outputs.compare(got, tolerance, cpu_name(), on_gpu=False)
        if on_cpu.outcome == "failed" and (allowance := rounding_allowance(model, samples.batches, got)) > tolerance:
            on_cpu = reference_outputs.compare(got, allowance, cpu_name(), on_gpu=False)
        if on_cpu.outcome != "failed":
            on_cpu = _failure_in_a_batch(model, samples.batches[:_ROWS_ON_CPU], got, on_cpu.tolerance) or on_cpu
    if on_cpu.outcome != "failed":
        return CpuCheck(samples, reference_outputs, reference, on_cpu)
    if plan.single:  # it is judged, and traced, without the batch that was our choice
        raise UserError("The graph with a batch gives other answers on the CPU.")
    return CpuCheck(
        samples, reference_outputs, reference, on_cpu, *_divergence(plan, samples.batches[0], on_cpu.tolerance)
    )


def _failure_in_a_batch(
    model: Model, inputs: Sequence[Arrays], alone: Sequence[Arrays], tolerance: float
) -> Comparison | None:
    """Where samples that ran one at a time give other answers together."""
    rows = min(_ROWS_ON_CPU, batch_range(model.export_spec).max)
    if not (answers := run_in_batches(model, model.export_spec, inputs, alone, rows)):
        return None
    wanted = ReferenceOutputs(tuple(alone), model.export_spec.task).of_runs(run for run, _ in answers)
    together = wanted.compare([answer for _, answer in answers], tolerance, cpu_name(), on_gpu=False)
    return in_batch_of(rows, together) if together.outcome == "failed" else None


def _divergence(plan: BuildPlan, sample: Arrays, tolerance: float) -> tuple[str | None, dict[str, float]]:
    source, export_spec = plan.source, plan.export_spec
    tell("The answers differ. Looking for the first node at which they part.")
    comparable = len(export_spec.segments) == 1 and not (export_spec.image and export_spec.image.in_engine)
    rewritten = plan.folder / export_spec.segments[0].graph if comparable else _simplified(plan)
    try:
        own = source.own_inputs(sample, export_spec)
        return find_divergence(source.original, source.baseline, rewritten, own, plan.inspection.graph, tolerance)
    except UserError as error:
        tell(f"The nodes could not be traced. {error}")
        return None, {}


def _simplified(plan: BuildPlan) -> Path:
    """The rewritten graph in one piece, with the source's own inputs."""
    model, file = onnx.load(plan.source.baseline), plan.folder.with_name("simplified.onnx")
    simplify(model)
    save_model(model, file)
    return file
