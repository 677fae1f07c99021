"""Sums over axes, and the products and normalisations that are built on them."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from typing import Any, TypeAlias

from trtstudio.core.graph import shape_text
from trtstudio.readers.keras.failures import DoesNotFit
from trtstudio.readers.keras.tensors.dims import Dim, fit_together, integers, product
from trtstudio.readers.keras.tensors.nodes import apply, literal
from trtstudio.readers.keras.tensors.shaping import count_to, expand_dims, move_axis, reshape, squeeze, transpose
from trtstudio.readers.keras.tensors.tensor import Tensor, binary, broadcast_shape, lift, unary, where
from trtstudio.runtime.spec import Array

Axes: TypeAlias = int | Sequence[int] | None


def _reduced(
    x: Tensor, op: str, axes: list[int], keepdims: bool, dtype: str, *inputs: Any, **attributes: Any
) -> Tensor:
    kept = [axis for axis in range(x.rank) if keepdims or axis not in axes]
    shape = tuple(1 if axis in axes else x.shape[axis] for axis in kept)
    order = tuple(kept.index(axis) for axis in x.order if axis in kept)
    return Tensor(apply(op, x.value, *inputs, keepdims=1 if keepdims else 0, **attributes), shape, dtype, order)


def reduce(op: str, x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`op` is the end of an ONNX name, such as "Mean"."""
    axes = x.axes(axis)
    x = x.to("int32") if x.dtype == "bool" else x
    if not axes:
        return x
    return _reduced(x, f"Reduce{op}", axes, keepdims, x.dtype, integers(sorted(x.places[axis] for axis in axes)))


def arg_reduce(op: str, x: Tensor, axis: int, keepdims: bool = False) -> Tensor:
    return _reduced(x.to("float32"), op, [x.axis(axis)], keepdims, "int64", axis=x.places[x.axis(axis)])


def any_of(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return reduce("Max", x.to("bool").to("float32"), axis, keepdims) > 0


def all_of(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return reduce("Min", x.to("bool").to("float32"), axis, keepdims) > 0


def variance(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    centred = x - reduce("Mean", x, axis, True)
    return reduce("Mean", centred * centred, axis, keepdims)


def standardise(x: Tensor, axes: Axes, epsilon: float) -> Tensor:
    centred = x - reduce("Mean", x, axes, True)
    return centred / unary("Sqrt", reduce("Mean", centred * centred, axes, True) + epsilon)


def unit_length(x: Tensor, axes: Axes, epsilon: float = 1e-12) -> Tensor:
    return x / unary("Sqrt", binary("Max", reduce("Sum", x * x, axes, True), epsilon))


def softmax(x: Tensor, axis: Axes = -1, op: str = "Softmax") -> Tensor:
    axes = x.axes(axis)
    if len(axes) == 1:
        return unary(op, x, axis=x.places[axes[0]])
    shifted = x - reduce("Max", x, axes, True)
    logarithm = shifted - unary("Log", reduce("Sum", unary("Exp", shifted), axes, True))
    return unary("Exp", logarithm) if op == "Softmax" else logarithm


def angle(y: Tensor, x: Tensor) -> Tensor:
    """Of the point (x, y), from -pi to pi."""
    slope = unary("Atan", y / where(binary("Equal", x, 0.0), 1e-30, x))
    return where(x < 0.0, slope + where(y < 0.0, -math.pi, math.pi), slope)


def one_hot(x: Tensor, depth: int) -> Tensor:
    return binary("Equal", expand_dims(x.to("int32"), -1), count_to(depth)).to("float32")


def project(x: Tensor, kernel: Array, bias: Array | None = None) -> Tensor:
    """Multiply the last axis by a matrix. On a tensor that lies channels-first, that is a convolution of size 1."""
    x, last = x.to("float32"), x.rank - 1
    if x.shape[-1] != len(kernel):
        raise DoesNotFit(f"its weights take {len(kernel):,} values, and it is given {x.shape[-1]}")
    if kernel.ndim != 2 or (bias is not None and bias.shape != kernel.shape[1:]):
        raise ValueError("its kernel and its bias do not go together")
    shape = (*x.shape[:-1], kernel.shape[1])
    biases = [] if bias is None else [literal(bias)]
    if x.rank == 2:
        return Tensor(apply("Gemm", x.laid(), literal(kernel), *biases), shape)
    if 3 <= x.rank <= 5 and x.order[1] == last:
        filters = literal(kernel.T[(..., *[None] * (x.rank - 2))])
        return Tensor(apply("Conv", x.value, filters, *biases, kernel_shape=[1] * (x.rank - 2)), shape, order=x.order)
    order = (*(axis for axis in x.order if axis != last), last)
    y = Tensor(apply("MatMul", x.laid(order), literal(kernel)), shape, order=order)
    return y if bias is None else y + bias


def matmul(left: Any, right: Any) -> Tensor:
    a, b = lift(left).to("float32"), lift(right).to("float32")
    if b.rank == 1:
        return squeeze(matmul(a, expand_dims(b, 1)), -1)
    if a.rank == 1:
        return squeeze(matmul(expand_dims(a, 0), b), -2)
    if not fit_together(a.shape[-1], b.shape[-2]):
        raise DoesNotFit(f"it multiplies matrices of {shape_text(a.shape)} and {shape_text(b.shape)}")
    shape = (*broadcast_shape([a.shape[:-2], b.shape[:-2]]), a.shape[-2], b.shape[-1])
    return Tensor(apply("MatMul", a.laid(), b.laid()), shape)


def batch_dot(a: Tensor, b: Tensor, axes: int | Sequence[int]) -> Tensor:
    first, second = (axes, axes) if isinstance(axes, int) else axes
    a, b = move_axis(a, first, -1), move_axis(b, second, 1)
    rows, columns = a.shape[1:-1], b.shape[2:]
    result = matmul(reshape(a, [a.shape[0], -1, a.shape[-1]]), reshape(b, [*b.shape[:2], -1]))
    return reshape(result, [a.shape[0], *((*rows, *columns) or [1])])


def einsum(equation: str, *operands: Any) -> Tensor:
    """As matrix products, which every TensorRT takes and tunes well."""
    tensors = [lift(operand) for operand in operands]
    terms, result = spell_out(equation, [x.rank for x in tensors])
    x, letters = tensors[0], terms[0]
    for index, (other, term) in enumerate(zip(tensors[1:], terms[1:], strict=True), 2):
        x, letters = _contract(x, letters, other, term, result + "".join(terms[index:]))
    x, letters = _sum_unless(x, letters, result)
    return transpose(x, [letters.index(letter) for letter in result])


def spell_out(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """An einsum equation's terms and result, with a letter for every axis."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    terms = left.split(",")
    hidden = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks, strict=True)]
    most = max(hidden)
    terms = [term.replace("...", spare[most - count : most]) for term, count in zip(terms, hidden, strict=True)]
    if [len(set(term)) for term in terms] != list(ranks) or [len(term) for term in terms] != list(ranks):
        raise DoesNotFit(f"its equation {equation} does not name each axis once")
    return terms, result.replace("...", spare[:most])


def _sum_unless(x: Tensor, letters: str, wanted: str) -> tuple[Tensor, str]:
    summed = [axis for axis, letter in enumerate(letters) if letter not in wanted]
    return reduce("Sum", x, summed), "".join(letter for letter in letters if letter in wanted)


def _contract(a: Tensor, first: str, b: Tensor, second: str, wanted: str) -> tuple[Tensor, str]:
    a, first = _sum_unless(a, first, wanted + second)
    b, second = _sum_unless(b, second, wanted + first)
    shared = [letter for letter in first if letter in second and letter in wanted]
    summed = [letter for letter in first if letter not in wanted]
    rows = [letter for letter in first if letter not in second]
    columns = [letter for letter in second if letter not in first]

    def sizes(x: Tensor, letters: str, group: list[str]) -> list[Dim]:
        return [x.shape[letters.index(letter)] for letter in group]

    def matrices(x: Tensor, letters: str, tall: list[str], wide: list[str]) -> Tensor:
        turned = transpose(x, [letters.index(letter) for letter in shared + tall + wide])
        sides = [product(sizes(x, letters, group)) for group in (tall, wide)]
        return reshape(turned, [*sizes(x, letters, shared), *sides])

    y = matmul(matrices(a, first, rows, summed), matrices(b, second, summed, columns))
    return reshape(y, [*y.shape[:-2], *sizes(a, first, rows), *sizes(b, second, columns)]), "".join(
        shared + rows + columns
    )
