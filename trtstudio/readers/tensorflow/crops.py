"""Keeps rounding from deciding what a crop holds."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from trtstudio.readers.tensorflow import schema
from trtstudio.readers.tensorflow.graph import WEIGHTED, Graph, Node, Port, descendants

REPAIR = (
    "A box that ends on the picture's edge keeps the last row and column of its crop, in the reference too. "
    "TensorFlow's own rounding blanks them at random."
)
_INSET = 1e-6  # of the picture: more than the rounding of a sample's place, and too little to change its value


def keep_edges_inside(graph: Graph) -> list[Node]:
    """CropAndResize steps from a box's start to its end, and blanks a sample that lands the least bit outside.

    A proposal that was clipped ends exactly on the edge, so the last digit of its start decides, and no two programs
    agree on that. A box that also starts on an edge has no such digit, and stays as it is.
    """
    if not (crops := [node for node in graph.values() if node.op == "CropAndResize"]):
        return []
    learned = descendants(graph, (node.name for node in graph.values() if node.op in WEIGHTED))
    crops = [node for node in crops if node.inputs[1].node in learned]
    for node in crops:
        pixels, _, *others = node.inputs
        graph[node.name] = replace(node, inputs=(pixels, _inset(graph, node), *others))
    return crops


def _inset(graph: Graph, crop: Node) -> Port:
    boxes, floats = crop.inputs[1], schema.attribute(type=schema.FLOAT)
    # Inside a loop or a branch, a constant has to wait for something there.
    anchor = f"{crop.name}/flow.boxes"
    graph[anchor] = Node(anchor, "Identity", (boxes,), {"T": floats}, origin=crop.source)

    def add(title: str, op: str, *inputs: Port, **attributes: schema.Message) -> Port:
        name = f"{crop.name}/flow.{title}"
        graph[name] = Node(name, op, inputs, attributes or {"T": floats}, origin=crop.source)
        return Port(name)

    def constant(title: str, value: object, dtype: type = np.float32) -> Port:
        name = f"{crop.name}/flow.{title}"
        graph[name] = Node(name, "Const", controls=(anchor,), origin=crop.source).holding(np.array(value, dtype))
        return Port(name)

    whole, half = schema.attribute(type=schema.INT32), constant("half", 0.5)
    inwards = add("inwards", "Sub", half, Port(anchor))
    columns, axis = constant("columns", [0, 1, 0, 1], np.int32), constant("axis", 1, np.int32)
    starts = add("starts", "GatherV2", inwards, columns, axis, Tparams=floats, Tindices=whole, Taxis=whole)
    free = add("free", "Less", add("far", "Abs", starts), half)
    moves = add("moves", "Cast", free, SrcT=schema.attribute(type=schema.BOOL), DstT=floats)
    shift = add("shift", "Mul", add("step", "Mul", inwards, constant("inset", 2 * _INSET)), moves)
    return add("inside", "Add", Port(anchor), shift)
