"""Walks a graph from its outputs back, and has each node that they need emitted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from trtstudio.core import limits
from trtstudio.core.errors import UserError
from trtstudio.core.graph import Shape, common_shape
from trtstudio.ir.lowered import FOREIGN_OP
from trtstudio.readers.base import damaged
from trtstudio.readers.tensorflow import schema
from trtstudio.readers.tensorflow.convert import branches, complex_values, kernels, lists, loops
from trtstudio.readers.tensorflow.convert.emitter import Emitter
from trtstudio.readers.tensorflow.convert.scope import Failures, Results, WalkContext
from trtstudio.readers.tensorflow.convert.values import UNFAITHFUL, Inexpressible, Misfit, Value
from trtstudio.readers.tensorflow.graph import Graph, Node, Port

_MAX_STEPS = 10 * limits.NODES  # a loop's nodes are walked several times


class Walk(WalkContext):
    def __init__(self, graph: Graph, emitter: Emitter, inputs: Mapping[str, Value]) -> None:
        super().__init__(graph, emitter, inputs)
        self.shapes: dict[str, tuple[Shape | None, ...]] = {name: (value.shape,) for name, value in inputs.items()}
        self.left_to_tensorflow: dict[str, Port] = {}  # by ONNX tensor
        self._steps = 0
        self._open: set[str] = set()  # the loops and conditions around the node in hand

    def values(self, ports: Sequence[Port]) -> list[Value]:
        known, pending = self.scope.values, [port.node for port in reversed(ports)]
        begun: set[str] = set()  # on the way from `ports` to the node in hand
        while pending:
            node = self.graph[pending[-1]]
            if node.name in known:
                begun.discard(pending.pop())
                continue
            missing = [port.node for port in self._needs(node) if port.node not in known]
            if node.name in self._open or not begun.isdisjoint(missing):
                raise damaged("The graph", f"the node '{node.source}' waits for its own result")
            if missing:
                begun.add(node.name)
                pending += reversed(missing)
            else:
                self._evaluate(node)
        return [known[port.node][port.slot] for port in ports]

    def _needs(self, node: Node) -> Sequence[Port]:
        if node.op == "Exit":
            return [enter.inputs[0] for enter in self.flow.loop_of[node.name].enters]
        if node.name in self.flow.choices:
            return branches.needs(self, node.name)
        return node.inputs[:1] if node.op == "Switch" else node.inputs

    def _evaluate(self, node: Node) -> None:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise UserError("The model's loops nest too deeply to be converted. Export a smaller part of it.")
        self._open.add(node.name)
        try:
            with self.emitter.at(node.source):
                if node.op == "Exit":
                    results, failures = loops.emit(self, self.flow.loop_of[node.name])
                elif node.name in self.flow.choices:
                    results, failures = branches.emit(self, node.name)
                else:
                    results, failures = self._apply(node)
        except Misfit as misfit:
            misfit.node = misfit.node or node.source
            raise
        finally:
            self._open.discard(node.name)
        if failures:
            self.scope.failures |= failures
            results = self._leave_to_tensorflow(results, list(failures))
        self.scope.values.update(results)
        for name, values in results.items():
            if any(value.least_elements > limits.TENSOR_ELEMENTS for value in values):
                raise UserError(
                    f"'{node.source}' gives more than the {limits.TENSOR_ELEMENTS:,} numbers that TensorRT allows in "
                    "one tensor. Give a smaller input size."
                )
            shapes = tuple(value.shape for value in values)
            self.shapes[name] = tuple(map(common_shape, shapes, self.shapes.get(name, shapes)))

    def _apply(self, node: Node) -> tuple[Results, Failures]:
        inputs = self.values(self._needs(node))
        if node.op in ("Switch", "Enter", "Identity", "Merge", "LoopCond"):
            return {node.name: inputs[:1] * len(node.output_types)}, {}
        is_sealed = any(value.sealed for value in inputs)
        try:
            if lists.is_list_operator(node):
                return {node.name: lists.apply(self, node, inputs)}, {node.name: None} if is_sealed else {}
            if complex_values.is_signal_operator(node):
                return {node.name: complex_values.apply(self, node, inputs)}, {}
            return {node.name: self.emitter.apply(node, inputs)}, {}
        except (Inexpressible, TypeError, ValueError, LookupError) as error:  # TensorFlow may still take the node
            unforeseen = Inexpressible(UNFAITHFUL.format(node.op), kernels.first_line(error))
            reason = error if isinstance(error, Inexpressible) else unforeseen
            results = [
                kernels.described(it, "unwritten") for it in self.emitter.kernels.operation(node, inputs).outputs
            ]
            results = lists.with_sealed_flow(node, _with_recorded_ranks(node, results))
            return {node.name: results}, {node.name: None if is_sealed and lists.is_list_operator(node) else reason}

    def _leave_to_tensorflow(self, results: Results, causes: Sequence[str]) -> Results:
        """Write a stub for results that TensorFlow computes. `regions` joins the stubs and fills them in."""
        builder, made = self.emitter.builder, {}

        def renamed(port: Port, value: Value) -> Value:
            if value.constant is not None:
                return value
            if not value.is_plain:
                return replace(value, name="", sealed=True)
            made[name := builder.fresh("result")] = port
            return Value(value.dtype, value.shape, name)

        with builder.source(*(self.graph[name].source for name in (*causes, *results))):
            results = {
                node: [renamed(Port(node, slot), value) for slot, value in enumerate(values)]
                for node, values in results.items()
            }
            if made and self.scope is self.outermost:
                builder.node(FOREIGN_OP, [], list(made))
                self.left_to_tensorflow |= made
        return results


def _with_recorded_ranks(node: Node, results: list[Value]) -> list[Value]:
    """The sizes that a file records may be those of another input size, but its ranks hold."""
    recorded = node.get("_output_shapes") or []
    for slot, (value, shape) in enumerate(zip(results, map(schema.read_shape, recorded), strict=False)):
        if value.shape is None and shape is not None:
            results[slot] = replace(value, shape=(None,) * len(shape))
    return results
