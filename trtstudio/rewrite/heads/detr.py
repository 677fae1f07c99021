"""DETR and its kin: each of a fixed number of queries gives one box, and none is suppressed.

`Head.output` has the logits, and `others["boxes"]` each centre and size. With `Head.softmax`, the last logit stands for
no object.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from trtstudio.core.errors import OpenQuestion, UserError
from trtstudio.core.findings import Head, choice_question
from trtstudio.core.options import Options
from trtstudio.ir.builder import GraphBuilder, tensor_spec
from trtstudio.ir.graph import arrange
from trtstudio.ir.lowered import Lowered
from trtstudio.ir.provenance import sources_of
from trtstudio.rewrite.heads.base import Cells, DecodeBuilder, HeadKind
from trtstudio.runtime.spec import Array, Arrays, Detector, ImagePreprocessing

OUTPUTS = ("logits", "pred_boxes")
_THRESHOLD = 0.5  # as in transformers' pipeline
# By transformers' names. The first have a class for no object; the last choose their queries by score.
_SOFTMAX = ("detr", "table-transformer", "yolos")
_FIXED_QUERIES = (*_SOFTMAX, "conditional_detr", "dab-detr", "deformable_detr")
MODEL_TYPES = (*_FIXED_QUERIES, "rt_detr", "rt_detr_v2", "d_fine", "deimv2", "lw_detr", "rf_detr")
_SCORES = choice_question(
    "detr",
    "Its outputs are a DETR's queries. The file does not say how their logits become scores.",
    {
        "softmax": "DETR, Table Transformer or YOLOS, whose last class is no object",
        "sigmoid": "Conditional, Deformable or RT-DETR",
        "none": "no DETR: plain numbers",
    },
)


class Queries(NamedTuple):
    logits: str
    columns: int


def heads_of(config: Mapping[str, Any]) -> tuple[tuple[Head, ...], Detector]:
    """From a transformers configuration of one of MODEL_TYPES."""
    kind, classes = config["model_type"], len(config.get("id2label") or "01")
    head = Head(OUTPUTS[0], OUTPUTS[0], "detr", classes, softmax=kind in _SOFTMAX, others={"boxes": OUTPUTS[1]})
    most = None if head.softmax else 100 if kind in _FIXED_QUERIES else config.get("num_queries")
    ranked = kind not in _FIXED_QUERIES or bool(config.get("two_stage"))
    return (head,), Detector(
        classes, _THRESHOLD, suppresses=False, best_class_only=head.softmax, max_boxes=most, ranked=ranked
    )


def find_outputs(lowered: Lowered) -> Queries | None:
    """By the names that transformers and DETR's own code give them."""
    shapes = {value.name: tensor_spec(value).opt_shape[1:] for value in lowered.model.graph.output}
    logits = next((name for name in (OUTPUTS[0], "pred_logits") if len(shapes.get(name, ())) == 2), None)
    if logits is None or not all(shapes[logits]) or shapes.get(OUTPUTS[1]) != (shapes[logits][0], 4):
        return None
    return None if "pred_masks" in shapes else Queries(logits, shapes[logits][1])


def recognise(lowered: Lowered, options: Options) -> None:
    answer = options.values.get(_SCORES.subject)
    if answer == "none" or options.task not in (None, "detect") or not (found := find_outputs(lowered)):
        return
    if answer is None:
        raise OpenQuestion(_SCORES)
    if answer not in _SCORES.choices:
        raise UserError(f"'{answer}' is not an answer for '{_SCORES.subject}'. Give {_SCORES.flag}.")
    softmax = answer == "softmax"
    detector = Detector(found.columns - softmax, _THRESHOLD, suppresses=False, best_class_only=softmax, ranked=True)
    adopt(lowered, found, softmax, detector)


def adopt(lowered: Lowered, found: Queries, softmax: bool, detector: Detector) -> None:
    maker = next(node for node in lowered.model.graph.node if found.logits in node.output)
    node, roles = next(iter(sources_of(maker)), found.logits), {"boxes": OUTPUTS[1]}
    lowered.heads = (Head(node, found.logits, "detr", detector.classes, softmax=softmax, others=roles),)
    lowered.detector = detector
    if [spec.name for spec in lowered.inputs[1:]] == ["pixel_mask"] and lowered.original is None:
        _fill_mask(lowered)


def _fill_mask(lowered: Lowered) -> None:
    """A picture fills the input, so all of it counts."""
    graph, (pixels, mask) = lowered.model.graph, lowered.inputs
    builder, earlier = GraphBuilder(graph), len(graph.node)
    arrange(graph.input, [value for value in graph.input if value.name != mask.name])
    rows = builder.op("Shape", pixels.name, start=0, end=1)
    sizes = builder.op("Concat", rows, builder.integers(mask.opt_shape[1:]), axis=0)
    builder.node("Expand", [builder.constant(1, mask.numpy_dtype), sizes], [mask.name])
    arrange(graph.node, [*graph.node[earlier:], *graph.node[:earlier]])
    lowered.inputs = (pixels,)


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


KIND = HeadKind(decode, reference, recognise)
