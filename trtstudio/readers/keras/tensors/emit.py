"""Writes the nodes that some outputs need into an ONNX graph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import onnx

from trtstudio.core.errors import UserError
from trtstudio.ir.builder import GraphBuilder
from trtstudio.ir.graph import all_graphs, declared
from trtstudio.ir.lowered import StoredStatistics
from trtstudio.ir.provenance import tag
from trtstudio.readers.keras.tensors.nodes import COMPLEX, Body, PendingNode, PendingValue, ancestors
from trtstudio.runtime.spec import Array, TensorSpec


def claim(values: Iterable[PendingValue], source: str) -> None:
    """Tie to `source` the nodes behind `values` that have none yet."""
    for node in ancestors(values, lambda node: node.source is None):
        node.source = source


def emit(builder: GraphBuilder, outputs: Sequence[tuple[PendingValue, TensorSpec]]) -> tuple[StoredStatistics, ...]:
    """The graph's inputs are declared already. Gives what the batch normalisations kept from training."""
    builder.reserve(*(spec.name for _, spec in outputs))
    if name := next((spec.name for value, spec in outputs if value.node.op == COMPLEX), None):
        raise UserError(
            f"The output '{name}' holds complex numbers, which an engine cannot give. "
            "Choose “End here” on a layer that gives real ones (--output NAME)."
        )
    nodes = ancestors(value for value, _ in outputs)
    writer = _Writer(nodes, {value: spec.name for value, spec in outputs})
    writer.write(builder, writer.members[None])
    for value, spec in outputs:
        with builder.source(value.node.source or spec.name):
            builder.output(writer.names[value], spec)
    kept = ((node, node.statistics) for node in writer.members[None] if node.statistics)
    return tuple(StoredStatistics(it[1], writer.names[PendingValue(node, it[0])], *it[2:]) for node, it in kept)


def _splice(builder: GraphBuilder, graph: onnx.GraphProto, given: dict[str, str], source: str | None) -> list[str]:
    """Copy a graph in under new names, and return those of its outputs."""
    names = {"": "", **given}

    def own(name: str) -> str:
        if name not in names:
            names[name] = builder.fresh(name.rpartition("/")[2])
        return names[name]

    for scope in all_graphs(graph):
        for value in declared(scope):
            value.name = own(value.name)
        for node in scope.node:
            node.name = builder.fresh(node.op_type)
            node.input[:], node.output[:] = list(map(own, node.input)), list(map(own, node.output))
            tag(node, filter(None, [source]))
    builder.graph.initializer.extend(graph.initializer)
    builder.graph.node.extend(graph.node)
    return [value.name for value in graph.output]


class _Writer:
    def __init__(self, nodes: list[PendingNode], wanted_names: dict[PendingValue, str]) -> None:
        self.names: dict[PendingValue, str] = {}
        self._wanted_names = wanted_names
        self._constants: dict[object, str] = {}
        # A node belongs to a Scan's body if it depends on that body's inputs; the rest is worked out once, outside.
        scans = {value.node: node for node in nodes if node.op == "Scan" for value in node.attributes["body"].inputs}
        self.members: dict[PendingNode | None, list[PendingNode]] = {None: []}
        for node in nodes:
            if scan := scans.get(node) or next((scans[v.node] for v in node.inputs if v and v.node in scans), None):
                scans[node] = scan
            self.members.setdefault(scan, []).append(node)

    def write(self, builder: GraphBuilder, nodes: list[PendingNode]) -> None:
        for node in nodes:
            with builder.source(*filter(None, [node.source])):
                names = self._write_node(builder, node)
            self.names.update((PendingValue(node, output), name) for output, name in enumerate(names))

    def _write_node(self, builder: GraphBuilder, node: PendingNode) -> list[str]:
        attributes = node.attributes
        if node.op == "Input":
            return [self.names.get(PendingValue(node)) or attributes["name"]]
        if node.op == "Constant":
            return [self._constant(builder, attributes["value"])]
        if node.op == "Scan":
            attributes = {**attributes, "body": self._body(builder, node, attributes["body"])}
        inputs = [self.names[value] if value else "" for value in node.inputs]
        if node.op == "Graph":
            given = dict(zip(attributes["names"], inputs, strict=True))
            return _splice(builder, onnx.GraphProto.FromString(attributes["graph"]), given, node.source)
        outputs = [
            self._wanted_names.get(PendingValue(node, output)) or builder.fresh(f"{node.op}_out")
            for output in range(node.outputs)
        ]
        return builder.node(node.op, inputs, outputs, **attributes)

    def _constant(self, builder: GraphBuilder, array: Array) -> str:
        """A shared layer's weights are written once: they are views of the same memory."""
        key = (array.ctypes.data, array.shape, array.strides, array.dtype)
        if key not in self._constants:
            self._constants[key] = builder.constant(array, array.dtype)
        return self._constants[key]

    def _body(self, builder: GraphBuilder, scan: PendingNode, body: Body) -> onnx.GraphProto:
        graph = onnx.GraphProto(name=builder.fresh("step"))
        inner = builder.nested(graph)
        for value in body.inputs:
            self.names[value] = inner.input(TensorSpec(inner.fresh("step_in"), "float32", None))
        self.write(inner, self.members[scan])
        for value in body.outputs:
            inner.output(self.names[value], TensorSpec(inner.fresh("step_out"), "float32", None))
        return graph
