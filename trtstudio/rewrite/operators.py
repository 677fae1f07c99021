"""Rewrites single nodes that TensorRT refuses, or that belong to training, as others with the same answers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from trtstudio.core.findings import Change
from trtstudio.ir.provenance import sources_of
from trtstudio.rewrite.editing import Editor, attributes, become, operand, set_attributes
from trtstudio.rewrite.shapes import Shapes


@dataclass
class Site:
    """A node, with the means to add others before it."""

    editor: Editor
    shapes: Shapes
    graph: onnx.GraphProto
    node: onnx.NodeProto

    def add(self, op_type: str, *inputs: str, **values: Any) -> str:
        return self.editor.add(self.graph, self.node, op_type, *inputs, **values)

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        return self.editor.constant(np.array(value, dtype))


def _dropout(site: Site, **_: Any) -> str | None:
    node = site.node
    flag = site.shapes.values.get(operand(node, 2))
    if len(node.output) > 1 and node.output[1]:
        site.add("Expand", site.constant(True, bool), site.add("Shape", node.input[0]), output=node.output[1])
    in_training = bool(operand(node, 2)) and (flag is None or flag.any())
    del node.output[1:]
    become(node, "Identity", node.input[:1])
    return "Switched off dropout, which is only for training." if in_training else None


def _resize(
    site: Site,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    **_: Any,
) -> str | None:
    if (coordinate_transformation_mode, mode, nearest_mode) != ("tf_half_pixel_for_nn", "nearest", "floor"):
        return None
    # floor((x + 0.5) / scale) is (x + 0.5) / scale - 0.5, rounded half up.
    set_attributes(site.node, coordinate_transformation_mode="half_pixel", nearest_mode="round_prefer_ceil")
    return "Wrote a nearest-neighbour resize in a form that TensorRT takes. It picks the same pixels."


# Each takes the node's attributes, and returns what to tell the user, if anything.
_REWRITES: dict[str, Callable[..., str | None]] = {"Dropout": _dropout, "Resize": _resize}


def rewrite_operators(editor: Editor, shapes: Shapes) -> list[Change]:
    changed: dict[str, list[onnx.NodeProto]] = {}
    for graph, node in editor.nodes(*_REWRITES):
        if text := _REWRITES[node.op_type](Site(editor, shapes, graph, node), **attributes(node)):
            changed.setdefault(text, []).append(node)
    return [Change(text, sources_of(*nodes)) for text, nodes in changed.items()]
