"""Normalisations over the batch, a layer, a group or a length."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from trtstudio.readers.keras.architecture import Layer
from trtstudio.readers.keras.failures import DoesNotFit, Unreadable
from trtstudio.readers.keras.layers.table import Counts, Use, layer
from trtstudio.readers.keras.tensors.nodes import literal
from trtstudio.readers.keras.tensors.reductions import reduce, standardise, unit_length, variance
from trtstudio.readers.keras.tensors.shaping import along, broadcast, expand_dims, reshape
from trtstudio.readers.keras.tensors.tensor import Tensor, unary
from trtstudio.runtime.spec import Array

_normalisation = partial(layer, "Normalisation", keeps_mask=True, role="normalisation")


def rescaled(x: Tensor, axes: list[int], scale: Array | None, shift: Array | None) -> Tensor:
    x = x if scale is None else x * along(scale, x, axes)
    return x if shift is None else x + along(shift, x, axes)


def _batch_counts(layer: Layer) -> Counts:
    config = layer.config
    return bool(config.get("scale", True)) + bool(config.get("center", True)), 5 if config.get("renorm") else 2


@_normalisation("BatchNormalization SyncBatchNormalization BatchNormalizationV1 BatchNormalizationV2", _batch_counts)
def _batch_normalisation(
    use: Use,
    x: Tensor,
    training: Any = False,
    *,
    axis: Any = -1,
    epsilon: float = 1e-3,
    scale: bool = True,
    center: bool = True,
    trainable: bool = True,
    mode: int = 0,
) -> Tensor:
    arrays, axes, dialect = iter(use.weights), x.axes(axis), use.dialect
    gamma, beta = next(arrays) if scale else None, next(arrays) if center else None
    if mode == 1:  # Keras 1's way to normalise each sample
        spread = unary("Sqrt", variance(x, -1, True) + epsilon) + epsilon
        return rescaled((x - reduce("Mean", x, -1, True)) / spread, [x.rank - 1], gamma, beta)
    # Only since TensorFlow 2 does a frozen layer keep to its saved statistics.
    if mode == 2 or (training and (trainable or dialect.standalone or use.context.in_tensorflow_1())):
        use.context.note("As in Keras, some batch normalisations use the statistics of the batch in hand.")
        return rescaled(_by_own_statistics(use, x, axes, epsilon), axes, gamma, beta)
    mean, spread_squared = next(arrays), next(arrays).astype(np.float64)
    holds_deviation = dialect.version[:2] == (1, 0) and (1, 0) < dialect.version < (1, 0, 7 if dialect.theano else 6)
    if len(axes) == 1 and not holds_deviation:
        x.value.node.statistics = x.value.output, use.context.node, x.places[axes[0]], mean, spread_squared
    factor = (1 if gamma is None else gamma) / (
        spread_squared + epsilon if holds_deviation else np.sqrt(spread_squared + epsilon)
    )
    return rescaled(x, axes, factor, (0 if beta is None else beta) - mean * factor)


def _by_own_statistics(use: Use, x: Tensor, axes: list[int], epsilon: float) -> Tensor:
    if use.layer.config.get("renorm") or use.layer.config.get("virtual_batch_size"):
        raise Unreadable(
            "It is called with training=True and renormalises or splits its batch, which is not supported."
        )
    others = [axis for axis in range(x.rank) if axis not in axes]
    if x.mask is None or use.dialect.version < (2, 12):
        return standardise(x, others, epsilon)
    weights = broadcast(expand_dims(x.mask.to("float32"), -1), x.shape)
    count = reduce("Sum", weights, others, True) + 1e-7
    centred = x - reduce("Sum", x * weights, others, True) / count
    return centred / unary("Sqrt", reduce("Sum", centred * centred * weights, others, True) / count + epsilon)


def _layer_counts(layer: Layer) -> Counts:
    config = layer.config
    return 1 if config.get("rms_scaling") else bool(config.get("scale", True)) + bool(config.get("center", True)), 0


@_normalisation("LayerNormalization", _layer_counts)
def _layer_normalisation(
    use: Use, x: Tensor, *, axis: Any = -1, epsilon: float = 1e-3, scale: bool = True, rms_scaling: bool = False
) -> Tensor:
    arrays, axes = iter(use.weights), x.axes(axis)
    if rms_scaling:
        return rescaled(x / unary("Sqrt", variance(x, axes, True) + epsilon), axes, next(arrays), None)
    gamma, beta = next(arrays) if scale else None, next(arrays, None)
    if list(x.order[-len(axes) :]) != axes:
        return rescaled(standardise(x, axes, epsilon), axes, gamma, beta)
    shape = [x.fixed(axis) for axis in axes]
    weights = [np.broadcast_to(1, shape) if gamma is None else gamma, *([] if beta is None else [beta])]
    values = [literal(array.reshape(shape)) for array in weights]
    return x.to("float32").map("LayerNormalization", *values, axis=x.rank - len(axes), epsilon=float(epsilon))


@_normalisation("GroupNormalization", ("scale", "center"))
def _group_normalisation(use: Use, x: Tensor, *, groups: int, axis: int = -1, epsilon: float = 1e-3) -> Tensor:
    axis, channels = x.axis(axis), x.fixed(axis)
    groups = channels if groups == -1 else groups
    if groups < 1 or channels % groups:
        raise DoesNotFit(f"it cannot share {channels} channels among {groups} groups")
    grouped = reshape(x, [*x.shape[:axis], groups, channels // groups, *x.shape[axis + 1 :]])
    y = standardise(grouped, [other for other in range(1, grouped.rank) if other != axis], epsilon)
    return rescaled(reshape(y, x.shape), [axis], *use.weights)


@_normalisation("UnitNormalization")
def _unit_normalisation(_: Use, x: Tensor, *, axis: Any = -1) -> Tensor:
    return unit_length(x, axis)


@_normalisation("RMSNormalization", (True,), keeps_mask=False)
def _rms_normalisation(use: Use, x: Tensor, *, axis: Any = -1, epsilon: float = 1e-6) -> Tensor:
    scale, axes = use.weights[0], x.axes(axis)
    if scale.size != math.prod(x.fixed(axis) for axis in axes):
        axes = [x.rank - 1]
    return rescaled(x / unary("Sqrt", reduce("Mean", x * x, axis, True) + epsilon), axes, scale, None)
