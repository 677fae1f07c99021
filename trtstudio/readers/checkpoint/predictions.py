"""Finds what a training graph predicts: the last tensors before its loss, which need no labels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from trtstudio.core.graph import reach
from trtstudio.readers.tensorflow import interface, pruning, schema, settings
from trtstudio.readers.tensorflow.files import GraphFile
from trtstudio.readers.tensorflow.graph import (
    VARIABLES,
    WEIGHTED,
    Node,
    Port,
    ancestors,
    consumers,
    descendants,
    root,
    small_constant,
)

_LOGARITHMS = ("Log", "Log1p")
# Where only a loss or an accuracy reads them, these belong to it.
_LOSS_STEPS = frozenset({
    *_LOGARITHMS, "LogSoftmax", "Neg", "Abs", "Square", "Pow", "Sum", "Select", "SelectV2", "GreaterEqual", "Greater",
    "Less", "ZerosLike", "OnesLike", "Cast", "ArgMax", "Round", "TopKV2",
})  # fmt: skip
# These do so only on the way into a logarithm. Elsewhere they may scale the prediction itself.
_GUARDS = frozenset(
    {"Add", "AddV2", "Sub", "RealDiv", "Maximum", "Minimum", "ClipByValue", "Exp", "Reshape", "Identity"}
)
_PLUMBING = frozenset({"Exit", "Merge", "Switch", "IdentityN"})
_ARRANGE = frozenset({"Identity", "Reshape", "Pad"})


def find_predictions(model: GraphFile) -> tuple[str, ...]:
    """Empty where the graph does not train."""
    if not any(map(interface.GRADIENTS.search, model.graph)):
        return ()
    network = _TrainingGraph(model)
    ends = network.untrained(network.ends()) or network.generated() or network.ends()
    return tuple(name for name in model.graph if name in ends)


def class_logits(model: GraphFile) -> set[str]:
    losses = (node for node in model.graph.values() if node.op.endswith("SoftmaxCrossEntropyWithLogits"))
    return {root(model.graph, node.inputs[0], frozenset({"Reshape"})).node for node in losses}


class _TrainingGraph:
    def __init__(self, model: GraphFile) -> None:
        self._graph = graph = dict(model.graph)
        self._contexts = model.flow.contexts
        rates = {dropout.rate for dropout in settings.find_dropouts(graph)}
        entries = [
            it for it in interface.entry_points(graph) if it.get("dtype") != schema.BOOL and it.name not in rates
        ]
        ports = [Port(node.name, slot) for node in entries for slot in range(len(node.output_types))]
        fed = {port.node for port in pruning.cut(graph, ports).values()}
        self._users = consumers(graph)
        gradients = set(filter(interface.GRADIENTS.search, graph))
        self._trained = ancestors(graph, gradients)
        chores = (node.name for node in graph.values() if interface.HOUSEKEEPING.fullmatch(node.op))
        self._aside = descendants(graph, [*gradients, *chores])
        self._layers = {name for name in self._after(fed) if graph[name].op in WEIGHTED}
        self._inside = ancestors(graph, self._layers)
        self._labels = self._after(fed - self._inside)
        self._data, self._learned = self._after(fed & self._inside), self._after(self._layers)
        self._weights = descendants(graph, (it.name for it in graph.values() if it.op in VARIABLES)) - self._data

    def _readers(self, name: str) -> list[str]:
        return [it.name for it in self._users[name] if it.op not in interface.SIZES and it.name not in self._aside]

    def _after(self, names: Iterable[str]) -> set[str]:
        return reach(names, self._readers)

    def ends(self) -> set[str]:
        graph, tail = self._graph, self._learned - self._inside
        scoring = self._after(name for name in tail if name in self._labels or self._scores(graph[name]))
        sinks = {name for name in self._learned - scoring if self._is_sink(graph[name])}
        wanted = ancestors(graph, scoring | sinks) & self._learned
        guarding = {name for name in tail if graph[name].op in _LOGARITHMS}
        pending = list(wanted - scoring)
        while pending:
            node = graph[pending.pop()]
            readers = wanted.intersection(self._readers(node.name))
            if node.name not in scoring and readers <= scoring and self._serves_loss(node, readers, guarding):
                scoring.add(node.name)
                guarding |= {node.name} if readers & guarding else set()
                pending += tail.intersection(node.producers)
        left = wanted - scoring
        return {name for name in left if left.isdisjoint(self._readers(name))}

    def _scores(self, node: Node) -> bool:
        """A loss's own operator, or a sum over the batch that is no normalisation's."""
        if node.op in ("Mean", "Sum") and "moments" not in node.name:
            axes = small_constant(self._graph, node.inputs[1])
            return axes is None or 0 in axes or not axes.size
        return node.op in ("L2Loss", "CTCLoss") or "CrossEntropy" in node.op

    def _is_sink(self, node: Node) -> bool:
        is_outside = not self._contexts.get(node.source) and node.op not in _PLUMBING
        return is_outside and not self._users[node.name] and not node.controls

    def _serves_loss(self, node: Node, readers: set[str], guarding: set[str]) -> bool:
        if not readers:  # the scores say more than the best class does
            return node.op == "ArgMax"
        if node.op in _LOSS_STEPS or (node.op == "Mean" and self._graph[node.producers[0]].op in _LOSS_STEPS):
            return True
        operands = set(node.producers)
        meets_input = node.op in ("Sub", "SquaredDifference", "Mul") and operands & self._data - self._learned
        if meets_input and not self._labels & self._learned:  # with no labels, the input is the right answer
            return True
        if node.op == "Reshape" and any("CrossEntropy" in self._graph[name].op for name in readers):
            return True
        is_own = operands & self._weights or (node.op.startswith("Add") and operands <= self._data)
        return node.op in _GUARDS and bool(readers & guarding) and not is_own

    def untrained(self, ends: set[str]) -> set[str]:
        """Those of a second copy of the network, which the author made for testing."""
        return {name for name in ends if self._trained.isdisjoint(ancestors(self._graph, [name]) & self._layers)}

    def generated(self) -> set[str]:
        """A GAN's discriminator reads the real data, and with the same weights what the generator makes."""
        graph, sharing = self._graph, defaultdict[str, list[Node]](list)
        for layer in (graph[name] for name in self._layers if graph[name].op in ("MatMul", "Conv2D", "Conv3D")):
            sharing[root(graph, layer.inputs[1]).node].append(layer)
        found = set()
        for layers in sharing.values():
            if real := {it.name for it in layers if it.producers[0] not in self._learned}:
                after = self._after(real)
                made = (root(graph, it.inputs[0], _ARRANGE).node for it in layers if it.name not in after)
                found |= {self._learned_part(graph[name]) for name in made}
        return found

    def _learned_part(self, node: Node) -> str:
        """A conditional GAN joins the condition to it."""
        parts = self._learned.intersection(node.producers)
        return parts.pop() if node.op.startswith("Concat") and len(parts) == 1 else node.name
