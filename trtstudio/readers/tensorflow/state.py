"""Variables that a model changes as it runs, such as a stateful recurrent layer's memory or a random seed."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from trtstudio.core.findings import Problem
from trtstudio.core.graph import reach
from trtstudio.readers.keras_names import DRAWN_SEED
from trtstudio.readers.tensorflow import pruning, schema
from trtstudio.readers.tensorflow.files import GraphFile
from trtstudio.readers.tensorflow.flow import ControlFlow, Side
from trtstudio.readers.tensorflow.graph import RELAYS, VARIABLES, Graph, Node, Port, ancestors, descendants, root
from trtstudio.readers.tensorflow.schema import attribute
from trtstudio.runtime.spec import STATE_IN, STATE_OUT, State, TensorSpec

_WRITES = re.compile(r"(Resource)?(Assign.*|StridedSliceAssign|Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update))")
_CARRIED_WRITES = {"AssignVariableOp": None, "AssignAddVariableOp": "AddV2", "AssignSubVariableOp": "Sub"}
_MASK = re.compile(r"(^|/)mask(_\d+)?$")
_SEEDED = re.compile(r"Stateless(RandomUniform|RandomNormal|TruncatedNormal)(V2)?")


@dataclass(frozen=True)
class StateVariable:
    state: State
    variable: Node
    entry: str  # the placeholder of the state's input
    result: Port


def find_writes(model: GraphFile, graph: Graph, outputs: Sequence[Port]) -> dict[str, list[Node]]:
    """By variable, the nodes that change it when the outputs are computed."""
    waited_for = _waited_for(graph, *(port.node for port in outputs))
    writes = defaultdict(list)
    for node in graph.values():
        # A function runs all of its assignments, whether or not a result waits for them.
        is_run = node.name in waited_for or (model.source.saved_model and node.name not in model.written)
        if _WRITES.fullmatch(node.op) and is_run and not _is_skipped(model, graph, node) and not _averages(graph, node):
            writes[root(graph, node.inputs[0], RELAYS - {"ReadVariableOp"}).node].append(node)
    return {name: nodes for name, nodes in writes.items() if graph[name].op in (*VARIABLES, "Const")}


def draw_afresh(graph: Graph, writes: Mapping[str, Sequence[Node]]) -> list[Node]:
    """Keras 3 gets new random numbers by counting a seed up. A plain random operator needs no such state."""
    drawn = (node.name for node in graph.values() if node.op == "RandomUniformInt" and DRAWN_SEED in node.name)
    seeded, redrawn = descendants(graph, [*writes, *drawn]), []
    for node in graph.values():
        if (kind := _SEEDED.fullmatch(node.op)) and node.inputs[1].node in seeded:
            types = {"T": attribute(type=node.input_types[0]), "dtype": attribute(type=node.output_types[0])}
            redrawn.append(
                node.becomes(kind[1].replace("RandomNormal", "RandomStandardNormal"), node.inputs[:1], **types)
            )
    graph.update((node.name, node) for node in redrawn)
    return redrawn


def carry(
    graph: Graph, writes: Mapping[str, Sequence[Node]], outputs: Sequence[Port]
) -> tuple[list[StateVariable], list[Problem]]:
    """Give each changing variable that the outputs depend on an input and an output, in place."""
    carried: list[StateVariable] = []
    problems, pending = [], dict(writes)
    run = ancestors(graph, [*(port.node for port in outputs), *(it.name for nodes in writes.values() for it in nodes)])
    while pending:
        used = ancestors(graph, (port.node for port in (*outputs, *(item.result for item in carried))))
        if (name := next((name for name in pending if name in used), None)) is None:
            break
        nodes = pending.pop(name)
        if _is_pruning(graph, name, nodes, writes):
            product = nodes[0].inputs[1]
            readers = (graph[it] for it in run - ancestors(graph, [product.node]) if name in graph[it].producers)
            graph.update([(it.name, it.relaying(product)) for it in readers if it.op == "ReadVariableOp"])
        elif found := _hidden_inputs(graph, graph[name], nodes, run, len(carried)):
            carried.append(found)
        else:
            reason = "It changes a variable of the model, in a way that an engine cannot carry on to the next run."
            advice = "Convert the model's Keras file, or export it with its state as an input and an output."
            problems.append(Problem(nodes[0].source, nodes[0].op, reason, advice, blocking=True))
    return carried, problems


def _is_pruning(graph: Graph, variable: str, nodes: Sequence[Node], writes: Mapping[str, Sequence[Node]]) -> bool:
    """Model Optimization multiplies a kernel by its fixed mask on every call, which changes it only the first time."""
    product = graph[root(graph, nodes[0].inputs[-1]).node]
    factors = {root(graph, port).node for port in product.inputs}
    if len(nodes) > 1 or nodes[0].op != "AssignVariableOp" or product.op != "Mul" or variable not in factors:
        return False
    return any(_MASK.search(name) and graph[name].op in VARIABLES for name in factors - writes.keys())


def _hidden_inputs(
    graph: Graph, variable: Node, writes: Sequence[Node], run: set[str], number: int
) -> StateVariable | None:
    """A state starts as zeros, so it holds the variable's distance from its saved value."""
    write, kind = writes[0], variable.get("dtype")
    if variable.op != "VarHandleOp" or kind not in (schema.FLOAT, schema.INT32) or len(writes) > 1:
        return None
    shape = schema.read_shape(variable.get("shape"))
    if write.op not in _CARRIED_WRITES or shape is None or None in shape or ControlFlow(graph).contexts[write.name]:
        return None
    readers = [graph[name] for name in run - {write.name} if variable.name in graph[name].producers]
    earlier, later = _waited_for(graph, write.name), [it for it in readers if write.name in _waited_for(graph, it.name)]
    if any(node.op != "ReadVariableOp" or not (node.name in earlier or node in later) for node in readers):
        return None

    def add(title: str, op: str, *inputs: Port) -> Port:
        name, key = f"{variable.name}/flow.{title}", "T" if len(inputs) == 2 else "dtype"
        graph[name] = Node(name, op, inputs, {key: attribute(type=kind)}, origin=variable.source)
        return Port(name)

    saved, entry = add("saved", "ReadVariableOp", Port(variable.name)), add("state_in", "Placeholder")
    before, step = add("before", "AddV2", saved, entry), _CARRIED_WRITES[write.op]
    after = add("after", step, before, write.inputs[1]) if step else write.inputs[1]
    graph.update((node.name, node.relaying(after if node in later else before)) for node in readers)
    spec = TensorSpec(f"{STATE_IN}{number}", schema.type_name(kind), shape)
    state = State(spec, f"{STATE_OUT}{number}")
    return StateVariable(state, variable, entry.node, add("state_out", "Sub", after, saved))


def _waited_for(graph: Graph, *names: str) -> set[str]:
    return reach(names, lambda name: [*graph[name].producers, *(it for it in graph[name].controls if it in graph)])


def _is_skipped(model: GraphFile, graph: Graph, node: Node) -> bool:
    sides = (side for side in model.flow.contexts.get(node.source, ()) if isinstance(side, Side))
    return any(pruning.truth(graph, side.test) == (not side.taken) for side in sides)


def _averages(graph: Graph, node: Node) -> bool:
    """A batch norm's running averages are updated only in training, though the graph may always wait for them."""
    return "AssignMovingAvg" in node.name or graph[node.inputs[-1].node].op.startswith("FusedBatchNorm")
