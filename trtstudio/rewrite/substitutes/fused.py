"""The operators into which ONNX Runtime's optimiser joins several standard ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from trtstudio.ir.graph import operand
from trtstudio.ir.site import RewriteSite
from trtstudio.ir.type_inference import CONTRIBUTED


def _plus(site: RewriteSite, x: str, *places: int) -> str:
    """Add those of the node's inputs that are there."""
    for name in filter(None, (operand(site.node, place) for place in places)):
        x = site.add("Add", x, name)
    return x


def _times(site: RewriteSite, x: str, factor: float) -> str:
    return site.add("Mul", x, site.constant(factor, np.float32))


def _gelu(site: RewriteSite) -> list[str]:
    add, x = site.add, _plus(site, site.node.input[0], 1)
    if site.node.op_type == "FastGelu":
        cubic = add("Add", x, _times(site, add("Mul", x, add("Mul", x, x)), 0.044715))
        step = add("Tanh", _times(site, cubic, math.sqrt(2 / math.pi)))
    else:
        step = add("Erf", _times(site, x, math.sqrt(0.5)))
    return [add("Mul", _times(site, x, 0.5), add("Add", step, site.constant(1, np.float32)))]


def _quick_gelu(site: RewriteSite, alpha: float = 1.702) -> list[str]:
    x = site.node.input[0]
    return [site.add("Mul", x, site.add("Sigmoid", _times(site, x, alpha)))]


def _by_root_mean_square(site: RewriteSite, x: str, scale: str, epsilon: float) -> str:
    mean = site.add("ReduceMean", site.add("Mul", x, x), site.constant([-1]))
    root = site.add("Sqrt", site.add("Add", mean, site.constant(epsilon, np.float32)))
    return site.add("Mul", site.add("Div", x, root), scale)


def _simplified_norm(site: RewriteSite, axis: int = -1, epsilon: float = 1e-5, **_: Any) -> list[str] | None:
    x, scale = site.node.input
    is_last = axis in (-1, len(site.shapes[x].shape or ()) - 1)
    return [_by_root_mean_square(site, x, scale, epsilon)] if is_last else None


def _skip_norm(site: RewriteSite, epsilon: float = 1e-12) -> list[str]:
    node = site.node
    if node.op_type == "SkipSimplifiedLayerNormalization":
        total = _plus(site, node.input[0], 1, 3)
        return [_by_root_mean_square(site, total, node.input[2], epsilon), "", "", total]
    total = _plus(site, node.input[0], 1, 4)
    return [site.add("LayerNormalization", total, *filter(None, node.input[2:4]), epsilon=epsilon), "", "", total]


def _embedding(site: RewriteSite, epsilon: float = 1e-12, **_: Any) -> list[str]:
    add, number = site.add, site.constant
    words, segments, word_table, place_table, segment_table, gamma, beta, mask, places = (
        operand(site.node, place) for place in range(9)
    )
    places = places or add("Range", number(0), add("Gather", add("Shape", words), number(1)), number(1))
    total = add("Add", add("Gather", word_table, words), add("Gather", place_table, places))
    total = add("Add", total, add("Gather", segment_table, segments)) if segments else total
    lengths = add("ReduceSum", mask or add("Sub", words, words), number([1]), keepdims=0)
    return [add("LayerNormalization", total, gamma, beta, epsilon=epsilon), lengths, total]


def _attend(
    site: RewriteSite,
    parts: Sequence[str],
    width: int,
    mask: str,
    bias: str,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    **_: Any,
) -> list[str] | None:
    """`parts` are the query, key and value, each batch x steps x features. `width` is that of the first two."""
    add, number, form = site.add, site.constant, site.shapes[mask].shape
    batch = (site.shapes[site.node.input[0]].shape or (None,))[0]
    if do_rotary or (mask and (form is None or len(form) > 3 or form[0] != batch)):
        return None
    query, key, value = (add("Reshape", part, number([0, 0, num_heads, -1])) for part in parts)
    scores = add("MatMul", add("Transpose", query, perm=[0, 2, 1, 3]), add("Transpose", key, perm=[0, 2, 3, 1]))
    scores = _times(site, scores, scale or math.sqrt(num_heads / width))
    scores = add("Add", scores, bias) if bias else scores
    asking, asked = (
        add("Range", number(0), add("Gather", add("Shape", it), number(1)), number(1)) for it in (query, key)
    )
    penalty, nothing = number(mask_filter_value, np.float32), number(0, np.float32)
    if mask and form:
        seen = add("Cast", add("Unsqueeze", mask, number(range(1, 5 - len(form)))), to=TensorProto.INT64)
        seen = add("Less", asked if len(form) == 1 else number(0), seen)  # a list holds lengths
        scores = add("Add", scores, add("Where", seen, nothing, penalty))
    if unidirectional:
        is_later = add("Greater", asked, add("Unsqueeze", asking, number([1])))
        scores = add("Where", is_later, number(np.finfo(np.float32).min, np.float32), scores)
    y = add("MatMul", add("Softmax", scores, axis=-1), add("Transpose", value, perm=[0, 2, 1, 3]))
    return [add("Reshape", add("Transpose", y, perm=[0, 2, 1, 3]), number([0, 0, -1]))]


def _cut(site: RewriteSite, x: str, widths: Sequence[int]) -> list[str]:
    ends = np.cumsum(widths)
    return [
        site.add("Slice", x, *map(site.constant, ([a], [b], [-1]))) for a, b in zip(ends - widths, ends, strict=True)
    ]


def _attention(site: RewriteSite, qkv_hidden_sizes: Sequence[int] = (), **settings: Any) -> list[str] | None:
    node = site.node
    if operand(node, 4) or not (total := (site.shapes[node.input[1]].shape or (None,))[-1]):
        return None
    widths = qkv_hidden_sizes or [total // 3] * 3
    parts = _cut(site, _plus(site, site.add("MatMul", *node.input[:2]), 2), widths)
    return _attend(site, parts, widths[0], operand(node, 3), operand(node, 5), **settings)


def _multi_head(site: RewriteSite, **settings: Any) -> list[str] | None:
    node, parts = site.node, [operand(site.node, place) for place in range(3)]
    forms = [site.shapes[name].shape or () for name in parts]
    if operand(node, 6) or any(len(form) != 3 or not form[2] for form in forms):
        return None
    widths = [form[2] or 0 for form in forms]
    if bias := operand(node, 3):
        parts = [site.add("Add", *pair) for pair in zip(parts, _cut(site, bias, widths), strict=True)]
    return _attend(site, parts, widths[0], operand(node, 4), operand(node, 5), **settings)


def _product(site: RewriteSite, alpha: float = 1.0, **settings: int) -> list[str] | None:
    factors = list(site.node.input)
    if settings.get("transBatchA") or settings.get("transBatchB"):
        return None
    for place, side in enumerate("AB"):
        if settings.get(f"trans{side}"):
            if (rank := len(site.shapes[factors[place]].shape or ())) < 2:
                return None
            factors[place] = site.add("Transpose", factors[place], perm=[*range(rank - 2), rank - 1, rank - 2])
    return [_times(site, site.add("MatMul", *factors), alpha)]


def _activated(site: RewriteSite, activation: str = "", **settings: Any) -> list[str] | None:
    node, own = site.node, {name: settings.pop(name) for name in list(settings) if name.startswith("activation_")}
    numbers = own.pop("activation_params", ())
    named = {name.removeprefix("activation_"): it for name, it in own.items()} | dict(
        zip(("alpha", "beta"), numbers, strict=False)
    )
    y = _plus(site, site.add(node.op_type.removeprefix("Fused"), *filter(None, node.input[:3]), **settings), 3)
    if activation == "Clip":
        return [site.add("Clip", y, *(site.constant(bound, np.float32) for bound in numbers))]
    return [site.add(activation, y, **named)] if activation in _ACTIVATIONS else None


_ACTIVATIONS = {"Relu", "LeakyRelu", "Sigmoid", "HardSigmoid", "Tanh", "Elu", "Selu", "Softplus", "Softsign"}
_CONTRIBUTED: dict[str, Callable[..., list[str] | None]] = {
    **dict.fromkeys(("Gelu", "BiasGelu", "FastGelu"), _gelu),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), _skip_norm),
    **dict.fromkeys(("FusedConv", "FusedGemm"), _activated),
    "Attention": _attention,
    "EmbedLayerNormalization": _embedding,
    "FusedMatMul": _product,
    "MultiHeadAttention": _multi_head,
    "QuickGelu": _quick_gelu,
}
SUBSTITUTES = {f"{CONTRIBUTED}.{name}": function for name, function in _CONTRIBUTED.items()}
SUBSTITUTES["SimplifiedLayerNormalization"] = _simplified_norm
