"""Does in floats, with the same rounding, a quantisation that was meant for a CPU.

TensorRT takes only signed 8 bits around zero. It would refuse the others at every layer, and leave no engine worth
having.
"""

from __future__ import annotations

import numpy as np
import onnx
from onnx import TensorProto, helper

from trtstudio.core.findings import Change
from trtstudio.ir.graph import Editor, absorb, attributes, become, operand, operator
from trtstudio.ir.provenance import sources_of
from trtstudio.ir.shapes import Shapes
from trtstudio.ir.site import RewriteSite
from trtstudio.runtime.spec import Array

_LACKING = (TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16, TensorProto.INT32)
_TEXT = "The model was quantised for a CPU. It is computed in floats with the same rounding, which TensorRT takes."


def round_in_floats(editor: Editor, shapes: Shapes) -> list[Change]:
    """Rewrite each pair of a QuantizeLinear and its DequantizeLinear. With none left, folding does the weights."""
    dequantizers = editor.nodes("DequantizeLinear")
    if not any(_is_for_a_cpu(editor, shapes, node) for _, node in dequantizers):
        return []
    changed: list[onnx.NodeProto] = []
    for graph, node in dequantizers:
        site, quantize = RewriteSite(editor, shapes, graph, node), editor.producers.get(node.input[0])
        if quantize and operator(quantize) == "QuantizeLinear" and _merge(site, quantize):
            changed.append(node)
    return [Change(_TEXT, sources_of(*changed))] if changed else []


def _is_for_a_cpu(editor: Editor, shapes: Shapes, node: onnx.NodeProto) -> bool:
    zero = editor.value(operand(node, 2))
    return shapes[node.input[0]].element in _LACKING or (zero is not None and bool(zero.any()))


def _merge(site: RewriteSite, quantize: onnx.NodeProto) -> bool:
    element, data = site.shapes[quantize.output[0]].element, site.shapes[quantize.input[0]]
    there, back = (_scale_and_zero(site.editor, node, data.shape) for node in (quantize, site.node))
    if not (there and back and element in (*_LACKING, TensorProto.INT8) and data.element == TensorProto.FLOAT):
        return False
    bounds, constant = np.iinfo(helper.tensor_dtype_to_np_dtype(element)), site.editor.constant
    absorb(site.node, quantize)
    step = np.where(there[0] == 0, np.float32(1), there[0])  # that of an empty range would give NaN
    steps = site.add("Round", site.add("Div", quantize.input[0], constant(step)))
    steps = site.add("Add", steps, constant(there[1]))
    held = site.add("Clip", steps, site.constant(bounds.min, np.float32), site.constant(bounds.max, np.float32))
    become(site.node, "Mul", [site.add("Sub", held, constant(back[1])), constant(back[0])])
    return True


def _scale_and_zero(editor: Editor, node: onnx.NodeProto, shape: tuple[object, ...] | None) -> list[Array] | None:
    """As floats, shaped to meet the node's axis."""
    scale, settings = editor.value(node.input[1]), attributes(node)
    zero = editor.value(node.input[2]) if operand(node, 2) else np.zeros(())
    if scale is None or zero is None or settings.get("block_size") or (scale.size > 1 and not shape):
        return None
    later = len(shape) - 1 - settings.get("axis", 1) % len(shape) if shape else 0
    return [value.astype(np.float32).reshape((-1,) + (1,) * later if value.size > 1 else ()) for value in (scale, zero)]
