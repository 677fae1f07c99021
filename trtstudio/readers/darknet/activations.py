"""Darknet's activations, each in a form that TensorRT fuses and whose steps stay within FP16's range."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import TypeAlias

from trtstudio.ir.builder import GraphBuilder
from trtstudio.readers.darknet.cfg import Section
from trtstudio.readers.darknet.plan import scaled, slice_of

Activation: TypeAlias = Callable[[GraphBuilder, str], str]
_EPSILON = 0.0001  # added to the sum across channels


def _operator(op_type: str, **attributes: float) -> Activation:
    return lambda graph, x: graph.op(op_type, x, **attributes)


def _clip(low: float, high: float) -> Activation:
    return lambda graph, x: graph.op("Clip", x, graph.constant(low), graph.constant(high))


def _gated(gate: Activation) -> Activation:
    return lambda graph, x: graph.op("Mul", x, gate(graph, x))


def _bent(low: float, high: float, inside: float, outside: float, at_zero: float = 0) -> Activation:
    """A line with one slope between `low` and `high` and another beyond them."""

    def activate(graph: GraphBuilder, x: str) -> str:
        y = graph.op("Add", scaled(graph, x, outside), scaled(graph, _clip(low, high)(graph, x), inside - outside))
        return graph.op("Add", y, graph.constant(at_zero)) if at_zero else y

    return activate


def _gelu_gate(graph: GraphBuilder, x: str) -> str:
    x = _clip(-10, 10)(graph, x)  # the gate is 0 or 1 long before this, and the cube would overflow FP16
    slope = graph.op("Add", scaled(graph, graph.op("Mul", x, x), 2 * 0.035677), graph.constant(2 * 0.797885))
    return graph.op("Sigmoid", graph.op("Mul", x, slope))


def _stair(graph: GraphBuilder, x: str) -> str:
    step = graph.op("Floor", scaled(graph, x, 0.5))
    into_step = graph.op("Sub", x, scaled(graph, step, 2))
    return graph.op("Add", step, graph.op("Relu", graph.op("Sub", into_step, graph.constant(1))))


def _shares(graph: GraphBuilder, x: str) -> str:
    total = graph.op("ReduceSum", x, graph.integers([1]))
    return graph.op("Div", x, graph.op("Add", total, graph.constant(_EPSILON)))


def _softmax_of_channels(graph: GraphBuilder, x: str) -> str:
    """The epsilon is one more channel of a softmax, which cannot overflow as a bare exponential would."""
    padded = graph.op("Pad", x, graph.integers([0, 0, 0, 0, 0, 1, 0, 0]), graph.constant(math.log(_EPSILON)))
    return slice_of(graph, graph.op("Softmax", padded, axis=1), channels=range(-1))


def _softmax_from_largest(graph: GraphBuilder, x: str) -> str:
    return _shares(graph, graph.op("Exp", graph.op("Sub", x, graph.op("ReduceMax", x, graph.integers([1])))))


IN_ANY_LAYER: dict[str, Activation] = {
    "linear": lambda _, x: x,
    "relu": _operator("Relu"),
    "relu6": _clip(0, 6),
    "leaky": _operator("LeakyRelu", alpha=0.1),
    "revleaky": _operator("LeakyRelu", alpha=0.1),
    "relie": _operator("LeakyRelu", alpha=0.01),
    "ramp": lambda graph, x: graph.op("Add", graph.op("Relu", x), scaled(graph, x, 0.1)),
    "logistic": _operator("Sigmoid"),
    "loggy": lambda graph, x: graph.op("Tanh", scaled(graph, x, 0.5)),
    "tanh": _operator("Tanh"),
    "hardtan": _clip(-1, 1),
    "lhtan": _bent(0, 1, inside=1, outside=0.001),
    "elu": _operator("Elu", alpha=1.0),
    "selu": _operator("Selu", alpha=1.6732, gamma=1.0507),
    "gelu": _gated(_gelu_gate),
    "plse": _bent(-4, 4, inside=0.125, outside=0.01, at_zero=0.5),
    "stair": _stair,
}
IN_SHORTCUTS: dict[str, Activation] = IN_ANY_LAYER | {
    "swish": _gated(_operator("Sigmoid")),
    "mish": _operator("Mish"),
}
IN_CONVOLUTIONS: dict[str, Activation] = IN_SHORTCUTS | {
    "hard_mish": _gated(_operator("HardSigmoid", alpha=0.5, beta=1.0)),
    "normalize_channels": lambda graph, x: _shares(graph, graph.op("Relu", x)),
    "normalize_channels_softmax": _softmax_of_channels,
    "normalize_channels_softmax_maxval": _softmax_from_largest,
}


def activation_of(section: Section, default: str, allowed: Collection[str] = IN_ANY_LAYER) -> Activation:
    name = section.word("activation", default, IN_CONVOLUTIONS, otherwise="relu")
    if name not in allowed:
        raise section.fault(
            "activation",
            f"Darknet has no {name} activation in [{section.name}] layers, so what the weights were trained with "
            "is unknown.",
            "Export the model to ONNX from the program that trained it.",
        )
    return IN_CONVOLUTIONS[name]
