"""Gives TensorRT true BF16 layers, where the graph has FP32 ones between casts from and to BF16."""

from __future__ import annotations

import onnx
from onnx import TensorProto

from trtstudio.ir.graph import Editor, arrange, attributes, needed_nodes
from trtstudio.ir.provenance import subgraphs
from trtstudio.ir.shapes import Shapes

_STAY_FP32 = {
    *("ConvTranspose", "GRU", "RNN", "HardSwish", "Mish"),  # TensorRT refuses them in BF16
    *("Cast", "CastLike", "CumSum", "GridSample", "RoiAlign", "Range", "OneHot"),  # they need their digits
}


def with_bf16_layers(model: onnx.ModelProto) -> onnx.ModelProto:
    """In place. The result is for TensorRT's parser alone, which takes BF16 where opset 18 does not."""
    shapes, editor, graph = Shapes(model), Editor(model), model.graph
    widened = {
        node.output[0]: node.input[0]
        for node in graph.node
        if node.op_type == "Cast" and shapes[node.input[0]].element == TensorProto.BFLOAT16
    }

    def is_narrowed(name: str) -> bool:
        cast = editor.only_reader(name)
        return cast is not None and cast.op_type == "Cast" and attributes(cast)["to"] == TensorProto.BFLOAT16

    for node in graph.node:
        if node.op_type in _STAY_FP32 or any(subgraphs(node)):
            continue
        data = node.input[:1] if node.op_type == "Resize" else node.input  # its scales are always FP32
        inputs = [place for place, name in enumerate(data) if shapes[name].element == TensorProto.FLOAT]
        outputs = [name for name in node.output if shapes[name].element == TensorProto.FLOAT and editor.uses[name]]
        if inputs and outputs and all(node.input[it] in widened for it in inputs) and all(map(is_narrowed, outputs)):
            for place in inputs:
                node.input[place] = widened[node.input[place]]
            for name in outputs:
                cast = editor.readers[name][0]
                node.output[list(node.output).index(name)], cast.output[0] = cast.output[0], editor.fresh("unused")
    arrange(graph.node, needed_nodes(graph.node, [value.name for value in graph.output]))
    return model
