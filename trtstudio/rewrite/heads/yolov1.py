"""The first YOLO's head: one flat list of each cell's classes, then each box's confidence, then each box's place."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trtstudio.core.findings import Head
from trtstudio.rewrite.heads.base import Cells, DecodeBuilder, HeadKind
from trtstudio.runtime.spec import Array, Arrays, Detector, ImagePreprocessing


def _layout(head: Head) -> tuple[int, int, int]:
    """The cells on a side, the boxes in a cell, and the power that a box's width and height are raised to."""
    side, boxes, power = map(int, head.numbers["layout"])
    return side, boxes, power


def decode(graph: DecodeBuilder, heads: Sequence[Head], image: ImagePreprocessing, detector: Detector) -> Cells:
    (head,), op = heads, graph.op
    side, count, power = _layout(head)
    cells = side * side
    sizes = [cells * head.classes, cells * count, cells * count * 4]
    classes, confidence, boxes = graph.node(
        "Split", [graph.reshape(head.output, sum(sizes)), graph.integers(sizes)], 3, axis=1
    )
    classes = graph.reshape(classes, cells, 1, head.classes)
    classes = op("Softmax", classes, axis=-1) if head.softmax else classes
    scores = graph.reshape(op("Mul", classes, graph.reshape(confidence, cells, count, 1)), cells * count, head.classes)
    boxes = graph.reshape(boxes, cells * count, 4)
    corners = np.repeat(np.stack(np.divmod(np.arange(cells), side)[::-1], 1), count, 0)
    centre = op("Div", op("Add", graph.part(boxes, 2, 0, 2), graph.constant(corners)), graph.constant(side))
    size = graph.part(boxes, 2, 2, 4)
    size = op("Mul", size, size) if power == 2 else size
    return graph.cells(op("Concat", centre, size, scores, axis=2), cells * count, head.classes)


def reference(outputs: Arrays, heads: Sequence[Head], image: ImagePreprocessing, detector: Detector) -> Array:
    (head,) = heads
    side, count, power = _layout(head)
    flat = outputs[head.output].reshape(len(outputs[head.output]), -1)
    parts = np.split(flat, [side * side * head.classes, side * side * (head.classes + count)], 1)
    classes, confidence, boxes = (
        it.reshape(len(flat), side, side, n, -1) for it, n in zip(parts, (1, count, count), strict=True)
    )
    if head.softmax:
        classes = np.exp(classes - classes.max(-1, keepdims=True))
        classes /= classes.sum(-1, keepdims=True)
    rows, columns = np.indices((side, side))[..., None, None]
    centre = (boxes[..., :1] + columns) / side, (boxes[..., 1:2] + rows) / side
    found = np.concatenate([*centre, boxes[..., 2:] ** power, classes * confidence], -1)
    return found.reshape(len(flat), -1, 4 + head.classes)


KIND = HeadKind(decode, reference)
