"""Takes out the augmentation layers that Keras's `model.export` leaves switched on."""

from __future__ import annotations

import re
from collections import defaultdict

from trtstudio.readers.keras_names import AUGMENTATIONS
from trtstudio.readers.tensorflow.graph import VARIABLES, Graph, Node, Port, root
from trtstudio.readers.tensorflow.schema import attribute

KERAS_FILE = "If that is augmentation left on from training, convert the model's .keras or .h5 file instead."
_DEFAULT_NAMES = "|".join(re.sub(r"\B([A-Z])", r"_\1", name).lower() for name in AUGMENTATIONS.split())
_LAYER = re.compile(rf"(?:^|/)(?:{_DEFAULT_NAMES})(?:_\d+)*/")
_RANDOM = re.compile(r"Random.*|Stateless(Random|Truncated|Multinomial|Shuffle).*|Rng.*")
_SOURCES = {"Const", *VARIABLES}


def remove(graph: Graph) -> list[Node]:
    """A layer goes if it has Keras's name for one, draws random numbers, and makes one tensor of one tensor."""
    layer_of = {name: name[: found.end()] for name in graph if (found := _LAYER.search(name))}
    taken: defaultdict[str, set[Port]] = defaultdict(set)
    given: defaultdict[str, set[Port]] = defaultdict(set)
    for node in graph.values() if layer_of else ():
        for port in node.inputs:
            maker, reader = layer_of.get(port.node, ""), layer_of.get(node.name, "")
            if maker != reader and graph[root(graph, port).node].op not in _SOURCES:
                given[maker].add(port)
                taken[reader].add(port)
    removed = []
    for layer in dict.fromkeys(layer for name, layer in layer_of.items() if _RANDOM.fullmatch(graph[name].op)):
        if len(taken[layer]) == len(given[layer]) == 1:
            (data,), (result,) = taken[layer], given[layer]
            before, after = graph[data.node].output_types[data.slot : data.slot + 1], graph[result.node].output_types
            if len(before) == len(after) == 1:
                types = {"SrcT": attribute(type=before[0]), "DstT": attribute(type=after[0])}
                last = graph[result.node]
                graph[last.name] = last.relaying(data) if before == after else last.becomes("Cast", [data], **types)
                removed.append(last)
    return removed
