"""Tells a graph's true inputs and outputs from its other placeholders and sinks."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Mapping

from trtstudio.core.errors import UserError
from trtstudio.core.graph import reach
from trtstudio.readers.tensorflow import schema
from trtstudio.readers.tensorflow.files import GraphFile
from trtstudio.readers.tensorflow.graph import WEIGHTED, Graph, Node, Port, ancestors, consumers, descendants

PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2"})
# A training pipeline's batches arrive through these. Each output that is used is an input.
FEEDERS = re.compile(r"IteratorGetNext(Sync)?|QueueDequeue(Many|UpTo)?(V2)?")
IMAGE_DECODERS = frozenset({"DecodeJpeg", "DecodePng", "DecodeBmp", "DecodeGif", "DecodeImage"})

HOUSEKEEPING = re.compile(
    r"(Resource)?(Sparse)?Apply.*|Assign.*|.*Summary.*|Save.*|Restore.*|Assert|NoOp|Queue(Enqueue|Close|Size).*"
    r"|.*IsInitialized.*|IsVariableInitialized|MakeIterator|Iterator(To|From).*"
)
GRADIENTS = re.compile(r"(^|/)(gradients|gradient_tape)(_\d+)?/")
_LABEL = re.compile(r"label|target|ground_?truth|y_true|sample_weight|(^|/)(y|y_|gt)$", re.IGNORECASE)
_SCORING = frozenset(
    {"Equal", "InTopK", "InTopKV2"} | {f"{kind}SoftmaxCrossEntropyWithLogits" for kind in ("", "Sparse")}
)
SIZES = frozenset({"Shape", "ShapeN", "Size", "Rank"})
_DATA_SIZED = re.compile(r"Where|Unique.*|NonMaxSuppression.*|DynamicPartition")  # their sizes are results too
# What a loss or an accuracy does to a prediction before it meets the labels.
_LOSS_STEPS = frozenset({"Log", "Neg", "Reshape", "Cast", "ArgMax", "Maximum", "Minimum", "ClipByValue"})


def find_port(model: GraphFile, name: str, aliases: dict[str, Port]) -> Port:
    """The tensor that the user means, which must lie outside every loop and branch."""
    port = aliases.get(name) or Port.parse(name)
    node = model.graph.get(port.node)
    if node is None or node.origin:
        names = [node.name for node in model.graph.values() if not node.origin]
        close = difflib.get_close_matches(port.node, [*aliases, *names[:20_000]], n=3)
        hint = f"Did you mean {' or '.join(map(repr, close))}?" if close else "Pick one from the picture of the graph."
        raise UserError(f"The model has no node named '{name}'. {hint}")
    if node.op in schema.operators() and port.slot >= len(node.output_types):
        raise UserError(f"'{name}' is not a value: that node has {len(node.output_types)} outputs. Pick another.")
    if model.flow.context_of(port):
        raise UserError(
            f"'{name}' lies inside a loop or a branch, where the graph cannot be cut. Pick a node outside it."
        )
    return port


def entry_points(graph: Graph) -> list[Node]:
    """Every node through which data may come in."""
    found = [node for node in graph.values() if node.op in PLACEHOLDERS or FEEDERS.fullmatch(node.op)]
    data = [node.name for node in found if node.get("dtype") != schema.BOOL and not _is_scalar_number(node)]
    fed = descendants(graph, data)
    defaults = [node for node in graph.values() if node.op == "PlaceholderWithDefault" and not _is_scalar_number(node)]
    if not any(graph[name].op in WEIGHTED for name in fed):
        found += [node for node in defaults if node.name not in fed and node.get("dtype") != schema.STRING]
    if not found:  # the first Inception graphs hold a sample image where the input belongs
        decoded = (node.inputs[0].node for node in graph.values() if node.op in IMAGE_DECODERS)
        found = [graph[name] for name in decoded if graph[name].op in ("Const", "PlaceholderWithDefault")]
    return found


def _is_scalar_number(node: Node) -> bool:
    return node.op == "PlaceholderWithDefault" and node.get("dtype") != schema.STRING and node.stated_shape == ()


def find_outputs(model: GraphFile, graph: Graph, entries: Iterable[str]) -> list[Port]:
    """The sinks that carry a result, once all that serves training, saving and logging is set aside."""
    users, entries = consumers(graph), list(entries)
    counted = descendants(graph, (node.name for node in graph.values() if _DATA_SIZED.fullmatch(node.op)))
    live = reach(entries, lambda name: [it.name for it in users[name] if it.op not in SIZES or it.name in counted])
    training = [n.name for n in graph.values() if HOUSEKEEPING.fullmatch(n.op) or GRADIENTS.search(n.name)]
    aside = descendants(graph, training) if any(GRADIENTS.search(name) for name in training) else set(training)
    aside |= descendants(graph, _labels(graph, entries, live - aside))
    live -= aside
    # What only led to a node at which the graph was cut is left dangling, and is no result.
    behind = ancestors(model.graph, (graph[name].source for name in entries))
    controlled = {name for node in graph.values() for name in node.controls}

    def is_result(node: Node) -> bool:
        outside = not model.flow.contexts.get(node.source) and node.op != "Switch"
        return node.name in live and node.name not in entries and node.name not in behind and outside

    sinks = [node for node in graph.values() if is_result(node) and not users[node.name]]
    sinks = [node for node in sinks if node.name not in controlled] or sinks
    written_users = consumers(model.graph)
    sinks = [node for node in sinks if not _is_left_over(model.graph, written_users, node)] or sinks
    ends = [node for node in graph.values() if is_result(node) and not any(it.name in live for it in users[node.name])]
    names = _computed(graph, entries, sinks) or _predictions(graph, _computed(graph, entries, ends))
    names = names or [node.name for node in sinks]
    return [Port(name, slot) for name in names for slot in range(_result_count(graph[name]))]


def _is_left_over(graph: Graph, users: Mapping[str, list[Node]], node: Node) -> bool:
    """A loop, a condition or a call hands out all that it computed, whether or not the model wants it."""
    written = graph[node.source]
    if written.op == "IdentityN":
        return written.written_op.endswith(("While", "If", "Case")) or bool(users[written.name])
    scope, _, title = node.name.rpartition("/")
    if node.op == "Identity" and node.name in graph and re.fullmatch(r"Identity(_\d+)?", title):
        maker = graph[graph[node.name].producers[0]]
        has_own_gradient = any("_gradient_op_type" in user.attributes for user in users[maker.name])
        return has_own_gradient or (bool(scope) and (maker.name == scope or maker.op == "Exit"))
    return node.op in ("Exit", "Merge") or not schema.PLAIN_TYPES.keys() >= set(node.output_types[:1])


def _labels(graph: Graph, entries: list[str], live: set[str]) -> list[str]:
    """The placeholders that never pass through a layer, and that are named or used as the right answers."""
    layers = [name for name in live if graph[name].op in WEIGHTED]
    before_layers = ancestors(graph, layers)
    scored = ancestors(graph, [name for name in live if graph[name].op in _SCORING and name not in before_layers])
    is_training = any(GRADIENTS.search(name) for name in graph)
    candidates = [name for name in entries if name not in before_layers and graph[name].op in PLACEHOLDERS]
    labels = [
        name
        for name in candidates
        if (_LABEL.search(name) and (is_training or name in scored)) or (layers and is_training and name in scored)
    ]
    return labels if len(labels) < len(entries) else []


def _computed(graph: Graph, entries: list[str], nodes: list[Node]) -> list[str]:
    """Leave out what only hands an input on, such as a queue's labels, and what a loaded graph merely checks."""
    steps = [
        name for name in descendants(graph, entries) if graph[name].op not in ("Identity", "PlaceholderWithDefault")
    ]
    worked = descendants(graph, set(steps) - set(entries))
    return [node.name for node in nodes if node.name in worked]


def _predictions(graph: Graph, ends: list[str]) -> list[str]:
    found = []
    for name in ends:
        while graph[name].op in _LOSS_STEPS:
            name = graph[name].inputs[0].node
        found.append(name)
    earlier = ancestors(graph, [producer for name in found for producer in graph[name].producers])
    return [name for name in dict.fromkeys(found) if name not in earlier]


def _result_count(node: Node) -> int:
    return 1 if node.op.startswith(("FusedBatchNorm", "Merge")) else max(len(node.output_types), 1)
