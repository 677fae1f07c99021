"""Reads off an Object Detection API graph how it sizes and scales pictures, so that this can be done before it."""

from __future__ import annotations

import numpy as np

from trtstudio.core.graph import reach
from trtstudio.readers.tensorflow import schema
from trtstudio.readers.tensorflow.graph import (
    RELAYS,
    WEIGHTED,
    Graph,
    Node,
    Port,
    descendants,
    in_order,
    small_constant,
)
from trtstudio.readers.tensorflow.pruning import PASS_THROUGH
from trtstudio.runtime.spec import Array, ImagePreprocessing, Resize

_STACKERS = ("TensorArrayGatherV3", "TensorListStack", "Pack")
_MOVERS = RELAYS | PASS_THROUGH | {
    "Const", "Placeholder", "Cast", "ExpandDims", "Squeeze", "StridedSlice", "Pack", "Unpack", "Merge", "Exit",
    "NextIteration", "ResizeBilinear", "Pad", "PadV2",
}  # fmt: skip
_ARITHMETIC = ("Mul", "RealDiv", "Sub", "Add", "AddV2")


def values_behind(graph: Graph, port: Port) -> set[str]:
    """The nodes whose floats make up this tensor, and not those that give it sizes and places."""

    def before(name: str) -> list[str]:
        typed = zip(graph[name].producers, graph[name].input_types, strict=False)
        return [producer for producer, kind in typed if kind in (schema.FLOAT, schema.VARIANT)]

    return reach([port.node], before)


def find_preprocessing(graph: Graph, result: Port) -> tuple[Port, ImagePreprocessing] | None:
    """The batch of pictures as the network gets it, and how it is made. None unless all have one size."""
    network = descendants(graph, (node.name for node in graph.values() if node.op in WEIGHTED))
    early = values_behind(graph, result) - network
    ordered = [node for node in in_order(graph) if node.name in early]
    resized = descendants(graph, (node.name for node in ordered if node.op == "ResizeBilinear"))
    if not (ends := [node for node in ordered if node.op in _STACKERS and node.name in resized]):
        return None
    end = max((Port(node.name) for node in ends), key=lambda port: len(values_behind(graph, port)))
    made = values_behind(graph, end)
    steps = [node for node in ordered if node.name in made and not node.op.startswith(("TensorArray", "TensorList"))]
    factor, offset = np.ones(3), np.zeros(3)
    for node in (node for node in steps if node.op not in _MOVERS):
        if node.op not in _ARITHMETIC or node.name in resized or (operand := _operand(graph, node)) is None:
            return None
        if node.op in ("Mul", "RealDiv"):
            factor, offset = (it * operand if node.op == "Mul" else it / operand for it in (factor, offset))
        else:
            offset = offset - operand if node.op == "Sub" else offset + operand
    resize = next(node for node in steps if node.op == "ResizeBilinear")
    kind: Resize = "opencv" if resize.get("half_pixel_centers") else "tensorflow"
    common = {
        "channels": 3,
        "channels_first": False,
        "mean": tuple(((0 - offset) / factor).tolist()),
        "deviation": tuple((1 / factor).tolist()),
        "resize": "darknet" if resize.get("align_corners") else kind,
    }
    if not (pads := [node for node in steps if node.op.startswith("Pad")]):
        size = small_constant(graph, resize.inputs[1])
        return None if size is None else (end, ImagePreprocessing("", *size.tolist(), **common))  # type: ignore[arg-type]
    if not (bounds := _bounds(graph, resize)) or len(pads) != 3:
        return None
    values = [small_constant(graph, pad.inputs[2]) if pad.op == "PadV2" else 0 for pad in sorted(pads, key=_channel)]
    least, most = bounds
    fill = tuple(((np.array(values, float) - offset) / factor).clip(0, 255).tolist())
    boxed = {"fit": "letterbox", "in_corner": True, "fill": fill, "short_side": least * (least < most)}
    return end, ImagePreprocessing("", most, most, **common, **boxed)  # type: ignore[arg-type]


def takes_whole_picture(graph: Graph, result: Port) -> bool:
    """Whether it takes plain pixels and adds no margin, so that its boxes are fractions of its own input."""
    network = descendants(graph, (node.name for node in graph.values() if node.op in WEIGHTED))
    casts = (graph[name] for name in values_behind(graph, result) - network if graph[name].op == "Cast")
    early = (
        descendants(graph, (node.name for node in casts if node.get("SrcT") == schema.TYPE_NUMBERS["uint8"])) - network
    )
    return bool(early) and not any("Pad" in graph[name].op for name in early & values_behind(graph, result))


def _channel(pad: Node) -> int:
    return pad.inputs[0].slot


def _operand(graph: Graph, node: Node) -> Array | None:
    """The number, or one for each channel, that the pixels are combined with."""
    first, second = (small_constant(graph, port) for port in node.inputs)
    operand = first if second is None and node.op not in ("RealDiv", "Sub") else second
    return operand.ravel() if operand is not None and operand.size in (1, 3) else None


def _bounds(graph: Graph, resize: Node) -> tuple[int, int] | None:
    """What the shorter side is scaled to, and the most that the longer may then be."""

    def before(name: str) -> list[str]:
        return [] if graph[name].op == "Shape" else graph[name].producers

    sizing = reach([resize.inputs[1].node], before)
    pairs = (small_constant(graph, Port(name)) for name in sizing if graph[name].op == "Const")
    found = {tuple(sorted(pair.tolist())) for pair in pairs if pair is not None and pair.shape == (2,)}
    return found.pop() if len(found) == 1 else None
