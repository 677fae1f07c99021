"""Normalisations that Keras took late or never: of keras-contrib, of TensorFlow Addons, and copied ones."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from trtstudio.readers.keras.architecture import COPIED, Layer, Origin
from trtstudio.readers.keras.dialect import Dialect
from trtstudio.readers.keras.hdf5 import Weight
from trtstudio.readers.keras.layers.normalisation import rescaled
from trtstudio.readers.keras.layers.table import Use
from trtstudio.readers.keras.questions import GROUPS
from trtstudio.readers.keras.shared.addons import ADDONS, from_addons
from trtstudio.readers.keras.shared.table import kind_of, own_name, shaped, shared, switched
from trtstudio.readers.keras.tensors.reductions import reduce, standardise, variance
from trtstudio.readers.keras.tensors.shaping import reshape
from trtstudio.readers.keras.tensors.tensor import Tensor, lift, unary
from trtstudio.runtime.spec import Array

CONTRIB = Origin("contrib", "keras-contrib")
_normalisation = partial(shared, keeps_mask=True, role="normalisation")
_GROUPED = "(Group|Instance)Normalization"


def scale_and_shift(layer: Layer) -> Sequence[Weight] | None:
    return switched(layer, ("c", "scale"), ("c", "center"))


def _affine(use: Use, scale: bool, center: bool) -> tuple[Array | None, Array | None]:
    return use.weights[0] if scale else None, use.weights[-1] if center else None


@_normalisation(CONTRIB, "InstanceNormalization", scale_and_shift)
def _instance(use: Use, x: Tensor, *, axis: int | None, epsilon: float, center: bool, scale: bool) -> Tensor:
    """Its epsilon is added to the deviation, and not to the variance."""
    others = [other for other in range(1, x.rank) if axis is None or other != x.axis(axis)]
    y = (x - reduce("Mean", x, others, True)) / (unary("Sqrt", variance(x, others, True)) + epsilon)
    if axis is not None:
        return rescaled(y, [x.axis(axis)], *_affine(use, scale, center))
    gamma, beta = _affine(use, scale, center)
    return y * lift(1.0 if gamma is None else gamma) + lift(0.0 if beta is None else beta)


@_normalisation(
    ADDONS,
    "GroupNormalization",
    lambda layer: scale_and_shift(layer) if from_addons(layer) else None,
    classes=_GROUPED,
    needs="gamma_initializer",
)
def _groups_of_channels(
    use: Use, x: Tensor, *, groups: int, axis: int, epsilon: float, center: bool, scale: bool
) -> Tensor:
    settings = {"groups": groups, "axis": axis, "epsilon": epsilon, "center": center, "scale": scale}
    return use.standard("GroupNormalization", use.weights, x, **settings)


@_normalisation(CONTRIB, "GroupNormalization", scale_and_shift, classes=_GROUPED, needs="gamma_initializer")
def _groups_as_they_lie(
    use: Use, x: Tensor, *, groups: int, axis: int, epsilon: float, center: bool, scale: bool
) -> Tensor:
    """It cuts each sample into equal stretches, which are groups of channels only where the channels come first."""
    axis, groups = x.axis(axis), x.fixed(axis) if groups == -1 else groups
    if axis == 1 or (use.layer.config["_unsure"] and use.context.answer(GROUPS) == "channels"):
        return _groups_of_channels(use, x, groups=groups, axis=axis, epsilon=epsilon, center=center, scale=scale)
    shape = [x.fixed(axis) // groups if place == axis else size for place, size in enumerate(x.shape)]
    y = standardise(reshape(x, [shape[0], groups, *shape[1:]]), range(2, x.rank + 1), epsilon)
    return reshape(rescaled(y, [1, axis + 1], *_affine(use, scale, center)), x.shape)


def settle_grouping(layer: Layer, dialect: Dialect) -> None:
    """Addons began with keras-contrib's layer and then mended it. It never worked with the standalone Keras."""
    if layer.kind == kind_of(CONTRIB, "GroupNormalization"):
        layer.config["_unsure"] = not dialect.standalone


@_normalisation(ADDONS, "FilterResponseNormalization", shaped("111c 111c", "1 111c 111c"))
def _filter_response(use: Use, x: Tensor, *, axis: Any, epsilon: float, learned_epsilon: bool) -> Tensor:
    least = abs(epsilon) + (abs(float(use.weights[0][0])) if learned_epsilon else 0.0)
    y = x / unary("Sqrt", reduce("Mean", x * x, axis, True) + least)
    return rescaled(y, [3], *use.weights[-2:])


def _named_as_in_pix2pix(layer: Layer) -> Sequence[Weight] | None:
    return shaped("c c", names="scale|offset")(layer) if layer.weights[0].name else None


@_normalisation(COPIED, "InstanceNormalization", _named_as_in_pix2pix)
def _pix2pix_instance(use: Use, x: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return rescaled(standardise(x, [1, 2], epsilon), [3], *use.weights)


@_normalisation(COPIED, "Scale", shaped("c c", names=".*(gamma|beta)"), needs="momentum")
def _caffe_scale(use: Use, x: Tensor, *, axis: int) -> Tensor:
    return rescaled(x, [x.axis(axis)], *use.weights)


def _with_statistics(layer: Layer) -> Sequence[Weight] | None:
    """Later versions of Keras also save its limits, which only training uses."""
    kept = [it for it in layer.weights if not re.fullmatch(r"(.*_)?([rd]_max|t)(_\d+)?", own_name(it))]
    return switched(replace(layer, weights=kept), ("c", "scale"), ("c", "center"), "c c")


@_normalisation(
    CONTRIB, "BatchRenormalization", _with_statistics, needs="r_max_value", idle="momentum d_max_value t_delta"
)
def _renormalisation(
    use: Use, x: Tensor, *, axis: int, epsilon: float, center: bool = True, scale: bool = True
) -> Tensor:
    """After training it is a batch normalisation. An early form with a `mode` is not, and is not taken for this."""
    return use.standard("BatchNormalization", use.weights, x, axis=axis, epsilon=epsilon, center=center, scale=scale)
