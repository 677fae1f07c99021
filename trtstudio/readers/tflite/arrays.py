"""The operators that make shapes, and those that move, pick and join elements."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trtstudio.core import limits
from trtstudio.readers.keras.failures import DoesNotFit
from trtstudio.readers.keras.tensors import shaping
from trtstudio.readers.keras.tensors.dims import Dim, Span, integers
from trtstudio.readers.keras.tensors.nodes import PendingNode, PendingValue, apply
from trtstudio.readers.keras.tensors.shaping import broadcast, count_to, cut, expand_dims, gather, reshape
from trtstudio.readers.keras.tensors.tensor import Tensor, binary, clip, lift, where, with_rank
from trtstudio.readers.tflite.call import EMPTY, OperatorCall, Result, Value
from trtstudio.readers.tflite.layers import pairs

_LONGEST_RANGE = 1 << 22


def _reshape(call: OperatorCall) -> Tensor:
    """The first files have the shape among the options, and some a useless second input too."""
    if len(call.values) > 1 and call.values[1] is not None and len(call.tensor(1).shape) == 1:
        return reshape(call.x(), call.sizes(1))
    shape = getattr(call.options, "newShape", None)
    return reshape(call.x(), [] if shape is None else [size for size in np.asarray(shape).tolist() if size])


def _squeeze(call: OperatorCall) -> Tensor:
    axes = getattr(call.options, "squeezeDims", None)
    return shaping.squeeze(call.x(), None if axes is None else np.asarray(axes).tolist() or None)


def _element(x: Tensor, place: int) -> Tensor:
    return shaping.subscript(x, place)


def _from(x: Tensor, axis: int, start: Tensor, length: Dim) -> Tensor:
    """A part whose place the model computes, as a loop does for each turn."""
    return gather(x, count_to(length) + where(start < 0, start + x.shape[axis], start), axis)


def _slice(call: OperatorCall) -> Tensor:
    x, lengths = call.x(), call.sizes(2)
    if call.known.numbers(call.x(1)) is None and -1 not in lengths:
        for axis, length in enumerate(lengths):
            x = x if length == x.shape[axis] else _from(x, axis, _element(call.x(1), axis), length)
        return x
    bounds = enumerate(zip(call.sizes(1), lengths, strict=True))
    return cut(x, {axis: _span(x, axis, start, None if size == -1 else start + size) for axis, (start, size) in bounds})


def _span(x: Tensor, axis: int, start: Dim, stop: Dim | None) -> slice:
    return slice(None) if start == 0 and stop in (None, x.shape[axis]) else slice(start, stop)


def _strided_slice(call: OperatorCall) -> Tensor:
    options, x, steps = call.options, call.x(), call.integers(3)
    rest = (1 << len(steps)) - 2
    takes_row = options.shrinkAxisMask == 1 and options.beginMask & options.endMask & rest == rest
    if takes_row and set(steps) == {1} and call.known.numbers(call.x(1)) is None:
        return gather(x, _element(call.x(1), 0), 0)
    key: list[Any] = []
    for place, (start, stop, step) in enumerate(zip(call.sizes(1), call.sizes(2), steps, strict=True)):
        bit, stop = 1 << place, start + stop if options.offset else stop
        first, last = None if options.beginMask & bit else start, None if options.endMask & bit else stop
        if options.ellipsisMask & bit or options.newAxisMask & bit:
            key.append(... if options.ellipsisMask & bit else None)
        else:
            key.append(first or 0 if options.shrinkAxisMask & bit else slice(first, last, None if step == 1 else step))
    return shaping.subscript(x, key)


def _split(x: Tensor, axis: int, sizes: Sequence[Dim]) -> list[Value]:
    sizes = [x.shape[x.axis(axis)] - sum(sizes) - 1 if size == -1 else size for size in sizes]
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [EMPTY if start == stop else cut(x, {axis: slice(start, stop)}) for start, stop in ends]


def _equal_parts(x: Tensor, axis: int, count: int) -> list[Tensor]:
    return shaping.split(x, min(count, limits.NODES), axis)


def _pad(call: OperatorCall) -> Tensor:
    if call.operator.op == "MIRROR_PAD":
        return shaping.pad(call.x(), pairs(call.sizes(1)), ("reflect", "symmetric")[call.options.mode])
    return shaping.pad(call.x(), pairs(call.sizes(1)), fill=call.array(2).item() if call.has(2) else 0)


def _gather(call: OperatorCall) -> Tensor:
    x, indices, options = call.x(), call.x(1), call.options
    axis, shared = (
        x.axis(options.axis),
        options.batchDims % max(indices.rank, 1) if options.batchDims < 0 else options.batchDims,
    )
    if not shared:
        return gather(x, indices, axis)
    picked = _gathered(shaping.move_axis(x, axis, shared), expand_dims(indices, -1), shared)
    own, between = range(shared, indices.rank), range(indices.rank, indices.rank + axis - shared)
    return shaping.transpose(picked, [*range(shared), *between, *own, *range(between.stop, picked.rank)])


def _gathered(x: Tensor, indices: Tensor, shared: int = 0) -> Tensor:
    value = apply("GatherND", x.laid(), indices.to("int64").laid(), batch_dims=shared)
    return Tensor(value, (*indices.shape[:-1], *x.shape[shared + indices.fixed(-1) :]), x.dtype)


def _scatter(call: OperatorCall) -> Tensor:
    indices, updates, zeros = call.x(0).to("int64"), call.x(1), broadcast(lift(0).to(call.x(1).dtype), call.sizes(2))
    return Tensor(
        apply("ScatterND", zeros.laid(), indices.laid(), updates.laid(), reduction="add"), zeros.shape, zeros.dtype
    )


def updated(x: Tensor, part: Tensor, starts: Tensor) -> Tensor:
    """`x` with `part` written over it."""
    inside = lift(True)
    for axis in (axis for axis in range(x.rank) if part.shape[axis] != x.shape[axis]):
        length = part.fixed(axis)
        offsets = count_to(x.shape[axis]) - clip(_element(starts, axis), 0, x.shape[axis] - length)
        part = gather(part, clip(offsets, 0, length - 1), axis) if length > 1 else part
        inside = inside & shaping.move_axis(with_rank((offsets >= 0) & (offsets < length), x.rank), -1, axis)
    return where(inside, part, x)


def _set_item(call: OperatorCall) -> Tensor:
    """Its last operand is where the rest of the list starts."""
    return updated(call.x(0), call.x(1), call.x(2) - 1)


def _top_k(call: OperatorCall) -> list[Value]:
    x, (count,) = call.x(), call.integers(1)
    node = PendingNode("TopK", (x.laid(), integers([count])), {"axis": -1}, 2)
    return [
        Tensor(PendingValue(node, place), (*x.shape[:-1], count), it) for place, it in enumerate((x.dtype, "int64"))
    ]


def _range(call: OperatorCall) -> Tensor:
    if call.x().dtype == "float32":
        start, stop, step = (call.array(place).item() for place in range(3))
        count: Dim = int(np.ceil(np.float32(stop - start) / np.float32(step)))
    else:
        (start,), (stop,), (step,) = call.sizes(0), call.sizes(1), call.integers(2)
        count = (stop - start + step - 1) // step if step > 0 else (start - stop - step - 1) // -step
    if isinstance(count, Span):
        return count_to(count) * call.x(2) + call.x(0)
    if count > _LONGEST_RANGE:
        raise DoesNotFit(f"it counts past {_LONGEST_RANGE:,}", too_large=True)
    return lift(np.arange(count)) * call.x(2) + call.x(0)


def _reverse_sequence(call: OperatorCall) -> Tensor:
    x, time, batch = call.x(), call.options.seqDim, call.options.batchDim
    places = shaping.move_axis(with_rank(count_to(x.shape[time]), x.rank), -1, time)
    lengths = shaping.move_axis(with_rank(call.x(1), x.rank), -1, batch)
    index = broadcast(where(places < lengths, lengths - 1 - places, places), x.shape)
    return Tensor(apply("GatherElements", x.laid(), index.laid(), axis=time), x.shape, x.dtype)


def _diagonal(x: Tensor, rest: Any) -> Tensor:
    rows, columns = (x.shape[-1],) * 2 if isinstance(rest, int) else rest.shape[-2:]
    return where(binary("Equal", expand_dims(count_to(rows), 1), count_to(columns)), expand_dims(x, -1), rest)


def _broadcast_sizes(call: OperatorCall) -> Tensor:
    return call.known.sizes((broadcast(0.0, call.sizes(0)) + broadcast(0.0, call.sizes(1))).shape)


# These only move or pick the elements of their quantised operands.
MOVES: dict[str, Callable[[OperatorCall], Result]] = {
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": lambda call: expand_dims(call.x(), call.integers(1)),
    "TRANSPOSE": lambda call: shaping.transpose(call.x(), call.integers(1)),
    "CONCATENATION": lambda call: shaping.concatenate(call.every(), call.options.axis),
    "PACK": lambda call: shaping.stack(call.every(), call.options.axis),
    "UNPACK": lambda call: [
        shaping.squeeze(part, call.options.axis) for part in _equal_parts(call.x(), call.options.axis, call.options.num)
    ],
    "SPLIT": lambda call: [*_equal_parts(call.x(1), call.integers(0)[0], call.options.numSplits)],
    "SPLIT_V": lambda call: _split(call.x(), call.integers(2)[0], call.sizes(1)),
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "PAD": _pad,
    "PADV2": _pad,
    "MIRROR_PAD": _pad,
    "TILE": lambda call: shaping.tile(call.x(), call.sizes(1)),
    "BROADCAST_TO": lambda call: broadcast(call.x(), call.sizes(1)),
    "REVERSE_V2": lambda call: shaping.flip(call.x(), call.integers(1)),
    "REVERSE_SEQUENCE": _reverse_sequence,
    "GATHER": _gather,
    "GATHER_ND": lambda call: _gathered(call.x(), call.x(1)),
    "EMBEDDING_LOOKUP": lambda call: gather(call.x(1), call.x(0), 0),
    "DYNAMIC_UPDATE_SLICE": lambda call: updated(*call.every()),
    "set item": _set_item,
    "TOPK_V2": _top_k,
}
ARRAYS: dict[str, Callable[[OperatorCall], Result]] = {
    **MOVES,
    "SHAPE": lambda call: call.known.sizes(call.held(0).shape),
    "RANK": lambda call: lift(call.held(0).rank),
    "BROADCAST_ARGS": _broadcast_sizes,
    "FILL": lambda call: broadcast(call.x(1), call.sizes(0)),
    "ZEROS_LIKE": lambda call: broadcast(0.0, call.held(0).shape),
    "RANGE": _range,
    "SCATTER_ND": _scatter,
    "MATRIX_DIAG": lambda call: _diagonal(call.x(), 0),
    "MATRIX_SET_DIAG": lambda call: _diagonal(call.x(1), call.x(0)),
}
