"""Writes the chosen layers as ONNX, just as the cfg has them."""

from __future__ import annotations

import onnx

from trtstudio.ir.builder import GraphBuilder, empty_model
from trtstudio.readers.darknet.selection import Selection
from trtstudio.readers.darknet.weights import LayerWeights, WeightsFile


def to_onnx(selection: Selection, weights: WeightsFile, name: str, decodes: bool) -> onnx.ModelProto:
    model = empty_model(name)
    graph = GraphBuilder(model.graph)
    network, needed = selection.network, selection.needed
    tensors = {index: graph.input(spec) for index, spec in selection.inputs.items()}
    stored: dict[int, LayerWeights] = {}
    first = 0
    for layer in network.layers:
        if plan := layer.plan:
            stored[layer.index] = LayerWeights(weights, layer.name, first, plan.blocks, graph)
            if layer.index in needed and layer.index not in tensors:
                own = stored[layer.index if plan.owner is None else plan.owner]
                with graph.source(layer.name):
                    tensors[layer.index] = plan.emit(graph, [tensors[index] for index in layer.inputs], own)
        first += layer.stored or 0
    for end in selection.ends:
        source = selection.source_of(end)
        with graph.source(end.name):
            flat = end.op == "softmax"
            tensor = graph.reshape(tensors[source], network.shapes[source].channels) if flat else tensors[source]
            if decodes and end.plan and end.plan.squashes:
                tensor = graph.op("Sigmoid", tensor)
            graph.output(tensor, selection.output(end))
    return model
