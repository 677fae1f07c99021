"""Other forms of a graph, with the same answers, that TensorRT runs faster. They keep the precision that they find."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import NamedTuple

import onnx

from trtstudio.ir.graph import Editor
from trtstudio.ir.shapes import Shapes
from trtstudio.ir.site import RewriteSite
from trtstudio.rewrite.prune import prune
from trtstudio.rewrite.speed import activations, attention, convolutions, one_token, recurrent, scans


class SpeedRewrite(NamedTuple):
    title: str
    operators: tuple[str, ...]
    at: Callable[[RewriteSite], bool]  # called for each such node outside a loop; says whether it changed the graph
    default: bool = True

    def apply(self, model: onnx.ModelProto) -> bool:
        nodes = [node for node in model.graph.node if node.op_type in self.operators and not node.domain]
        if not nodes:
            return False
        editor, shapes = Editor(model), Shapes(model)
        changes = sum(self.at(RewriteSite(editor, shapes, model.graph, node)) for node in nodes)
        if changes:
            editor.finish()
            prune(model)
        return changes > 0


SPEED_REWRITES = {
    "loops": SpeedRewrite("two masked directions in one loop", ("Scan",), scans.merge_scans),
    "recurrent": SpeedRewrite("recurrent layers in one loop", ("LSTM", "GRU", "RNN"), recurrent.merge_layers),
    "token": SpeedRewrite("the last layer for one token", ("Gather",), one_token.pick_early),
    "attention": SpeedRewrite("attention scaled on its scores", ("Softmax",), attention.scale_scores),
    "biases": SpeedRewrite(
        "attention's biases in its products", ("LayerNormalization",), attention.biases_into_products
    ),
    "gelu": SpeedRewrite("GELU through tanh", ("Erf",), activations.erf_by_tanh),
    "mish": SpeedRewrite("Mish through one exponential", ("Tanh", "Mish"), activations.mish_by_exp),
    "patches": SpeedRewrite("patches as a matrix product", ("Conv",), convolutions.patches_as_product),
    "upsampling": SpeedRewrite("upsampling by a pixel shuffle", ("ConvTranspose",), convolutions.upsample_by_shuffle),
}
DEFAULT_REWRITES = tuple(name for name, rewrite in SPEED_REWRITES.items() if rewrite.default)


def for_speed(model: onnx.ModelProto, names: Collection[str] = DEFAULT_REWRITES) -> tuple[str, ...]:
    """Apply those that are named, in place, and give those that changed the graph."""
    return tuple(name for name, rewrite in SPEED_REWRITES.items() if name in names and rewrite.apply(model))
