"""The Object Detection API's SSD and EfficientDet, before suppression.

`Head.output` is N x anchors x 4, and `others["scores"]` is N x anchors x C, squashed already. Its last `Head.classes`
columns count. Where `Detector.classes` is one more, class 0 is never found, so that classes are numbered from 1.

The boxes are offsets from anchors, multiplied by the numbers `scales`, in the order y, x, height and width. The anchors
are the numbers `anchors`, in that order too, or the output `others["anchors"]`, as top, left, bottom and right. With
the numbers `window`, boxes are clipped to that range before they are suppressed.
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


def decode(graph: DecodeBuilder, heads: Sequence[Head], image: ImagePreprocessing, detector: Detector) -> Cells:
    (head,) = heads
    op, number, scales = graph.op, graph.constant, head.numbers["scales"][::-1]
    if corners := head.others.get("anchors"):
        origin, extent = centres_and_sizes(graph, *turned_pairs(graph, corners))
    else:
        origin, extent = turned_pairs(graph, number(np.reshape(head.numbers["anchors"], (1, -1, 4))))
    shift, growth = turned_pairs(graph, head.output)
    centre = op("Add", op("Mul", op("Div", shift, number(scales[2:])), extent), origin)
    size = op("Mul", op("Exp", op("Min", op("Div", growth, number(scales[:2])), number(_LARGEST_EXPONENT))), extent)
    if window := head.numbers.get("window"):
        half = op("Mul", size, number(0.5))
        edges = (op("Clip", op(sign, centre, half), *map(number, window)) for sign in ("Sub", "Add"))
        centre, size = centres_and_sizes(graph, *edges)
    total, columns = graph.sizes(head.others["scores"])
    scores = graph.part(head.others["scores"], 2, columns - head.classes, columns)
    if unused := detector.classes - head.classes:
        scores = op("Pad", scores, graph.integers([0, 0, unused, 0, 0, 0]))
    return graph.cells(op("Concat", centre, size, scores, axis=2), total, detector.classes)


def reference(outputs: Arrays, heads: Sequence[Head], image: ImagePreprocessing, detector: Detector) -> Array:
    (head,) = heads
    if corners := head.others.get("anchors"):
        top, left, bottom, right = outputs[corners][0].T
        y, x, height, width = (top + bottom) / 2, (left + right) / 2, bottom - top, right - left
    else:
        y, x, height, width = np.reshape(head.numbers["anchors"], (-1, 4)).T
    down, across, taller, wider = np.moveaxis(outputs[head.output][..., :4] / head.numbers["scales"], 2, 0)
    centre = np.dstack([x + across * width, y + down * height])
    size = np.exp(np.dstack([wider, taller]).clip(max=_LARGEST_EXPONENT)) * np.dstack([width, height])
    if window := head.numbers.get("window"):
        start, end = (centre - size / 2).clip(*window), (centre + size / 2).clip(*window)
        centre, size = (start + end) / 2, end - start
    scores = outputs[head.others["scores"]][..., -head.classes :]
    return np.dstack([centre, size, np.zeros((*scores.shape[:2], detector.classes - head.classes)), scores])


KIND = HeadKind(decode, reference)
