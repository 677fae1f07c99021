"""How far a GPU's own rounding moves a model's answers. It keeps ten bits of each factor, even in an FP32 engine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx

from trtstudio.core.events import tell
from trtstudio.core.results import Comparison
from trtstudio.core.summary import error_text
from trtstudio.ir.graph import Editor
from trtstudio.ir.shapes import Shapes
from trtstudio.measure.compare import ReferenceOutputs, in_batch_of, unproved
from trtstudio.measure.devices import device_name
from trtstudio.measure.faulty_sizes import cpu_answers
from trtstudio.measure.rounding import PRODUCTS, run_rewritten
from trtstudio.rewrite.full_precision import round_to_tf32
from trtstudio.runtime.batches import batch_range
from trtstudio.runtime.model import Model
from trtstudio.runtime.reference import run_in_batches
from trtstudio.runtime.spec import Arrays

MARGIN = 3  # the GPU rounds and adds in its own way, so its error is only of the same order
MAX_TOLERANCE = 0.1
_AT_SOME_SIZES = "The engine is wrong at a few of the samples' sizes. Inputs of such sizes run on the CPU."
_SHRINK = 1 - 0.72 * 2**-11  # many kernels cut an activation's bits off, which on average shrinks it this much


def compare_model(
    model: Model,
    inputs: Sequence[Arrays],
    reference_outputs: ReferenceOutputs,
    tolerance: float,
    fp32: bool,
    full_batch: bool = True,
) -> Comparison:
    """A GPU has other kernels for each batch size, so there the samples also run in the largest batch."""

    def judged(runs: Sequence[int], got: Sequence[Arrays]) -> Comparison:
        wanted = reference_outputs.of_runs(runs)
        comparison = wanted.compare(got, tolerance, device_name(model), model.gpu is not None)
        if not (fp32 and model.gpu):
            return comparison
        return allowing_for_tf32(comparison, model, [inputs[run] for run in runs], got, wanted)

    got, rows = model.run_from_start(inputs), batch_range(model.export_spec).max
    alone = judged(range(len(inputs)), got)
    if alone.outcome == "failed" and (mended := cpu_answers(model, inputs, got, reference_outputs, tolerance)):
        got = [mended.get(run, own) for run, own in enumerate(got)]
        alone = judged(range(len(inputs)), got)
        alone = replace(alone, remark=f"{_AT_SOME_SIZES} {alone.remark}".strip())
    if not (full_batch and model.gpu) or alone.outcome == "failed":
        return alone
    if not (answers := run_in_batches(model, model.export_spec, inputs, got, rows)):
        return alone
    full = judged([run for run, _ in answers], [answer for _, answer in answers])
    return in_batch_of(rows, full) if full.outcome == "failed" else replace(alone, full_batch=rows)


def allowing_for_tf32(
    failed: Comparison,
    model: Model,
    inputs: Sequence[Arrays],
    got: Sequence[Arrays],
    reference_outputs: ReferenceOutputs,
) -> Comparison:
    """Judge an FP32 engine again, by what the same rounding does to its graph on the CPU."""
    if failed.outcome != "failed" or failed.error is None or failed.error <= failed.tolerance:
        return failed
    tell("The engine's error is over the usual limit. Measuring how much of it the GPU's rounding explains.")
    rounded = run_rewritten(model, inputs, in_tf32)
    expected = reference_outputs.compare(rounded, failed.tolerance, failed.device, on_gpu=False).error or 0.0
    if failed.error > MARGIN * expected:
        return failed
    why = f"On these inputs the model magnifies rounding: a GPU's alone moves its answers by {error_text(expected)}."
    again = reference_outputs.compare(got, min(MARGIN * expected, MAX_TOLERANCE), failed.device, on_gpu=True)
    if again.outcome == "failed":
        if reference_outputs.compare(got, MARGIN * expected, failed.device, on_gpu=True).outcome == "failed":
            return failed  # whatever the cause, a class, a mask or a box has changed
        again = unproved(again)
    return replace(again, remark=f"{why} {again.remark}".strip())


def in_tf32(model: onnx.ModelProto) -> onnx.ModelProto:
    shapes, editor = Shapes(model), Editor(model)
    shrink = editor.constant(np.asarray(_SHRINK, np.float32))
    for graph, node in editor.nodes(*PRODUCTS):
        for position, name in enumerate(node.input[:2]):
            if shapes[name].element == onnx.TensorProto.FLOAT:
                shrunk = name if name in editor.weights else editor.add(graph, node, "Mul", name, shrink)
                node.input[position] = round_to_tf32(editor, graph, node, shrunk)
    editor.finish()
    return model
