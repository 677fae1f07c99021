"""keras-self-attention, keras-multi-head, and the parts of keras-transformer and keras-bert that go with them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from trtstudio.readers.keras.architecture import Layer, Origin
from trtstudio.readers.keras.failures import Unreadable
from trtstudio.readers.keras.hdf5 import Weight
from trtstudio.readers.keras.layers.activation import activation_of, saved_name
from trtstudio.readers.keras.layers.stochastic import dropped
from trtstudio.readers.keras.layers.table import Use, weight_counts
from trtstudio.readers.keras.questions import SELF_ATTENTION
from trtstudio.readers.keras.shared.attention import summed
from trtstudio.readers.keras.shared.normalisation import scale_and_shift
from trtstudio.readers.keras.shared.table import shaped, shared, switched
from trtstudio.readers.keras.tensors import activations
from trtstudio.readers.keras.tensors.reductions import matmul, project, reduce, softmax
from trtstudio.readers.keras.tensors.shaping import (
    broadcast,
    concatenate,
    count_to,
    expand_dims,
    gather,
    move_axis,
    reshape,
    squeeze,
    stack,
    subscript,
)
from trtstudio.readers.keras.tensors.tensor import Tensor, clip, lift, unary, where

_self_attention = partial(shared, Origin("self-attention", "keras-self-attention"))
_multi_head = partial(shared, Origin("multi-head", "keras-multi-head"))
_transformer = partial(shared, Origin("transformer", "keras-transformer and keras-bert"))
_PENALTY = 1e4  # taken off the score of a step that is not to be seen


def _penalised(scores: Tensor, hidden: Tensor) -> Tensor:
    return scores - hidden.to("float32") * _PENALTY


def _ahead(scores: Tensor) -> Tensor:
    """How far each key comes after each query."""
    return count_to(scores.shape[-1]) - expand_dims(count_to(scores.shape[-2]), 1)


def _self_attention_weights(layer: Layer) -> Sequence[Weight] | None:
    last = ("1", "use_attention_bias")
    if layer.config["attention_type"] == "additive":
        return switched(layer, "du du", ("u", "use_additive_bias"), "u1", last)
    return switched(layer, "dd", last)


@_self_attention("SeqSelfAttention", _self_attention_weights, idle="units attention_regularizer_weight")
def _sequence_self_attention(
    use: Use,
    x: Tensor,
    *,
    attention_type: str,
    attention_width: int | None,
    return_attention: bool,
    use_additive_bias: bool,
    use_attention_bias: bool,
    attention_activation: Any,
    history_only: bool = False,
) -> Any:
    arrays = list(use.weights)
    bias = float(arrays.pop()[0]) if use_attention_bias else 0.0
    if attention_type == "additive":
        queries = project(x, arrays[0], arrays[2] if use_additive_bias else None)
        pairs = unary("Tanh", expand_dims(queries, 2) + expand_dims(project(x, arrays[1]), 1))
        scores = squeeze(project(pairs, arrays[-1]), -1)
    else:
        scores = matmul(project(x, arrays[0]), move_axis(x, 1, 2))
    scores = activation_of(attention_activation, use.context)(scores + bias)
    settled = use.dialect.version >= (2, 5) or (attention_width is None and x.mask is None)
    release = "0.47" if settled else use.context.answer(SELF_ATTENTION)
    if attention_width is not None and release != "0.46":
        first = 1 - attention_width if history_only else -(attention_width // 2)
        scores = _penalised(scores, (_ahead(scores) < first) | (_ahead(scores) >= first + attention_width))
    if x.mask is None:
        weights = softmax(scores)
    elif release == "0.44":
        weights = where(expand_dims(x.mask, -1), softmax(_penalised(scores, expand_dims(~x.mask, 1))), 0.0)
    else:
        weights = softmax(_penalised(scores, expand_dims(~x.mask, -1) & expand_dims(~x.mask, 1)))
    y = matmul(weights, x).masked(x.mask)
    return [y, weights] if return_attention else y


@_self_attention("SeqWeightedAttention", shaped("d1", "d1 1"), idle="use_bias")
def _sequence_weighted_attention(use: Use, x: Tensor, *, return_attention: bool) -> Any:
    scores = squeeze(project(x, *use.weights), -1)
    weights = softmax(scores if x.mask is None else _penalised(scores, ~x.mask))
    return [summed(x, weights), weights] if return_attention else summed(x, weights)


def _attended(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool) -> list[Tensor]:
    scores = matmul(query * query.fixed(-1) ** -0.5, move_axis(key, -1, -2))
    scores = _penalised(scores, _ahead(scores) > 0) if causal else scores
    if mask is not None:
        scores = _penalised(scores, expand_dims(~mask, list(range(1, scores.rank - 1))))
    weights = softmax(scores)
    return [matmul(weights, value), weights]


@_self_attention("ScaledDotProductAttention")
def _scaled_dot_product(_: Use, x: Any, *, return_attention: bool, history_only: bool) -> Any:
    query, key, value = x if isinstance(x, list) else [x] * 3
    y, weights = _attended(query, key, value, key.mask, history_only)
    return [y.masked(query.mask), weights] if return_attention else y.masked(query.mask)


@_multi_head("MultiHeadAttention", shaped("qd d kd d vd d dd d", "qd kd vd dd"))
def _multi_head_attention(
    use: Use, x: Any, *, head_num: int, activation: Any, use_bias: bool, history_only: bool
) -> Tensor:
    inputs, size, activate = x if isinstance(x, list) else [x] * 3, 1 + use_bias, activation_of(activation, use.context)

    def projected(y: Tensor, place: int) -> Tensor:
        return activate(project(y, *use.weights[place * size : (place + 1) * size]))

    query, key, value = (
        move_axis(reshape(projected(y, place), [*y.shape[:2], head_num, -1]), 2, 1) for place, y in enumerate(inputs)
    )
    y = move_axis(_attended(query, key, value, inputs[1].mask, history_only)[0], 1, 2)
    return projected(reshape(y, [*y.shape[:2], -1]), 3).masked(inputs[0].mask)


def _head_weights(layer: Layer) -> Sequence[Weight] | None:
    """Heads with statistics have their arrays in two places."""
    counts = [weight_counts(part) for part in layer.parts]
    own = 0 if layer.config["hidden_dim"] is None else 1 + layer.config["use_bias"]
    weights = [
        it for it in layer.weights if not it.part.startswith("layer/")
    ]  # the one that the heads were copied from
    layer.config["_counts"] = [count[0] for count in counts if count and not count[1]]
    fits = len(layer.config["_counts"]) == len(counts) and own + sum(layer.config["_counts"]) == len(weights)
    alike = len({part.kind for part in layer.parts}) == 1 and len(counts) <= 10  # or their order is not the file's
    return weights if fits and (alike or weights[0].name) else None


@_multi_head("MultiHead", _head_weights, idle=r"reg_\w+")
def _heads(use: Use, x: Tensor, *, layers: list[Layer], hidden_dim: int | None, use_bias: bool) -> Tensor:
    start, results = 0 if hidden_dim is None else 1 + use_bias, []
    own = use.weights[:start]
    for number, (head, count) in enumerate(zip(layers, use.layer.config["_counts"], strict=True)):
        given = x
        if hidden_dim is not None:
            given = project(x, *(it[..., number * hidden_dim : (number + 1) * hidden_dim] for it in own)).masked(x.mask)
        results.append(use.inner(head, use.weights[start : start + count]).call(given))
        start += count
    return stack(results, -1).masked(results[0].mask)


@_transformer("FeedForward", shaped("du u ud d", "du ud"), needs="units use_bias", keeps_mask=True)
def _feed_forward(use: Use, x: Tensor, training: Any = False, *, activation: Any, dropout_rate: float = 0.0) -> Tensor:
    if saved_name(activation) == "gelu" and "gelu" not in use.context.treat:
        raise Unreadable("Its package's releases differ on what 'gelu' computes.", "gelu", activations.NAMES)
    half = len(use.weights) // 2
    y = activation_of(activation, use.context)(project(x, *use.weights[:half]))
    return project(dropped(use, y, training, rate=dropout_rate), *use.weights[half:])


@_transformer("LayerNormalization", scale_and_shift, keeps_mask=True, role="normalisation")
def _layer_normalisation(use: Use, x: Tensor, *, center: bool, scale: bool, epsilon: float) -> Tensor:
    return use.standard("LayerNormalization", use.weights, x, center=center, scale=scale, epsilon=epsilon)


def _joined(x: Tensor, positions: Tensor, mode: str) -> Tensor:
    if mode == "add":
        return (x + positions).masked(x.mask)
    return concatenate([x, broadcast(positions, [*x.shape[:2], positions.shape[-1]])], -1).masked(x.mask)


@_transformer("PositionEmbedding", shaped("td"), needs="output_dim")
def _position_embedding(use: Use, x: Tensor, *, input_dim: int, mode: str, mask_zero: Any = False) -> Tensor:
    table = lift(use.weights[0])
    if mode != "expand":
        return _joined(x, subscript(table, slice(None, x.shape[1])), mode)
    mask = (x < mask_zero) | (x > mask_zero) if mask_zero else None
    return gather(table, clip(x.to("int32"), -input_dim, input_dim) + input_dim, 0).masked(mask)


@_transformer("TrigPosEmbedding")
def _waves_of_position(_: Use, x: Tensor, *, mode: str, output_dim: int | None) -> Tensor:
    width = x.fixed(-1) if mode == "add" or output_dim is None else output_dim
    places = x if mode == "expand" else count_to(x.shape[1])
    angles = expand_dims(places.to("float32"), -1) * lift(1e4 ** (-np.arange(0, width, 2) / width))
    waves = reshape(stack([unary("Sin", angles), unary("Cos", angles)], -1), [*places.shape, width])
    return waves.masked(x.mask) if mode == "expand" else _joined(x, waves, mode)


@_transformer("TokenEmbedding", shaped("vd"), classes="TokenEmbedding|EmbeddingRet", idle="input_length")
def _embedding_and_its_table(use: Use, x: Tensor, *, input_dim: int, output_dim: int, mask_zero: bool) -> list[Tensor]:
    settings = {"input_dim": input_dim, "output_dim": output_dim, "mask_zero": mask_zero}
    return [use.standard("Embedding", use.weights, x, **settings), lift(use.weights[0])]


@_transformer(
    "EmbeddingSimilarity",
    shaped("v", ""),
    classes="EmbeddingSim(ilarity)?",
    needs="initializer",
    idle="use_bias stop_gradient",
    keeps_mask=True,
)
def _embedding_similarity(use: Use, x: list[Tensor]) -> Tensor:
    scores = matmul(x[0], move_axis(x[1], 0, 1))
    return softmax(scores + lift(use.weights[0]) if use.weights else scores)


@_transformer("Masked", needs="return_masked")
def _masked(use: Use, x: list[Tensor]) -> Tensor:
    if use.layer.config["return_masked"]:
        raise Unreadable("It gives its mask as a result.")
    chosen = x[1].to("bool")
    return x[0].masked(chosen if x[0].mask is None else chosen & x[0].mask)


@_transformer("Extract")
def _extract(_: Use, x: Tensor, *, index: int) -> Tensor:
    return subscript(x, (slice(None), index))


@_transformer("MaskedGlobalMaxPool1D")
def _masked_maximum(_: Use, x: Tensor) -> Tensor:
    return reduce("Max", x if x.mask is None else where(expand_dims(x.mask, -1), x, -3 * _PENALTY), -2)
