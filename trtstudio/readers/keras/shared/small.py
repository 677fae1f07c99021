"""Small layers that come with EfficientNet, ConvNeXt and image-to-image models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trtstudio.readers.keras.architecture import COPIED, Layer, Origin
from trtstudio.readers.keras.hdf5 import Weight
from trtstudio.readers.keras.layers.stochastic import dropped
from trtstudio.readers.keras.layers.table import Use
from trtstudio.readers.keras.shared.normalisation import CONTRIB
from trtstudio.readers.keras.shared.table import shaped, shared, weightless
from trtstudio.readers.keras.tensors import activations
from trtstudio.readers.keras.tensors.shaping import pad
from trtstudio.readers.keras.tensors.tensor import Tensor, lift, unary

EFFICIENTNET = Origin("efficientnet", "EfficientNet's packages")
_DROP_RATES = "drop_path_rate drop_path drop_prob drop_prop drop_rate rate"


def _whole_samples_dropped(use: Use, x: Tensor, training: Any, rate: float) -> Any:
    return dropped(use, x, training, rate=rate or 0.0, noise_shape=[None, *[1] * (x.rank - 1)])


@shared(EFFICIENTNET, "FixedDropout", keeps_mask=True, role="activation")
def _fixed_dropout(use: Use, x: Tensor, training: Any = False, *, rate: float, noise_shape: Any) -> Any:
    return dropped(use, x, training, rate=rate, noise_shape=noise_shape)


@shared(EFFICIENTNET, "DropConnect", role="activation")
def _drop_connect(use: Use, x: Tensor, training: Any = False, *, drop_connect_rate: float) -> Any:
    return _whole_samples_dropped(use, x, training, drop_connect_rate)


@shared(EFFICIENTNET, "Swish", role="activation")
def _swish(_: Use, x: Tensor) -> Tensor:
    return x * unary("Sigmoid", x)


@shared(CONTRIB, "Swish", shaped("", "1", "."), keeps_mask=True, role="activation")
def _swish_with_slope(use: Use, x: Tensor, *, beta: float) -> Tensor:
    return x * unary("Sigmoid", x * (float(use.weights[0].item()) if use.weights else beta))


@shared(COPIED, "Mish", role="activation")
def _mish(use: Use, x: Tensor) -> Tensor:
    return activations.named("mish", use.dialect)(x)


def _with_one_rate(layer: Layer) -> Sequence[Weight] | None:
    return weightless(layer) if len(layer.config.keys() & _DROP_RATES.split()) == 1 else None


@shared(
    COPIED, "StochasticDepth", _with_one_rate, classes="StochasticDepth|DropPath", idle=_DROP_RATES, role="activation"
)
def _drop_path(use: Use, x: Tensor, training: Any = False) -> Any:
    rate = next(use.layer.config[key] for key in _DROP_RATES.split() if key in use.layer.config)
    return _whole_samples_dropped(use, x, training, rate)


@shared(COPIED, "LayerScale", shaped("c"), needs="init_values")
def _layer_scale(use: Use, x: Tensor, *, projection_dim: int) -> Tensor:
    return x * lift(use.weights[0].reshape(projection_dim))


def _evenly(layer: Layer) -> Sequence[Weight] | None:
    """Its copies differ on whether the height or the width comes first."""
    return weightless(layer) if len(set(np.ravel(layer.config["padding"]))) == 1 else None


@shared(COPIED, "ReflectionPadding2D", _evenly)
def _reflection_padding(_: Use, x: Tensor, *, padding: Any) -> Tensor:
    return pad(x, dict.fromkeys((1, 2), [int(np.ravel(padding)[0])] * 2), "reflect")
