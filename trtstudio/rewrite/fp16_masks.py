"""Brings attention masks within FP16's range.

A score is shut out by adding -1e9, FP32's lowest value or minus infinity. Softmax gives exactly 0 for -10,000 too, and
with that the attention can stay in FP16, where TensorRT fuses it.
"""

from __future__ import annotations

import numpy as np
import onnx
from onnx import numpy_helper

from trtstudio.ir.graph import Editor, attributes, become, operator, set_attributes
from trtstudio.rewrite.fp16 import PRODUCTS
from trtstudio.rewrite.prune import prune
from trtstudio.runtime.spec import Array

MASKED = 1e4  # the sum of three masks is still under half of FP16's largest value
_TOO_LARGE = 3.2e4
_LEAST_SCALE = 1 / 64  # a mask that is scaled with the scores must still outweigh them
_NOT_SCORES = {"Shape", "Size", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "ArgMax"}
_PASSES_ON = {
    *("Add", "Sub", "Sum", "Neg", "Where", "Max", "Min", "Clip", "ReduceMax", "Trilu", "Pad", "ScatterND", "Identity"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"),
    *("Slice", "Split", "Gather", "Concat"),
}


def soften_masks(model: onnx.ModelProto) -> bool:
    """In place. Whether there was a mask."""
    if not any(node.op_type == "Softmax" for node in model.graph.node):
        return False
    editor = Editor(model)
    flow, changed, keeps_infinity = _MaskFlow(editor), False, False
    for node in model.graph.node:
        if node.op_type == "ConstantOfShape" and node.attribute:
            value = numpy_helper.to_array(attributes(node)["value"])
            if _is_mask(value) and flow.ends_in_softmax(node, value):
                set_attributes(node, value=numpy_helper.from_array(_softened(value)))
                changed = True
            else:
                keeps_infinity |= bool(np.isinf(value).any())
        for position, name in enumerate(node.input if node.op_type in (*_PASSES_ON, "Mul") else ()):
            values = editor.value(name)
            if values is None or values.dtype != np.float32:
                continue
            if _is_mask(values) and flow.keeps(node, name) and flow.ends_in_softmax(node, values):
                node.input[position] = editor.constant(_softened(values))
                changed = True
            else:
                keeps_infinity |= bool(np.isinf(values).any())
    if changed:
        for softmax in () if keeps_infinity else flow.masked:
            if not _may_get_infinity(editor, softmax):
                _drop_nan_guard(editor, softmax)
        prune(model)
    return changed


def _may_get_infinity(editor: Editor, softmax: onnx.NodeProto) -> bool:
    """From a second mask, which the user gives as numbers to add, or which is the logarithm of ones and zeros."""
    given = {it.name for it in editor.model.graph.input if it.type.tensor_type.elem_type == onnx.TensorProto.FLOAT}
    waiting, seen = list(softmax.input), set(softmax.input)
    while waiting:
        node = editor.producers.get(name := waiting.pop())
        if name in given or (node and node.op_type == "Log"):
            return True
        if node and node.op_type in _PASSES_ON:
            waiting += set(node.input) - seen
            seen.update(node.input)
    return False


def _drop_nan_guard(editor: Editor, softmax: onnx.NodeProto) -> None:
    """PyTorch mends NaN even after a finite mask, which gives none. That is one more step inside the attention."""
    weights = softmax.output[0]
    for node in editor.readers.get(weights, ()):
        if node.op_type == "Where" and node.input[2] == weights:
            test, filler = editor.producers.get(node.input[0]), editor.value(node.input[1])
            if test and test.op_type == "IsNaN" and test.input[0] == weights and filler is not None and not filler.ndim:
                become(node, "Identity", [weights])


def _is_mask(values: Array) -> bool:
    """Large values that differ from each other would lose their order."""
    return values.dtype == np.float32 and len(np.unique(values[np.abs(values) > _TOO_LARGE])) == 1


def _softened(values: Array) -> Array:
    return np.asarray(np.where(np.abs(values) > _TOO_LARGE, np.sign(values) * MASKED, values), np.float32)


class _MaskFlow:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self.masked: list[onnx.NodeProto] = []  # the softmaxes in which masks were found to end
        self._outputs = {value.name for graph in editor.graphs for value in graph.output}
        self._scores: set[str] = set()  # what products give; a mask is made from the inputs, or by a comparison
        for node in editor.model.graph.node:
            if node.op_type in PRODUCTS or (self._scores.intersection(node.input) and node.op_type not in _NOT_SCORES):
                self._scores.update(node.output)

    def keeps(self, node: onnx.NodeProto, mask: str) -> bool:
        """Whether the node's result is still a mask, or masked scores."""
        kind, others = operator(node), [name for name in node.input if name != mask]
        if kind == "Cast":
            return bool(attributes(node)["to"] == onnx.TensorProto.FLOAT)
        if kind not in ("Mul", "Div") or len(others) != 1:
            return kind in _PASSES_ON
        if (factor := self._editor.value(others[0])) is None:
            return kind == "Mul" and others[0] not in self._scores
        sizes = np.abs(factor[factor != 0]) ** (1 if kind == "Mul" else -1)
        return (kind == "Mul" or node.input[0] == mask) and bool(((sizes >= _LEAST_SCALE) & (sizes <= 1)).all())

    def ends_in_softmax(self, start: onnx.NodeProto, values: Array) -> bool:
        """On every path. Infinity stays where the graph looks for the NaN of a row that is masked whole."""
        editor, waiting, seen, softmaxes = self._editor, list(start.output), set(start.output), []
        while waiting:
            if (name := waiting.pop()) in self._outputs:
                return False
            for node in editor.readers.get(name, ()):
                if operator(node) == "Softmax":
                    softmaxes.append(node)
                elif self.keeps(node, name):
                    waiting += set(node.output) - seen
                    seen.update(node.output)
                elif node.op_type not in ("Shape", "Size"):
                    return False
        after = (reader.op_type for node in softmaxes for reader in editor.readers.get(node.output[0], ()))
        if np.isinf(values).any() and "IsNaN" in after:
            return False
        self.masked += softmaxes
        return bool(softmaxes)
