"""The file's own graph, for the drawing, and why an operator is in the way."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from trtstudio.core import limits
from trtstudio.core.findings import Problem
from trtstudio.core.graph import Shape, SourceGraph, SourceNode, shape_text, shortened
from trtstudio.readers.keras.failures import DoesNotFit, Unreadable
from trtstudio.readers.tflite.file import LiteFile, LiteSubgraph, LiteTensor, Operator, names_of
from trtstudio.readers.tflite.interface import LitePart
from trtstudio.readers.tflite.trace import Unsupported

_ACTIVATIONS = re.compile(r"(LEAKY_|P)?RELU.*|G?ELU|LOGISTIC|TANH|HARD_SWISH")
_ENUMERATIONS = {"padding": schema.Padding, "fusedActivationFunction": schema.ActivationFunctionType}
_SOURCE = "the Keras file, SavedModel or PyTorch model that it was made from"
_ADVICE = (
    f"Convert {_SOURCE}. Or use 'End here' on an earlier node (--output NAME), or 'Start here' on a later one "
    "(--input NAME=SHAPE)."
)


def source_graph(file: LiteFile, part: LitePart, shapes: Mapping[str, tuple[Shape | None, ...]]) -> SourceGraph:
    """Weights, and the operators that only unpack them, count towards the nodes that read them."""
    drawn = {part.number}

    def walk(graph: LiteSubgraph, makers: dict[LiteTensor, str], around: tuple[str, ...]) -> Iterator[SourceNode]:
        weights: set[LiteTensor] = set()
        for operator in graph.operators:
            operands = [it for it in operator.inputs if it]
            held = [it for it in operands if it.data is not None or it in weights]
            if operator.op in ("DEQUANTIZE", "DENSIFY") and held:
                weights.update(operator.outputs)
                continue
            inputs = [makers[it] for it in operands if it in makers]
            scope = around or tuple(filter(None, operator.name.split("/")[:-1]))[: limits.NESTING // 2]
            for number in operator.bodies:
                if number not in drawn and len(around) < limits.NESTING:
                    drawn.add(number)
                    body = file.subgraphs[number]
                    fed = zip(body.inputs[::-1], operands[::-1], strict=False)
                    inner = {own: makers[outer] for own, outer in fed if outer in makers}
                    yield from walk(body, inner, (*scope, f"{operator.name.rpartition('/')[2]} body"))
                    inputs += [inner[it] for it in body.outputs if it in inner]
            yield SourceNode(
                operator.name,
                operator.op,
                tuple(dict.fromkeys(inputs)),
                "activation" if _ACTIVATIONS.fullmatch(operator.op) else "layer",
                scope,
                shapes.get(operator.name) or tuple(it.declared for it in operator.outputs),
                _settings(operator) | {f"weights {n}": _described(it) for n, it in enumerate(held, 1)},
                sum(math.prod(it.shape) for it in held if it.quantization or it.dtype.startswith("float")),
                bool(around),
            )
            makers.update(dict.fromkeys(operator.outputs, operator.name))

    inputs = [
        SourceNode(name, "Input", (), "input", (), shapes.get(name, (it.declared,)), {"type": _type(it)})
        for it, name in part.names.items()
    ]
    return SourceGraph("tflite", (*inputs, *walk(part.graph, dict(part.names), ())), _description(part.graph))


def _type(tensor: LiteTensor) -> str:
    return f"{tensor.dtype}, scale {tensor.step[1]:.4g}, zero {tensor.step[2]}" if tensor.step else tensor.dtype


def _described(tensor: LiteTensor) -> str:
    return f"{shape_text(tensor.shape)} {tensor.dtype}"


def _settings(operator: Operator) -> dict[str, str]:
    settings = {"type": _type(operator.outputs[0])} if operator.outputs else {}
    for key, value in vars(operator.options).items() if operator.options else ():
        if key in _ENUMERATIONS:
            settings[key] = names_of(_ENUMERATIONS[key]).get(value, "").lower()
        elif isinstance(value, int | float | np.ndarray) and np.any(value):
            settings[key] = shortened(f"{value:g}" if isinstance(value, float) else str(value))
    return settings


def _description(graph: LiteSubgraph) -> str:
    steps = {it.dtype for operator in graph.operators for it in operator.outputs if it.step}
    weights = {it.dtype for it in graph.tensors if it.data is not None and (it.quantization or it.dtype == "float16")}
    weights -= {"int32", "int64"}
    if steps:
        return f"TensorFlow Lite, quantised to {' and '.join(sorted(steps))}"
    return "TensorFlow Lite" + (f", with {' and '.join(sorted(weights))} weights" if weights else "")


def problem(operator: Operator, failure: Exception) -> Problem:
    advice, detail = _ADVICE, ""
    if isinstance(failure, Unsupported):
        reason = _unsupported(op := str(failure))
        reason = reason if op == operator.op else f"One of its steps cannot be read. {reason}"
        advice = f"Convert the Lite file from before that step, or {_SOURCE}." if op.startswith("edgetpu") else advice
    elif isinstance(failure, Unreadable):
        reason = str(failure)
    elif isinstance(failure, DoesNotFit):
        reason = f"Its input does not fit: {failure}."
    else:
        reason, advice = "Its settings or weights are damaged.", "Download or export the file again."
        detail = repr(failure)
    return Problem(operator.name, operator.op, reason, advice, detail, blocking=True)


def _unsupported(op: str) -> str:
    if op.startswith("Flex"):
        return f"{op.removeprefix('Flex')} is an operator of full TensorFlow (Flex), which LiteRT alone cannot run."
    if op.startswith("edgetpu"):
        return "The file was compiled for an Edge TPU, and holds the network only as code for that chip."
    if op in ("WHERE", "UNIQUE") or op.startswith("NON_MAX"):
        return f"The size of what {op} gives depends on its input's values, which an engine cannot handle."
    if op.startswith("#"):
        return f"Operator {op} is newer than the LiteRT that is installed."
    if op in names_of(schema.BuiltinOperator).values():
        return f"The operator {op} is not supported."
    return f"{op} is a custom operator, whose code is in its author's program and not in the file."
