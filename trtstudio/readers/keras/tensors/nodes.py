"""ONNX nodes that are not yet in a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from trtstudio.core.graph import post_order
from trtstudio.readers.keras.failures import Unreadable

COMPLEX = "Complex"
_MOVES = {"Expand", "Gather", "Reshape", "Slice", "Tile", "Transpose", "Unsqueeze"}


@dataclass(eq=False, repr=False)
class PendingNode:
    """Besides ONNX's operators, `op` may be "Input"; "Constant", with its array as the attribute `value`; "Graph", with
    a serialised `graph` that takes its inputs under `names`; or COMPLEX, which pairs a real and an imaginary part.
    """

    op: str
    inputs: tuple[PendingValue | None, ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1
    source: str | None = None
    transposed: dict[tuple[int, tuple[int, ...]], PendingValue] = field(default_factory=dict)  # by output and axes
    # Of a batch normalisation that reads it: the output, and then that layer's node, axis, mean and variance.
    statistics: tuple[int, str, int, Any, Any] | None = None

    def needs(self) -> Iterator[PendingNode]:
        yield from (value.node for value in self.inputs if value)
        if body := self.attributes.get("body"):
            yield from (value.node for value in body.outputs)


class PendingValue(NamedTuple):
    node: PendingNode
    output: int = 0


class Body(NamedTuple):
    """One step of a Scan, as its attribute `body`. Its values are all float32."""

    inputs: Sequence[PendingValue]
    outputs: Sequence[PendingValue]


def apply(op: str, *inputs: PendingValue | None, **attributes: Any) -> PendingValue:
    if any(value and value.node.op == COMPLEX for value in inputs):
        return _on_parts(op, inputs, attributes)
    return PendingValue(PendingNode(op, inputs, attributes))


def _on_parts(op: str, inputs: Sequence[PendingValue | None], attributes: dict[str, Any]) -> PendingValue:
    """What standard layers do with complex values: they move, add or multiply them."""
    pairs = [value.node.inputs if value and value.node.op == COMPLEX else (value,) for value in inputs]
    if op == "Shape":
        return apply(op, pairs[0][0], **attributes)
    all_complex = all(len(pair) == 2 for pair in pairs)
    if op == "Mul" and all_complex:
        ac, ad, bc, bd = (apply("Mul", left, right) for left in pairs[0] for right in pairs[1])
        return apply(COMPLEX, apply("Sub", ac, bd), apply("Add", ad, bc))
    if op in _MOVES or (op in ("Add", "Sub", "Concat") and all_complex):
        return apply(COMPLEX, *(apply(op, *(pair[side] for pair in pairs), **attributes) for side in (0, -1)))
    raise Unreadable("It is given complex numbers, and works only on real ones.")


def literal(array: Any, dtype: Any = np.float32) -> PendingValue:
    return apply("Constant", value=np.asarray(array, dtype))


def ancestors(
    values: Iterable[PendingValue], wanted: Callable[[PendingNode], bool] = lambda _: True
) -> list[PendingNode]:
    """The wanted nodes that `values` need, each after its own needs. The search stops at any other."""
    starts = filter(wanted, (value.node for value in values))
    return list(post_order(starts, lambda node: filter(wanted, node.needs())))
