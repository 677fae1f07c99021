"""The Object Detection API's SSD and EfficientDet, before suppression.

`Head.output` is N x anchors x 4, and `others["scores"]` is N x anchors x C, squashed already unless there are the
numbers `logits`. Its last `Head.classes` columns count. Where `Detector.classes` is one more, class 0 is never found,
so that classes are numbered from 1.

With the numbers `scales`, the boxes are offsets from anchors, multiplied by those, in the order y, x, height and width.
The anchors are the numbers `anchors`, in that order too, or the output `others["anchors"]`, as top, left, bottom and
right. Without `scales`, the boxes are such corners themselves. With the numbers `window`, boxes are clipped to that
range before they are suppressed.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trtstudio.core.findings import Head
from trtstudio.rewrite.heads.base import Cells, DecodeBuilder, HeadKind
from trtstudio.runtime.spec import Array, Arrays, Detector, ImagePreprocessing

_LARGEST_EXPONENT = 20.0  # keeps the box of a hopeless anchor finite


def centres_and_sizes(graph: DecodeBuilder, first: str, second: str) -> tuple[str, str]:
    return graph.op("Mul", graph.op("Add", first, second), graph.constant(0.5)), graph.op("Sub", second, first)


def turned_pairs(graph: DecodeBuilder, boxes: str) -> list[str]:
    """The two pairs of each row, with x before y."""
    return [graph.op("Gather", boxes, graph.integers(pair), axis=2) for pair in ([1, 0], [3, 2])]


def _from_anchors(graph: DecodeBuilder, head: Head) -> tuple[str, str]:
    op, number, scales = graph.op, graph.constant, head.numbers["scales"][::-1]
    if corners := head.others.get("anchors"):
        origin, extent = centres_and_sizes(graph, *turned_pairs(graph, corners))
    else:
        origin, extent = turned_pairs(graph, number(np.reshape(head.numbers["anchors"], (1, -1, 4))))
    shift, growth = turned_pairs(graph, head.output)
    centre = op("Add", op("Mul", op("Div", shift, number(scales[2:])), extent), origin)
    size = op("Exp", op("Min", op("Div", growth, number(scales[:2])), number(_LARGEST_EXPONENT)))
    return centre, op("Mul", size, extent)


def decode(graph: DecodeBuilder, heads: Sequence[Head], image: ImagePreprocessing, detector: Detector) -> Cells:
    (head,), op, number = heads, graph.op, graph.constant
    total, columns = graph.sizes(head.others["scores"])
    if "scales" in head.numbers:
        centre, size = _from_anchors(graph, head)
    else:
        centre, size = centres_and_sizes(graph, *turned_pairs(graph, graph.reshape(head.output, total, 4)))
    if window := head.numbers.get("window"):
        half = op("Mul", size, number(0.5))
        edges = (op("Clip", op(sign, centre, half), *map(number, window)) for sign in ("Sub", "Add"))
        centre, size = centres_and_sizes(graph, *edges)
    scores = graph.part(head.others["scores"], 2, columns - head.classes, columns)
    scores = op("Sigmoid", scores) if "logits" in head.numbers else scores
    if unused := detector.classes - head.classes:
        scores = op("Pad", scores, graph.integers([0, 0, unused, 0, 0, 0]))
    return graph.cells(op("Concat", centre, size, scores, axis=2), total, detector.classes)


def _placed(outputs: Arrays, head: Head) -> tuple[Array, Array]:
    if "scales" not in head.numbers:
        boxes = outputs[head.output].reshape(len(outputs[head.output]), -1, 2, 2)[..., ::-1]
        return boxes.mean(2), boxes[:, :, 1] - boxes[:, :, 0]
    if corners := head.others.get("anchors"):
        top, left, bottom, right = outputs[corners][0].T
        y, x, height, width = (top + bottom) / 2, (left + right) / 2, bottom - top, right - left
    else:
        y, x, height, width = np.reshape(head.numbers["anchors"], (-1, 4)).T
    down, across, taller, wider = np.moveaxis(outputs[head.output][..., :4] / head.numbers["scales"], 2, 0)
    centre = np.dstack([x + across * width, y + down * height])
    size = np.exp(np.dstack([wider, taller]).clip(max=_LARGEST_EXPONENT)) * np.dstack([width, height])
    return centre, size


def reference(outputs: Arrays, heads: Sequence[Head], image: ImagePreprocessing, detector: Detector) -> Array:
    (head,) = heads
    centre, size = _placed(outputs, head)
    if window := head.numbers.get("window"):
        start, end = np.clip([centre - size / 2, centre + size / 2], window[0], window[1])
        centre, size = (start + end) / 2, end - start
    scores = outputs[head.others["scores"]][..., -head.classes :]
    scores = 0.5 + 0.5 * np.tanh(scores / 2) if "logits" in head.numbers else scores
    return np.dstack([centre, size, np.zeros((*scores.shape[:2], detector.classes - head.classes)), scores])


KIND = HeadKind(decode, reference)
