"""Shapes, and moving, selecting and joining elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trtstudio.readers.keras.context import Context
from trtstudio.readers.keras.failures import DoesNotFit, Unreadable
from trtstudio.readers.keras.operations.static_values import (
    as_tensor,
    dtype_of,
    from_numpy,
    is_plain,
    size,
    sizes,
    whole,
)
from trtstudio.readers.keras.operations.table import enter, operation
from trtstudio.readers.keras.tensors import shaping
from trtstudio.readers.keras.tensors.dims import Span, product
from trtstudio.readers.keras.tensors.nodes import apply
from trtstudio.readers.keras.tensors.reductions import one_hot
from trtstudio.readers.keras.tensors.shaping import broadcast, cut, expand_dims, move_axis, reshape, transpose
from trtstudio.readers.keras.tensors.tensor import Tensor, lift, where

_GROUP = "Shapes and elements"
_LONGEST_RANGE = 1 << 20


def _index(item: Any) -> Any:
    if isinstance(item, slice):
        return slice(*(None if bound is None else size(bound) for bound in (item.start, item.stop, item.step)))
    return item if item is None or item is ... else size(item)


@operation(_GROUP, "getitem")
def _getitem(value: Any, key: Any, var: Any = None) -> Any:
    items = list(key) if isinstance(key, list | tuple) else [key]
    picks = [place for place, item in enumerate(items) if isinstance(item, list | tuple | np.ndarray | Tensor)]
    if isinstance(value, list | tuple) and len(items) == 1:
        return value[_index(items[0])]
    if not picks and isinstance(value, np.ndarray):
        return from_numpy(value[tuple(map(_index, items))])
    x = as_tensor(value)
    if not picks:
        return shaping.subscript(x, [_index(item) for item in items])
    place, indices = picks[0], as_tensor(items[picks[0]])
    if len(picks) > 1 or indices.dtype == "bool" or any(item is None or isinstance(item, int) for item in items):
        raise Unreadable("It picks elements by a mask, or by several lists at once.")
    rest = shaping.subscript(x, [_index(item) for item in (*items[:place], slice(None), *items[place + 1 :])])
    return shaping.gather(rest, indices, place - len(items) if any(item is ... for item in items[:place]) else place)


@operation(_GROUP, "strided_slice")
def _strided_slice(
    value: Any,
    begin: Any,
    end: Any,
    strides: Any = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Any:
    key: list[Any] = []
    steps = [1] * len(begin) if strides is None else sizes(strides)
    for place, (start, stop, step) in enumerate(zip(sizes(begin), sizes(end), steps, strict=True)):
        bit = 1 << place
        part = slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step)
        key.append(
            ... if ellipsis_mask & bit else None if new_axis_mask & bit else start if shrink_axis_mask & bit else part
        )
    return _getitem(value, key)


def _slice_numbers(x: Any, begin: Any, size: Any) -> Any:
    return np.asarray(x)[tuple(slice(at, None if n == -1 else at + n) for at, n in zip(begin, size, strict=True))]


@operation(_GROUP, "slice", _slice_numbers)
def _slice(x: Tensor, begin: Any, size: Any) -> Tensor:
    bounds = enumerate(zip(sizes(begin), sizes(size), strict=True))
    return cut(x, {axis: slice(start, None if length == -1 else start + length) for axis, (start, length) in bounds})


def _split_numbers(x: Any, sections: Any, axis: Any) -> list[Any]:
    if isinstance(sections, int):
        return np.split(np.asarray(x), sections, axis)
    rest = np.shape(x)[axis] - sum(sections) - 1
    return np.split(np.asarray(x), np.cumsum([rest if it == -1 else it for it in sections])[:-1], axis)


@operation(_GROUP, "split", _split_numbers)
def _split(x: Tensor, sections: Any, axis: Any = 0) -> list[Tensor]:
    return shaping.split(x, sections if isinstance(sections, int) else sizes(sections), whole(axis))


@operation(_GROUP, "ops.split")
def _split_at(x: Tensor, sections: Any, axis: int = 0) -> list[Tensor]:
    if isinstance(sections, int):
        return shaping.split(x, sections, axis)
    return [cut(x, {axis: slice(*bounds)}) for bounds in zip([0, *sections], [*sections, None], strict=True)]


@operation(_GROUP, "unstack raw.Unpack")
def _unstack(value: Any, num: Any = None, axis: int = 0) -> list[Any]:
    if is_plain(value) and np.ndim(value) == 1:
        return [from_numpy(item) for item in value]
    x = as_tensor(value)
    return [shaping.squeeze(part, axis) for part in shaping.split(x, x.fixed(axis), axis)]


@operation(_GROUP, "pad pad_v2")
def _pad(x: Tensor, paddings: Any, mode: str = "constant", constant_values: Any = 0) -> Tensor:
    pairs = np.broadcast_to(paddings, (x.rank, 2)).tolist()
    return shaping.pad(x, dict(enumerate(pairs)), mode.lower(), whole(constant_values) or 0)


@operation(_GROUP, "roll")
def _roll(x: Tensor, shift: Any, axis: Any = None) -> Tensor:
    if axis is None:
        return reshape(_roll(reshape(x, [-1]), shift, 0), x.shape)
    for amount, along in zip(
        *(each.tolist() for each in np.broadcast_arrays(np.ravel(shift), np.ravel(axis))), strict=True
    ):
        if start := -amount % x.fixed(along):
            x = shaping.concatenate([cut(x, {along: slice(start, None)}), cut(x, {along: slice(start)})], along)
    return x


@operation(_GROUP, "repeat K.repeat_elements")
def _repeat(x: Tensor, repeats: Any, axis: Any = None) -> Tensor:
    (count,) = sizes(repeats)
    return shaping.repeat(reshape(x, [-1]) if axis is None else x, count, whole(axis) or 0)


@operation(_GROUP, "gather gather_v2 embedding_lookup", lambda x, indices, _, axis, __: np.take(x, indices, axis or 0))
def _gather(x: Tensor, indices: Any, validate_indices: Any = None, axis: Any = None, batch_dims: int = 0) -> Tensor:
    if batch_dims:
        raise Unreadable("It gathers with batch_dims, which is not supported.")
    return shaping.gather(x, indices, whole(axis) or 0)


@operation(_GROUP, "take_along_axis")
def _take_along_axis(x: Tensor, indices: Any, axis: int) -> Tensor:
    index = as_tensor(indices).to("int32")
    index = broadcast(index, [1 if place == x.axis(axis) else dim for place, dim in enumerate(x.shape)])
    return Tensor(apply("GatherElements", x.laid(), index.laid(), axis=x.axis(axis)), index.shape, x.dtype)


@operation(_GROUP, "one_hot")
def _one_hot(
    x: Tensor,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: Any = None,
    dtype: Any = None,
    *,
    context: Context,
) -> Tensor:
    context.hint(x, low=0, high=whole(depth) - 1, whole_numbers=True)
    y = move_axis(one_hot(x, whole(depth)), -1, -1 if axis is None else axis)
    if on_value is not None or off_value is not None:
        y = where(y > 0, 1.0 if on_value is None else on_value, 0.0 if off_value is None else off_value)
    return y if dtype is None else y.to(dtype_of(dtype))


@operation(_GROUP, "range arange builtins.range")
def _range(start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None, stop: Any = None, step: Any = None) -> Any:
    limit, delta = stop if limit is None else limit, step or delta
    start, limit = (0, start) if limit is None else (start, limit)
    if isinstance(limit, Span):
        values = shaping.count_to((limit - start + delta - 1) // delta) * delta + start
        return values if dtype is None else values.to(dtype_of(dtype))
    if not is_plain([start, limit]):
        raise Unreadable("It counts up to a number that the model itself computes.")
    if not (limit - start) / delta <= _LONGEST_RANGE:
        raise DoesNotFit(f"it counts past {_LONGEST_RANGE:,}", too_large=True)
    return np.arange(start, limit, delta) if dtype is None else np.arange(start, limit, delta).astype(dtype_of(dtype))


def _filled(shape: Sequence[Any], value: Any, dtype: Any) -> Tensor:
    return broadcast(lift(value) if dtype is None else lift(value).to(dtype_of(dtype)), sizes(shape))


def _triangle(x: Tensor, below: int | None, above: int | None) -> Tensor:
    ahead = shaping.count_to(x.shape[-1]) - expand_dims(shaping.count_to(x.shape[-2]), 1)
    x = x if below is None else where(ahead >= -below, x, lift(0).to(x.dtype))
    return x if above is None else where(ahead <= above, x, lift(0).to(x.dtype))


def _swap_axes(x: Tensor, axis1: int, axis2: int) -> Tensor:
    swapped = {x.axis(axis1): axis2, x.axis(axis2): axis1}
    return transpose(x, [swapped.get(axis, axis) for axis in range(x.rank)])


def _differences(x: Tensor, n: int = 1, axis: int = -1) -> Tensor:
    if n > 64:
        raise ValueError(f"differences of order {n}")
    for _ in range(n):
        x = cut(x, {axis: slice(1, None)}) - cut(x, {axis: slice(-1)})
    return x


def _concatenate(xs: Any, axis: Any = 0) -> Tensor:
    return shaping.concatenate([as_tensor(x) for x in ([xs] if isinstance(xs, Tensor) else xs)], whole(axis))


def _reshape_numbers(x: Any, shape: Any) -> Any:
    return np.reshape(x, whole(shape))


enter(
    _GROUP,
    {
        "shape": lambda x: from_numpy(np.array(x.shape, object)),
        "K.int_shape ops.shape": lambda x: list(x.shape),
        "rank ndim": lambda x: x.rank,
        "size": lambda x: product(x.shape),
        "K.dtype": lambda x: x.dtype,
        "builtins.len": lambda items: len(items),
        "builtins.list builtins.tuple": lambda items: [whole(item) for item in items],
        "builtins.slice": lambda *bounds: slice(*bounds),
        "reshape": (lambda x, shape: reshape(x, sizes(shape)), _reshape_numbers),
        "ravel K.flatten": lambda x: reshape(x, [-1]),
        "K.batch_flatten": lambda x: reshape(x, [x.shape[0], -1]),
        "expand_dims": (lambda x, axis=-1: expand_dims(x, whole(axis)), lambda x, axis: np.expand_dims(x, whole(axis))),
        "squeeze": lambda x, axis=None: shaping.squeeze(x, None if whole(axis) == [] else whole(axis)),
        "transpose K.permute_dimensions": lambda x, order=None: transpose(
            x, range(x.rank)[::-1] if order is None else whole(order)
        ),
        "matrix_transpose": lambda x: move_axis(x, -1, -2),
        "moveaxis": lambda x, source, destination: move_axis(x, source, destination),
        "swapaxes": _swap_axes,
        "concat concatenate": (_concatenate, lambda xs, axis: np.concatenate(xs, whole(axis))),
        "K.concatenate": (lambda xs, axis=-1: _concatenate(xs, axis), lambda xs, axis: np.concatenate(xs, axis)),
        "append": lambda x, y, axis: _concatenate([x, y], axis),
        "hstack": lambda xs: _concatenate(xs, min(as_tensor(xs[0]).rank - 1, 1)),
        "stack": (
            lambda xs, axis=0: shaping.stack([as_tensor(x) for x in xs], axis),
            lambda xs, axis: np.stack(xs, axis),
        ),
        "flip reverse reverse_v2": lambda x, axis=None: shaping.flip(x, whole(axis)),
        "tile": lambda x, repeats: shaping.tile(x, sizes(repeats)),
        "K.repeat": lambda x, repeats: shaping.repeat(expand_dims(x, 1), size(repeats), 1),
        "broadcast_to": lambda x, shape: broadcast(x, [1 if dim == -1 else dim for dim in sizes(shape)]),
        "take": lambda x, indices, axis=None: shaping.gather(
            reshape(x, [-1]) if axis is None else x, indices, axis or 0
        ),
        "mirror_pad": lambda x, paddings, mode: _pad(x, paddings, mode),
        "K.temporal_padding": lambda x, padding=(1, 1): shaping.pad(x, {1: padding}),
        "diff": _differences,
        "tril": lambda x, k=0: _triangle(x, None, k),
        "triu": lambda x, k=0: _triangle(x, -k, None),
        "band_part matrix_band_part": lambda x, num_lower, num_upper: _triangle(
            x, *(None if n < 0 else n for n in (num_lower, num_upper))
        ),
        "zeros": lambda shape, dtype=None: _filled(shape, 0.0, dtype),
        "ones": lambda shape, dtype=None: _filled(shape, 1.0, dtype),
        "fill full": lambda shape, fill_value=None, dtype=None, value=None: _filled(
            shape, value if fill_value is None else fill_value, dtype
        ),
        "zeros_like": lambda x, dtype=None, optimize=True: _filled(x.shape, 0, dtype or x.dtype),
        "ones_like": lambda x, dtype=None, optimize=True: _filled(x.shape, 1, dtype or x.dtype),
        "full_like": lambda x, fill_value, dtype=None: _filled(x.shape, fill_value, dtype or x.dtype),
    },
)
