"""Writes BF16, which has FP32's range and eight bits, into the graph.

Opset 18 has no BF16 convolution, and ONNX Runtime has hardly any BF16 kernel for the CPU. So, as with INT8's Q/DQ
nodes, a layer stays in FP32 between casts that round its inputs and outputs. That runs anywhere and shows the rounding;
`build/bf16.py` folds the casts into the layer for TensorRT.
"""

from __future__ import annotations

from collections.abc import Collection

import ml_dtypes
import onnx
from onnx import TensorProto, helper

from trtstudio.ir.graph import Editor
from trtstudio.rewrite.fp16 import element_types, fp16_nodes, half_positions
from trtstudio.rewrite.prune import prune


def to_bf16(model: onnx.ModelProto, names: Collection[str] | None = None) -> onnx.ModelProto:
    """In place, for the named FP32 nodes, or for all that gain from 16 bits."""
    chosen = set(fp16_nodes(model, any_range=True) if names is None else names)
    types, editor, graph = element_types(model), Editor(model), model.graph
    rounded: dict[str, str] = {}

    def narrowed(node: onnx.NodeProto, name: str) -> str:
        if (values := editor.value(name)) is None:
            return editor.add(graph, node, "Cast", name, to=TensorProto.BFLOAT16)
        stored, bits = editor.fresh("constant"), values.astype(ml_dtypes.bfloat16).tobytes()
        graph.initializer.append(helper.make_tensor(stored, TensorProto.BFLOAT16, values.shape, bits, raw=True))
        return stored

    for node in [node for node in graph.node if node.name in chosen]:
        for position in half_positions(node, types):
            if (name := node.input[position]) not in rounded:
                rounded[name] = editor.add(graph, node, "Cast", narrowed(node, name), to=TensorProto.FLOAT)
            node.input[position] = rounded[name]
        for index, name in enumerate(node.output):
            if types.get(name) == TensorProto.FLOAT:
                node.output[index] = editor.fresh("exact")
                narrow = narrowed(node, node.output[index])
                rounded[name] = editor.add(graph, node, "Cast", narrow, to=TensorProto.FLOAT, output=name)
    editor.finish()
    prune(model)
    return model
