"""The wrappers, activations and small layers of TensorFlow Addons."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from trtstudio.readers.keras.architecture import Layer, Origin
from trtstudio.readers.keras.hdf5 import Weight
from trtstudio.readers.keras.layers.stochastic import dropped
from trtstudio.readers.keras.layers.table import Use, layer
from trtstudio.readers.keras.shared.compression import call_wrapped, own_and_inner
from trtstudio.readers.keras.shared.table import Arrange, kind_of, own_name, shaped, shared, weightless
from trtstudio.readers.keras.tensors import activations
from trtstudio.readers.keras.tensors.noise import kept
from trtstudio.readers.keras.tensors.reductions import einsum, matmul, reduce, softmax
from trtstudio.readers.keras.tensors.shaping import expand_dims, move_axis, reshape
from trtstudio.readers.keras.tensors.tensor import Tensor, binary, lift, unary
from trtstudio.runtime.spec import Array

ADDONS = Origin("addons", "TensorFlow Addons")
_addon = partial(shared, ADDONS)


def from_addons(layer: Layer) -> bool:
    return layer.saved_as.startswith("Addons>") or layer.module.startswith("tensorflow_addons")


def _registered(arrange: Arrange = weightless) -> Arrange:
    """For a name that authors also give to layers that compute otherwise."""
    return lambda layer: arrange(layer) if from_addons(layer) else None


def _snake(x: Tensor, frequency: float = 1.0) -> Tensor:
    return x + (1.0 - unary("Cos", x * (2 * frequency))) / (2 * frequency)


# Each is a standard activation's name, or a function.
ACTIVATIONS: dict[str, str | Callable[[Tensor], Tensor]] = {
    "gelu": "gelu_tanh",
    "mish": "mish",
    "hardshrink": "hard_shrink",
    "softshrink": "soft_shrink",
    "tanhshrink": "tanh_shrink",
    "sparsemax": "sparsemax",
    "lisht": lambda x: x * unary("Tanh", x),
    "rrelu": lambda x: activations.leaky_relu(x, (1 / 8 + 1 / 3) / 2),
    "snake": _snake,
}


@layer(ADDONS.title, " ".join(kind_of(ADDONS, name) for name in ACTIVATIONS), keeps_mask=True, role="activation")
def _activation(use: Use, x: Tensor) -> Tensor:
    function = ACTIVATIONS[use.layer.kind.rpartition(".")[2]]
    return (activations.named(function, use.dialect) if isinstance(function, str) else function)(x)


def addons_activation(saved: str) -> str | None:
    """The kind of layer that computes it."""
    package, _, name = saved.partition(">")
    return kind_of(ADDONS, name) if package == "Addons" and name in ACTIVATIONS else None


def weight_normalised(direction: Array, length: Array) -> Array:
    squares = np.square(direction).sum(tuple(range(direction.ndim - 1)))
    kernel: Array = direction * (length / np.sqrt(np.maximum(squares, 1e-12)))
    return kernel


def _length_first(layer: Layer) -> Sequence[Weight] | None:
    """The length, the direction, and the layer's other arrays."""
    if layer.weights[0].name:
        weights = [it for it in layer.weights if it.shape and "data_dep_init" not in it.name]
        weights.sort(key=lambda it: (own_name(it) != "g", own_name(it) != "recurrent_kernel", len(it.shape) < 2))
    else:
        own, inner = own_and_inner(layer)
        weights = [*own[:2], *inner]
    return weights if weights[0].shape == weights[1].shape[-1:] else None


@_addon("WeightNormalization", _length_first, needs="layer data_init")
def _weight_normalisation(use: Use, *args: Any, **kwargs: Any) -> Any:
    length, direction, *rest = use.weights
    place = int(any(name in use.layer.parts[0].kind for name in ("LSTM", "GRU", "RNN")))  # it takes the recurrent one
    return call_wrapped(use, [*rest[:place], weight_normalised(direction, length), *rest[place:]], args, kwargs)


def _without_vector(layer: Layer) -> Sequence[Weight]:
    return [it for it in layer.weights if own_name(it) != "sn_u"] if layer.weights[0].name else own_and_inner(layer)[1]


@_addon("SpectralNormalization", _registered(_without_vector), needs="layer power_iterations")
def _spectral_normalisation(use: Use, *args: Any, **kwargs: Any) -> Any:
    """Training leaves the kernel normalised."""
    return call_wrapped(use, use.weights, args, kwargs)


@_addon("StochasticDepth")
def _stochastic_depth(use: Use, x: list[Tensor], training: Any = False, *, survival_probability: float) -> Tensor:
    shortcut, branch = x
    if training and use.context.stays_random():
        return shortcut + branch * kept(branch, 1 - survival_probability, [1] * branch.rank)
    return shortcut + branch * survival_probability


@_addon("GELU", keeps_mask=True, role="activation")
def _gelu(use: Use, x: Tensor, *, approximate: bool) -> Tensor:
    return activations.named("gelu_tanh" if approximate else "gelu", use.dialect)(x)


@_addon("Sparsemax", keeps_mask=True, role="activation")
def _sparsemax(use: Use, x: Tensor, *, axis: int) -> Tensor:
    return activations.named("sparsemax", use.dialect)(x, axis)


@_addon("Snake", shaped("."), needs="frequency_initializer", role="activation")
def _learned_snake(use: Use, x: Tensor) -> Tensor:
    return _snake(x, float(use.weights[0]))


@_addon("TLU", _registered(lambda layer: layer.weights), keeps_mask=True, role="activation")
def _tlu(use: Use, x: Tensor, *, affine: bool) -> Tensor:
    threshold = lift(use.weights[0])
    return binary("Max", x, threshold + x * lift(use.weights[1]) if affine else threshold)


@_addon("Maxout", _registered())
def _maxout(_: Use, x: Tensor, *, num_units: int, axis: int) -> Tensor:
    axis = x.axis(axis)
    pieces = reshape(x, [*x.shape[:axis], x.fixed(axis) // num_units, num_units, *x.shape[axis + 1 :]])
    return reduce("Max", pieces, axis)


@_addon("PoincareNormalize", role="normalisation")
def _poincare(_: Use, x: Tensor, *, axis: Any, epsilon: float) -> Tensor:
    return x * binary("Min", (1.0 - epsilon) / unary("Sqrt", reduce("Sum", x * x, axis, True)), 1.0)


@_addon("AdaptivePooling", _registered(), classes="Adaptive(Average|Max)Pooling[123]D")
def _adaptive_pooling(use: Use, x: Tensor, *, output_size: Any, data_format: str) -> Tensor:
    kind = use.layer.saved_as.rpartition(">")[2]
    return use.standard(kind, [], x, output_size=output_size, data_format=data_format)


@_addon(
    "MultiHeadAttention",
    shaped("hqk hik hvk hkd", "hqk hik hvk hkd d"),
    needs="num_heads use_projection_bias",
    idle="output_size",
)
def _multi_head_attention(
    use: Use,
    x: list[Tensor],
    training: Any = False,
    mask: Any = None,
    *,
    head_size: int,
    dropout: float,
    return_attn_coef: bool,
) -> Any:
    """It is given a query, a key and, unless that serves for both, a value."""
    query, key, value = (
        einsum("...ni,hio->...hno", y, lift(it)) for y, it in zip((x[0], x[1], x[-1]), use.weights, strict=False)
    )
    scores = matmul(query * head_size**-0.5, move_axis(key, -1, -2))
    if isinstance(mask, Tensor):
        scores = scores - (1.0 - (mask if mask.rank == scores.rank else expand_dims(mask, -3)).to("float32")) * 1e10
    weights = softmax(scores)
    y = einsum("...hni,hio->...no", matmul(dropped(use, weights, training, rate=dropout), value), lift(use.weights[3]))
    y = y + lift(use.weights[4]) if len(use.weights) > 4 else y
    return [y, weights] if return_attn_coef else y
