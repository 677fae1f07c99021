"""Asks TensorFlow about one node at a time: the shapes of its results, or their values."""

from __future__ import annotations

import functools
import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute

from trtstudio.readers.tensorflow import schema
from trtstudio.readers.tensorflow.convert.values import UNKNOWN, Misfit, Value
from trtstudio.readers.tensorflow.graph import Node
from trtstudio.runtime.spec import Array

# What TensorFlow says when a picture is too small for a window, or too large for the pooling that should end it.
_GROWTH_SIGNS = {"Negative dimension": 2.0, "Can not squeeze": 0.5}


def is_setting(value: Value) -> bool:
    """Whether a value is a constant small enough to be an axis, a size or a threshold rather than a weight."""
    return (
        value.constant is not None
        and value.is_plain
        and value.constant.size <= (8 if value.dtype in schema.FLOATS else 64)
    )


def fingerprint(value: Value) -> Hashable:
    content = value.constant if is_setting(value) else value.partial
    return value.dtype, value.shape, None if content is None else repr(content.tolist())


def _settings(node: Node) -> tuple[tuple[str, bytes], ...]:
    names = (attribute.name for attribute in schema.operators()[node.op].attr)
    return tuple((name, node.attributes[name].SerializeToString()) for name in names if name in node.attributes)


def first_line(error: Exception) -> str:
    """The cause, without the stack and the node's definition that TensorFlow wraps it in."""
    text = re.split(r"\nNode: '.*'\n", str(getattr(error, "message", error)))[-1]
    text = re.sub(r"\{\{function_node \S*\}\} ", "", text)
    return text.strip().split("\n")[0].split(" for '{{node")[0][:300]


class Kernels:
    """Nodes with the same operator, attributes and kinds of input share one operation in a scratch graph."""

    def __init__(self) -> None:
        self._graph = tf.Graph()
        self._operations: dict[Hashable, Any] = {}
        self._stand_ins: dict[Hashable, Any] = {}
        self._results: dict[Hashable, list[Value]] = {}
        self._constants: dict[str, tuple[Node, Value]] = {}

    def constant(self, node: Node) -> Value:
        if self._constants.get(node.name, (None,))[0] is not node:
            tensor = node.attributes["value"].tensor
            try:
                array = tf.make_ndarray(tensor)
            except (ValueError, TypeError) as error:
                raise Misfit(f"The constant does not hold the numbers that its shape calls for. {error}") from error
            self._constants[node.name] = node, Value(tensor.dtype, array.shape, constant=array)
        return self._constants[node.name][1]

    def operation(self, node: Node, inputs: Sequence[Value]) -> Any:
        """The node as a tf.Operation, whose outputs have their types and shapes. Raises Misfit."""
        key = node.op, _settings(node), *map(fingerprint, inputs)
        if key not in self._operations:
            attributes = {name: tf.compat.v1.AttrValue.FromString(content) for name, content in _settings(node)}
            with self._graph.as_default():
                tensors = [self._stand_in(value) for value in inputs]
                try:
                    self._operations[key] = self._graph.create_op(node.op, tensors, attrs=attributes)
                except (ValueError, TypeError, tf.errors.OpError) as error:
                    words = first_line(error)
                    growth = next((growth for sign, growth in _GROWTH_SIGNS.items() if sign in words), None)
                    raise Misfit(words, growth) from error
        return self._operations[key]

    def _stand_in(self, value: Value) -> Any:
        key = fingerprint(value)
        if key not in self._stand_ins:
            self._stand_ins[key] = stand_in(value)
        return self._stand_ins[key]

    def fold(self, node: Node, inputs: Sequence[Value]) -> list[Value]:
        """Run the node on constants. Equal calls give the same objects, so that a weight is stored once."""
        key = node.op, _settings(node), *(fingerprint(value) if is_setting(value) else value for value in inputs)
        if key not in self._results:
            operation = self.operation(node, [Value(value.dtype, None) for value in inputs])
            known = [value.known for value in inputs]
            is_wide = node.op == "Dequantize" and node.get("mode") == "SCALED" and inputs[0].dtype == tf.qint32
            arrays = [_unpacked_biases(node, *known)] if is_wide else run(operation, known)
            self._results[key] = [
                Value(output.dtype.as_datatype_enum, array.shape, constant=array)
                for output, array in zip(operation.outputs, arrays, strict=True)
            ]
        return self._results[key]


def _unpacked_biases(node: Node, packed: Array, low: Array, high: Array) -> Array:
    """With oneDNN on, TensorFlow finds no kernel for 32-bit numbers that are scaled around zero."""
    step, axis = np.maximum(-low, high) / 2.0**31, node.get("axis")
    step = step.reshape(-1, *[1] * (packed.ndim - 1 - axis)) if axis >= 0 else step
    return np.asarray(packed.view(np.int32) * step, np.float32)


def stand_in(value: Value) -> Any:
    """A tensor of the current graph, from which TensorFlow can tell all that we know of `value`."""
    dtype = tf.as_dtype(value.dtype)
    if is_setting(value):
        return tf.constant(value.constant, dtype)
    if value.partial is not None and value.partial.ndim == 1:
        sizes = [
            tf.compat.v1.placeholder(dtype, ()) if size == UNKNOWN else tf.constant(size, dtype)
            for size in value.partial
        ]
        return tf.raw_ops.Pack(values=sizes)
    return tf.compat.v1.placeholder(dtype, value.shape)


def run(operation: Any, arrays: Sequence[Array]) -> list[Array]:
    """Execute an operation at once, with no session. Raises tf.errors.OpError."""
    tensors = [tf.constant(array, given.dtype) for array, given in zip(arrays, operation.inputs, strict=True)]
    results = execute.execute(
        operation.type, len(operation.outputs), tensors, _attributes(operation), context.context()
    )
    return [np.asarray(result.numpy(), object if result.dtype == tf.string else None) for result in results]


@functools.lru_cache(maxsize=4096)
def _attributes(operation: Any) -> tuple[object, ...]:
    return tuple(part for name in operation.node_def.attr for part in (name, operation.get_attr(name)))


def described(tensor: Any, name: str = "") -> Value:
    shape = tuple(tensor.shape.as_list()) if tensor.shape.rank is not None else None
    return Value(tensor.dtype.base_dtype.as_datatype_enum, shape, name)
