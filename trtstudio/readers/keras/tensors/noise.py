"""Random numbers, drawn anew on every run."""

from __future__ import annotations

from collections.abc import Sequence

from trtstudio.readers.keras.tensors.dims import Dim
from trtstudio.readers.keras.tensors.shaping import broadcast
from trtstudio.readers.keras.tensors.tensor import Tensor, unary


def normal(x: Tensor) -> Tensor:
    return unary("RandomNormalLike", x)


def kept(x: Tensor, rate: float, shape: Sequence[Dim | None] | None = None) -> Tensor:
    """0 with the chance `rate`, and otherwise 1. None in `shape` is the size of `x` there."""
    if shape is not None:
        sizes = zip(shape, x.shape[x.rank - len(shape) :], strict=True)
        x = broadcast(0.0, [own if size is None else size for size, own in sizes])
    return (unary("RandomUniformLike", x) >= float(rate)).to("float32")


def dropout_mask(x: Tensor, rate: float, shape: Sequence[Dim | None] | None = None) -> Tensor:
    return kept(x, rate, shape) * (1 / (1 - rate))
