"""Attention in the form that TensorRT fuses into one kernel: product, scale, mask, softmax, product."""

from __future__ import annotations

import onnx

from trtstudio.ir.site import RewriteSite


def scale_scores(site: RewriteSite) -> bool:
    """PyTorch scales the queries and the keys apart, and TensorRT then writes out a mask as large as all the scores."""
    if (product := _product(site, site.node.input[0])) is None:
        return False
    scale = 1.0
    for place, name in enumerate(product.input):
        if (scaled := _scaled(site, name)) is not None:
            product.input[place], scale = scaled[0], scale * scaled[1]
    if scale != 1:
        factor = site.like(product.output[0], scale)
        RewriteSite(site.editor, site.shapes, site.graph, product).finish_with(0, "Mul", factor)
    return scale != 1


def _product(site: RewriteSite, scores: str, masks: int = 2) -> onnx.NodeProto | None:
    node = site.editor.producers.get(scores)
    if node is None or node.op_type in ("MatMul", "Einsum"):
        return node
    if not masks or node.op_type not in ("Add", "Where"):
        return None
    return next(filter(None, (_product(site, name, masks - 1) for name in node.input)), None)


def _scaled(site: RewriteSite, name: str) -> tuple[str, float] | None:
    """A tensor as another one times a number."""
    node = site.editor.producers.get(name)
    if node is None or node.op_type not in ("Mul", "Div"):
        return None
    for place in (1, 0) if node.op_type == "Mul" else (1,):
        number, other = site.shapes.values.get(node.input[place]), node.input[1 - place]
        if number is not None and number.size == 1 and number.all() and site.shapes[other] == site.shapes[name]:
            return other, float(number.item()) ** (1 if node.op_type == "Mul" else -1)
    return None
