"""Activations: as a layer's setting, and as layers of their own."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from trtstudio.readers.keras.architecture import Layer
from trtstudio.readers.keras.context import Context
from trtstudio.readers.keras.failures import Unreadable
from trtstudio.readers.keras.lambdas import read_function
from trtstudio.readers.keras.layers.table import LAYERS, Use, layer
from trtstudio.readers.keras.releases import is_authors_own
from trtstudio.readers.keras.tensors import activations
from trtstudio.readers.keras.tensors.nodes import apply
from trtstudio.readers.keras.tensors.reductions import softmax
from trtstudio.readers.keras.tensors.tensor import Tensor, lift, unary, where, with_rank

_OTHER_NAMES = {"softmax_v2": "softmax", "log_softmax_v2": "log_softmax", "swish_impl": "swish", "exp": "exponential"}
# Masked scores get this and not Keras's -1e9, which FP16 cannot hold. Softmax gives 0 for either.
_MASKED_SCORE = -3e4
_activation_layer = partial(layer, "Activations", keeps_mask=True, role="activation")


def saved_name(setting: Any) -> str:
    if isinstance(setting, dict):
        return str(setting["config"] if setting.get("class_name") == "function" else setting.get("class_name"))
    return "linear" if setting is None else str(setting)


def activation_name(setting: Any, context: Context) -> str | None:
    """The standard name of an activation; None if it is given as a layer, as bytecode or as our own function."""
    if callable(setting):
        return None
    saved = saved_name(setting)
    if isinstance(setting, dict) and setting.get("class_name") != "function":
        return treated if (treated := context.treat.get(saved)) in activations.NAMES else None
    name = context.treat.get(saved) or _OTHER_NAMES.get(saved, saved)
    if name not in activations.NAMES or (saved not in context.treat and is_authors_own(saved, context.dialect)):
        raise _unknown(saved)
    return name


def _unknown(name: str) -> Unreadable:
    return Unreadable(
        f"Its activation '{name}' is its author's own, and the file holds only the name.", name, activations.NAMES
    )


def activation_of(setting: Any, context: Context) -> Callable[[Tensor], Tensor]:
    if name := activation_name(setting, context):
        return activations.named(name, context.dialect)
    if callable(setting):
        return setting  # type: ignore[no-any-return]
    kind = str(setting["class_name"])
    if kind == "__lambda__":
        return read_function(setting, context, kind, activations.NAMES)
    if kind not in LAYERS or LAYERS[kind].role != "activation" or LAYERS[kind].slots:
        raise _unknown(kind)
    return Use(Layer(kind, kind, kind, setting["config"]), context, []).call


def activate(use: Use, x: Tensor) -> Tensor:
    return activation_of(use.layer.config.get("activation"), use.context)(x)


def masked_softmax(scores: Tensor, axis: Any, mask: Tensor | None, zero_masked: bool) -> Tensor:
    """`zero_masked` matters only where everything is masked: the weights are then 0, and otherwise equal."""
    if mask is None:
        return softmax(scores, axis)
    weights = softmax(where(mask, scores, _MASKED_SCORE), axis)
    return where(mask, weights, 0.0) if zero_masked else weights


def softmax_zeroes_masked(context: Context) -> bool:
    if (3,) <= context.dialect.version < (3, 10):
        context.depart("a softmax over positions that are all masked gives them equal weights")
    return context.dialect.version >= (3, 10)


@_activation_layer("Activation")
def _activation(use: Use, x: Tensor, *, activation: Any) -> Tensor:
    return activation_of(activation, use.context)(x)


@_activation_layer("ReLU")
def _relu(_: Use, x: Tensor, *, max_value: Any = None, negative_slope: float = 0.0, threshold: float = 0.0) -> Tensor:
    return activations.relu(x, negative_slope, max_value, threshold)


@_activation_layer("LeakyReLU")
def _leaky_relu(_: Use, x: Tensor, *, alpha: float = 0.3, negative_slope: float | None = None) -> Tensor:
    return activations.leaky_relu(x, alpha if negative_slope is None else negative_slope)


@_activation_layer("ELU")
def _elu(_: Use, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return activations.elu(x, alpha)


@_activation_layer("ThresholdedReLU")
def _thresholded_relu(_: Use, x: Tensor, *, theta: float = 1.0) -> Tensor:
    return where(x > theta, x, 0.0)


@_activation_layer("Softmax")
def _softmax(use: Use, x: Tensor, mask: Tensor | None = None, *, axis: Any = -1) -> Tensor:
    if mask is None and use.dialect.version >= (2, 4):
        mask = x.mask
    if mask is None:
        return softmax(x, axis)
    return masked_softmax(x, axis, mask if mask.dtype == "bool" else mask > 0.5, softmax_zeroes_masked(use.context))


@_activation_layer("PReLU", (True,))
def _prelu(use: Use, x: Tensor) -> Tensor:
    slopes = with_rank(lift(use.weights[0]), x.rank)
    fitted = x * slopes
    return Tensor(apply("PRelu", x.to("float32").value, slopes.laid(x.order)), fitted.shape, order=x.order)


@_activation_layer("ParametricSoftplus", (True, True))
def _parametric_softplus(use: Use, x: Tensor) -> Tensor:
    height, steepness = use.weights
    return unary("Softplus", x * steepness) * lift(height)


@_activation_layer("SReLU", (True,) * 4)
def _srelu(use: Use, x: Tensor) -> Tensor:
    left, left_slope, width, right_slope = use.weights
    below, above = unary("Relu", left - x), unary("Relu", x - (left + abs(width)))
    return x + below * lift(1 - left_slope) + above * lift(right_slope - 1)
