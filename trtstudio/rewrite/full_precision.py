"""Gives a graph FP32's full precision on a GPU, which keeps only ten bits of each factor (TF32).

TensorRT-RTX has no switch for that. So each factor is split into its first ten bits and the rest, and one product
becomes three: high x high, low x high and high x low.
"""

from __future__ import annotations

import functools

import numpy as np
import onnx

from trtstudio.ir.graph import Editor, attributes
from trtstudio.rewrite.prune import prune

_SPLITTER = 2**13 + 1  # Veltkamp's split: drops 13 of FP32's 23 bits, and keeps its range
_LARGEST = 3e38


def round_to_tf32(editor: Editor, graph: onnx.GraphProto, beside: onnx.NodeProto, tensor: str) -> str:
    """`tensor` rounded to TF32. The clips keep a compiler from cancelling the arithmetic that does the rounding."""
    add = functools.partial(editor.add, graph, beside)
    splitter, *limits = (editor.constant(np.asarray(value, np.float32)) for value in (_SPLITTER, -_LARGEST, _LARGEST))
    scaled = add("Clip", add("Mul", tensor, splitter), *limits)
    return add("Sub", scaled, add("Clip", add("Sub", scaled, tensor), *limits))


def split_product(editor: Editor, graph: onnx.GraphProto, node: onnx.NodeProto) -> None:
    """Make one product with stored weights three."""
    weights = editor.value(node.input[1])
    if weights is None or weights.dtype != np.float32:
        return
    rounded = ((weights.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)
    add = functools.partial(editor.add, graph, node)
    product = functools.partial(add, node.op_type, **attributes(node))
    high, high_weights = round_to_tf32(editor, graph, node, node.input[0]), editor.constant(rounded)
    low = add("Sub", node.input[0], high)
    rest = add("Add", product(low, high_weights), product(high, editor.constant(weights - rounded)))
    result = node.output[0]
    node.input[0], node.input[1], node.output[0] = high, high_weights, editor.fresh("high")
    add("Add", node.output[0], rest, output=result)


def to_full_precision(model: onnx.ModelProto) -> onnx.ModelProto:
    """Rewrite, in place, every convolution and dense layer."""
    editor = Editor(model)
    for graph, node in editor.nodes("Conv", "ConvTranspose", "Gemm", "MatMul"):
        split_product(editor, graph, node)
    editor.finish()
    prune(model)
    return model
