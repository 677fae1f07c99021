"""Moves, selects and joins a tensor's elements, in whichever layout it has."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trtstudio.core import limits
from trtstudio.core.graph import shape_text
from trtstudio.readers.keras.failures import DoesNotFit
from trtstudio.readers.keras.tensors.dims import Dim, Span, fit_together, integers, joined, product, sizes_of, vary
from trtstudio.readers.keras.tensors.nodes import apply, literal
from trtstudio.readers.keras.tensors.tensor import (
    Tensor,
    broadcast_shape,
    common_dtype,
    common_order,
    lift,
    shape_value,
    with_rank,
)

_END = 2**31 - 1  # past the end of any axis


def transpose(x: Tensor, permutation: Sequence[int]) -> Tensor:
    """This only renames the axes."""
    axes = [x.axis(axis) for axis in permutation]
    if sorted(axes) != list(range(x.rank)):
        raise DoesNotFit(f"it reorders {len(axes)} axes, but its input is {shape_text(x.shape)}")
    return Tensor(x.value, tuple(x.shape[axis] for axis in axes), x.dtype, tuple(map(axes.index, x.order)))


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    axes = list(range(x.rank))
    axes.insert(x.axis(destination), axes.pop(x.axis(source)))
    return transpose(x, axes)


def reshape(x: Tensor, target: Sequence[Dim]) -> Tensor:
    total, known = product(x.shape), product(dim for dim in target if dim != -1)
    shape = tuple(_rest(total, known) if dim == -1 else dim for dim in target)
    if not fit_together(product(shape), total) or list(target).count(-1) > 1:
        raise DoesNotFit(f"it cannot reshape {shape_text(x.shape)} to {shape_text(tuple(target))}")
    if shape == x.shape:
        return x.masked(None)
    order = _order_after_reshape(x, shape)
    value, order = (x.value, order) if order is not None else (x.laid(), tuple(range(len(shape))))
    if x.is_constant:
        value = apply("Constant", value=value.node.attributes["value"].reshape([shape[axis] for axis in order]))
    else:
        free = sum(isinstance(dim, Span) for dim in shape)
        sizes = integers([target[axis] for axis in order]) if free > 1 else shape_value([shape[a] for a in order])
        value = apply("Reshape", value, sizes)
    return Tensor(value, shape, x.dtype, order)


def _rest(total: Dim, known: Dim) -> Dim:
    """In between, a count of channels may change where the layers that follow would not run."""
    rest = vary(operator.floordiv, total, known)
    return sizes_of(rest)[0] if len(set(sizes_of(rest))) == 1 else rest


def _order_after_reshape(x: Tensor, shape: tuple[Dim, ...]) -> tuple[int, ...] | None:
    """The layout in which the result needs nothing moved. There is one if the axes that merge lie together."""
    lying = [axis for axis in x.order if x.shape[axis] != 1]
    waiting, groups = sorted(lying), []
    old: list[int] = []
    new: list[int] = []
    for axis in range(len(shape)):
        new.append(axis)
        size = product(shape[index] for index in new)
        while waiting and sizes_of(product(x.shape[index] for index in old))[-1] < sizes_of(size)[-1]:
            old.append(waiting.pop(0))
        if old and fit_together(product(x.shape[index] for index in old), size):
            start = lying.index(old[0])
            if lying[start : start + len(old)] != old:
                return None
            groups.append((start, new))
            old, new = [], []
    return (*(axis for _, axes in sorted(groups) for axis in axes), *new)


def expand_dims(x: Tensor, axis: int | Sequence[int]) -> Tensor:
    axes = [axis] if isinstance(axis, int) else axis
    shape = list(x.shape)
    for place in with_rank(x, x.rank + len(axes)).axes(axes):
        shape.insert(place, 1)
    return reshape(x, shape)


def squeeze(x: Tensor, axis: int | Sequence[int] | None = None) -> Tensor:
    dropped = [index for index in x.axes(axis) if axis is not None or x.shape[index] == 1]
    return reshape(x, [dim for index, dim in enumerate(x.shape) if index not in dropped])


def along(vector: Any, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Shape the weights of some axes of `x` so that they broadcast over it."""
    return reshape(lift(vector), [dim if axis in axes else 1 for axis, dim in enumerate(x.shape)])


def concatenate(items: Sequence[Any], axis: int) -> Tensor:
    parts = [lift(item) for item in items]
    axis = parts[0].axis(axis)
    others = [(*x.shape[:axis], *x.shape[axis + 1 :]) for x in parts]
    if len({x.rank for x in parts}) > 1 or not all(map(fit_together, *others)):
        raise DoesNotFit(f"it joins tensors of {' and '.join(shape_text(x.shape) for x in parts)}")
    order, dtype = common_order(parts), common_dtype(parts)
    shape = list(map(joined, zip(*others, strict=True)))
    shape.insert(axis, sum(x.shape[axis] for x in parts))
    value = apply("Concat", *(x.to(dtype).laid(order) for x in parts), axis=order.index(axis))
    return Tensor(value, tuple(shape), dtype, order)


def stack(items: Sequence[Any], axis: int) -> Tensor:
    return concatenate([expand_dims(lift(item), axis) for item in items], axis)


def cut(x: Tensor, slices: dict[int, slice]) -> Tensor:
    """Python's slices, by axis."""
    shape, rows = list(x.shape), []
    for axis, part in slices.items():
        if part != slice(None):
            axis, step = x.axis(axis), part.step or 1
            shape[axis] = vary(_slice_length, x.shape[axis], part.start, part.stop, step)
            first, last = (0, _END) if step > 0 else (-1, -_END)
            bounds = (first if part.start is None else part.start, last if part.stop is None else part.stop)
            rows.append((*bounds, x.places[axis], step))
    if not rows:
        return x.masked(None)
    return Tensor(apply("Slice", x.value, *map(integers, zip(*rows, strict=True))), tuple(shape), x.dtype, x.order)


def _slice_length(size: int, start: int | None, stop: int | None, step: int) -> int:
    return len(range(size)[start:stop:step])


def flip(x: Tensor, axis: int | Sequence[int] | None) -> Tensor:
    return cut(x, dict.fromkeys(x.axes(axis), slice(None, None, -1)))


def subscript(x: Tensor, key: Any) -> Tensor:
    """`x[key]`, with numbers, slices, None and an ellipsis."""
    items = list(key) if isinstance(key, list | tuple) else [key]
    if not any(item is ... for item in items):
        items.append(...)
    gap = next(place for place, item in enumerate(items) if item is ...)
    items[gap : gap + 1] = [slice(None)] * (x.rank - sum(item is not None for item in items) + 1)
    chosen = [item for item in items if item is not None]
    slices = {axis: item if isinstance(item, slice) else _only(x, axis, item) for axis, item in enumerate(chosen)}
    part = cut(x, slices)
    dims = iter(part.shape)
    sizes = [1 if item is None else next(dims) for item in items]
    return reshape(part, [size for size, item in zip(sizes, items, strict=True) if not isinstance(item, int | Span)])


def _only(x: Tensor, axis: int, index: Dim) -> slice:
    if not isinstance(index, int | Span):
        raise TypeError("an index is neither a number nor a slice")
    return slice(index, None if index == -1 else index + 1)


def split(x: Tensor, sections: int | Sequence[Dim], axis: int) -> list[Tensor]:
    """Into so many equal parts, or into parts of these sizes, of which one may be -1."""
    length = x.shape[x.axis(axis)]
    if isinstance(sections, int):
        if sections > min(*sizes_of(length), limits.NODES):
            raise DoesNotFit(f"it splits {length} values into {sections} parts")
        sections = [length // sections] * sections
    sizes = [length - sum(sections) - 1 if size == -1 else size for size in sections]
    if not fit_together(sum(sizes), length):
        raise DoesNotFit(f"its parts do not add up to the {length} values that it splits")
    return [cut(x, {axis: slice(*ends)}) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def pad(x: Tensor, amounts: Mapping[int, Sequence[Any]], mode: str = "constant", fill: float = 0) -> Tensor:
    """`amounts` gives, by axis, how much goes before and after."""
    pairs = [amounts.get(axis, (0, 0)) for axis in range(x.rank)]
    if mode == "symmetric":
        if any(isinstance(amount, Span) for pair in pairs for amount in pair):
            raise DoesNotFit("it mirrors its edges, which needs one fixed size, not a range")
        return functools.reduce(lambda y, axis: _mirror(y, axis, *pairs[axis]), range(x.rank), x)
    sides = [(amount, dim) for pair, dim in zip(pairs, x.shape, strict=True) for amount in pair]
    if mode == "reflect" and any(any(map(operator.ge, sizes_of(amount), sizes_of(dim))) for amount, dim in sides):
        raise DoesNotFit("it mirrors more than its input holds")
    if mode not in ("constant", "reflect", "edge") or any(min(sizes_of(amount)) < 0 for amount, _ in sides):
        raise ValueError(f"padding of {pairs} in the mode {mode}")
    shape = tuple(dim + before + after for dim, (before, after) in zip(x.shape, pairs, strict=True))
    pads = integers([pairs[axis][side] for side in (0, 1) for axis in x.order])
    value = apply("Pad", x.value, pads, *([literal(fill, x.dtype)] if fill else []), mode=mode)
    return Tensor(value, shape, x.dtype, x.order) if shape != x.shape else x.masked(None)


def _mirror(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    head = [cut(x, {axis: slice(before - 1, None, -1)})] if before else []
    tail = [cut(x, {axis: slice(None, -after - 1, -1)})] if after else []
    return concatenate([*head, x, *tail], axis) if head or tail else x


def broadcast(item: Any, target: Sequence[Dim]) -> Tensor:
    x = with_rank(lift(item), len(target))
    shape = broadcast_shape([x.shape, target])
    if shape == x.shape:
        return x
    sizes = [target[axis] if x.shape[axis] == 1 else 1 for axis in x.order]
    return Tensor(apply("Expand", x.value, integers(sizes)), shape, x.dtype, x.order)


def tile(x: Tensor, repeats: Sequence[Dim]) -> Tensor:
    x = with_rank(x, len(repeats))
    counts = [1] * (x.rank - len(repeats)) + list(repeats)
    shape = tuple(dim * count for dim, count in zip(x.shape, counts, strict=True))
    return Tensor(apply("Tile", x.value, integers([counts[axis] for axis in x.order])), shape, x.dtype, x.order)


def repeat(x: Tensor, count: Dim, axis: int) -> Tensor:
    """Each element `count` times in a row."""
    axis = x.axis(axis)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    copies = broadcast(expand_dims(x, axis + 1), [*before, x.shape[axis], count, *after])
    return reshape(copies, [*before, x.shape[axis] * count, *after])


def gather(x: Tensor, indices: Any, axis: int) -> Tensor:
    index, axis = lift(indices), x.axis(axis)
    index = index if index.dtype.startswith("int") else index.to("int32")
    shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
    if index.is_constant and np.max(index.value.node.attributes["value"]) >= min(sizes_of(x.shape[axis])):
        raise DoesNotFit("it picks elements past the end of its input")
    if index.rank == 1:
        return Tensor(apply("Gather", x.value, index.value, axis=x.places[axis]), shape, x.dtype, x.order)
    return Tensor(apply("Gather", x.laid(), index.laid(), axis=axis), shape, x.dtype)


def count_to(stop: Dim) -> Tensor:
    """0, 1, ... up to `stop`."""
    limit = lift(stop).to("int32").value
    return Tensor(apply("Range", literal(0, np.int32), limit, literal(1, np.int32)), (stop,), "int32")
