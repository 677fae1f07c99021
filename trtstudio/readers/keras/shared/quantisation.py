"""The quantisation-aware training of TensorFlow Model Optimization: its rounding, in plain arithmetic."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trtstudio.readers.keras.architecture import Layer
from trtstudio.readers.keras.failures import Unreadable
from trtstudio.readers.keras.hdf5 import Weight
from trtstudio.readers.keras.layers.activation import activation_of, saved_name
from trtstudio.readers.keras.layers.table import Use, weight_counts
from trtstudio.readers.keras.questions import QUANTISATION
from trtstudio.readers.keras.serial import substitute
from trtstudio.readers.keras.shared.compression import OPTIMIZATION, call_wrapped, own_and_inner, put_back
from trtstudio.readers.keras.shared.table import own_name, shared
from trtstudio.readers.keras.tensors.tensor import Tensor, clip, lift, unary
from trtstudio.runtime.spec import Array

_DEFAULT_CONFIG = re.compile(r"Default(8|N)Bit(Conv|ConvTranspose|Activation|Output)?QuantizeConfig(RNN)?")
_RANGE_QUANTISERS = ("LastValueQuantizer", "MovingAverageQuantizer", "AllValuesQuantizer")
_ROUNDED_BEFORE = ("softmax", "sigmoid", "tanh", "gelu")
_ROUNDED_AFTER = ("linear", "relu", "swish", "gelu")
_ACTIVATION_KEYS = ("activation", "recurrent_activation")
_TRAINING_ARRAYS = ("cluster_centroids_tf", "ori_weights_vars_tf", "pulling_indices_tf")


def _rounded(x: Any, low: Any, high: Any, bits: int, narrow: bool = False) -> Any:
    """An array or a tensor on even levels between two bounds, which are nudged so that zero is one of them."""
    if not 2 <= bits <= 16:
        raise ValueError(f"it rounds to {bits} bits")
    least, most = np.float32(narrow), np.float32(2**bits - 1)
    span = np.maximum(np.float32(high) - np.float32(low), np.float32(1e-30))  # an untrained range is empty
    step, inverse = span / (most - least), (most - least) / span
    zero = np.floor(np.clip(least - np.float32(low) / step, least, most) + np.float32(0.5))
    start, end = (least - zero) * step, (most - zero) * step
    if not isinstance(x, Tensor):
        return np.floor((np.clip(x, start, end) - start) * inverse + np.float32(0.5)) * step + start
    held = clip(x.to("float32"), start.tolist(), end.tolist())
    return unary("Floor", (held - lift(start)) * lift(inverse) + 0.5) * lift(step) + lift(start)


def _ranges_only(layer: Layer) -> Sequence[Weight]:
    return [weight for weight in layer.weights if weight.dtype != "int32"]


@shared(OPTIMIZATION, "QuantizeLayer", _ranges_only, role="activation")
def _quantised_input(use: Use, x: Tensor, *, quantizer: dict[str, Any] | None) -> Tensor:
    name, config = (quantizer["class_name"], quantizer["config"]) if quantizer else ("NoQuantizer", {})
    if name == "NoQuantizer":
        return x.masked(None)
    if name == "FixedQuantizer":  # it takes no notice of its own num_bits
        y: Tensor = _rounded(x, config["init_min"], config["init_max"], 8, config["narrow_range"])
    elif name in _RANGE_QUANTISERS:
        low, high = use.weights
        y = _rounded(x, low, high, config["num_bits"], config["narrow_range"])
    else:
        raise Unreadable(f"It is quantised by {name}, which is not one of TensorFlow Model Optimization's quantisers.")
    return y


def _unwrap_activations(inner: Layer) -> None:
    """Put each plain activation in the place of the QuantizeAwareActivation that holds it, and note that it did."""
    for part in inner.walk():
        for key in _ACTIVATION_KEYS:
            if saved_name(setting := part.config.get(key)) == "QuantizeAwareActivation":
                setting = setting["config"]["activation"]  # type: ignore[index]
                part.config[f"_rounds_{key}"] = saved_name(setting)
            if key in part.config:
                part.config[key] = "linear" if saved_name(setting) == "NoOpActivation" else setting


def _quantised_weights(layer: Layer) -> Sequence[Weight] | None:
    """The layer's arrays, and then the bounds of each range: the kernels', the activations' and the output's."""
    inner = layer.parts[0]
    step = next(weight for weight in layer.weights if weight.dtype == "int32" and not weight.shape)
    if step.name:
        before, after = layer.weights[: layer.weights.index(step)], layer.weights[layer.weights.index(step) + 1 :]
        names = {own_name(weight).removesuffix("_min") for weight in after}
        kernels = [weight for weight in before if own_name(weight) in names]
        rest = [weight for weight in before if own_name(weight) not in (*names, *_TRAINING_ARRAYS)]
    else:
        own, rest = own_and_inner(layer)
        before, after = own[: own.index(step)], own[own.index(step) + 1 :]
        kernels = before[len(before) - sum(weight_counts(inner) or (len(rest),)) + len(rest) :]
    ranges = [weight for weight in after if weight.dtype.startswith("float")]
    if len(ranges) < 2 * len(kernels) or len(ranges) % 2:
        return None
    weights = put_back(inner, kernels, rest)
    _unwrap_activations(inner)
    layer.config |= {"_places": [weights.index(kernel) for kernel in kernels], "_ranges": len(ranges)}
    return [*weights, *ranges]


@shared(
    OPTIMIZATION, "QuantizeWrapper", _quantised_weights, classes="QuantizeWrapper(V2)?", needs="layer quantize_config"
)
def _quantised(use: Use, *args: Any, **kwargs: Any) -> Any:
    config, scheme = use.layer.config, use.layer.config["quantize_config"]
    is_default = not config["_ranges"] or bool(_DEFAULT_CONFIG.fullmatch(scheme["class_name"]))
    weights = list(use.weights[: len(use.weights) - config["_ranges"]])
    ranges = zip(use.weights[len(weights) :: 2], use.weights[len(weights) + 1 :: 2], strict=True)
    if is_default:
        weight_bits, bits = (scheme["config"].get(f"num_bits_{it}", 8) for it in ("weight", "activation"))
    elif (answer := use.context.answer(QUANTISATION)) == "off":
        return call_wrapped(use, weights, args, kwargs)
    else:
        weight_bits = bits = int(answer)
    for place in config["_places"]:
        weights[place] = _rounded(weights[place], *next(ranges), weight_bits, narrow=is_default)
    y = call_wrapped(use, weights, args, kwargs, _with_rounding(use, use.layer.parts[0], ranges, bits))
    for low, high in ranges:
        y = _rounded(y, low, high, bits)
    return y


def _with_rounding(use: Use, layer: Layer, ranges: Iterator[tuple[Array, Array]], bits: int) -> Layer:
    def rounding(key: str) -> Callable[[Tensor], Tensor]:
        name, function = layer.config[f"_rounds_{key}"], activation_of(layer.config[key], use.context)
        before, after = (next(ranges) if name in names else None for names in (_ROUNDED_BEFORE, _ROUNDED_AFTER))

        def activate(x: Tensor) -> Tensor:
            y = function(_rounded(x, *before, bits) if before else x)
            return _rounded(y, *after, bits) if after else y

        return activate

    config = substitute(layer.config, Layer, lambda part: _with_rounding(use, part, ranges, bits))
    return replace(layer, config=config | {it: rounding(it) for it in _ACTIVATION_KEYS if f"_rounds_{it}" in config})


@shared(OPTIMIZATION, "QuantizeAnnotate", lambda layer: layer.weights, needs="layer", idle="quantize_config")
def _annotated(use: Use, *args: Any, **kwargs: Any) -> Any:
    """It only marks a layer for quantising later."""
    return call_wrapped(use, use.weights, args, kwargs)
