"""Activations in forms that a GPU computes with fewer slow instructions."""

from __future__ import annotations

from onnx import TensorProto

from trtstudio.ir.graph import absorb, become
from trtstudio.ir.site import RewriteSite

# erf(x) is tanh(x (a + b x^2 + c x^4)) to within 4e-5, a tenth of FP16's step near 1.
_ERF = 1.12814338, 0.10408119, -0.00178647
_LARGEST_SQUARE = 25.0  # the polynomial turns back further out, where tanh is 1 already


def erf_by_tanh(site: RewriteSite) -> bool:
    """A GPU has one instruction for tanh, and none for erf."""
    add, x = site.add, site.node.input[0]
    if site.shapes[x].element not in (TensorProto.FLOAT16, TensorProto.BFLOAT16):
        return False
    a, b, c, largest = (site.like(x, value) for value in (*_ERF, _LARGEST_SQUARE))
    square = add("Min", add("Mul", x, x), largest)
    factor = add("Add", add("Mul", add("Add", add("Mul", square, c), b), square), a)
    become(site.node, "Tanh", [add("Mul", x, factor)])
    return True


def mish_by_exp(site: RewriteSite) -> bool:
    """tanh(softplus(x)) is n / (n + 2), where n = e^x (e^x + 2).

    A form that starts with a sigmoid goes to cuDNN with its convolution, and then is slower or does not compile.
    """
    add, node = site.add, site.node
    inner = node if node.op_type == "Mish" else site.editor.producers.get(node.input[0])
    if inner is None or (inner is not node and inner.op_type != "Softplus"):
        return False
    x = inner.input[0]
    limit = 5 if site.shapes[x].element == TensorProto.FLOAT16 else 20  # n stays finite, and the ratio rounds to 1
    two, power = site.like(x, 2), add("Exp", add("Min", x, site.like(x, limit)))
    n = add("Mul", power, add("Add", power, two))
    if inner is node:
        become(node, "Mul", [x, add("Div", n, add("Add", n, two))])
    else:
        become(node, "Div", [n, add("Add", n, two)])
        absorb(node, inner)
    return True
