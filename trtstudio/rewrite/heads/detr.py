"""DETR and its kin: each of a fixed number of queries gives one box, and none is suppressed.

`Head.output` has the logits, and `others["boxes"]` each centre and size. With `Head.softmax`, the last logit stands for
no object.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trtstudio.core.findings import Head
from trtstudio.rewrite.heads.base import Cells, DecodeBuilder, HeadKind
from trtstudio.runtime.spec import Array, Arrays, Detector, ImagePreprocessing


def decode(graph: DecodeBuilder, heads: Sequence[Head], image: ImagePreprocessing, detector: Detector) -> Cells:
    (head,) = heads
    scores = graph.op("Softmax", head.output, axis=2) if head.softmax else graph.op("Sigmoid", head.output)
    rows = graph.op("Concat", head.others["boxes"], graph.part(scores, 2, 0, head.classes), axis=2)
    return graph.cells(rows, graph.sizes(head.output)[0], head.classes)


def reference(outputs: Arrays, heads: Sequence[Head], image: ImagePreprocessing, detector: Detector) -> Array:
    (head,) = heads
    logits = outputs[head.output].astype(np.float64)
    total = np.logaddexp.reduce(logits, 2, keepdims=True) if head.softmax else np.logaddexp(logits, 0)
    return np.dstack([outputs[head.others["boxes"]], np.exp(logits - total)[..., : head.classes]])


KIND = HeadKind(decode, reference)
