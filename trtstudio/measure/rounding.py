"""How far FP32's own rounding moves a model's answers. Two right implementations can differ by that much."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx

from trtstudio.ir.graph import Editor
from trtstudio.ir.saving import save_model
from trtstudio.measure.compare import CPU_TOLERANCE, GPU_TOLERANCE, ReferenceOutputs
from trtstudio.rewrite.fp16_rounding import with_fp16_rounding
from trtstudio.rewrite.prune import prune
from trtstudio.runtime.model import Model
from trtstudio.runtime.spec import Array, Arrays, ExportSpec

Rewrite = Callable[[onnx.ModelProto], onnx.ModelProto]
PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "LSTM", "GRU", "RNN")
# A long sum rounds at every term, which moves an answer several times further than one nudge of its factors does.
NUDGE, NUDGE_FACTOR = 2.0**-22, 10


def rounding_allowance(model: Model, inputs: Sequence[Arrays], got: Sequence[Arrays]) -> float:
    """What a model may be off by, judged from how far the last bits of its inputs and weights move it."""
    rng = np.random.default_rng(0)

    def nudged(array: Array) -> Array:
        if array.dtype.kind != "f" or (array == np.rint(array)).all():  # whole numbers may be indices
            return array
        return np.asarray(array * (1 + NUDGE * rng.uniform(-1, 1, array.shape)), array.dtype)

    def with_nudged_weights(graph: onnx.ModelProto) -> onnx.ModelProto:
        editor = Editor(graph)
        for _, node in editor.nodes(*PRODUCTS):
            for position, name in enumerate(node.input[:3]):
                if name and (weights := editor.value(name)) is not None:
                    node.input[position] = editor.constant(nudged(weights))
        editor.finish()
        prune(graph)
        return graph

    samples = [{name: nudged(array) for name, array in sample.items()} for sample in inputs]
    moved = run_rewritten(model, samples, with_nudged_weights)
    error = ReferenceOutputs(tuple(got), model.export_spec.task).compare(moved, CPU_TOLERANCE, "", on_gpu=False).error
    allowance = NUDGE_FACTOR * (error or 0.0)
    return allowance if allowance <= GPU_TOLERANCE else 0.0  # past that, the model is random or chaotic


def copy_graphs(source: Path, target: Path, export_spec: ExportSpec, rewrite: Rewrite) -> None:
    """The graph of each engine is rewritten on the way."""
    if export_spec.text:
        shutil.copyfile(source / export_spec.text.tokenizer, target / export_spec.text.tokenizer)
    for segment in export_spec.segments:
        if segment.engine:
            save_model(rewrite(onnx.load(source / segment.graph)), target / segment.graph)
        else:
            shutil.copyfile(source / segment.graph, target / segment.graph)


@contextlib.contextmanager
def rounding_graphs(folder: Path, export_spec: ExportSpec) -> Iterator[Path]:
    """A temporary folder that, opened with `cpu=True`, rounds each layer to FP16 or INT8 as the engine would."""
    with tempfile.TemporaryDirectory() as scratch:
        copy_graphs(folder, Path(scratch), export_spec, with_fp16_rounding)
        yield Path(scratch)


def run_rewritten(model: Model, inputs: Sequence[Arrays], rewrite: Rewrite) -> list[Arrays]:
    """On the CPU."""
    with tempfile.TemporaryDirectory() as scratch:
        copy_graphs(model.folder, Path(scratch), model.export_spec, rewrite)
        with Model(scratch, cpu=True, export_spec=model.export_spec) as rewritten:
            return rewritten.run_from_start(inputs)
