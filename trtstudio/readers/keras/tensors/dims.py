"""Sizes that are known only when the graph runs, and arithmetic on them."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from trtstudio.readers.between import OFFSETS, sizes_between
from trtstudio.readers.keras.tensors.nodes import PendingValue, apply, literal
from trtstudio.runtime.spec import Size, SizeRange


def _arithmetic(op: str, function: Callable[[int, int], int], swap: bool = False) -> Callable[[Span, Any], Dim]:
    def method(self: Span, other: Any) -> Dim:
        if not isinstance(other, int | Span):
            return NotImplemented  # type: ignore[no-any-return]
        if (op, other) in (("Mul", 1), ("Add", 0)):
            return self
        left, right = (other, self) if swap else (self, other)
        if not isinstance(result := vary(function, left, right), Span):
            return result
        first, second = integers([left]), integers([right])
        if op == "Div" and any(size and size < 0 for size in (*points_of(left), *points_of(right))):
            first = apply("Sub", first, apply("Mod", first, second))  # Div alone rounds towards 0
        return Span(result.sizes, apply(op, first, second), result.between)

    return method


@dataclass(frozen=True, eq=False)
class Span:
    """A free size, as it is when the inputs are at their least, usual and most. `value` holds it at run time.

    `between` has it at other sizes of the inputs, with None where it is unknown or the model does not run.
    """

    sizes: tuple[int, ...]
    value: PendingValue | None = None
    between: tuple[int | None, ...] = (None,) * len(OFFSETS)

    __add__ = __radd__ = _arithmetic("Add", operator.add)
    __mul__ = __rmul__ = _arithmetic("Mul", operator.mul)
    __sub__ = _arithmetic("Sub", operator.sub)
    __rsub__ = _arithmetic("Sub", operator.sub, swap=True)
    __floordiv__ = _arithmetic("Div", operator.floordiv)
    __rfloordiv__ = _arithmetic("Div", operator.floordiv, swap=True)
    __mod__ = _arithmetic("Mod", operator.mod)
    __rmod__ = _arithmetic("Mod", operator.mod, swap=True)

    def __neg__(self) -> Dim:
        return 0 - self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Span) and all(
            None in pair or pair[0] == pair[1] for pair in zip(points_of(self), points_of(other), strict=True)
        )

    def __hash__(self) -> int:
        return hash(self.sizes)

    def __repr__(self) -> str:
        return ":".join(map(str, self.sizes))


Dim: TypeAlias = int | Span


def sizes_of(dim: Dim) -> tuple[int, ...]:
    return dim.sizes if isinstance(dim, Span) else (dim,) * 3


def points_of(dim: Dim) -> tuple[int | None, ...]:
    """Its three sizes, and then those in between."""
    return (*dim.sizes, *dim.between) if isinstance(dim, Span) else (dim,) * (3 + len(OFFSETS))


def from_points(points: Sequence[Any], value: PendingValue | None = None) -> Dim:
    """It is free only if it changes with the inputs' sizes."""
    return points[0] if len(set(points) - {None}) == 1 else Span(tuple(points[:3]), value, tuple(points[3:]))


def vary(function: Callable[..., int], *dims: Any) -> Dim:
    """A size worked out from others."""

    def in_between(*sizes: Any) -> int | None:
        if not any(size is None and isinstance(dim, Span) for size, dim in zip(sizes, dims, strict=True)):
            with contextlib.suppress(ZeroDivisionError):
                return function(*sizes)
        return None

    columns = list(zip(*map(points_of, dims), strict=True))
    return from_points([*(function(*it) for it in columns[:3]), *(in_between(*it) for it in columns[3:])])


def fit_together(*dims: Dim) -> bool:
    """Whether they are equal at the three sizes. A model need not run at every size in between."""
    return len(set(map(sizes_of, dims))) == 1


def joined(dims: Sequence[Dim]) -> Dim:
    """The one size that these have wherever the model runs. They must fit together."""
    columns = zip(*map(points_of, dims), strict=True)
    points = [column[0] if len(set(column)) == 1 else None for column in columns]
    return from_points(points, dims[0].value if isinstance(dims[0], Span) else None)


def from_size(size: Size, axis: int = 0) -> Dim:
    return (
        Span((size.min, size.opt, size.max), None, sizes_between(size, axis)) if isinstance(size, SizeRange) else size
    )


def product(dims: Iterable[Dim]) -> Dim:
    return functools.reduce(operator.mul, dims, 1)


def to_size(dim: Dim) -> Size | None:
    if isinstance(dim, int):
        return dim
    least, usual, most = dim.sizes
    is_range = least <= usual <= most and all(size is None or least <= size <= most for size in dim.between)
    return SizeRange(least, usual, most) if is_range else None


def integers(dims: Sequence[Dim]) -> PendingValue:
    """An int64 vector, put together at run time if any size is free."""
    if not any(isinstance(dim, Span) for dim in dims):
        return literal(dims, np.int64)
    parts = [dim.value if isinstance(dim, Span) else literal([dim], np.int64) for dim in dims]
    return parts[0] if len(parts) == 1 and parts[0] else apply("Concat", *parts, axis=0)
