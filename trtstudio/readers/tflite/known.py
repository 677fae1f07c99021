"""Works out the tensors that follow from constants and sizes alone: shapes, axes, counters and weights."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import helper

from trtstudio.ir.evaluate import evaluate, is_computable
from trtstudio.readers.keras.tensors.nodes import Dim, PendingNode, Span, ancestors, sizes_of
from trtstudio.readers.keras.tensors.shaping import cut, reshape
from trtstudio.readers.keras.tensors.tensor import Tensor, lift
from trtstudio.runtime.spec import Array

_LARGEST_GROWTH = 1 << 22  # elements


class KnownValues:
    """A node has one value, or three: with the inputs at their least, usual and most."""

    def __init__(self) -> None:
        self._values: dict[PendingNode, Sequence[Array] | None] = {}

    def sizes(self, shape: Sequence[Dim]) -> Tensor:
        vector = lift(list(shape))
        if not vector.is_constant:
            self._values[vector.value.node] = list(np.array([sizes_of(dim) for dim in shape], np.int64).T)
        return vector

    def array(self, x: Tensor) -> Array | None:
        """None where it changes with the inputs or their sizes."""
        values = self._of(x)
        return values[0] if values and all(np.array_equal(values[0], other) for other in values[1:]) else None

    def numbers(self, x: Tensor) -> list[Dim] | None:
        """The elements of a tensor of whole numbers, of which some may be free sizes."""
        if not (values := self._of(x)):
            return None
        flat = reshape(x.to("int64"), [-1])
        return [
            sizes[0] if len(set(sizes)) == 1 else Span(sizes, cut(flat, {0: slice(place, place + 1)}).value)
            for place, sizes in enumerate(zip(*(it.astype(np.int64).ravel().tolist() for it in values), strict=True))
        ]

    def _of(self, x: Tensor) -> Sequence[Array] | None:
        value = x.laid()
        for node in ancestors([value], lambda node: node not in self._values):
            self._values[node] = self._computed(node)
        return self._values[value.node]

    def _computed(self, node: PendingNode) -> Sequence[Array] | None:
        if node.op == "Constant":
            return [node.attributes["value"]]
        given = [self._values[value.node] if value else [None] for value in node.inputs]
        operands = [values for values in given if values]
        if node.op == "Input" or node.outputs > 1 or "body" in node.attributes or len(operands) < len(given):
            return None
        written, results = helper.make_node(node.op, [], ["result"], **node.attributes), []
        for point in range(max(map(len, operands))):
            inputs = [values[point % len(values)] for values in operands]
            grows = node.op in ("Expand", "Tile") and np.prod(inputs[1], dtype=np.float64) > _LARGEST_GROWTH  # type: ignore[arg-type]
            if grows or not is_computable(written) or not (result := evaluate(written, inputs)):
                return None
            results.append(result[0])
        return results
