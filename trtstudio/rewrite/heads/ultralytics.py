"""Ultralytics' heads, which decode their own boxes, all into one output. `Head.layout` is one of:

    columns     N x (4 + classes + extras) x cells: YOLOv8 and its successors
    objectness  N x cells x (5 + classes + extras): YOLOv5, whose fifth value weighs every class
    queries     N x cells x (4 + classes): RT-DETR, as earlier releases give it
    ranked      N x cells x (6 + extras), with a score and a class: the end-to-end heads, and RT-DETR

`numbers["unit"]` is the input's width and height in the unit of its boxes. With `numbers["corners"]`, a box is its four
edges, and not its centre and size.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import onnx

from trtstudio.core.findings import Head
from trtstudio.ir.shapes import SMALL
from trtstudio.rewrite.heads.base import Cells, DecodeBuilder, HeadKind
from trtstudio.rewrite.heads.yolo_recognition import recognise
from trtstudio.runtime.spec import Array, Arrays, Detector, ImagePreprocessing


def decode(graph: DecodeBuilder, heads: Sequence[Head], image: ImagePreprocessing, detector: Detector) -> Cells:
    (head,), op = heads, graph.op
    rows, (total, width) = head.output, graph.sizes(head.output)
    _keep_pixels_exact(graph, rows)
    if head.layout == "columns":
        rows, total, width = op("Transpose", rows, perm=[0, 2, 1]), width, total
    end = width - detector.extras
    box = op("Div", graph.part(rows, 2, 0, 4), graph.constant(head.numbers["unit"] * 2))
    if "corners" in head.numbers:
        low, high = graph.part(box, 2, 0, 2), graph.part(box, 2, 2, 4)
        box = graph.joined([op("Mul", op("Add", low, high), graph.constant(0.5)), op("Sub", high, low)], 2)
    if head.layout == "ranked":
        apart = op("Abs", op("Sub", graph.part(rows, 2, 5, 6), graph.constant(np.arange(head.classes))))
        scores = op("Relu", op("Sub", graph.constant(1), apart))
    else:
        scores = graph.part(rows, 2, end - head.classes, end)
    if head.layout in ("ranked", "objectness"):
        scores = op("Mul", scores, graph.part(rows, 2, 4, 5))
    extras = [graph.part(rows, 2, end, width)] if detector.extras else []
    if detector.points:
        unit = (*head.numbers["unit"], 1)[: detector.point_values]
        extras = [op("Div", extras[0], graph.constant(unit * detector.points))]
    return graph.cells(graph.joined([box, scores, *extras], 2), total, head.classes)


def _keep_pixels_exact(graph: DecodeBuilder, output: str) -> None:
    """FP16 would round a coordinate past 1,024 to a whole pixel. So all after the last learned layers stays FP32."""
    large = {weight.name for weight in graph.graph.initializer if math.prod(weight.dims) > SMALL}

    def is_learned(node: onnx.NodeProto) -> bool:
        is_averaging = node.op_type == "Conv" and len(node.input) < 3 and node.input[1] not in large  # a box's sides
        return node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul") and not is_averaging

    graph.keep_in_fp32(output, is_learned)


def reference(outputs: Arrays, heads: Sequence[Head], image: ImagePreprocessing, detector: Detector) -> Array:
    (head,) = heads
    raw = outputs[head.output].astype(np.float32)
    raw = raw.transpose(0, 2, 1) if head.layout == "columns" else raw
    box, scores, extras = np.split(raw, [4, raw.shape[2] - detector.extras], 2)
    box = box / np.tile(head.numbers["unit"], 2)
    if "corners" in head.numbers:
        box = np.concatenate([(box[..., :2] + box[..., 2:]) / 2, box[..., 2:] - box[..., :2]], 2)
    if head.layout == "objectness":
        scores = scores[..., :1] * scores[..., 1:]
    elif head.layout == "ranked":
        scores = np.where(scores[..., 1:] == np.arange(head.classes), scores[..., :1], 0)
    if detector.points:
        for axis, unit in enumerate(head.numbers["unit"]):
            extras[..., axis :: detector.point_values] /= unit
    return np.concatenate([box, scores, extras], 2)


KIND = HeadKind(decode, reference, recognise)
