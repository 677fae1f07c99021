"""Carries complex numbers, which ONNX's operators and TensorRT lack, as their real and imaginary parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from trtstudio.readers.tensorflow import schema
from trtstudio.readers.tensorflow.convert import kernels, signals
from trtstudio.readers.tensorflow.convert.emitter import Emitter
from trtstudio.readers.tensorflow.convert.scope import WalkContext
from trtstudio.readers.tensorflow.convert.values import Inexpressible, Value
from trtstudio.readers.tensorflow.graph import RELAYS, Node, root

_PART_TYPES = {8: schema.FLOAT, 18: schema.DOUBLE}  # of complex64 and complex128
# These treat each part alone.
LINEAR = {
    *("Add", "AddN", "AddV2", "BiasAdd", "BroadcastTo", "ConcatV2", "Cumsum", "ExpandDims", "Fill", "GatherNd"),
    *("GatherV2", "Mean", "MirrorPad", "Neg", "Pack", "Pad", "PadV2", "Reshape", "ReverseV2", "Roll", "Select"),
    *("SelectV2", "Slice", "Split", "SplitV", "Squeeze", "StridedSlice", "Sub", "Sum", "Tile", "Transpose", "Unpack"),
    *("ZerosLike", "Rank", "Shape", "ShapeN", "Size"),
}
PRODUCTS = {"Mul", "MatMul", "BatchMatMul", "BatchMatMulV2", "Einsum"}


@dataclass(frozen=True, eq=False)
class ComplexValue(Value):
    """It is not plain, so a node that stays in TensorFlow computes it again there."""

    parts: tuple[Value, ...] = ()


def _size(a: Any, b: Any) -> Any:
    return tf.sqrt(a * a + b * b)


def _angle(a: Any, b: Any) -> Any:
    slope = tf.atan(b / tf.where(tf.equal(a, 0), tf.constant(1e-30, a.dtype), a))
    return tf.where(a < 0, tf.where(b < 0, slope - np.pi, slope + np.pi), slope)


def _polar(size: Any, angle: Any) -> list[Any]:
    return [size * tf.cos(angle), size * tf.sin(angle)]


def _divide(a: Any, b: Any, c: Any, d: Any) -> list[Any]:
    return [(a * c + b * d) / (c * c + d * d), (b * c - a * d) / (c * c + d * d)]


def _power(a: Any, b: Any, c: Any, d: Any) -> list[Any]:
    return _polar(_size(a, b) ** c * tf.exp(-d * _angle(a, b)), c * _angle(a, b) + tf.math.xlogy(d, _size(a, b)))


# From the parts of the inputs, those of the result.
FORMULAS: dict[str, Callable[..., Any]] = {
    "Complex": lambda a, b: [a + tf.zeros_like(b), b + tf.zeros_like(a)],
    "Real": lambda a, b: a,
    "Imag": lambda a, b: b,
    "Conj": lambda a, b: [a, -b],
    "ComplexAbs": _size,
    "Angle": _angle,
    "Exp": lambda a, b: _polar(tf.exp(a), b),
    "Log": lambda a, b: [tf.math.log(_size(a, b)), _angle(a, b)],
    "Sqrt": lambda a, b: _polar(tf.sqrt(_size(a, b)), _angle(a, b) / 2),
    "Square": lambda a, b: [a * a - b * b, 2 * a * b],
    "Reciprocal": lambda a, b: _divide(1.0, 0.0, a, b),
    "Pow": _power,
    **dict.fromkeys(("RealDiv", "Div"), _divide),
}


def is_signal_operator(node: Node) -> bool:
    is_complex = not _PART_TYPES.keys().isdisjoint([*node.input_types, *node.output_types])
    return node.op in signals.SOUND or (is_complex and node.op not in RELAYS)


def apply(walk: WalkContext, node: Node, inputs: Sequence[Value]) -> list[Value]:
    """Raises Misfit or Inexpressible."""
    e = walk.emitter
    if all(value.constant is not None for value in inputs):
        return e.apply(node, inputs)
    if node.op in signals.SOUND:
        if walk.graph[root(walk.graph, node.inputs[0]).node].op == "DecodeWav":
            raise Inexpressible("It follows the reading of a sound file, and stays with that in TensorFlow.")
        return signals.SOUND[node.op](e, node, *inputs)
    results = [kernels.described(tensor) for tensor in e.kernels.operation(node, inputs).outputs]
    return [
        ComplexValue(result.dtype, parts[0].shape, parts=tuple(parts)) if result.dtype in _PART_TYPES else parts[0]
        for result, parts in zip(results, _parts_of_results(e, node, inputs, results[0]), strict=True)
    ]


def _parts(value: Value) -> Sequence[Value]:
    if value.dtype not in _PART_TYPES:
        return [value]
    if value.constant is not None:
        return [Value.of(value.constant.real.copy()), Value.of(value.constant.imag.copy())]
    if not isinstance(value, ComplexValue) or value.sealed:
        raise Inexpressible("It works on complex values that only TensorFlow can make.")
    return value.parts


def _parts_of_results(e: Emitter, node: Node, inputs: Sequence[Value], first: Value) -> list[Sequence[Value]]:
    parts = [_parts(value) for value in inputs]
    real_types = {
        name: schema.attribute(type=_PART_TYPES[it.type])
        for name, it in node.attributes.items()
        if it.type in _PART_TYPES
    }
    on_reals = replace(node, attributes={**node.attributes, **real_types})
    if signals.TRANSFORM.fullmatch(node.op):
        return [signals.transform(e, node, parts[0], inputs[1] if len(inputs) > 1 else None)]
    if node.op in LINEAR:
        return list(zip(*(e.apply(on_reals, [it[side] for it in parts]) for side in (0, -1)), strict=True))
    if node.op in PRODUCTS and len(inputs) == 2 and not (node.get("adj_x") or node.get("adj_y")):
        terms = [e.apply(on_reals, [left, right])[0] for left in parts[0] for right in parts[1]]
        return [e.call(lambda ac, ad, bc, bd: [ac - bd, ad + bc], *terms)]
    if node.op == "Cast":
        kind = tf.as_dtype(_PART_TYPES.get(first.dtype, first.dtype))
        cast = e.call(lambda *given: [tf.cast(part, kind) for part in given], *parts[0])
        return [cast if len(cast) == 2 else [*cast, *e.call(tf.zeros_like, *cast)]]
    if node.op in FORMULAS:
        return [e.call(FORMULAS[node.op], *(part for both in parts for part in both))]
    raise Inexpressible("It works on complex values in a way that neither ONNX nor TensorRT has.")
