"""DETR and its kin: each of a fixed number of queries gives one box, and none is suppressed.

`Head.output` has the logits, and `others["boxes"]` each centre and size. With `Head.softmax`, the last logit stands for
no object.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trtstudio.core.findings import Head
from trtstudio.rewrite.heads.base import Cells, DecodeBuilder, HeadKind
from trtstudio.runtime.spec import Array, Arrays, Detector, ImagePreprocessing

OUTPUTS = ("logits", "pred_boxes")
_THRESHOLD = 0.5  # as in transformers' pipeline
# By transformers' names. The first have a class for no object; the last choose their queries by score.
_SOFTMAX = ("detr", "table-transformer", "yolos")
_FIXED_QUERIES = (*_SOFTMAX, "conditional_detr", "dab-detr", "deformable_detr")
MODEL_TYPES = (*_FIXED_QUERIES, "rt_detr", "rt_detr_v2", "d_fine", "deimv2", "lw_detr", "rf_detr")


def heads_of(config: Mapping[str, Any]) -> tuple[tuple[Head, ...], Detector]:
    """From a transformers configuration of one of MODEL_TYPES."""
    kind, classes = config["model_type"], len(config.get("id2label") or "01")
    head = Head(OUTPUTS[0], OUTPUTS[0], "detr", classes, softmax=kind in _SOFTMAX, others={"boxes": OUTPUTS[1]})
    most = None if head.softmax else 100 if kind in _FIXED_QUERIES else config.get("num_queries")
    ranked = kind not in _FIXED_QUERIES or bool(config.get("two_stage"))
    return (head,), Detector(
        classes, _THRESHOLD, suppresses=False, best_class_only=head.softmax, max_boxes=most, ranked=ranked
    )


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
