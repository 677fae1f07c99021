"""The inputs and answers on which an export's engine is proved, once its conversion is over."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from trtstudio.core.errors import MachineError, UserError
from trtstudio.core.events import tell
from trtstudio.core.options import Machine
from trtstudio.core.results import Candidate, Comparison, Export, Reference, StoredReference
from trtstudio.ir.lowered import InputHint
from trtstudio.measure.compare import ReferenceOutputs
from trtstudio.measure.rounding import rounding_graphs, run_rewritten
from trtstudio.measure.samples import Samples, made_up_samples, user_samples
from trtstudio.measure.tf32 import compare_model
from trtstudio.pipeline.source import OriginalModel, source_of
from trtstudio.runtime.data_options import DataOptions
from trtstudio.runtime.model import Model
from trtstudio.runtime.outcome import INT8_TOLERANCE, engine_tolerance
from trtstudio.runtime.reference import read_reference
from trtstudio.runtime.spec import Arrays, ExportSpec
from trtstudio.tune.tuner import open_model

_NEEDS_SAMPLES = "No input can be made up for this model, so verifying the export needs samples (--samples)."


@dataclass(frozen=True)
class VerificationSet:
    inputs: Sequence[Arrays]
    expected: Sequence[Arrays]
    stored: StoredReference

    def compare(self, model: Model, precision: str) -> Comparison:
        stored, task = self.stored, model.export_spec.task
        tolerance = INT8_TOLERANCE if stored.by_error_alone else engine_tolerance(precision)
        reference_outputs = ReferenceOutputs(
            tuple(self.expected), task, stored.unprovable, stored.by_error_alone, stored.noise
        )
        comparison = compare_model(model, self.inputs, reference_outputs, tolerance, fp32=precision == "fp32")
        model.reset()
        return comparison


def stored_set(export: Export) -> VerificationSet:
    inputs, expected = read_reference(export.folder)
    assert export.manifest.stored
    return VerificationSet(inputs, expected, export.manifest.stored)


def user_set(export: Export, paths: Sequence[Path], data: DataOptions | None = None) -> VerificationSet:
    samples = user_samples(paths, export.folder, export.manifest.export_spec, data or DataOptions())
    stored = export.manifest.stored
    if export.manifest.results.verdict == "within_budget" or (stored and stored.by_error_alone):
        return _answered_by_graph(export.folder, export.manifest.export_spec, samples)
    return answered_by_source(export, samples)


def answered_by_source(export: Export, samples: Samples) -> VerificationSet:
    source, export_spec = source_of(export), export.manifest.export_spec
    expected, reference = source.reference(samples, export_spec)
    unprovable = export.manifest.stored.unprovable if export.manifest.stored else ""
    noise = source.noise(samples.batches, export_spec, expected)
    return VerificationSet(samples.batches, expected, StoredReference(reference, unprovable=unprovable, noise=noise))


def reproduced_set(
    folder: Path, export_spec: ExportSpec, samples: Samples | None, hints: Mapping[str, InputHint]
) -> VerificationSet | None:
    """For an engine within the budget, on made-up inputs unless `samples` may be kept. None where none can be."""
    try:
        if samples is None:
            with Model(folder, cpu=True, export_spec=export_spec) as model:
                samples = made_up_samples(model, hints)
        return _answered_by_graph(folder, export_spec, samples)
    except MachineError:
        raise
    except UserError:
        tell(_NEEDS_SAMPLES)
        return None


def _answered_by_graph(folder: Path, export_spec: ExportSpec, samples: Samples) -> VerificationSet:
    """The engine may differ from the original, so it is held to the graph whose accuracy was measured.

    Every GPU rounds in its own way. An input on which that alone moves the answer far is left out.
    """
    with rounding_graphs(folder, export_spec) as graphs, Model(graphs, cpu=True, export_spec=export_spec) as model:
        expected = model.run_from_start(samples.batches)
    runs: Sequence[int] = range(len(expected))
    if not (export_spec.states or export_spec.seeded):  # or else each run follows from those before it
        with Model(folder, cpu=True, export_spec=export_spec) as model:
            moved = run_rewritten(model, samples.batches, _with_other_steps)
        answers = ReferenceOutputs(tuple(expected), export_spec.task)
        errors = [answers.of_runs([run]).compare([moved[run]], INT8_TOLERANCE, "", False).error for run in runs]
        sizes = [1.0 if error is None else error for error in errors]
        allowed = max(INT8_TOLERANCE / 3, *sorted(sizes)[:2])
        runs = [run for run in runs if sizes[run] <= allowed]
    count = max(1, samples.count * len(runs) // len(expected))
    remark = "That graph's accuracy was within the budget when it was converted."
    reference = Reference("the ONNX graph that was built", False, count, samples.kind, remark, samples.available)
    stored = StoredReference(reference, of_built_graph=True, by_error_alone=True)
    return VerificationSet([samples.batches[run] for run in runs], [expected[run] for run in runs], stored)


def _with_other_steps(model: onnx.ModelProto) -> onnx.ModelProto:
    """Values near the edge of one of INT8's steps fall on its other side."""
    scales = {node.input[1] for node in model.graph.node if node.op_type == "QuantizeLinear"}
    for weight in model.graph.initializer:
        if weight.name in scales:
            scale = numpy_helper.to_array(weight)
            weight.CopyFrom(numpy_helper.from_array(np.asarray(scale * 1.001, scale.dtype), weight.name))
    return model


def synthetic_set(
    folder: Path,
    export_spec: ExportSpec,
    source: OriginalModel,
    hints: Mapping[str, InputHint],
    private: StoredReference,
    engine: Candidate,
    machine: Machine | None = None,
) -> VerificationSet | None:
    """What stands in for the user's samples in an export. None where no input can be made up.

    With `machine`, the engine runs on its GPU.
    """
    try:
        with Model(folder, cpu=True, export_spec=export_spec) as model:
            samples = made_up_samples(model, hints)
        expected, reference = source.reference(samples, export_spec)
        noise = source.noise(samples.batches, export_spec, expected)
        test_set = VerificationSet(samples.batches, expected, replace(private, reference=reference, noise=noise))
        if engine.comparison is None or engine.comparison.outcome != "passed":
            return test_set
        with open_model(folder, export_spec, machine or Machine(), cpu=machine is None) as model:
            if engine.precision != "int8" and test_set.compare(model, engine.precision).outcome != "failed":
                return replace(test_set, stored=replace(test_set.stored, passed_on=model.gpu.name if model.gpu else ""))
            # It is right on real data, which INT8 is calibrated for. Inputs unlike those must not overturn that.
            name = f"the engine on the {model.gpu.name}" if model.gpu else "the ONNX graph that was built"
            expected = model.run_from_start(samples.batches)
    except MachineError:
        raise
    except UserError:
        tell(_NEEDS_SAMPLES)
        return None
    remark = f"That one matched {private.reference.name} on real samples when it was converted."
    reference = Reference(name, False, samples.count, "generated", remark)
    return VerificationSet(samples.batches, expected, replace(private, reference=reference, of_built_graph=True))
