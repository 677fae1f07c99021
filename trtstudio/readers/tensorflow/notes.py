"""Says in plain words what was changed in a graph before it is converted."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from trtstudio.core.findings import Change
from trtstudio.readers.tensorflow import layouts
from trtstudio.readers.tensorflow.augmentation import KERAS_FILE
from trtstudio.readers.tensorflow.files import Model
from trtstudio.readers.tensorflow.graph import VARIABLES, Graph, Node, Port, descendants, reach, small_constant
from trtstudio.readers.tensorflow.settings import Dropout

_PINS = "Removed the pins that tied nodes to a device of the computer that trained the model."
_CHECKS = ("Assert", "Print", "PrintV2", "CheckNumerics", "CheckNumericsV2")


def change(text: str, nodes: Iterable[Node], warning: bool = False) -> list[Change]:
    sources = tuple(dict.fromkeys(node.source for node in nodes))
    return [Change(text, sources, warning)] if sources else []


def repairs(
    model: Model,
    whole: Graph,
    kept: Graph,
    settled: Sequence[Node],
    eight_bit: Sequence[Node],
    dropouts: Sequence[Dropout],
) -> list[Change]:
    """`kept` is the part of `whole` that the outputs need."""
    waited_for = reach(kept, lambda name: [*whole[name].producers, *whole[name].controls])
    nodes = [node for node in model.graph.values() if node.name in waited_for]
    still_dropping = [it for it in dropouts if _drops(kept, it)]
    return [
        *([Change(_PINS)] if any(node.device for node in kept.values()) else []),  # often every node has one
        *change(
            "Removed asserts and printing, which do not change the answers.", (it for it in nodes if it.op in _CHECKS)
        ),
        *change(
            "Removed the branches that do not run at inference, with their Switch and Merge nodes.",
            (node for node in settled if node.name in kept),
        ),
        *change("Removed dropout, which is only for training.", (kept[it.result] for it in dropouts)),
        *change(
            "The file was frozen with dropout switched on, so its own answers are random. The engine's are not.",
            (kept[it.result] for it in still_dropping),
            warning=True,
        ),
        *change(
            "The model updates its own variables as it runs. The engine starts from the saved values on every call.",
            (node for node in nodes if node.op.startswith("Assign") and _updates(whole, kept, node)),
            warning=True,
        ),
        *change(
            "The model computes in 8 bits, in a way that TensorRT does not. It now computes in floating point, "
            "so its answers differ from the file's by that rounding.",
            (node for node in eight_bit if node.name in kept),
            warning=True,
        ),
        *change(
            "TensorFlow does not run channels-first layers on every CPU. For the comparison alone, they are turned.",
            layouts.channels_first(kept),
        ),
    ]


def randomness(
    kept: Graph, outputs: Iterable[str], augmented: Sequence[Node], dropouts: Sequence[Dropout]
) -> list[Change]:
    return [
        *change(
            "The file was saved with augmentation switched on, so its own answers are random. "
            "Removed it, as Keras does when it predicts.",
            (node for node in augmented if node.name in kept),
            warning=True,
        ),
        *change(
            f"The model draws new random numbers on every call, and the engine always draws the same. {KERAS_FILE}",
            _seeded_by_variables(kept, outputs, dropouts),
            warning=True,
        ),
    ]


def _seeded_by_variables(kept: Graph, outputs: Iterable[str], dropouts: Sequence[Dropout]) -> list[Node]:
    """Dropout is left out: the engine does not have it."""
    seeded = [node for node in kept.values() if node.op == "StatelessRandomGetKeyCounter"]
    if not seeded:
        return []
    data = {dropout.result: [dropout.data.node] for dropout in dropouts}
    used = reach(outputs, lambda name: data.get(name, kept[name].producers))
    from_state = descendants(kept, (node.name for node in kept.values() if node.op in VARIABLES))
    return [node for node in seeded if node.name in used and node.name in from_state]


def _drops(graph: Graph, dropout: Dropout) -> bool:
    rate = small_constant(graph, Port(dropout.rate)) if dropout.rate in graph else None
    return rate is not None and bool(np.any(rate != dropout.idle))


def _updates(whole: Graph, kept: Graph, node: Node) -> bool:
    """A batch norm's running averages are updated only in training, though the graph may always wait for them."""
    target = node.inputs[0].node
    return target in kept and whole[target].op in VARIABLES and "AssignMovingAvg" not in node.name
