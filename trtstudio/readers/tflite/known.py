"""Works out the tensors that follow from constants and sizes alone: shapes, axes, counters and weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from trtstudio.ir.evaluate import evaluate, is_computable
from trtstudio.readers.keras.tensors.dims import Dim, from_points, points_of
from trtstudio.readers.keras.tensors.nodes import PendingNode, ancestors
from trtstudio.readers.keras.tensors.shaping import cut, reshape
from trtstudio.readers.keras.tensors.tensor import Tensor, lift
from trtstudio.runtime.spec import Array

_LARGEST_GROWTH = 1 << 22  # elements


class KnownValues:
    """A node has one value, or one at each of a Span's points, where None is unknown."""

    def __init__(self) -> None:
        self._values: dict[PendingNode, Sequence[Any] | None] = {}

    def sizes(self, shape: Sequence[Dim]) -> Tensor:
        vector = lift(list(shape))
        if not vector.is_constant:
            self._values[vector.value.node] = [
                None if None in point else np.array(point, np.int64)
                for point in zip(*map(points_of, shape), strict=True)
            ]
        return vector

    def array(self, x: Tensor) -> Array | None:
        """None where it changes with the inputs or their sizes."""
        values = self._of(x)
        is_one = values and all(other is None or np.array_equal(values[0], other) for other in values[1:])
        return values[0] if values and is_one else None

    def numbers(self, x: Tensor) -> list[Dim] | None:
        """The elements of a tensor of whole numbers, of which some may be free sizes."""
        if not (values := self._of(x)):
            return None
        flat, count = reshape(x.to("int64"), [-1]), values[0].size
        rows = [[None] * count if it is None else it.astype(np.int64).ravel().tolist() for it in values]
        return [
            points[0]
            if len(set(points) - {None}) == 1
            else from_points(points, cut(flat, {0: slice(at, at + 1)}).value)
            for at, points in enumerate(zip(*rows, strict=True))
        ]

    def _of(self, x: Tensor) -> Sequence[Any] | None:
        value = x.laid()
        for node in ancestors([value], lambda node: node not in self._values):
            self._values[node] = self._computed(node)
        return self._values[value.node]

    def _computed(self, node: PendingNode) -> Sequence[Any] | None:
        if node.op == "Constant":
            return [node.attributes["value"]]
        given = [self._values[value.node] if value else [None] for value in node.inputs]
        operands = [values for values in given if values]
        if node.op == "Input" or node.outputs > 1 or "body" in node.attributes or len(operands) < len(given):
            return None
        written, results = helper.make_node(node.op, [], ["result"], **node.attributes), list[Any]()
        for point in range(max(map(len, operands))):
            inputs: list[Any] = [values[point % len(values)] for values in operands]
            if any(it is None and value for it, value in zip(inputs, node.inputs, strict=True)):
                results.append(None)
                continue
            grows = node.op in ("Expand", "Tile") and np.prod(inputs[1], dtype=np.float64) > _LARGEST_GROWTH
            result = None if grows or not is_computable(written) else evaluate(written, inputs)
            if not result and point < 3:
                return None
            results.append(result[0] if result else None)
        return results
