"""What a training graph holds in two forms, of which inference takes one: weights, and normalisations' statistics."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from trtstudio.core.findings import choice_question
from trtstudio.readers.tensorflow.graph import RELAYS, VARIABLES, Graph, Node, Port, root
from trtstudio.readers.tensorflow.schema import Message

WEIGHTS = choice_question(
    "weights",
    "The checkpoint holds each weight twice: as the last step left it, and as a moving average over training. "
    "Authors who keep the averages mostly test with those.",
    {"averaged": "the moving averages", "trained": "the weights of the last step"},
)
BATCH_NORM = choice_question(
    "batch_norm",
    "The graph was saved for training, so its batch normalisations use the statistics of each batch. Most models are "
    "tested with the statistics that training stored; some, such as pix2pix, are not.",
    {"stored": "the stored statistics", "batch": "those of each batch, as in training"},
)
_SHADOW = "/ExponentialMovingAverage"
_STEPS = ("AssignSub", "AssignSubVariableOp")


def shadows(graph: Graph) -> dict[str, str]:
    """Each variable's moving average, where it has one."""
    variables = {name for name, node in graph.items() if node.op in VARIABLES}
    averages = [name for name in variables if name.endswith(_SHADOW)]
    # One that is made within a scope has that scope in front.
    tails = ((name, name.removesuffix(_SHADOW).split("/")) for name in averages)
    owners = {
        name: next((it for n in range(len(parts)) if (it := "/".join(parts[n:])) in variables), "")
        for name, parts in tails
    }
    return {owner: name for name, owner in owners.items() if owner}


def use_shadows(nodes: Message, averages: Mapping[str, str]) -> None:
    """The nodes that restore a variable stay with it."""
    for node in nodes:
        if not node.op.startswith("Assign"):
            node.input[:] = [averages.get(name.removesuffix(":0"), name) for name in node.input]


def stored_statistics(graph: Graph) -> dict[Port, str]:
    """For each statistic of a batch that training keeps an average of, the variable that holds the average."""
    found = {}
    for node in graph.values():
        for variable, statistic in _averaged(graph, node):
            # Zero-debiasing keeps a second average, which is not the one that is read.
            if graph[variable].op in VARIABLES and not variable.endswith("/biased"):
                found[statistic] = variable
    return found


def _averaged(graph: Graph, node: Node) -> Iterator[tuple[str, Port]]:
    if node.op.startswith("FusedBatchNorm") and node.get("is_training") and node.get("exponential_avg_factor") != 1:
        yield from ((root(graph, node.inputs[2 + slot]).node, Port(node.name, slot)) for slot in (1, 2))
    elif node.op in _STEPS and (product := graph[node.inputs[1].node]).op == "Mul":
        variable = root(graph, node.inputs[0], RELAYS | {"RefSwitch"}).node
        for gap in (graph[name] for name in product.producers):
            if gap.op == "Sub" and root(graph, gap.inputs[0]).node == variable:
                yield variable, _statistic(graph, gap.inputs[1])


def _statistic(graph: Graph, port: Port) -> Port:
    """Keras takes Bessel's correction off a fused layer's variance again."""
    port = root(graph, port, frozenset({"Identity"}))
    node = graph[port.node]
    return node.inputs[0] if node.op == "Mul" and graph[node.producers[0]].op.startswith("FusedBatchNorm") else port


def use_stored(content: Message, graph: Graph, statistics: Mapping[Port, str]) -> None:
    nodes = {node.name: node for node in content.node}
    for (name, slot), variable in statistics.items():
        node, kind = nodes[name], graph[variable].get("dtype")
        read = content.node.add(name=f"{name}/stored{slot}", input=[variable])
        read.op, key = ("ReadVariableOp", "dtype") if graph[variable].op == "VarHandleOp" else ("Identity", "T")
        read.attr[key].type = kind
        if node.op.startswith("FusedBatchNorm"):
            node.input[2 + slot], node.attr["is_training"].b = read.name, False
        else:
            node.op, node.input[:] = "Identity", [read.name]
            node.attr.clear()
            node.attr["T"].type = kind
