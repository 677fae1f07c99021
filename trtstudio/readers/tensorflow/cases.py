"""Freezing writes a choice among many branches as _SwitchN and a wide Merge. This makes it a chain of conditions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from trtstudio.core import limits
from trtstudio.core.errors import UserError
from trtstudio.readers.tensorflow import schema
from trtstudio.readers.tensorflow.graph import Graph, Node, Port
from trtstudio.readers.tensorflow.schema import attribute
from trtstudio.readers.tensorflow.trim import rewire


def as_conditions(graph: Graph) -> Graph:
    switches = [node for node in graph.values() if node.op == "_SwitchN"]
    if not switches:
        return graph
    chained, moved = dict(graph), {}
    for node in switches:
        count = node.get("num_outs")
        if count > limits.NESTING:
            raise UserError(f"'{node.name}' chooses among more than {limits.NESTING} branches. Simplify the model.")
        rest, index = node.inputs
        for number in range(count - 1):
            constant, test = _is_number(node, index, number)
            name = f"{node.name}/flow.case{number}" if number else node.name
            switch = node.becomes("Switch", [rest, Port(test.name)], T=node.attributes["T"])
            chained.setdefault(constant.name, constant)
            chained.setdefault(test.name, test)
            chained[name] = replace(switch, name=name, origin=node.name if number else "", written_op=node.op)
            moved[Port(node.name, number)], rest = Port(name, 1), Port(name)
        moved[Port(node.name, count - 1)] = rest  # the last branch takes any other index
        if count == 1:
            chained[node.name] = node.relaying(rest)
    links = {name: chained[name].inputs[0] for name in chained.keys() - graph.keys() if chained[name].op == "Switch"}
    rewire(chained, moved)
    chained |= {name: replace(chained[name], inputs=(port, chained[name].inputs[1])) for name, port in links.items()}
    for node in [node for node in chained.values() if node.op == "Merge" and len(node.inputs) > 2]:
        chained.update((it.name, it) for it in _pairs(node))
    return chained


def _is_number(switch: Node, index: Port, number: int) -> tuple[Node, Node]:
    """All the switches of one choice share its tests."""
    name = f"{index.node}/flow.{index.slot}is{number}"
    constant = Node(f"{name}/number", "Const", controls=(index.node,), origin=switch.name)
    test = Node(name, "Equal", (index, Port(constant.name)), {"T": attribute(type=schema.INT32)}, origin=switch.name)
    return constant.holding(np.array(number, np.int32)), test


def _pairs(merge: Node) -> Iterator[Node]:
    *earlier, rest = merge.inputs
    for number, result in reversed(list(enumerate(earlier))):
        pair = merge.becomes("Merge", [result, rest], T=merge.attributes["T"], N=attribute(i=2))
        pair = replace(pair, name=f"{merge.name}.rest{number}", origin=merge.name) if number else pair
        yield pair
        rest = Port(pair.name)
