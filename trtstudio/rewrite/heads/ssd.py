"""The Object Detection API's SSD and EfficientDet, before suppression.

`Head.output` is N x anchors x 4, and `others["scores"]` is N x anchors x C, squashed already. Its last `Head.classes`
columns count. Where `Detector.classes` is one more, class 0 is never found, so that classes are numbered from 1.

The boxes are top, left, bottom and right or, with the numbers `anchors` (y, x, height and width of each) and `scales`,
offsets from those anchors. With the number `window`, they are clipped to that range before they are suppressed.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trtstudio.core.findings import Head
from trtstudio.rewrite.heads.base import Cells, DecodeBuilder, HeadKind
from trtstudio.runtime.spec import Array, Arrays, Detector, ImagePreprocessing

_LARGEST_EXPONENT = 20.0  # keeps the box of a hopeless anchor finite


def decode(graph: DecodeBuilder, heads: Sequence[Head], image: ImagePreprocessing, detector: Detector) -> Cells:
    (head,) = heads
    op, number = graph.op, graph.constant
    total, columns = graph.sizes(head.others["scores"])
    graph.keep_in_fp32(head.output, lambda node: node.op_type in ("Conv", "Shape"))
    scores = graph.part(head.others["scores"], 2, columns - head.classes, columns)
    first, second = (op("Gather", head.output, graph.integers(pair), axis=2) for pair in ([1, 0], [3, 2]))
    if "anchors" in head.numbers:
        anchors, scales = np.reshape(head.numbers["anchors"], (1, -1, 4))[..., ::-1], head.numbers["scales"][::-1]
        centre = op("Add", op("Mul", first, number(anchors[..., :2] / scales[2:])), number(anchors[..., 2:]))
        growth = op("Exp", op("Min", op("Div", second, number(scales[:2])), number(_LARGEST_EXPONENT)))
        size = op("Mul", growth, number(anchors[..., :2]))
    else:
        if window := head.numbers.get("window"):
            first, second = (op("Clip", corner, *map(number, window)) for corner in (first, second))
        centre, size = op("Mul", op("Add", first, second), number(0.5)), op("Sub", second, first)
    if unused := detector.classes - head.classes:
        scores = op("Pad", scores, graph.integers([0, 0, unused, 0, 0, 0]))
    return graph.cells(op("Concat", centre, size, scores, axis=2), total, detector.classes)


def reference(outputs: Arrays, heads: Sequence[Head], image: ImagePreprocessing, detector: Detector) -> Array:
    (head,) = heads
    values, scores = outputs[head.output][..., :4], outputs[head.others["scores"]][..., -head.classes :]
    if "anchors" in head.numbers:
        down, across, taller, wider = np.moveaxis(values / head.numbers["scales"], 2, 0)
        y, x, height, width = np.reshape(head.numbers["anchors"], (-1, 4)).T
        wider, taller = np.exp(np.minimum([wider, taller], _LARGEST_EXPONENT))
        boxes = [x + across * width, y + down * height, wider * width, taller * height]
    else:
        top, left, bottom, right = np.moveaxis(values.clip(*head.numbers.get("window", (-np.inf, np.inf))), 2, 0)
        boxes = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
    return np.dstack([*boxes, np.zeros((*scores.shape[:2], detector.classes - head.classes)), scores])


KIND = HeadKind(decode, reference)
