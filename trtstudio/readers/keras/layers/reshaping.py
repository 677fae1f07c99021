"""Layers that move, repeat, add or drop elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from trtstudio.readers.keras.architecture import Layer
from trtstudio.readers.keras.dialect import Dialect
from trtstudio.readers.keras.layers.table import Use, layer
from trtstudio.readers.keras.questions import UPSAMPLING
from trtstudio.readers.keras.tensors.conv_pool import channels_first, per_axis
from trtstudio.readers.keras.tensors.dims import product
from trtstudio.readers.keras.tensors.resizing import enlarge, resize
from trtstudio.readers.keras.tensors.shaping import (
    broadcast,
    cut,
    expand_dims,
    move_axis,
    pad,
    repeat,
    reshape,
    transpose,
)
from trtstudio.readers.keras.tensors.tensor import Tensor

_GROUP = "Reshaping"


@layer(_GROUP, "Flatten")
def _flatten(_: Use, x: Tensor, *, data_format: Any = None) -> Tensor:
    x = move_axis(x, 1, -1) if data_format == "channels_first" and x.rank > 1 else x
    return reshape(x, [x.shape[0], product(x.shape[1:])])


@layer(_GROUP, "Reshape")
def _reshape(_: Use, x: Tensor, *, target_shape: Sequence[int | None]) -> Tensor:
    return reshape(x, [x.shape[0], *(-1 if size is None or size < 0 else size for size in target_shape)])


@layer(_GROUP, "Permute")
def _permute(_: Use, x: Tensor, *, dims: Sequence[int]) -> Tensor:
    return transpose(x, [0, *dims])


@layer(_GROUP, "RepeatVector")
def _repeat_vector(_: Use, x: Tensor, *, n: int) -> Tensor:
    return broadcast(expand_dims(x, 1), [x.shape[0], n, x.shape[1]])


def _sides(setting: Any, rank: int) -> list[tuple[int, ...]]:
    """Before and after, for each axis."""
    if rank == 1 or isinstance(setting, int):
        return [per_axis(setting, 2, 0)] * rank
    return [per_axis(setting[axis], 2, 0) for axis in range(rank)]


@layer(_GROUP, "ZeroPadding#D")
def _zero_padding(use: Use, x: Tensor, *, padding: Any, data_format: Any = None) -> Tensor:
    amounts: dict[int, Sequence[int]] = dict(enumerate(_sides(padding, use.rank), 2))
    # A convolution nearly always follows, and can take the padding over if no Transpose lies between them.
    return channels_first(x, use.rank, data_format, lambda y: pad(Tensor(y.laid(), y.shape), amounts))


@layer(_GROUP, "Cropping#D")
def _cropping(use: Use, x: Tensor, *, cropping: Any, data_format: Any = None) -> Tensor:
    slices = {
        axis: slice(start or None, -end or None) for axis, (start, end) in enumerate(_sides(cropping, use.rank), 2)
    }
    return channels_first(x, use.rank, data_format, lambda y: cut(y, slices))


def _interpolation_is_lost(layer: Layer, dialect: Dialect) -> bool:
    """TensorFlow 1.13 and 1.14 take the setting, and leave it out of the file."""
    in_those = not dialect.standalone and (2, 2, 4) <= dialect.version < (2, 4)
    return in_those and layer.kind == "UpSampling2D" and "interpolation" not in layer.config


def upsampling_has_changed(layer: Layer, dialect: Dialect) -> bool:
    bilinear = layer.config.get("interpolation") == "bilinear"
    return (dialect.standalone and bilinear) or _interpolation_is_lost(layer, dialect)


@layer(_GROUP, "UpSampling#D")
def _upsampling(use: Use, x: Tensor, *, size: Any, data_format: Any = None, interpolation: str = "nearest") -> Tensor:
    if _interpolation_is_lost(use.layer, use.dialect):
        interpolation = use.context.answer(UPSAMPLING)
    factors = per_axis(size, use.rank)

    def work(y: Tensor) -> Tensor:
        if interpolation == "nearest":
            return repeat(y, factors[0], 2) if use.rank == 1 else enlarge(y, factors)
        sizes = [dim * factor for dim, factor in zip(y.shape[2:], factors, strict=True)]
        if upsampling_has_changed(use.layer, use.dialect):
            use.context.depart("bilinear upsampling lines up the pixels' corners, and not their centres")
            return resize(y, sizes, interpolation, "asymmetric")
        return resize(y, sizes, interpolation.lower())

    return channels_first(x, use.rank, data_format, work)
