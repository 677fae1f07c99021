"""Turns the 8-bit arithmetic that TensorFlow 1's graph tools wrote back into the floating point that it stands for."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from trtstudio.readers.tensorflow import schema
from trtstudio.readers.tensorflow.graph import Graph, Node, Port, ancestors, root, small_constant
from trtstudio.readers.tensorflow.schema import attribute

# Each operator's plain twin, and how many of its inputs are not ranges. The ranges follow, two for each 8-bit input.
TWINS = {
    "QuantizedConv2D": ("Conv2D", 2), "QuantizedMatMul": ("MatMul", 2), "QuantizedBiasAdd": ("BiasAdd", 2),
    "QuantizedAdd": ("AddV2", 2), "QuantizedMul": ("Mul", 2), "QuantizedRelu": ("Relu", 1),
    "QuantizedRelu6": ("Relu6", 1), "QuantizedMaxPool": ("MaxPool", 1), "QuantizedAvgPool": ("AvgPool", 1),
    "QuantizedReshape": ("Reshape", 2), "QuantizedResizeBilinear": ("ResizeBilinear", 2),
}  # fmt: skip
_RESCALERS = {"QuantizeV2": 1, "Requantize": 3, "QuantizeDownAndShrinkRange": None}  # with the place of the new range
_ONE_PACKED_INPUT = ("QuantizedReshape", "QuantizedResizeBilinear")
_EMPTY_RANGE = 1e-25  # a step of 32 bits underflows from 5e-29
_FLOAT = {"T": attribute(type=schema.FLOAT)}


def to_floating_point(graph: Graph) -> list[Node]:
    """Rewrite in place, if every 8-bit operator has a twin, and return those that were replaced."""
    nodes = [node for node in graph.values() if node.op.startswith("Quantized")]
    if not nodes or any(node.op not in TWINS and node.op != "QuantizedConcat" for node in nodes):
        return []
    written = dict(graph)
    for node in written.values():
        if node.op.startswith("Quantized"):
            graph[node.name] = _twin(graph, written, node)
        elif node.op in _RESCALERS:
            graph[node.name] = _rescaled(graph, written, node)
        elif node.op == "Dequantize" and not _is_stored(written, node.inputs[0]):
            graph[node.name] = node.becomes("Identity", node.inputs[:1], **_FLOAT)
    return nodes


def close_empty_ranges(graph: Graph) -> list[Node]:
    """Tools give equal values a range that is almost empty. Its steps underflow, and TensorFlow unpacks NaN."""
    closed = []
    for node in graph.values():
        if node.op == "Dequantize" and node.get("mode") == "MIN_FIRST":
            low, high = (small_constant(graph, port) for port in node.inputs[1:])
            if low is not None and high is not None and 0 < np.max(high.astype(float) - low) < _EMPTY_RANGE:
                closed.append(replace(node, inputs=(*node.inputs[:2], node.inputs[1])))
    graph.update((node.name, node) for node in closed)
    return closed


def _is_stored(graph: Graph, port: Port) -> bool:
    return graph[root(graph, port).node].op == "Const"


def _twin(graph: Graph, written: Graph, node: Node) -> Node:
    def real(place: int, low: int, high: int) -> Port:
        if not _is_stored(written, node.inputs[place]):
            return node.inputs[place]
        name, kind = f"{node.name}/flow.weights{place}", written[node.inputs[place].node].output_types[0]
        inputs = (node.inputs[place], node.inputs[low], node.inputs[high])
        attributes = {"T": attribute(type=kind), "mode": attribute(s=b"MIN_FIRST")}
        graph[name] = Node(name, "Dequantize", inputs, attributes, origin=node.source)
        return Port(name)

    if node.op == "QuantizedConcat":
        count = node.get("N")
        parts = [real(place, place + count, place + 2 * count) for place in range(1, count + 1)]
        return node.becomes("ConcatV2", [*parts, node.inputs[0]], N=attribute(i=count), **_FLOAT)
    op, count = TWINS[node.op]
    packed = 1 if node.op in _ONE_PACKED_INPUT else count
    inputs = [real(place, count + 2 * place, count + 2 * place + 1) for place in range(packed)]
    return node.becomes(op, [*inputs, *node.inputs[packed:count]], **{**node.attributes, **_FLOAT})


def _rescaled(graph: Graph, written: Graph, node: Node) -> Node:
    """A range that is measured as the model runs holds every value, but a stored one cuts some off."""
    place = _RESCALERS[node.op]
    span = () if place is None else node.inputs[place : place + 2]
    if span and all(written[name].op in ("Const", "Identity") for name in ancestors(written, (it.node for it in span))):
        return replace(node, op="ClipByValue", inputs=(node.inputs[0], *span), attributes=_FLOAT)
    return node.becomes("Identity", node.inputs[:1], **_FLOAT)
