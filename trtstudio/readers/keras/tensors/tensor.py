"""A tensor as Keras sees it, whichever way round its axes lie in memory, and arithmetic on each element.

A convolution leaves its result channels-first and only notes that down. Arithmetic, padding and the like work on
it as it lies, so a Transpose is written only where a later node cannot.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import helper

from trtstudio.core import limits
from trtstudio.core.graph import shape_text
from trtstudio.readers.keras.failures import DoesNotFit, Unreadable
from trtstudio.readers.keras.tensors.dims import Dim, Span, fit_together, integers, joined, sizes_of, to_size
from trtstudio.readers.keras.tensors.nodes import PendingValue, apply, literal
from trtstudio.runtime.spec import Size

MAX_RANK = 8  # TensorRT's own bound
DTYPES = ("bool", "int32", "int64", "float32", "complex64")  # each holds those before it
_COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_LOGICAL = {"And", "Or", "Xor"}


def _operator(op: str, swap: bool = False) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: binary(op, other, self) if swap else binary(op, self, other)


@dataclass(eq=False, repr=False)
class Tensor:
    value: PendingValue
    shape: tuple[Dim, ...]
    dtype: str = "float32"
    order: tuple[int, ...] = ()  # the axes of `shape` as they lie in `value`; by default, in order
    mask: Tensor | None = None

    def __post_init__(self) -> None:
        self.order = self.order or tuple(range(self.rank))
        _check_shape(self.shape)
        # A free size is read from the tensor in hand, so that no chain of arithmetic leads back to the inputs.
        self.shape = tuple(
            replace(dim, value=apply("Shape", self.value, start=place, end=place + 1)) if isinstance(dim, Span) else dim
            for dim, place in zip(self.shape, self.places, strict=True)
        )

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def places(self) -> list[int]:
        """Where each axis lies."""
        return [self.order.index(axis) for axis in range(self.rank)]

    @property
    def is_constant(self) -> bool:
        return self.value.node.op == "Constant"

    def axis(self, axis: int) -> int:
        if not isinstance(axis, int) or not -self.rank <= axis < self.rank:
            raise DoesNotFit(f"it works on axis {axis}, but its input is {shape_text(self.shape)}")
        return axis % self.rank

    def axes(self, axes: int | Sequence[int] | None) -> list[int]:
        """Sorted, and counted from the front. None is all of them."""
        chosen = range(self.rank) if axes is None else [axes] if isinstance(axes, int) else axes
        return sorted({self.axis(axis) for axis in chosen})

    def fixed(self, axis: int) -> int:
        dim = self.shape[self.axis(axis)]
        if isinstance(dim, Span):
            raise DoesNotFit(f"it needs one fixed size on axis {axis} of its input, not a range")
        return dim

    def laid(self, order: Sequence[int] | None = None) -> PendingValue:
        """The value with its axes lying in `order`; by default, as Keras has them."""
        order = range(self.rank) if order is None else order
        permutation = tuple(self.order.index(axis) for axis in order)
        node, key = self.value.node, (self.value.output, permutation)
        if tuple(order) == self.order:
            return self.value
        if self.is_constant:
            return apply("Constant", value=node.attributes["value"].transpose(permutation))
        if key not in node.transposed:
            moved = [self.order.index(axis) for axis in order if self.shape[axis] != 1]
            node.transposed[key] = (
                apply("Reshape", self.value, shape_value([self.shape[axis] for axis in order]))
                if moved == sorted(moved)
                else apply("Transpose", self.value, perm=permutation)
            )
        return node.transposed[key]

    def map(self, op: str, *inputs: PendingValue | None, **attributes: Any) -> Tensor:
        """Apply an operator that keeps the shape and the type."""
        return Tensor(apply(op, self.value, *inputs, **attributes), self.shape, self.dtype, self.order)

    def masked(self, mask: Tensor | None) -> Tensor:
        return self if mask is self.mask else replace(self, mask=mask)

    def to(self, dtype: str) -> Tensor:
        if dtype == self.dtype:
            return self
        if self.is_constant:
            value = literal(self.value.node.attributes["value"], dtype)
        else:
            value = apply("Cast", self.value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        return Tensor(value, self.shape, dtype, self.order)

    def __neg__(self) -> Tensor:
        return self.map("Neg")

    def __invert__(self) -> Tensor:
        return self.to("bool").map("Not")

    def __bool__(self) -> bool:
        raise Unreadable("It chooses what to do by the values of a tensor.")

    __array_ufunc__ = None  # so that `array * tensor` comes here
    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = _operator("Mul")
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swap=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", swap=True)
    __and__, __or__ = _operator("And"), _operator("Or")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")


def _check_shape(shape: tuple[Dim, ...]) -> None:
    if not all(isinstance(dim, int | Span) for dim in shape):
        raise TypeError(f"{shape} is not a shape")
    if len(shape) > MAX_RANK:
        raise Unreadable(f"It makes a tensor with more than the {MAX_RANK} axes that TensorRT allows.")
    if any(min(sizes_of(dim)) < 1 for dim in shape):
        raise DoesNotFit("nothing is left of its input")
    if math.prod(max(sizes_of(dim)) for dim in shape) > limits.TENSOR_ELEMENTS:
        clause = f"it makes a tensor of {shape_text(shape)}, and TensorRT allows {limits.TENSOR_ELEMENTS:,} numbers"
        raise DoesNotFit(clause, too_large=True)


def agreed_shape(versions: Sequence[Tensor]) -> tuple[Size | None, ...]:
    """The shape of one tensor at several input sizes, with None for a size that differs."""
    columns = zip(*(x.shape for x in versions), strict=False)
    return tuple(to_size(dims[0]) if len(set(dims)) == 1 else None for dims in columns)


def shape_value(shape: Sequence[Dim]) -> PendingValue:
    """A shape for Reshape, which can work out one free size by itself."""
    alone = sum(isinstance(dim, Span) for dim in shape) == 1
    return integers([-1 if alone and isinstance(dim, Span) else dim for dim in shape])


def placeholder(shape: Sequence[Dim], dtype: str = "float32", order: tuple[int, ...] = (), name: str = "") -> Tensor:
    return Tensor(apply("Input", name=name), tuple(shape), dtype, order)


def lift(item: Any) -> Tensor:
    """A tensor for a number, an array, a free size or a list of sizes."""
    if isinstance(item, Tensor):
        return item
    if isinstance(item, Span):
        return Tensor(apply("Reshape", item.value, integers([])), (), "int64")
    if isinstance(item, np.ndarray) and item.dtype == object:
        return lift(item.tolist())
    if isinstance(item, list | tuple) and any(isinstance(part, Span) for part in item):
        return Tensor(integers(item), (len(item),), "int64")
    array = np.asarray(item)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"a {type(item).__name__} stands where numbers belong")
    narrow = array.dtype.kind == "f" or np.abs(array.astype(float)).max(initial=0) >= 2**31
    dtype = "float32" if narrow else "bool" if array.dtype.kind == "b" else "int32"
    return Tensor(literal(array, dtype), array.shape, dtype)


def common_dtype(tensors: Sequence[Tensor]) -> str:
    return max((tensor.dtype for tensor in tensors), key=DTYPES.index)


def common_order(tensors: Sequence[Tensor]) -> tuple[int, ...]:
    """The layout that moves least. Between equals, one that a layer chose wins over Keras's own."""

    def weight(x: Tensor) -> tuple[int, bool, int, bool]:
        return x.rank, not x.is_constant, sum(dim != 1 for dim in x.shape), x.order != tuple(range(x.rank))

    return max(tensors, key=weight).order


def broadcast_shape(shapes: Sequence[Sequence[Dim]]) -> tuple[Dim, ...]:
    rank = max(map(len, shapes))
    padded = ((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes)
    columns = [[dim for dim in dims if dim != 1] or [1] for dims in zip(*padded, strict=True)]
    if not all(fit_together(*column) for column in columns):
        raise DoesNotFit(f"it joins tensors of {' and '.join(shape_text(tuple(shape)) for shape in shapes)}")
    return tuple(map(joined, columns))


def with_rank(x: Tensor, rank: int) -> Tensor:
    """Put axes of size 1 in front, as broadcasting does."""
    extra = rank - x.rank
    if extra <= 0:
        return x
    if x.is_constant:
        value = apply("Constant", value=x.value.node.attributes["value"][(None,) * extra])
    else:
        value = apply("Unsqueeze", x.value, integers(range(extra)))
    return Tensor(value, (1,) * extra + x.shape, x.dtype, (*range(extra), *(axis + extra for axis in x.order)))


def _elementwise(op: str, operands: Sequence[Tensor], dtype: str) -> Tensor:
    shape, order = broadcast_shape([x.shape for x in operands]), common_order(operands)
    values = [with_rank(x, len(shape)).laid(order) if x.rank else x.value for x in operands]
    return Tensor(apply(op, *values), shape, dtype, order)


def binary(op: str, left: Any, right: Any) -> Tensor:
    operands = [lift(left), lift(right)]
    dtype = "bool" if op in _LOGICAL else "float32" if op in ("Div", "Pow") else common_dtype(operands)
    if dtype == "bool" and op not in _LOGICAL:
        dtype = "int32"
    return _elementwise(op, [x.to(dtype) for x in operands], "bool" if op in _COMPARISONS else dtype)


def where(condition: Any, chosen: Any, otherwise: Any) -> Tensor:
    test, branches = lift(condition).to("bool"), [lift(chosen), lift(otherwise)]
    dtype = common_dtype(branches)
    if dtype == "bool":
        return (test & branches[0]) | (~test & branches[1])
    return _elementwise("Where", [test, *(x.to(dtype) for x in branches)], dtype)


def unary(op: str, x: Any, **attributes: Any) -> Tensor:
    """An operator on real numbers."""
    return lift(x).to("float32").map(op, **attributes)


def clip(x: Tensor, low: Any, high: Any) -> Tensor:
    if x.dtype == "float32" and isinstance(low, int | float) and isinstance(high, int | float):
        return x.map("Clip", literal(low), literal(high))
    x = x if low is None else binary("Max", x, low)
    return x if high is None else binary("Min", x, high)
