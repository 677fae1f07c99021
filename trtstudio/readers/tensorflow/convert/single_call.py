"""Converts one call of a library's function, as a frozen graph. This runs only in the TensorFlow process."""

from __future__ import annotations

import functools
import importlib
import os
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import json_format

from trtstudio.ir.graph import arrange, needed_nodes
from trtstudio.readers.tensorflow import files, pruning, schema
from trtstudio.readers.tensorflow.calls import LibraryCall, Operand, Translation
from trtstudio.readers.tensorflow.convert import kernels
from trtstudio.readers.tensorflow.convert.emitter import Emitter
from trtstudio.readers.tensorflow.convert.expansions import EXPANSIONS
from trtstudio.readers.tensorflow.convert.operators import OPERATORS
from trtstudio.readers.tensorflow.convert.values import Inexpressible, Misfit, Value
from trtstudio.readers.tensorflow.convert.walk import Walk
from trtstudio.readers.tensorflow.graph import Graph, Node, Port
from trtstudio.readers.tensorflow.obstacles import is_safe
from trtstudio.runtime.spec import Array

# A file chooses the function, so it must be from a module that does nothing but write arithmetic into a graph.
_ARITHMETIC = re.compile(
    r"tensorflow\.python\.ops\.((gen_)?(array|bincount|bitwise|clip|histogram|image|linalg|manip|math|nn|sort"
    r"|special_math|spectral)_ops(_impl|_stack)?|nn_impl|linalg\.linalg_impl|signal\.\w+)"
    r"|tf_keras\.src\.backend|keras\.src\.ops\.(image|linalg|math|nn|numpy)"
)
_NOT_ARITHMETIC = re.compile(
    r"random|dropout|sampled|nce_loss|sample_dist|print|variable|session|value$|placeholder|eval|bitcast"
)
_NARROWER = {"float64": "float32", "int64": "int32", "complex128": "complex64"}
_DATA_SIZED = "The size of its result depends on the data, and an engine's sizes must be known when it is built."


def _function(path: str) -> Callable[..., Any] | None:
    library, *names = path.split(".")
    if library == "ops":  # a saved operation has its class's name
        os.environ["KERAS_BACKEND"] = "tensorflow"
        ops, wanted = importlib.import_module("keras").ops, names[-1].replace("_", "").lower()
        spaces = (vars(space).items() for space in (ops, ops.image, ops.linalg))
        found = next((it for space in spaces for name, it in space if name.replace("_", "") == wanted), None)
    else:
        start = importlib.import_module("tf_keras").backend if library == "K" else tf
        found = functools.reduce(lambda owner, name: getattr(owner, name, None), names, start)
    module = str(getattr(found, "__module__", ""))
    if not callable(found) or not _ARITHMETIC.fullmatch(module) or _NOT_ARITHMETIC.search(path.lower()):
        return None
    if "raw_ops" in names:
        return found if is_safe(Node(names[-1], names[-1])) else None
    # Only operations on tensors take part in dispatch. The back end's other functions change Keras's settings.
    return found if library != "K" or hasattr(found, "_tf_fallback_dispatchers") else None


def meanings(path: str) -> tuple[str, ...]:
    paths = (
        [path] if ".compat." in path or not path.startswith("tf.") else [path, path.replace("tf.", "tf.compat.v1.", 1)]
    )
    found = {function: name for name in reversed(paths) if (function := _function(name))}
    return tuple(name for name in paths if name in found.values())


class _Tracer:
    """Calls the function on placeholders, in the current graph."""

    def __init__(self) -> None:
        self.inputs: dict[str, Operand] = {}

    def call(self, call: LibraryCall) -> Any:
        args, kwargs = tf.nest.map_structure(self._argument, (call.args, call.kwargs))
        if call.node is None:
            function = _function(call.path)
            assert function
            return function(*args, **kwargs)
        written = json_format.ParseDict(call.node, tf.compat.v1.NodeDef(), ignore_unknown_fields=True)
        kinds = Node.read(written).input_types
        inputs = [tf.cast(value, tf.as_dtype(kind)) for value, kind in zip(args, kinds, strict=True)]
        settings = {name: value for name, value in written.attr.items() if not name.startswith("_")}
        outputs = tf.compat.v1.get_default_graph().create_op(written.op, inputs, attrs=settings).outputs
        return outputs[0] if len(outputs) == 1 else outputs

    def _argument(self, item: Any) -> Any:
        if isinstance(item, LibraryCall):
            return self.call(item) if item.args or item.kwargs else _function(item.path)
        if isinstance(item, np.ndarray):
            return item.astype(_NARROWER.get(item.dtype.name, item.dtype))
        if not isinstance(item, Operand):
            return item
        if item.dtype == "complex64":
            return tf.complex(*(self._argument(Operand(f"{item.name}.{it}", "float32", item.shapes)) for it in (0, 1)))
        self.inputs[item.name] = item
        given = tf.compat.v1.placeholder(item.dtype, _common(item), item.name)
        return tf.shape(given)[0] if item.is_size else given


def _common(operand: Operand) -> tuple[int | None, ...]:
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*operand.shapes, strict=True))


def _held(result: Any) -> list[Any]:
    """In the few types that a Keras model is read in."""
    x = tf.convert_to_tensor(result)
    if x.dtype.is_complex:
        return [tf.cast(part(x), tf.float32) for part in (tf.math.real, tf.math.imag)]
    is_held = x.dtype in (tf.bool, tf.int64) or not (x.dtype.is_floating or x.dtype.is_integer)
    return [x if is_held else tf.cast(x, tf.float32 if x.dtype.is_floating else tf.int32)]


def translate(call: LibraryCall) -> Translation:
    tracer = _Tracer()
    try:
        with tf.Graph().as_default() as traced:
            result = tracer.call(call)
            if callable(result):
                return Translation(is_function=True)
            ports = [[Port.parse(part.name) for part in _held(item)] for item in tf.nest.flatten(result)]
    except Exception as error:  # a library's function may raise anything at the arguments that a file gives it
        return Translation(misfit=kernels.first_line(error))
    graph = dict(files.read(files.GraphSource(traced.as_graph_def().SerializeToString())).graph)
    graph.update((it.name, it.relaying(it.inputs[0])) for it in list(graph.values()) if it.op in pruning.PASS_THROUGH)
    needed = pruning.needed_part(graph, [port for parts in ports for port in parts])
    if unsafe := [node.op for node in needed.values() if not is_safe(node)]:
        return Translation(refusal=f"It uses {unsafe[0]}, which does more than compute.")
    try:
        return _convert(needed, tracer.inputs, ports, tf.nest.is_nested(result))
    except Misfit as misfit:
        return Translation(misfit=str(misfit))
    except Inexpressible as failure:
        return Translation(refusal=failure.reason, splits=True)


def _convert(graph: Graph, inputs: dict[str, Operand], ports: list[list[Port]], several: bool) -> Translation:
    shared = kernels.Kernels()

    def walk(size: int | None) -> tuple[Emitter, list[list[Value]]]:
        """At one size of the model's inputs, or else at all of them, and then it writes."""
        e = Emitter(shared, size is None, EXPANSIONS, OPERATORS)
        e.builder.reserve(*inputs)
        given = {
            name: Value(schema.TYPE_NUMBERS[it.dtype], _common(it) if size is None else it.shapes[size], name)
            for name, it in inputs.items()
        }
        walker = Walk(graph, e, given)
        values = [walker.values(parts) for parts in ports]
        if failure := next(filter(None, walker.outermost.failures.values()), None):
            raise failure
        return e, values

    e, values = walk(None)
    is_ranged = any(None in _common(it) for it in inputs.values())
    sized = [walk(size)[1] for size in range(3)] if is_ranged else [values] * 3
    results: list[Operand | Array] = []
    for parts, *versions in zip(values, *sized, strict=True):
        if all(part.constant is not None for part in parts):
            results.append(parts[0].known if len(parts) == 1 else parts[0].known + 1j * parts[1].known)
            continue
        if not all(version[0].is_static for version in versions):
            raise Inexpressible(_DATA_SIZED)
        e.give(parts)
        shapes = tuple(tuple(size or 0 for size in version[0].sizes) for version in versions)
        results.append(Operand("", "complex64" if len(parts) == 2 else schema.type_name(parts[0].dtype), shapes))
    written = e.model.graph
    arrange(written.node, needed_nodes(written.node, [value.name for value in written.output]))
    return Translation(written.SerializeToString(), tuple(results), several)
