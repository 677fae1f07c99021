"""Attention in the form that TensorRT fuses into one kernel: product, scale, mask, softmax, product."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import TensorProto

from trtstudio.ir.graph import absorb, become
from trtstudio.ir.site import RewriteSite

SPARE_FEATURES = 64  # fewer leave the product with a slower kernel


def scale_scores(site: RewriteSite) -> bool:
    """PyTorch scales the queries and the keys apart, and TensorRT then writes out a mask as large as all the scores."""
    if (product := _product(site, site.node.input[0])) is None:
        return False
    scale, scores = 1.0, product.output[0]
    if not site.shapes[scores].element:  # also where an earlier softmax has scaled the same product
        return False
    for place, name in enumerate(product.input):
        if (scaled := _scaled(site, name)) is not None:
            product.input[place], scale = scaled[0], scale * scaled[1]
    if scale != 1:
        factor = site.like(scores, scale)
        RewriteSite(site.editor, site.shapes, site.graph, product).finish_with(0, "Mul", factor)
    return scale != 1


def biases_into_products(site: RewriteSite) -> bool:
    """Queries, keys and values each take a kernel to add their bias, and none once it is a row of their weights.

    That pays only where the normalised values go on into a sum as well, as in BERT. A ViT loses 6% at a batch of 32.
    """
    editor, x = site.editor, site.node.output[0]
    products = [node for node in editor.readers.get(x, ()) if node.op_type == "MatMul" and node.input[0] == x]
    shape = site.shapes[x].shape or ()
    goes_on = any(node.op_type == "Add" for node in editor.readers.get(x, ()))
    if len(products) != 3 or not goes_on or not shape or site.shapes[x].element != TensorProto.FLOAT16:
        return False
    layers = []
    for product in products:
        add, kernel = editor.only_reader(product.output[0]), editor.value(product.input[1])
        if add is None or add.op_type != "Add" or kernel is None or kernel.ndim != 2:
            return False
        bias = editor.value(add.input[add.input[0] == product.output[0]])
        if bias is None or bias.size != kernel.shape[1] or bias.shape[-1:] != (bias.size,) or bias.ndim > len(shape):
            return False
        rows = np.pad(bias.reshape(1, -1), ((0, SPARE_FEATURES - 1), (0, 0)))
        layers.append((product, add, np.vstack([kernel, rows])))
    with_ones = site.add("Pad", x, site.constant([0] * (2 * len(shape) - 1) + [SPARE_FEATURES]), site.like(x, 1))
    for product, add, kernel in layers:
        become(add, "MatMul", [with_ones, editor.constant(kernel)])
        absorb(add, product)
    return True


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
