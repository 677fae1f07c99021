"""Finds recurrent layers that can take their steps together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx

from trtstudio.ir.graph import attributes, operand, reads
from trtstudio.ir.shapes import Shapes, with_stand_in_sizes
from trtstudio.ir.site import RewriteSite
from trtstudio.runtime.spec import Array

ACTIVATIONS = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh"), "RNN": ("Tanh",)}
MIN_UNITS = 8  # TensorRT-RTX 1.6 never finishes building some smaller cells
MAX_WIDTH = 1024  # of a stack; beyond it a step is bound by its product, half of which is zeros
MAX_SHARERS = 4  # each merge copies the weights, and a decoder that is written out shares them among all its steps
_KNOWN_ACTIVATIONS = {"Sigmoid", "Tanh", "Relu", "HardSigmoid"}
_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")


class CellKind(NamedTuple):
    op_type: str
    activations: tuple[str, ...]
    hard_sigmoid: tuple[float, float]  # its alpha and beta
    reset_after: bool
    lengths: str
    element: int


class RecurrentLayer(NamedTuple):
    """One direction of a node."""

    node: onnx.NodeProto
    direction: int
    backwards: bool
    cell: CellKind
    kernel: Array  # features x gates x units
    recurrent: Array  # units x gates x units
    biases: Array  # 2 x gates x units

    @property
    def units(self) -> int:
        return len(self.recurrent)


def lanes_from(site: RewriteSite) -> list[list[RecurrentLayer]]:
    """Layers side by side, each alone in its lane, or one lane of layers that feed each other. Else none."""
    own = _layers(site, site.node)
    if len(own) != 1:
        return [[layer] for layer in own]
    (first,) = stack = own
    others = [node for node in site.graph.node if node.op_type == site.node.op_type and node is not site.node]
    near = _near(site, others)
    alike = [found[0] for node in near if len(found := _layers(site, node)) == 1 and found[0].cell == first.cell]
    for other in alike:
        is_beside = other.units == first.units and _is_same(site, other.node.input[0], site.node.input[0])
        if is_beside and not depends_on(site, [*first.node.input, *other.node.input], [first.node, other.node]):
            return [[first], [other]]
    shapes = with_stand_in_sizes(site.editor.model) if alike else site.shapes
    for other in alike:
        fits = other.backwards == first.backwards and sum(layer.units for layer in (*stack, other)) <= MAX_WIDTH
        nodes = [layer.node for layer in (*stack, other)]
        if fits and _reads_steps(site, shapes, other.node, nodes[-2]):
            stack = stack if depends_on(site, other.node.input[1:], nodes) else [*stack, other]
    return [stack] if len(stack) > 1 else []


def _near(site: RewriteSite, others: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Those that may lie beside the site's node or above it, told without reading a weight."""
    near, steps = [], set(site.node.output[:1])
    for node in others:
        name = node.input[0]
        while (maker := site.editor.producers.get(name)) and maker.op_type in (*_RESHAPES, "Transpose"):
            name = maker.input[0]
        if name in steps or _is_same(site, node.input[0], site.node.input[0]):
            near.append(node)
            steps.update(node.output[:1])
    return near


def _is_same(site: RewriteSite, one: str, other: str) -> bool:
    """Whether two tensors are one, or the same rearrangement of one."""
    first, second = map(site.editor.producers.get, (one, other))
    if one == other or not (first and second and first.op_type in ("Transpose", "Cast")):
        return one == other
    is_alike = (first.op_type, attributes(first)) == (second.op_type, attributes(second))
    return is_alike and _is_same(site, first.input[0], second.input[0])


def depends_on(site: RewriteSite, names: Sequence[str], nodes: Sequence[onnx.NodeProto]) -> bool:
    seen = upstream(site, names)
    return any(name and name in seen for node in nodes for name in node.output)


def upstream(site: RewriteSite, names: Sequence[str]) -> set[str]:
    """The tensors that these are made from, in the graph as it is now, since each merge makes new dependencies."""
    producers = {name: node for node in site.graph.node for name in node.output if name}
    seen, waiting = set(names), list(names)
    while waiting:
        if node := producers.get(waiting.pop()):
            waiting += (new := set(reads(node)) - seen)
            seen |= new
    return seen


def _layers(site: RewriteSite, node: onnx.NodeProto) -> list[RecurrentLayer]:
    if site.editor.uses[operand(node, 2)] > MAX_SHARERS:
        return []
    settings, usual = attributes(node), ACTIVATIONS[node.op_type]
    kernels, recurrents, biases = (site.editor.value(operand(node, place)) for place in (1, 2, 3))
    if kernels is None or recurrents is None or (biases is None and operand(node, 3)) or not node.output:
        return []
    directions, width, units = recurrents.shape
    activations = tuple(name.decode() for name in settings.get("activations", ())) or usual * directions
    alphas, betas = set(settings.get("activation_alpha", [0.2])), set(settings.get("activation_beta", [0.5]))
    is_plain = (
        not any(settings.get(name) for name in ("clip", "input_forget", "layout"))
        and not operand(node, 7)  # peepholes
        and _KNOWN_ACTIVATIONS.issuperset(activations)
        and activations == activations[: len(usual)] * directions
        and len(alphas) == len(betas) == 1
    )
    if not is_plain or units < MIN_UNITS:
        return []
    cell = CellKind(
        node.op_type,
        activations[: len(usual)],
        (*alphas, *betas),
        bool(settings.get("linear_before_reset")),
        operand(node, 4),
        site.shapes[node.input[0]].element,
    )
    biases = np.zeros((directions, 2 * width), kernels.dtype) if biases is None else biases
    return [
        RecurrentLayer(
            node,
            direction,
            direction == 1 or settings.get("direction") == "reverse",
            cell,
            *(array.reshape(-1, width // units, units) for array in (kernel.T, recurrent.T, bias)),
        )
        for direction, (kernel, recurrent, bias) in enumerate(zip(kernels, recurrents, biases, strict=True))
    ]


def _reads_steps(site: RewriteSite, shapes: Shapes, upper: onnx.NodeProto, lower: onnx.NodeProto) -> bool:
    """Whether one layer's input is the other's output, through nodes that in the end move nothing."""

    def long_sizes(tensor: str) -> list[int | None]:
        return [size for size in shapes[tensor].shape or (None,) if size != 1]

    name = upper.input[0]
    made, order = shapes[lower.output[0]].shape, list(range(len(long_sizes(name))))
    if not (made and shapes[name].sized and shapes[name].shape == (made[0], *made[2:])):
        return False
    while (node := site.editor.producers.get(name)) and node.op_type in (*_RESHAPES, "Transpose"):
        name, after = node.input[0], long_sizes(name)
        if node.op_type == "Transpose" and (shape := shapes[name].shape):
            long = [axis for axis in attributes(node).get("perm", range(len(shape))[::-1]) if shape[axis] != 1]
            order = [sorted(long).index(long[axis]) for axis in order]
        elif long_sizes(name) != after:
            return False
    return name == lower.output[0] and order == sorted(order)
