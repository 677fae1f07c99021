"""Runs several recurrent layers as one loop, since a step costs TensorRT the same at twice the width.

Two directions become two lanes of one batched product. A stack becomes one wide layer, in which each layer runs a step
behind the one below. The state is lanes x batch x width.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto, helper

from trtstudio.ir.builder import GraphBuilder
from trtstudio.ir.graph import operand
from trtstudio.ir.provenance import sources_of
from trtstudio.ir.site import RewriteSite
from trtstudio.rewrite.speed.recurrent_layers import RecurrentLayer, lanes_from
from trtstudio.runtime.spec import Array

_END = 2**31 - 1


def merge_layers(site: RewriteSite) -> bool:
    if not (lanes := lanes_from(site)):
        return False
    graph, nodes = site.editor.builder(site.graph), {layer.node.name: layer.node for lane in lanes for layer in lane}
    with graph.source(*sources_of(*nodes.values())):
        results = _WideLayer(graph, lanes).results()
        for name, node in nodes.items():
            outputs = list(node.output)
            del node.output[:]
            for place, output in enumerate(outputs):
                if output:
                    graph.node("Concat", [own[place] for own in results[name]], [output], axis=int(place == 0))
    return True


def flipped(graph: GraphBuilder, steps: str) -> str:
    return graph.op("Slice", steps, *(graph.integers([value]) for value in (-1, -_END, 0, -1)))


class _WideLayer:
    def __init__(self, graph: GraphBuilder, lanes: Sequence[Sequence[RecurrentLayer]]) -> None:
        self.graph, self.lanes = graph, lanes
        first = lanes[0][0]
        self.cell, self.dtype, self.depth = first.cell, first.kernel.dtype, len(lanes[0])
        *self.offsets, self.width = itertools.accumulate((layer.units for layer in lanes[0]), initial=0)
        self.gates = first.kernel.shape[1] + self.cell.reset_after  # a GRU's candidate then has two parts
        sizes = graph.op("Shape", first.node.input[0])
        self.length, self.batch = (self._part(sizes, 0, axis, axis + 1) for axis in (0, 1))

    def results(self) -> dict[str, list[list[str]]]:
        """By node and direction: its steps, and its last states."""
        graph, places = self.graph, (5, 6) if self.cell.op_type == "LSTM" else (5,)
        kernels, biases, *matrices = zip(*map(self._weights, self.lanes), strict=True)
        inputs = list(map(self._projected, self.lanes, kernels, biases))
        valid = [self._valid()] if self.depth > 1 or self.cell.lengths else []
        body = self._body(len(places), bool(valid), *map(np.stack, matrices))
        operands = [*map(self._first_state, places), graph.op("Concat", *inputs, axis=1), *valid]
        *last, steps = graph.node("Scan", operands, len(places) + 1, body=body, num_scan_inputs=1 + len(valid))
        if self.cell.lengths:
            steps = graph.op("Where", valid[0], steps, graph.constant(0, self.dtype))
        found: dict[str, list[list[str]]] = {}
        for number, lane in enumerate(self.lanes):
            for delay, (layer, offset) in enumerate(zip(lane, self.offsets, strict=True)):
                own, *states = (
                    self._part(self._part(tensor, -3, number, number + 1), -1, offset, offset + layer.units)
                    for tensor in (steps, *last)
                )
                own = self._part(own, 0, delay, delay + 1 - self.depth or _END)
                found.setdefault(layer.node.name, []).append([flipped(graph, own) if layer.backwards else own, *states])
        return found

    def _part(self, tensor: str, axis: int, start: int, stop: int) -> str:
        return self.graph.op("Slice", tensor, *(self.graph.integers([value]) for value in (start, stop, axis)))

    def _weights(self, lane: Sequence[RecurrentLayer]) -> tuple[Array, Array, Array, Array]:
        """The input's kernel, the bias, the state's matrix, and the matrix for a state that a GRU has reset."""
        width, count = self.width, lane[0].kernel.shape[1]
        kernel, bias, matrix = (np.zeros((rows, self.gates, width)) for rows in (len(lane[0].kernel), 1, width))
        after_reset, below = np.zeros((width, width)), kernel
        for layer, offset in zip(lane, self.offsets, strict=True):
            own = slice(offset, offset + layer.units)
            below[:, :count, own] = layer.kernel
            matrix[own, :count, own], bias[0, :count, own] = layer.recurrent, layer.biases.astype(float).sum(0)
            if self.cell.op_type == "GRU":
                matrix[own, 2, own] = 0
                if self.cell.reset_after:
                    matrix[own, 3, own], bias[0, 2:, own] = layer.recurrent[:, 2], layer.biases[:, 2]
                else:
                    after_reset[own, own] = layer.recurrent[:, 2]
            below = matrix[own]
        return kernel.reshape(len(kernel), -1), bias.ravel(), matrix.reshape(width, -1), after_reset

    def _projected(self, lane: Sequence[RecurrentLayer], kernel: Array, bias: Array) -> str:
        graph, x = self.graph, lane[0].node.input[0]
        x = flipped(graph, x) if lane[0].backwards else x
        if self.depth > 1:
            x = graph.op("Pad", x, graph.integers([0, 0, 0, self.depth - 1, 0, 0]))
        x = graph.op("Add", graph.op("MatMul", x, graph.constant(kernel, self.dtype)), graph.constant(bias, self.dtype))
        return graph.op("Unsqueeze", x, graph.integers([1]))

    def _first_state(self, place: int) -> str:
        graph = self.graph

        def own(layer: RecurrentLayer) -> str:
            if given := operand(layer.node, place):
                return self._part(given, 0, layer.direction, layer.direction + 1)
            shape = graph.op("Concat", graph.integers([1]), self.batch, graph.integers([layer.units]), axis=0)
            return graph.op("Expand", graph.constant(0, self.dtype), shape)

        return graph.op("Concat", *(graph.op("Concat", *map(own, lane), axis=2) for lane in self.lanes), axis=0)

    def _valid(self) -> str:
        """For each step and each value of the state, whether its layer is at a place within its sequence."""
        op, integers = self.graph.op, self.graph.integers
        count = op("Squeeze", op("Add", self.length, integers(self.depth - 1)), integers([0]))
        steps = op("Reshape", op("Range", integers(0), count, integers(1)), integers([-1, 1, 1, 1]))
        delays = np.repeat(range(self.depth), [layer.units for layer in self.lanes[0]]) if self.depth > 1 else [0]
        places, lengths = op("Sub", steps, integers(delays)), self.length
        if self.cell.lengths:
            lengths = op("Unsqueeze", op("Cast", self.cell.lengths, to=TensorProto.INT64), integers([1]))
            backwards = integers([[[lane[0].backwards]] for lane in self.lanes])  # these meet the padding first
            places = op("Sub", places, op("Mul", op("Sub", self.length, lengths), backwards))
        return op("And", op("GreaterOrEqual", places, integers(0)), op("Less", places, lengths))

    def _body(self, state_count: int, is_masked: bool, matrix: Array, after_reset: Array) -> object:
        body = helper.make_graph([], "step", [], [])
        graph, cell = self.graph.nested(body), self.cell
        op = graph.op
        *states, projected, valid = (graph.fresh("step") for _ in range(state_count + 2))

        def activated(place: int, x: str) -> str:
            name = cell.activations[place]
            return op(name, x, **dict(zip(("alpha", "beta"), cell.hard_sigmoid, strict=True)) if "Hard" in name else {})

        total = op("Add", op("MatMul", states[0], self.graph.constant(matrix, self.dtype)), projected)
        gates = graph.node("Split", [total], self.gates, axis=-1, num_outputs=self.gates)
        if cell.op_type == "LSTM":
            write, show, keep = (activated(0, gate) for gate in gates[:3])
            memory = op("Add", op("Mul", keep, states[1]), op("Mul", write, activated(1, gates[3])))
            following = [op("Mul", show, activated(2, memory)), memory]
        elif cell.op_type == "GRU":
            keep, reset = (activated(0, gate) for gate in gates[:2])
            past = op("Mul", reset, gates[3] if cell.reset_after else states[0])
            past = past if cell.reset_after else op("MatMul", past, self.graph.constant(after_reset, self.dtype))
            candidate = activated(1, op("Add", gates[2], past))
            following = [op("Add", candidate, op("Mul", keep, op("Sub", states[0], candidate)))]
        else:
            following = [activated(0, gates[0])]
        if is_masked:
            following = [op("Where", valid, new, old) for new, old in zip(following, states, strict=True)]
        body.input.extend(helper.make_tensor_value_info(name, cell.element, None) for name in (*states, projected))
        body.input.extend([helper.make_tensor_value_info(valid, TensorProto.BOOL, None)] * is_masked)
        outputs = (*following, op("Identity", following[0]))
        body.output.extend(helper.make_tensor_value_info(name, cell.element, None) for name in outputs)
        return body
