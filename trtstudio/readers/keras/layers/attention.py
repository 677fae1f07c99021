"""Attention: plain, additive, and with several heads."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from trtstudio.readers.keras.architecture import Layer
from trtstudio.readers.keras.dialect import Dialect
from trtstudio.readers.keras.layers.activation import masked_softmax, softmax_zeroes_masked
from trtstudio.readers.keras.layers.merging import drops_masks
from trtstudio.readers.keras.layers.stochastic import dropped
from trtstudio.readers.keras.layers.table import Counts, Use, layer
from trtstudio.readers.keras.tensors.dims import Dim
from trtstudio.readers.keras.tensors.reductions import einsum, matmul, project, reduce
from trtstudio.readers.keras.tensors.shaping import count_to, expand_dims, move_axis, repeat, reshape
from trtstudio.readers.keras.tensors.tensor import Tensor, unary, where
from trtstudio.runtime.spec import Array

_GROUP = "Attention"


def _distances(queries: Dim, values: Dim) -> Tensor:
    """How far each query comes after each value."""
    return expand_dims(expand_dims(count_to(queries), 1) - count_to(values), 0)


def _all(masks: Sequence[Tensor | None]) -> Tensor | None:
    present = [mask.to("bool") for mask in masks if mask is not None]
    return functools.reduce(operator.and_, present) if present else None


def _widened(mask: Tensor | None, axis: int) -> Tensor | None:
    return None if mask is None else expand_dims(mask, axis)


def _plain_counts(layer: Layer) -> Counts:
    return bool(layer.config.get("use_scale")) + (layer.config.get("score_mode") == "concat"), 0


@layer(_GROUP, "Attention AdditiveAttention", _plain_counts)
def _attention(
    use: Use,
    inputs: Sequence[Tensor],
    mask: Any = None,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
    training: Any = False,
    *,
    use_scale: bool,
    dropout: float = 0.0,
    causal: bool = False,
    score_mode: str = "dot",
) -> Any:
    query, value, key = inputs[0], inputs[1], inputs[-1]
    query_mask, value_mask = (mask or [query.mask, value.mask])[:2]
    scale = use.weights[0] if use_scale else 1.0
    if use.layer.kind == "AdditiveAttention":
        scores = reduce("Sum", unary("Tanh", expand_dims(query, -2) + expand_dims(key, -3)) * scale, -1)
    elif score_mode == "concat":
        scores = (
            reduce("Sum", unary("Tanh", (expand_dims(query, -2) + expand_dims(key, -3)) * scale), -1) * use.weights[-1]
        )
    else:
        scores = matmul(query, move_axis(key, -1, -2)) * scale
    earlier = _distances(*scores.shape[-2:]) >= 0 if causal or use_causal_mask else None
    allowed = _all([_widened(value_mask, -2), earlier])
    if value_mask is not None and (3,) <= use.dialect.version < (3, 16):
        use.context.depart("attention to positions that are all masked gives them equal weights")
    weights = masked_softmax(scores, -1, allowed, use.dialect.version >= (3, 16))
    weights = dropped(use, weights, training, rate=dropout)
    y = matmul(weights, value)
    if query_mask is not None:
        y = where(expand_dims(query_mask, -1), y, 0.0).masked(None if drops_masks(use) else query_mask)
    return [y, weights] if return_attention_scores else y


def takes_masks_off(layer: Layer, dialect: Dialect) -> bool:
    """Whether Keras strips the layer's inputs of their masks, also for the layers that run after it."""
    return dialect.version >= (3, 8) and layer.kind == "MultiHeadAttention"


def _head_counts(layer: Layer) -> Counts:
    return (4 + bool(layer.config.get("use_gate"))) * (1 + bool(layer.config.get("use_bias", True))), 0


def _projected(x: Tensor, weights: tuple[Array, Array | None], taken: int = 1) -> Tensor:
    """The last `taken` axes of `x` meet the first of the kernel."""
    kernel, bias = weights
    lead, width = x.shape[: x.rank - taken], math.prod(kernel.shape[:taken])
    y = project(reshape(x, [*lead, -1]), kernel.reshape(width, -1), None if bias is None else bias.ravel())
    return reshape(y, [*lead, *kernel.shape[taken:]])


@layer(_GROUP, "MultiHeadAttention GroupedQueryAttention", _head_counts)
def _multi_head_attention(
    use: Use,
    query: Tensor,
    value: Tensor,
    key: Tensor | None = None,
    attention_mask: Tensor | None = None,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
    query_mask: Tensor | None = None,
    value_mask: Tensor | None = None,
    key_mask: Tensor | None = None,
    training: Any = False,
    *,
    use_bias: bool,
    dropout: float,
    attention_axes: Any = None,
    sliding_window: int | None = None,
) -> Any:
    key, version = value if key is None else key, use.dialect.version
    masks = [
        given if given is not None else x.mask
        for given, x in ((query_mask, query), (value_mask, value), (key_mask, key))
    ]
    if takes_masks_off(use.layer, use.dialect):
        query.mask = value.mask = key.mask = None
    if version < (2, 10) and any(mask is not None for mask in masks):
        use.context.depart("MultiHeadAttention takes no notice of its inputs' masks")
        masks = [None] * 3
    limits = [attention_mask, _widened(masks[0], -1), _widened(masks[1], -2), _widened(masks[2], -2)]
    may_mask_all = any(mask is not None for mask in limits)
    distances = _distances(query.shape[1], value.shape[1])
    limits += [
        distances >= 0 if use_causal_mask else None,
        unary("Abs", distances) < sliding_window if sliding_window else None,
    ]

    arrays = list(use.weights)
    pairs = list(zip(arrays[::2], arrays[1::2], strict=True)) if use_bias else [(array, None) for array in arrays]
    queries, keys, values = (_projected(x, pairs[place]) for x, place in ((query, 0), (key, 1), (value, -2)))
    if (sharing := queries.fixed(-2) // keys.fixed(-2)) > 1:
        keys, values = repeat(keys, sharing, -2), repeat(values, sharing, -2)
    axes = range(1, query.rank - 1) if attention_axes is None else query.axes(attention_axes)
    asked = "abcdefgh"[: queries.rank]
    offered = "".join(letter.upper() if axis in axes else letter for axis, letter in enumerate(asked))
    spanned = "".join(asked[axis] for axis in axes)
    scored = "".join(letter for letter in asked[:-1] if letter not in spanned) + spanned + spanned.upper()
    scores = einsum(f"{asked},{offered}->{scored}", queries * queries.fixed(-1) ** -0.5, keys)

    allowed = _all(limits)
    while allowed is not None and allowed.rank < scores.rank:
        allowed = expand_dims(allowed, -2 * len(spanned) - 1)
    # Keras 3's quick way through attention does not use its Softmax layer.
    quick = version >= (3, 7) and not (dropout or return_attention_scores or query.rank != 3)
    zero_masked = may_mask_all and not quick and softmax_zeroes_masked(use.context)
    weights = masked_softmax(scores, range(-len(spanned), 0), allowed, zero_masked)
    y = einsum(f"{scored},{offered}->{asked}", dropped(use, weights, training, rate=dropout), values)
    if len(pairs) == 5:
        y = y * unary("Sigmoid", _projected(query, pairs[2]))
    y = _projected(y, pairs[-1], 2).masked(masks[0])
    return [y, weights] if return_attention_scores else y
