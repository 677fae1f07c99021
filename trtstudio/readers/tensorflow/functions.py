"""Writes TensorFlow 2's functions out in place, as TensorFlow 1's flat graph with Switch and Merge."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from trtstudio.core import limits
from trtstudio.core.errors import UserError
from trtstudio.readers.tensorflow import schema
from trtstudio.readers.tensorflow.graph import Graph, Node, Port
from trtstudio.readers.tensorflow.schema import Message, attribute

_Side: TypeAlias = Callable[[Sequence[Port], Sequence[str]], list[Port]]  # from arguments and pivot to results
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_IFS, _CASES, _LOOPS = ((op, f"Stateless{op}") for op in ("If", "Case", "While"))
CALLERS = (*_CALLS, *_IFS, *_CASES, *_LOOPS)


def inline(graph: Graph, library: Message, names: Iterable[str]) -> Graph:
    """Write out the calls among `names`. Each stays as an IdentityN of its results, and scopes its function's nodes."""
    inliner = _Inliner(dict(graph), {function.signature.name: function for function in library.function})
    wanted = set(names)
    has_loops = any(node.op == "Enter" for node in graph.values())
    for node in graph.values():
        if node.name in wanted and inliner.is_call(node.op):
            # In a loop of TensorFlow 1, only its arguments tell that a call is inside.
            inliner.expand(replace(node, controls=(*node.controls, *node.producers)) if has_loops else node, 0)
    return inliner.graph


class _Inliner:
    def __init__(self, graph: Graph, functions: Mapping[str, Message]) -> None:
        self.graph = graph
        self.functions = functions

    def is_call(self, op: str) -> bool:
        return op in CALLERS or op in self.functions

    def expand(self, node: Node, depth: int) -> None:
        if not self.is_call(node.op):
            return
        if node.op in self.functions:
            types = [output.type for output in self.functions[node.op].signature.output_arg]
            results = self.call(node.op, node.name, node.inputs, node.controls, depth)
        elif node.op in _CALLS:
            types, results = (
                node.get("Tout"),
                self.call(node.get("f").name, node.name, node.inputs, node.controls, depth),
            )
        elif node.op in _IFS:
            types, results = node.get("Tout"), self.condition(node, depth)
        elif node.op in _CASES:
            types, results = node.get("Tout"), self.case(node, 0, node.inputs, node.controls, depth)
        else:
            types, results = node.get("T"), self.loop(node, depth)
        joined = node.becomes("IdentityN", results, T=attribute(list={"type": types}))
        self.graph[node.name] = replace(joined if results else node.becomes("NoOp"), written_op=node.op)

    def call(self, name: str, scope: str, arguments: Sequence[Port], pivot: Sequence[str], depth: int) -> list[Port]:
        """`pivot` holds the function's nodes inside the caller's branch or loop."""
        if depth > limits.NESTING or len(self.graph) > limits.NODES:
            raise UserError(
                f"The model's functions nest more than {limits.NESTING} deep, or come to more than "
                f"{limits.NODES:,} nodes, which is more than TRT Studio takes. Export a smaller part of it."
            )
        function = self.functions[name]
        bound = dict(zip((argument.name for argument in function.signature.input_arg), arguments, strict=True))
        body = {node.name: Node.read(node) for node in function.node_def}
        while any(f"{scope}/{inner}" in self.graph for inner in body):
            scope += "_"

        def port(text: str) -> Port:
            if text in bound:
                return bound[text]
            inner, output, *index = text.split(":")
            return Port(f"{scope}/{inner}", self.first_slot(body[inner], output) + int(index[0] if index else 0))

        for original in function.node_def:
            inputs = tuple(port(text) for text in original.input if not text.startswith("^"))
            controls = tuple(f"{scope}/{inner}" for inner in body[original.name].controls if inner in body)
            # A call hands the pivot on to its own nodes.
            if self.is_call(original.op) or all(text in bound or text.startswith("^") for text in original.input):
                controls = (*controls, *pivot)
            node = replace(body[original.name], name=f"{scope}/{original.name}", inputs=inputs, controls=controls)
            self.graph[node.name] = node
        for inner in body:
            self.expand(self.graph[f"{scope}/{inner}"], depth + 1)
        return [port(function.ret[output.name]) for output in function.signature.output_arg]

    def first_slot(self, node: Node, output: str) -> int:
        signature = self.functions[node.op].signature if node.op in self.functions else schema.operators().get(node.op)
        slot = 0
        for argument in signature.output_arg if signature else ():
            if argument.name == output:
                break
            slot += len(node.argument_types(argument))
        return slot

    def add(self, owner: Node, name: str, op: str, kind: int, *inputs: Port, **attributes: Message) -> str:
        name = f"{owner.name}/flow.{name}"
        self.graph[name] = Node(name, op, inputs, {"T": attribute(type=kind), **attributes}, origin=owner.source)
        return name

    def condition(self, node: Node, depth: int) -> list[Port]:
        test, *arguments = node.inputs
        if node.get("Tcond") != schema.BOOL:
            test = Port(self.add(node, "test", "ToBool", node.get("Tcond"), test))

        def side(title: str) -> _Side:
            return lambda ports, pivot: self.call(
                node.get(f"{title}_branch").name, f"{node.name}/{title}", ports, pivot, depth
            )

        return self.branches(node, "if", test, arguments, (side("else"), side("then")))

    def case(self, node: Node, number: int, given: Sequence[Port], pivot: Sequence[str], depth: int) -> list[Port]:
        """The branch of this number if the index says so, or else a later one. The last takes any other index."""
        functions, (index, *arguments) = node.get("branches"), given

        def own(ports: Sequence[Port], inner: Sequence[str]) -> list[Port]:
            return self.call(functions[number].name, f"{node.name}/case{number}", ports, inner, depth + number)

        def later(ports: Sequence[Port], inner: Sequence[str]) -> list[Port]:
            return self.case(node, number + 1, [index, *ports], inner, depth)

        if number == len(functions) - 1:
            return own(arguments, pivot)
        name = f"{node.name}/flow.number{number}"
        self.graph[name] = Node(name, "Const", controls=tuple(pivot), origin=node.source).holding(
            np.array(number, np.int32)
        )
        test = Port(self.add(node, f"is{number}", "Equal", schema.INT32, index, Port(name)))
        return self.branches(node, f"case{number}", test, arguments, (later, own))

    def branches(
        self, node: Node, scope: str, test: Port, arguments: Sequence[Port], sides: tuple[_Side, _Side]
    ) -> list[Port]:
        gate = self.add(node, f"{scope}/gate", "Switch", schema.BOOL, test, test)
        switches = [
            self.add(node, f"{scope}/switch{index}", "Switch", kind, port, test)
            for index, (port, kind) in enumerate(zip(arguments, node.get("Tin"), strict=True))
        ]
        ends = []
        for slot, side in enumerate(sides):
            pivot = self.add(node, f"{scope}/side{slot}", "Identity", schema.BOOL, Port(gate, slot))
            ends.append(side([Port(switch, slot) for switch in switches], [pivot]))
        return [
            Port(self.add(node, f"{scope}/merge{index}", "Merge", kind, *results, N=attribute(i=2)))
            for index, (kind, *results) in enumerate(zip(node.get("Tout"), *ends, strict=True))
        ]

    def loop(self, node: Node, depth: int) -> list[Port]:
        types = list(enumerate(node.get("T")))
        merges = []
        for (index, kind), start in zip(types, node.inputs, strict=True):
            enter = self.add(node, f"enter{index}", "Enter", kind, start, frame_name=attribute(s=node.name.encode()))
            back = Port(f"{node.name}/flow.next{index}")
            merges.append(Port(self.add(node, f"merge{index}", "Merge", kind, Port(enter), back, N=attribute(i=2))))
        (test,) = self.call(node.get("cond").name, f"{node.name}/cond", merges, [merges[0].node], depth)
        go_on = Port(self.add(node, "test", "LoopCond", schema.BOOL, test))
        switches = [self.add(node, f"switch{index}", "Switch", kind, merges[index], go_on) for index, kind in types]
        current = [
            Port(self.add(node, f"is{index}", "Identity", kind, Port(switches[index], 1))) for index, kind in types
        ]
        results = self.call(node.get("body").name, f"{node.name}/body", current, [current[0].node], depth)
        for (index, kind), result in zip(types, results, strict=True):
            self.add(node, f"next{index}", "NextIteration", kind, result)
        return [Port(self.add(node, f"exit{index}", "Exit", kind, Port(switches[index]))) for index, kind in types]
