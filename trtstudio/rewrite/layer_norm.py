"""Finds layer normalisation that is written out in arithmetic, and makes it one node.

TensorRT runs that node as one kernel and sums in FP32, where the squares of the long form overflow FP16. Frameworks
spell it in many ways, so no pattern is matched: each tensor is followed as a polynomial in an input, its two moments
and the reciprocal of its deviation.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx

from trtstudio.ir.graph import Editor, absorb, attributes, become, needed_nodes, operand, operator
from trtstudio.ir.shapes import Shapes
from trtstudio.ir.site import RewriteSite
from trtstudio.runtime.spec import Array


class _Powers(NamedTuple):
    x: int = 0
    mean: int = 0
    mean_square: int = 0
    reciprocal: int = 0  # of the deviation


Polynomial = dict[_Powers, Array]  # each factor is a number, or one for each feature
_ONE, _X, _SQUARE, _MEAN, _MEAN_SQUARE = _Powers(), _Powers(1), _Powers(2), _Powers(mean=1), _Powers(mean_square=1)
_SCALED, _SCALED_MEAN = _Powers(1, reciprocal=1), _Powers(mean=1, reciprocal=1)
_UNIT = np.ones(())
_MAX_TERMS = 8


def fuse_layer_norms(editor: Editor, shapes: Shapes) -> None:
    means = {(node.input[0], _axis(node, shapes)): graph for graph, node in editor.nodes("ReduceMean")}
    names = {id(graph): {node.name for node in graph.node} for graph in editor.graphs}
    for (x, axis), graph in means.items():
        if axis is not None and shapes[x].element == onnx.TensorProto.FLOAT:
            _Normalisation(editor, shapes, x, axis).fuse(graph, names[id(graph)])


def _axis(mean: onnx.NodeProto, shapes: Shapes) -> int | None:
    """The only one that it shortens, counted from the end."""
    axes, shape = shapes.values.get(operand(mean, 1)), shapes[mean.input[0]].shape
    if axes is None or not shape or attributes(mean).get("keepdims") == 0:
        return None
    long = [axis % len(shape) - len(shape) for axis in axes.ravel().tolist() if shape[axis] != 1]
    return long[0] if len(long) == 1 and shape[long[0]] else None


class _Normalisation:
    def __init__(self, editor: Editor, shapes: Shapes, x: str, axis: int) -> None:
        self.editor, self.shapes, self.x, self.axis = editor, shapes, x, axis
        self.shape = shapes[x].shape or ()
        self.known: dict[str, Polynomial] = {x: {_X: _UNIT}}
        self.epsilon: float | None = None

    def fuse(self, graph: onnx.GraphProto, own: set[str]) -> None:
        reached, waiting = [], [self.x]
        while waiting:
            for node in self.editor.readers.get(waiting.pop(), ()):
                if node.name in own and node.output[0] not in self.known and (found := self._result(node)):
                    self.known[node.output[0]] = found
                    reached.append(node)
                    waiting.append(node.output[0])
        whole = {
            name for name, own in self.known.items() if _is_normalised(own) and self.shapes[name].shape == self.shape
        }
        for node in reached:
            readers = self.editor.readers.get(name := node.output[0], ())
            if name in whole and sum(reader.output[0] in whole for reader in readers) < self.editor.uses[name]:
                absorb(node, *needed_nodes(reached, [name]))
                self._replace(RewriteSite(self.editor, self.shapes, graph, node))

    def _replace(self, site: RewriteSite) -> None:
        factors = (self.known[site.node.output[0]].get(powers, 0) for powers in (_SCALED, _ONE))
        weights = [site.constant(np.full(self.shape[self.axis] or 0, factor), np.float32) for factor in factors]
        order = list(range(len(self.shape)))
        order.append(order.pop(self.axis))
        x = self.x if self.axis == -1 else site.add("Transpose", self.x, perm=order)
        become(site.node, "LayerNormalization", [x, *weights], epsilon=self.epsilon)
        if self.axis != -1:
            site.finish_with(0, "Transpose", perm=np.argsort(order).tolist())

    def _result(self, node: onnx.NodeProto) -> Polynomial | None:
        if operator(node) == "ReduceMean":
            return self._mean(node)
        if operator(node) not in (*_ARITHMETIC, "Sqrt", "Pow", "Max"):
            return None
        operands = [found for name in node.input if (found := self._operand(name)) is not None]
        if len(operands) < len(node.input):
            return None
        if node.op_type == "Max":  # as Keras guards a variance against rounding
            return operands[0] if operands[1:] == [{}] and _epsilon(operands[0]) == 0 else None
        if node.op_type == "Sqrt":
            return self._root(operands[0], -1)
        if node.op_type != "Pow":
            return _ARITHMETIC[node.op_type](*operands)
        exponent = operands[1][_ONE].tolist() if set(operands[1]) == {_ONE} else None
        if exponent in (0.5, -0.5):
            return self._root(operands[0], -1 if exponent == 0.5 else 1)
        return _product(operands[0], operands[0]) if exponent == 2 else None

    def _operand(self, name: str) -> Polynomial | None:
        if name in self.known or (value := self._constant(name)) is None:
            return self.known.get(name)
        if value.size and (value == value.flat[0]).all():
            value = value.flat[0]
        elif value.ndim < -self.axis or value.size != value.shape[self.axis]:
            return None
        return _sum({_ONE: np.squeeze(np.asarray(value, np.float64))}, {})

    def _constant(self, name: str) -> Array | None:
        """Also one number that is spread to a computed shape, as in tf.keras."""
        node = self.editor.producers.get(name)
        if node and node.op_type == "ConstantOfShape":
            given = attributes(node).get("value")
            return onnx.numpy_helper.to_array(given) if given else np.zeros(1)
        if node and node.op_type in ("Expand", "Reshape"):
            value = self._constant(node.input[0])
            return value if value is not None and value.size == 1 else None
        return self.editor.value(name)

    def _mean(self, node: onnx.NodeProto) -> Polynomial | None:
        if _axis(node, self.shapes) != self.axis:
            return None
        total: Polynomial = {}
        for powers, factor in self.known.get(node.input[0], {}).items():
            if factor.ndim or powers.x > 2:
                return None
            total = _sum(
                total, _product({powers._replace(x=0): factor}, {(_ONE, _MEAN, _MEAN_SQUARE)[powers.x]: _UNIT})
            )
        return total

    def _root(self, variance: Polynomial, power: int) -> Polynomial | None:
        epsilon = _epsilon(variance)
        if not epsilon or epsilon < 0 or self.epsilon not in (None, epsilon):
            return None
        self.epsilon = epsilon
        return {_Powers(reciprocal=power): _UNIT}


def _epsilon(polynomial: Polynomial) -> float | None:
    """What it adds to the variance. None if it is anything else."""
    rest = _difference(polynomial, {_MEAN_SQUARE: _UNIT, _Powers(mean=2): -_UNIT})
    epsilon = rest.pop(_ONE, np.zeros(()))
    return None if rest or epsilon.ndim else float(epsilon)


def _is_normalised(polynomial: Polynomial) -> bool:
    terms = set(polynomial) - {_ONE}
    return terms == {_SCALED, _SCALED_MEAN} and not (polynomial[_SCALED] + polynomial[_SCALED_MEAN]).any()


def _sum(one: Polynomial, other: Polynomial) -> Polynomial:
    total = {powers: np.asarray(one.get(powers, 0) + other.get(powers, 0)) for powers in one | other}
    return {powers: factor for powers, factor in total.items() if factor.any()}


def _difference(one: Polynomial, other: Polynomial) -> Polynomial:
    return _sum(one, {powers: -factor for powers, factor in other.items()})


def _product(one: Polynomial, other: Polynomial) -> Polynomial:
    """Empty, and so not followed further, where it has more terms than any normalisation needs."""
    total: Polynomial = {}
    for (powers, factor), (more, by) in itertools.product(one.items(), other.items()):
        total = _sum(total, {_Powers(*map(sum, zip(powers, more, strict=True))): factor * by})
    return total if len(total) <= _MAX_TERMS else {}


def _inverse(polynomial: Polynomial) -> Polynomial:
    if len(polynomial) != 1:
        return {}
    ((powers, factor),) = polynomial.items()
    return {_Powers(reciprocal=-powers.reciprocal): 1 / factor} if not any(powers[:3]) and factor.all() else {}


_ARITHMETIC: dict[str, Callable[..., Polynomial]] = {
    "Add": _sum,
    "Sub": _difference,
    "Mul": _product,
    "Div": lambda one, other: _product(one, _inverse(other)),
    "Neg": lambda one: _difference({}, one),
    "Reciprocal": _inverse,
}
