"""The file in LiteRT, as the reference and as the baseline for timing."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from trtstudio.core.errors import UserError
from trtstudio.ir.lowered import FrameworkName, OriginalRunner
from trtstudio.readers.tflite import file as files
from trtstudio.readers.tflite.file import LiteFile, LiteTensor
from trtstudio.runtime.spec import Array, Arrays

# "other kernels" are LiteRT's own in place of XNNPACK's. "nudged" moves a tenth of the numbers in and out by one step.
Variant = Literal["as it is", "other kernels", "nudged", "float weights"]
_NUDGED_SHARE = 0.1


class Binding(NamedTuple):
    """An input or output of the lowered graph."""

    tensor: int
    dtype: str
    is_real: bool  # the graph has what its stored numbers stand for


@dataclass(frozen=True)
class LiteRecipe:
    path: Path
    subgraph: int
    operators: tuple[int, ...]
    inputs: dict[str, Binding]
    outputs: dict[str, Binding]
    fixed: dict[str, Array]  # among the inputs
    rows: int | None  # the batch that the file fixes, if it has one
    variants: tuple[Variant, ...] = ()  # that round in other ways
    variant: Variant = "as it is"
    framework: FrameworkName = "litert"

    @property
    def peers(self) -> Sequence[LiteRecipe]:
        return [replace(self, variant=variant) for variant in self.variants]

    def open(self) -> OriginalRunner:
        return LiteRunner(self)


@contextlib.contextmanager
def _refusing(verb: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise UserError(f"LiteRT cannot {verb} the model. It says: {str(error).splitlines()[0][:300]}") from error


class LiteRunner(OriginalRunner):
    def __init__(self, recipe: LiteRecipe, keeps_tensors: bool = False) -> None:
        self.title = f"LiteRT {version('ai-edge-litert')}"
        self._recipe, self._keeps_tensors = recipe, keeps_tensors
        self._graph = files.read(recipe.path).subgraphs[recipe.subgraph]
        self._content = self._edited()
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        own = self._keeps_tensors or self._recipe.variant == "other kernels"
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES if own else OpResolverType.AUTO
        self._rng = np.random.default_rng(0)
        self._shapes: list[tuple[int, ...]] = []
        with _refusing("load"):
            self._interpreter = Interpreter(
                model_content=self._content,
                num_threads=min(os.cpu_count() or 1, 4),
                experimental_op_resolver_type=kernels,
                experimental_preserve_all_tensors=self._keeps_tensors,
            )

    def run(self, inputs: Arrays) -> Arrays:
        recipe = self._recipe
        fed = {name: inputs[name] for name in recipe.inputs if name not in recipe.fixed}
        if not recipe.rows or (count := len(next(iter(fed.values())))) == recipe.rows:
            return self._invoke(fed)
        starts = range(0, count, recipe.rows)
        runs = [self._invoke({name: it[start : start + recipe.rows] for name, it in fed.items()}) for start in starts]
        return {name: np.concatenate([run[name] for run in runs]) for name in recipe.outputs}

    def trace(self, inputs: Arrays, nodes: Sequence[str]) -> Arrays:
        runner, names = LiteRunner(self._recipe, keeps_tensors=True), set(nodes)
        runner.run(inputs)
        operators = (self._graph.operators[number] for number in self._recipe.operators)
        results = {it.name: it.outputs[0] for it in operators if it.name in names and it.outputs}
        fetched = {
            name: (runner._interpreter.get_tensor(it.index), it) for name, it in results.items() if it.is_readable
        }
        # Inside the graph, a quantised tensor is in steps.
        return {
            name: value.astype(np.float32) - it.step[2] if it.step else value for name, (value, it) in fetched.items()
        }

    def _invoke(self, inputs: Arrays) -> Arrays:
        interpreter, recipe, tensors = self._interpreter, self._recipe, self._graph.tensors
        values = {it.tensor: self._stored((inputs | recipe.fixed)[name], it) for name, it in recipe.inputs.items()}
        with _refusing("run"):
            if (shapes := [value.shape for value in values.values()]) != self._shapes:
                for index, value in values.items():
                    interpreter.resize_tensor_input(index, value.shape)
                interpreter.allocate_tensors()
                self._shapes = shapes
            interpreter.reset_all_variables()  # those of fused recurrent layers
            for index, value in values.items():
                interpreter.set_tensor(index, value)
            interpreter.invoke()
            results = {name: interpreter.get_tensor(it.tensor) for name, it in recipe.outputs.items()}
        for name, it in recipe.outputs.items():
            if step := tensors[it.tensor].step:
                value = self._nudged(results[name], tensors[it.tensor]).astype(np.float32)
                results[name] = (value - step[2]) * np.float32(step[1]) if it.is_real else value
        return {name: np.asarray(results[name], it.dtype) for name, it in recipe.outputs.items()}

    def _stored(self, value: Array, binding: Binding) -> Array:
        tensor = self._graph.tensors[binding.tensor]
        if tensor.step and binding.is_real:
            _, scale, zero = tensor.step
            ends = np.iinfo(tensor.dtype)
            value = (np.round(value / np.float32(scale)) + zero).clip(ends.min, ends.max)
        if self._recipe.variant == "nudged" and tensor.dtype == "float32":
            quantised = (
                it.outputs[0].step for it in self._graph.operators if it.op == "QUANTIZE" and tensor in it.inputs
            )
            value = value + self._moves(value.shape) * next((step[1] for step in quantised if step), 0)
        return np.array(self._nudged(value, tensor) if tensor.step else value, tensor.dtype, order="C")

    def _moves(self, shape: tuple[int, ...]) -> Array:
        """At least one, however few the numbers are."""
        draws = self._rng.uniform(-1, 1, shape)
        return np.asarray(np.sign(draws) * (np.abs(draws) <= max(_NUDGED_SHARE, np.abs(draws).min())))

    def _nudged(self, value: Array, tensor: LiteTensor) -> Array:
        if self._recipe.variant != "nudged":
            return value
        return np.asarray(value + self._moves(value.shape)).clip(np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max)

    def _edited(self) -> bytes:
        """The file itself, or a copy with only the chosen part."""
        recipe, graph = self._recipe, self._graph
        content = recipe.path.read_bytes()
        inputs, outputs = ([it.tensor for it in side.values()] for side in (recipe.inputs, recipe.outputs))
        is_whole = {it.index for it in (*graph.inputs, *graph.outputs)} == {*inputs, *outputs}
        if is_whole and not recipe.subgraph and recipe.variant != "float weights":
            return content
        model = files.unpack(content)
        if recipe.variant == "float weights":
            _expand_weights(model, files.read(recipe.path))
        model.signatureDefs = None
        model.subgraphs[0] = own = model.subgraphs[recipe.subgraph]
        own.inputs, own.outputs = inputs, list(dict.fromkeys(outputs))
        own.operators = [own.operators[number] for number in recipe.operators]
        builder = flatbuffers.Builder(len(content))
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def _expand_weights(model: Any, file: LiteFile) -> None:
    for graph, written in zip(file.subgraphs, model.subgraphs, strict=True):
        for tensor in {it for operator in graph.operators for it in operator.hybrid_weights}:
            entry, buffer = written.tensors[tensor.index], schema.BufferT()
            buffer.data = tensor.real().astype(np.float32).ravel().view(np.uint8)
            entry.type, entry.buffer = schema.TensorType.FLOAT32, len(model.buffers)
            entry.quantization = entry.sparsity = None
            model.buffers.append(buffer)
