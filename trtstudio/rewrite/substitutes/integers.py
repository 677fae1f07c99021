"""Layers that compute in 8 bits, as ONNX Runtime's quantiser writes them, in floats with the same rounding."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from trtstudio.ir.graph import attributes, operand
from trtstudio.ir.site import RewriteSite
from trtstudio.ir.type_inference import CONTRIBUTED
from trtstudio.runtime.spec import OWN_PREFIX

TEXT = "The model's 8-bit layers are computed in floats with the same rounding, which TensorRT takes."
_NARROWING = f"{OWN_PREFIX}narrowing"


def _centred(site: RewriteSite, name: str, zero: str, axes_after: int = 0) -> str:
    """Less its zero point, which may be a list along the axis that has so many after it."""
    value = _widened(site, name)
    return site.add("Sub", value, _along(site, _widened(site, zero), axes_after)) if zero else value


def _narrowed(site: RewriteSite, steps: str, element: int) -> str:
    """In the type that the file has here, which the next of these layers passes by."""
    result = site.add("Cast", steps, to=element)
    site.editor.producers[result] = cast = site.graph.node[-1]
    cast.name = site.editor.fresh(_NARROWING)
    return result


def _widened(site: RewriteSite, name: str) -> str:
    maker = site.editor.producers.get(name)
    return (
        maker.input[0] if maker and maker.name.startswith(_NARROWING) else site.add("Cast", name, to=TensorProto.FLOAT)
    )


def _along(site: RewriteSite, name: str, axes_after: int) -> str:
    return site.add("Reshape", name, site.constant([-1] + [1] * axes_after)) if axes_after else name


def _real(site: RewriteSite, place: int, axes_after: int = 0) -> str:
    """The input at that place, which its scale and zero point follow."""
    name, scale, zero = (operand(site.node, place + step) for step in range(3))
    return site.add("Mul", _centred(site, name, zero, axes_after), _along(site, scale, axes_after))


def _rounded(site: RewriteSite, value: str, scale: str, zero: str, element: int) -> str:
    bounds, steps = np.iinfo(helper.tensor_dtype_to_np_dtype(element)), site.add("Round", site.add("Div", value, scale))
    steps = site.add("Add", steps, site.add("Cast", zero, to=TensorProto.FLOAT)) if zero else steps
    return site.add("Clip", steps, site.constant(bounds.min, np.float32), site.constant(bounds.max, np.float32))


def _result(site: RewriteSite, value: str, place: int) -> list[str] | None:
    """Rounded by the scale at that place, and the zero point after it."""
    scale, zero = operand(site.node, place), operand(site.node, place + 1)
    if not (element := site.shapes[zero].element or site.shapes[site.node.output[0]].element):
        return None
    return [_narrowed(site, _rounded(site, value, scale, zero, element), element)]


def _by_own_range(site: RewriteSite, x: str) -> tuple[str, str, str]:
    """The steps, their size and the zero point, all as floats."""
    add, zero = site.add, site.constant(0, np.float32)
    low, high = (add(op, add(f"Reduce{op}", x, keepdims=0), zero) for op in ("Min", "Max"))
    scale = add("Div", add("Sub", high, low), site.constant(255, np.float32))
    scale = add("Where", add("Equal", scale, zero), site.constant(1, np.float32), scale)
    point = _rounded(site, add("Neg", low), scale, "", TensorProto.UINT8)
    return _rounded(site, x, scale, point, TensorProto.UINT8), scale, point


def _dynamic(site: RewriteSite) -> list[str]:
    steps, scale, point = _by_own_range(site, site.node.input[0])
    return [_narrowed(site, steps, TensorProto.UINT8), scale, _narrowed(site, point, TensorProto.UINT8)]


def _integer_product(site: RewriteSite, **settings: Any) -> list[str] | None:
    node, is_convolution = site.node, site.node.op_type == "ConvInteger"
    rank = len(site.shapes[node.input[1]].shape or ())
    if not rank or (operand(node, 2) and site.shapes[node.input[2]].elements != 1):
        return None
    x = _centred(site, node.input[0], operand(node, 2))
    weights = _centred(site, node.input[1], operand(node, 3), rank - 1 if is_convolution else 0)
    y = site.add("Conv" if is_convolution else "MatMul", x, weights, **settings)
    return [site.add("Cast", site.add("Round", y), to=TensorProto.INT32)]


def _with_bias(site: RewriteSite, y: str, place: int) -> list[str]:
    return [site.add("Add", y, bias) if (bias := operand(site.node, place)) else y]


def _dynamic_product(site: RewriteSite) -> list[str]:
    steps, scale, point = _by_own_range(site, site.node.input[0])
    x = site.add("Mul", site.add("Sub", steps, point), scale)
    return _with_bias(site, site.add("MatMul", x, _real(site, 1)), 4)


def _product_to_float(site: RewriteSite) -> list[str]:
    node = site.node
    factors = (
        site.add("Mul", _centred(site, node.input[at], operand(node, at + 4)), node.input[at + 2]) for at in (0, 1)
    )
    return _with_bias(site, site.add("MatMul", *factors), 6)


def _bias(site: RewriteSite, place: int) -> list[str]:
    """Its step is the product of the two factors' steps."""
    node = site.node
    if not operand(node, place):
        return []
    return [site.add("Mul", _centred(site, node.input[place], ""), site.add("Mul", node.input[1], node.input[4]))]


def _convolution(site: RewriteSite, **settings: Any) -> list[str] | None:
    if not (rank := len(site.shapes[site.node.input[3]].shape or ())):
        return None
    return _result(site, site.add("Conv", _real(site, 0), _real(site, 3, rank - 1), *_bias(site, 8), **settings), 6)


def _dense(site: RewriteSite, alpha: float = 1.0, **settings: Any) -> list[str] | None:
    factors = _real(site, 0), _real(site, 3, settings.get("transB", 0))
    y = site.add("Gemm", *factors, *_bias(site, 6), alpha=alpha, beta=alpha, **settings)
    return _result(site, y, 7) if operand(site.node, 7) else [y]


def _wrapped(op_type: str, operands: int) -> Callable[..., list[str] | None]:
    def substitute(site: RewriteSite, channels_last: int = 0, **settings: Any) -> list[str] | None:
        inputs = (_real(site, 3 * place) for place in range(operands))
        return None if channels_last else _result(site, site.add(op_type, *inputs, **settings), 3 * operands)

    return substitute


def _concatenation(site: RewriteSite, axis: int) -> list[str] | None:
    parts = (_real(site, place) for place in range(2, len(site.node.input), 3))
    return _result(site, site.add("Concat", *parts, axis=axis), 0)


def _edge(site: RewriteSite, **_: Any) -> list[str] | None:
    """Where such layers begin or end. One of a pair is left to TensorRT, or to the pass that merges them."""
    node, editor = site.node, site.editor
    if site.shapes[node.input[1]].elements != 1 or attributes(node).get("block_size"):
        return None
    if node.op_type == "QuantizeLinear":
        is_paired = any(reader.op_type == "DequantizeLinear" for reader in editor.readers.get(node.output[0], ()))
        return _result(site, node.input[0], 1) if not is_paired and _is_for_a_cpu(site, node.output[0]) else None
    maker = editor.producers.get(node.input[0])
    return (
        [_real(site, 0)] if maker and maker.op_type != "QuantizeLinear" and _is_for_a_cpu(site, node.input[0]) else None
    )


def _is_for_a_cpu(site: RewriteSite, steps: str) -> bool:
    return site.shapes[steps].element == TensorProto.UINT8 or bool(site.editor.nodes(*_LAYERS))


_SINGLE = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid")
_LAYERS: dict[str, Callable[..., list[str] | None]] = {
    "DynamicQuantizeLinear": _dynamic,
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), _integer_product),
    "QLinearConv": _convolution,
    "QLinearMatMul": _wrapped("MatMul", 2),
    f"{CONTRIBUTED}.DynamicQuantizeMatMul": _dynamic_product,
    f"{CONTRIBUTED}.MatMulIntegerToFloat": _product_to_float,
    f"{CONTRIBUTED}.QGemm": _dense,
    f"{CONTRIBUTED}.QLinearConcat": _concatenation,
    **{f"{CONTRIBUTED}.QLinear{name}": _wrapped(name, 2) for name in ("Add", "Mul")},
    **{f"{CONTRIBUTED}.QLinear{name}": _wrapped(name, 1) for name in _SINGLE},
}
SUBSTITUTES = _LAYERS | dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _edge)
