"""Operators that TorchScript's exporter lacks or fixes at one size, written as ONNX.

The fused ones are those that `nn.TransformerEncoder` leaves in a TorchScript file.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from onnx import TensorProto
from torch.onnx import symbolic_helper

from trtstudio.ir.builder import OPSET

_PADDING_MASK = 1  # as a mask's type: batch x keys


def _value(constant: Any, kind: str = "i") -> Any:
    return symbolic_helper._get_const(constant, kind, "setting")


def _constant(g: Any, value: Any) -> Any:
    return g.op("Constant", value_t=torch.tensor(value))


def _linear(g: Any, x: Any, weight: Any, bias: Any) -> Any:
    return g.op("Add", g.op("MatMul", x, g.op("Transpose", weight, perm_i=[1, 0])), bias)


def _attend(g: Any, x: Any, width: Any, heads: Any, weights: Any, mask: Any, mask_type: Any) -> tuple[Any, Any]:
    width, heads = _value(width), _value(heads)
    parts = g.op("Split", _linear(g, x, *weights[:2]), _constant(g, [width] * 3), axis_i=2, outputs=3)
    query, key, value = (
        g.op("Transpose", g.op("Reshape", part, _constant(g, [0, 0, heads, -1])), perm_i=order)
        for part, order in zip(parts, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True)
    )
    scores = g.op("MatMul", g.op("Mul", query, _constant(g, math.sqrt(heads / width))), key)
    if not symbolic_helper._is_none(mask):
        hidden = g.op("Cast", mask, to_i=TensorProto.BOOL)
        if _value(mask_type) == _PADDING_MASK:
            hidden = g.op("Unsqueeze", hidden, _constant(g, [1, 2]))
        scores = g.op("Where", hidden, _constant(g, -math.inf), scores)
    shares = g.op("Softmax", scores, axis_i=3)
    mixed = g.op("Transpose", g.op("MatMul", shares, value), perm_i=[0, 2, 1, 3])
    return _linear(g, g.op("Reshape", mixed, _constant(g, [0, 0, -1])), *weights[2:]), shares


def _self_attention(g: Any, x: Any, _key: Any, _values: Any, width: Any, heads: Any, *rest: Any) -> tuple[Any, Any]:
    *weights, mask, _, averages, mask_type = rest
    result, shares = _attend(g, x, width, heads, weights, mask, mask_type)
    return result, g.op("ReduceMean", shares, _constant(g, [1]), keepdims_i=0) if _value(averages, "b") else shares


def _encoder_layer(g: Any, x: Any, width: Any, heads: Any, *rest: Any) -> Any:
    weights, (gelu, norm_first, epsilon), norms, dense = rest[:4], rest[4:7], rest[7:11], rest[11:15]

    def attend(x: Any) -> Any:
        return _attend(g, x, width, heads, weights, *rest[15:])[0]

    def feed_forward(x: Any) -> Any:
        x = _linear(g, x, *dense[:2])
        if _value(gelu, "b"):
            chance = g.op("Add", g.op("Erf", g.op("Div", x, _constant(g, math.sqrt(2)))), _constant(g, 1.0))
            return _linear(g, g.op("Mul", g.op("Mul", x, chance), _constant(g, 0.5)), *dense[2:])
        return _linear(g, g.op("Relu", x), *dense[2:])

    def normalised(x: Any, own: Any) -> Any:
        return g.op("LayerNormalization", x, *own, epsilon_f=_value(epsilon, "f"))

    for step, own in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if _value(norm_first, "b"):
            x = g.op("Add", x, step(normalised(x, own)))
        else:
            x = normalised(g.op("Add", x, step(x)), own)
    return x


def _unflatten(g: Any, x: Any, dim: Any, sizes: Any) -> Any:
    """After the exporter's own, as in `nn.MultiheadAttention`, every size is fixed at that of the trace."""
    rank, shape = symbolic_helper._get_tensor_rank(x), g.op("Shape", x)
    dim, kept = _value(dim) % rank, [g.op("Gather", shape, _constant(g, [axis])) for axis in range(rank)]
    return g.op("Reshape", x, g.op("Concat", *kept[:dim], sizes, *kept[dim + 1 :], axis_i=0))


def register() -> None:
    torch.onnx.register_custom_op_symbolic("aten::unflatten", _unflatten, OPSET)
    torch.onnx.register_custom_op_symbolic("aten::_native_multi_head_attention", _self_attention, OPSET)
    torch.onnx.register_custom_op_symbolic("aten::_transformer_encoder_layer_fwd", _encoder_layer, OPSET)
