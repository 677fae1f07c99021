"""Proposes a model's task from the last operators before each of its outputs."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Literal

import onnx
from onnx import TensorProto

from trtstudio.core.graph import Shape
from trtstudio.ir.graph import attributes
from trtstudio.ir.shapes import Shapes
from trtstudio.runtime.spec import OWN_PREFIX, ClassOutput, TaskKind, TaskSpec

_ROUNDING = {"Add", "Cast", "Clip", "Div", "Mul", "Round", "Sub"}
_MOVES = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Resize", "Slice", "Dropout"}
_DECISIONS = {"ArgMax", "ArgMin", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal"}
_LINEAR = {"Gemm", "MatMul", "Einsum", "Conv", "ConvTranspose", "Add", "BatchNormalization", "DequantizeLinear"}
_POOLS = {"GlobalAveragePool", "GlobalMaxPool", "AveragePool", "ReduceMean", "ReduceMax"}
_SOFTMAXES = {"Softmax", "LogSoftmax"}
_FORMS: dict[str, Literal["probabilities", "independent", "logits", "indices"]] = {
    "Softmax": "probabilities",
    **dict.fromkeys(("Sigmoid", "HardSigmoid"), "independent"),
    **dict.fromkeys(_DECISIONS, "indices"),
}
_NO_INDICES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.STRING)
_CLASS_WORDS = re.compile("logit|class|prob|label|mask|seg", re.IGNORECASE)
_MASK_WORDS = re.compile("mask|seg", re.IGNORECASE)
_EMBEDDING_WORDS = re.compile("embed|feat|latent|pooler|descriptor", re.IGNORECASE)
_EMBEDDING_WIDTH = 32  # and up
_MAX_MASK_CLASSES = 256
_MIN_FLAT_MASK = 1024  # a sequence this long out of an image is a mask that was flattened
_PRIORITY: tuple[TaskKind, ...] = ("segment", "classify", "embed", "regress", "raw")


@dataclass(frozen=True)
class _Output:
    """A graph's output, and how it would be read if it were about classes."""

    classes: ClassOutput
    shape: Shape
    last_op: str  # of the last node that does more than move its values

    @property
    def width(self) -> float:
        return 1 if self.classes.axis is None else _size(self.shape[self.classes.axis])


def propose_task(model: onnx.ModelProto, labels: tuple[str, ...] = (), kind: TaskKind | None = None) -> TaskSpec:
    """With `kind`, only the form and the axis of the classes are taken from the graph."""
    shapes = Shapes(model)
    producers = {name: node for node in model.graph.node for name in node.output}
    images = [shape for value in model.graph.input if len(shape := shapes[value.name].shape or ()) >= 4]
    names = [value.name for value in model.graph.output if not value.name.startswith(OWN_PREFIX)]
    outputs = [_read(name, producers, shapes, bool(images)) for name in names if shapes[name].shape is not None]
    kinds = [_kind(output, images, len(labels)) if output else "regress" for output in outputs]
    kind = kind or min(kinds, key=_PRIORITY.index, default="raw")
    if kind in ("regress", "embed"):
        return TaskSpec(kind, labels)
    main = [it.classes for it, own in zip(outputs, kinds, strict=True) if it and own == kind != "raw"]
    if kind != "raw" and not main:  # the user knows better than the graph
        main = [it.classes for it in outputs if it and it.classes.spatial == (kind == "segment")]
    others = [it.classes for it in outputs if it and it.classes not in main and _may_be_classes(it)]
    return TaskSpec(kind, labels, (*main, *others))


def class_count(model: onnx.ModelProto, output: ClassOutput) -> int | None:
    if output.form == "indices":
        return None
    size = 1 if output.axis is None else (Shapes(model)[output.name].shape or ())[output.axis]
    return 2 if size == 1 else size


def _read(name: str, producers: dict[str, onnx.NodeProto], shapes: Shapes, takes_images: bool) -> _Output | None:
    """None for a plain scalar."""
    node, moves = _origin(name, producers)
    shape, last_op = shapes[name].shape or (), node.op_type if node else ""
    if node and last_op == "Div" and getattr(producers.get(node.input[0]), "op_type", "") == "Exp":
        last_op = "Softmax"  # as old Keras writes it out
    form = _FORMS.get(last_op, "logits") if shapes[name].element in _NO_INDICES else "indices"
    if form == "logits" and not shape:
        return None
    axis = _class_axis(node, producers)
    for move in reversed(moves):
        axis = None if axis is None else _moved(axis, move, shapes)
    if form == "indices" or not shape or (shape in ((None,), (1,)) and form != "probabilities"):
        axis = None  # one value a sample
    elif axis is None:
        axis = 1 if len(shape) > 3 and _size(shape[1]) < _size(shape[-1]) else len(shape) - 1
    else:
        axis %= len(shape)
    others = [_size(size) for place, size in enumerate(shape) if place not in (0, axis) and size != 1]
    spatial = len(others) >= 2 or (takes_images and math.prod(others) >= _MIN_FLAT_MASK)
    is_map = takes_images and len(shape) == 3 and min(map(_size, shape[1:])) >= _EMBEDDING_WIDTH
    if is_map and node and _picks_a_chance(node, producers, shapes):
        form = "independent"
    is_mask = form == "independent" or (form == "logits" and _MASK_WORDS.search(name))
    if is_map and is_mask and not spatial:  # with no axis of channels, it has one value a pixel
        axis, spatial = None, True
    return _Output(ClassOutput(name, form, axis, spatial), shape, last_op)


def _origin(name: str, producers: dict[str, onnx.NodeProto]) -> tuple[onnx.NodeProto | None, list[onnx.NodeProto]]:
    """The last node that does more than move a tensor's values, and the moves after it, last first."""
    moves, node = [], _before_rounding(producers.get(name), producers)
    while node is not None and node.op_type in _MOVES:
        moves.append(node)
        node = _before_rounding(producers.get(node.input[0]), producers)
    return node, moves


def _before_rounding(last: onnx.NodeProto | None, producers: dict[str, onnx.NodeProto]) -> onnx.NodeProto | None:
    """A quantised model rounds its results to steps, and gives them back in their own unit."""
    node, steps = last, []
    while node is not None and node.op_type in _ROUNDING and producers.keys().isdisjoint(node.input[1:]):
        steps.append(node.op_type)
        node = producers.get(node.input[0])
        if steps[0] == "Mul" and steps[-2:] == ["Round", "Div"]:
            return _before_rounding(node, producers)
    return last


def _picks_a_chance(node: onnx.NodeProto, producers: dict[str, onnx.NodeProto], shapes: Shapes) -> bool:
    """Whether it takes one class out of a softmax or a sigmoid, as `chances[..., 1]` does."""
    if node.op_type != "Gather" or shapes[node.input[1]].shape not in ((), (1,)):
        return False
    source, _ = _origin(node.input[0], producers)
    return source is not None and _FORMS.get(source.op_type) in ("probabilities", "independent")


def _class_axis(node: onnx.NodeProto | None, producers: dict[str, onnx.NodeProto]) -> int | None:
    """Along which a softmax, or else the last layer, lays its classes."""
    if node and node.op_type in _SOFTMAXES:
        return int(attributes(node).get("axis", -1))
    while node and node.op_type in ("Sigmoid", "Add", "BatchNormalization"):
        node = producers.get(node.input[0])
    return {"Conv": 1, "ConvTranspose": 1, "Gemm": -1, "MatMul": -1}.get(node.op_type) if node else None


def _moved(axis: int, node: onnx.NodeProto, shapes: Shapes) -> int | None:
    """Where an axis of the node's input lies in its output."""
    before, after = (shapes[name].shape for name in (node.input[0], node.output[0]))
    if not before or not after:
        return None
    axis %= len(before)
    if node.op_type == "Transpose":
        return list(attributes(node).get("perm", range(len(before))[::-1])).index(axis)
    if len(before) == len(after) and (before[axis] == after[axis] or node.op_type == "Slice"):
        return axis
    return max((place for place, size in enumerate(after) if size == before[axis]), default=None)


def _size(size: int | None) -> float:
    return math.inf if size is None else size


def _may_be_classes(output: _Output) -> bool:
    """Whether it is worth comparing by class, though nothing says that it is about classes."""
    form, spatial = output.classes.form, output.classes.spatial
    if form != "logits":
        return form != "indices" or spatial or output.last_op in _DECISIONS
    plausible_width = output.width < _EMBEDDING_WIDTH if spatial else output.width > 1
    return plausible_width and output.last_op in _LINEAR | _POOLS | _SOFTMAXES


def _kind(output: _Output, images: list[Shape], labels: int) -> TaskKind:
    classes, last_op, width = output.classes, output.last_op, output.width
    named_as_classes = _CLASS_WORDS.search(classes.name)
    with_classes: TaskKind = "segment" if classes.spatial else "classify"
    if last_op in _DECISIONS | _SOFTMAXES:
        return with_classes
    if classes.form == "indices":
        return with_classes if named_as_classes else "raw"
    if labels == max(width, 2):
        return with_classes
    if classes.spatial:
        sizes = tuple(size for place, size in enumerate(output.shape) if place not in (0, classes.axis))
        image_sized = any(sizes in (shape[1:-1], shape[2:]) for shape in images)
        is_image = width == 3 or (width == 1 and classes.form == "logits")
        scores = (classes.form == "independent" or last_op in _LINEAR) and width <= _MAX_MASK_CLASSES
        return "segment" if scores and (named_as_classes or (image_sized and not is_image)) else "raw"
    if len(output.shape) > 2:
        is_by_anchor = images and last_op == "Concat"  # a detector's grids, joined
        return "classify" if named_as_classes and classes.form == "logits" and not is_by_anchor else "raw"
    if classes.form == "independent" or named_as_classes:
        return "classify"
    if _EMBEDDING_WORDS.search(classes.name) or (width >= _EMBEDDING_WIDTH and last_op not in _LINEAR | _POOLS):
        return "embed"
    if width == 1:
        return "regress"
    return "classify" if images and last_op in _LINEAR else "raw"
