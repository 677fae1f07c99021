"""TensorRT-RTX has no FP32 matrix products, 3-D convolutions or BF16 on Turing, and its builder does not say so.

Such an engine builds. With fixed shapes it then gets no context, and with free ones it gives zeros.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx

from trtstudio.ir.graph import Editor, attributes, become, operand
from trtstudio.ir.shapes import Shapes


def without_fp32_products(model: onnx.ModelProto) -> onnx.ModelProto:
    """In place, each becomes a multiplication and a sum: slower, and as exact."""
    shapes, editor = Shapes(model), Editor(model)
    for graph, node in editor.nodes("MatMul", "Gemm"):
        left, right = (shapes[name] for name in node.input[:2])
        if left.element != onnx.TensorProto.FLOAT:
            continue
        if node.op_type == "Gemm":
            _replace_gemm(editor, graph, node)
        elif left.shape is not None and right.shape is not None:
            factors = _spread(editor, graph, node, node.input[0], node.input[1], len(left.shape), len(right.shape))
            become(node, "ReduceSum", factors, keepdims=0)
    editor.finish()
    return model


def _spread(
    editor: Editor, graph: onnx.GraphProto, node: onnx.NodeProto, left: str, right: str, *ranks: int
) -> tuple[str, str]:
    """Every pair of factors multiplied, and the axis along which to sum them."""
    add = functools.partial(editor.add, graph, node)

    def axis(number: int) -> str:
        return editor.constant(np.array([number], np.int64))

    if ranks[1] == 1:
        return add("Mul", left, right), axis(-1)
    if ranks[0] > 1:
        right = add("Unsqueeze", right, axis(-3))
    return add("Mul", add("Unsqueeze", left, axis(-1)), right), axis(-2)


def _replace_gemm(editor: Editor, graph: onnx.GraphProto, node: onnx.NodeProto) -> None:
    add, own = functools.partial(editor.add, graph, node), attributes(node)

    def scaled(name: str, by: str) -> str:
        return name if own.get(by, 1) == 1 else add("Mul", name, editor.constant(np.array(own[by], np.float32)))

    left, right = (
        add("Transpose", name, perm=[1, 0]) if own.get(flag) else name
        for name, flag in zip(node.input, ("transA", "transB"), strict=False)
    )
    product = scaled(add("ReduceSum", *_spread(editor, graph, node, left, right, 2, 2), keepdims=0), "alpha")
    if bias := operand(node, 2):
        become(node, "Add", [product, scaled(bias, "beta")])
    else:
        become(node, "Identity", [product])


def unsupported(api: Any, layers: Iterable[Any]) -> Iterator[tuple[str, str]]:
    """What is still there, with its ONNX node if known. The parser's layers show the products inside an LSTM too."""
    kinds, types = api.LayerType, api.DataType
    for layer in layers:
        given = [tensor for tensor in map(layer.get_input, range(layer.num_inputs)) if tensor is not None]
        multiplies = layer.type in (kinds.MATRIX_MULTIPLY, kinds.EINSUM, kinds.ATTENTION_INPUT) and len(given) > 1
        if multiplies and any(tensor.dtype == types.FLOAT for tensor in given):
            what = "FP32 matrix products"
        elif layer.type == kinds.CONVOLUTION and len(given[0].shape) > 4:
            what = "3-D convolutions"
        elif any(tensor.dtype == types.BF16 for tensor in given):
            what = "BF16"
        else:
            continue
        node = re.search(r"\[ONNX Layer: (.*)\]", layer.metadata)
        yield f"TensorRT-RTX has no {what} on Turing cards.", node[1] if node else ""
