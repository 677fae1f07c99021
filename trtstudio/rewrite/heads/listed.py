"""A graph that does its own suppression, such as a Faster R-CNN, and lists a fixed number of `rows`.

`Head.output` has each box's top, left, bottom and right, and `others` its score and its class.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from trtstudio.core.findings import Head
from trtstudio.rewrite.heads.base import Cells, DecodeBuilder, HeadKind
from trtstudio.rewrite.heads.ssd import centres_and_sizes, turned_pairs
from trtstudio.runtime.spec import Array, Arrays, Detector, ImagePreprocessing


def decode(graph: DecodeBuilder, heads: Sequence[Head], image: ImagePreprocessing, detector: Detector) -> Cells:
    (head,) = heads
    op, total = graph.op, int(head.numbers["rows"][0])
    boxes = graph.reshape(head.output, total, 4)
    scores, classes = (graph.reshape(head.others[role], total, 1) for role in ("scores", "classes"))
    centre, size = centres_and_sizes(graph, *turned_pairs(graph, boxes))
    own = op("Cast", op("Equal", classes, graph.constant(np.arange(detector.classes))), to=TensorProto.FLOAT)
    return graph.cells(op("Concat", centre, size, op("Mul", own, scores), axis=2), total, detector.classes)


def reference(outputs: Arrays, heads: Sequence[Head], image: ImagePreprocessing, detector: Detector) -> Array:
    (head,) = heads
    top, left, bottom, right = np.moveaxis(outputs[head.output], 2, 0)
    scores = np.zeros((*top.shape, detector.classes))
    classes = outputs[head.others["classes"]].astype(int)[..., None]
    np.put_along_axis(scores, classes, outputs[head.others["scores"]][..., None], 2)
    return np.dstack([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top, scores])


KIND = HeadKind(decode, reference, keeps_outputs=True)
