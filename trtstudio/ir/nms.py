"""Greedy suppression at fixed sizes, which TensorRT builds where it refuses NonMaxSuppression.

No score threshold is applied: whether a box is kept depends only on better ones, so the host can cut anywhere.
Left to the host, suppression makes a batch of YOLOv4-tiny take over three times as long.
"""

from __future__ import annotations

import functools

import numpy as np
from onnx import TensorProto

from trtstudio.ir.builder import GraphBuilder
from trtstudio.ir.top_k import top_k
from trtstudio.runtime.overlaps import bhattacharyya_limit
from trtstudio.runtime.spec import Detector

MAX_PAIRS = 256  # of a box and one of its classes
ROUNDS = 8  # each settles one more link of a chain of overlapping boxes


def pair_count(rows: int, detector: Detector) -> int:
    return min(rows * (1 if detector.best_class_only else detector.classes), MAX_PAIRS)


def nms(graph: GraphBuilder, candidates: str, rows: int, detector: Detector) -> str:
    """From N x `rows` candidates, the output `boxes` that is described on `Detector`."""
    op, number, integers = graph.op, graph.constant, graph.integers
    used = min(rows, MAX_PAIRS)  # the best pairs all lie in the best rows

    def columns(tensor: str, start: int, stop: int) -> str:
        return op("Slice", tensor, integers([0, start]), integers([used, stop]), integers([1, 2]))

    every_score = columns(candidates, 4, 4 + detector.classes)
    boxes, extras = columns(candidates, 0, 4), []
    if detector.extras:
        extras = [columns(candidates, 4 + detector.classes, 4 + detector.classes + detector.extras)]
    if detector.best_class_only:  # the rows are in order already
        scores = op("ReduceMax", every_score, integers([2]))
        classes = op("Cast", op("ArgMax", every_score, axis=2), to=TensorProto.FLOAT)
        rank = op("Add", op("Mul", classes, number(0)), number(np.arange(used)[:, None]))
    else:
        pairs = used * detector.classes
        best = top_k(graph, graph.reshape(every_score, pairs), pairs, pair_count(rows, detector))
        scores, places = (op("Unsqueeze", tensor, integers([2])) for tensor in best)
        row = op("Div", places, integers(detector.classes))
        classes = op("Cast", op("Sub", places, op("Mul", row, integers(detector.classes))), to=TensorProto.FLOAT)
        boxes, *extras = (op("GatherND", tensor, row, batch_dims=1) for tensor in (boxes, *extras))
        rank = op("Cast", places, to=TensorProto.FLOAT)
    x, y, width, height = graph.node("Split", [boxes, integers([1] * 4)], 4, axis=2)
    halves = [(x, op("Mul", width, number(0.5))), (y, op("Mul", height, number(0.5)))]
    corners = [op(sign, centre, half) for sign in ("Sub", "Add") for centre, half in halves]
    if not detector.suppresses:
        state = op("Add", op("Mul", classes, number(0)), number(1))
        return op("Concat", *corners, scores, classes, state, *extras, axis=2)

    pairwise = functools.partial(_pairwise, graph)
    # TensorRT's TopK leaves the order of equal scores open, and FP16 makes many. As on the host, the earlier row wins.
    rivals = op("Or", pairwise("Less", scores), op("And", pairwise("Equal", scores), pairwise("Greater", rank)))
    if not detector.across_classes:
        rivals = op("And", pairwise("Equal", classes), rivals)
    if detector.rotated:
        clashes = _rotated_clashes(graph, [x, y, width, height, extras[0]], detector)
    else:
        clashes = _clashes(graph, corners, detector)
    beaten_by = op("Cast", op("And", rivals, clashes), to=TensorProto.FLOAT)
    before = kept = op("Relu", op("Sub", number(1), op("ReduceSum", beaten_by, integers([2]))))
    for _ in range(0 if detector.rotated else ROUNDS - 1):
        before, kept = kept, op("Relu", op("Sub", number(1), op("MatMul", beaten_by, kept)))
    state = op("Mul", op("Add", before, kept), number(0.5))
    return op("Concat", *corners, scores, classes, state, *extras, axis=2)


def _pairwise(graph: GraphBuilder, op_type: str, column: str) -> str:
    """N x P x P: at [i, j], the operator on box i's value and box j's."""
    # Left to broadcast a column against its own transpose, TensorRT-RTX 1.6 gives wrong values at a fixed batch of 1.
    wide = graph.op("Expand", column, graph.op("Gather", graph.op("Shape", column), graph.integers([0, 1, 1])))
    return graph.op(op_type, wide, graph.op("Transpose", wide, perm=[0, 2, 1]))


def _clashes(graph: GraphBuilder, corners: list[str], detector: Detector) -> str:
    op, pairwise = graph.op, functools.partial(_pairwise, graph)
    axes = list(zip(corners[:2], corners[2:], strict=True))
    shared = op("Mul", *(op("Relu", op("Sub", pairwise("Min", high), pairwise("Max", low))) for low, high in axes))
    union = op("Sub", pairwise("Add", op("Mul", *(op("Sub", high, low) for low, high in axes))), shared)
    measure = op("Div", shared, op("Max", union, graph.constant(1e-30)))
    if detector.distance_exponent is not None:
        offsets = [pairwise("Sub", op("Mul", op("Add", low, high), graph.constant(0.5))) for low, high in axes]
        spans = [op("Sub", pairwise("Max", high), pairwise("Min", low)) for low, high in axes]
        apart, diagonal = (op("Add", *(op("Mul", side, side) for side in sides)) for sides in (offsets, spans))
        distance = op("Div", apart, op("Max", diagonal, graph.constant(1e-30)))
        measure = op("Sub", measure, op("Pow", distance, graph.constant(detector.distance_exponent)))
    return op("Greater", measure, graph.constant(detector.iou_threshold))


def _rotated_clashes(graph: GraphBuilder, boxes: list[str], detector: Detector) -> str:
    """By ProbIoU, as on the host."""
    op, number, pairwise = graph.op, graph.constant, functools.partial(_pairwise, graph)

    def times(*factors: str) -> str:
        return functools.reduce(functools.partial(op, "Mul"), factors)

    x, width = (op("Mul", tensor, number(detector.aspect)) for tensor in boxes[0:3:2])
    y, height, angle = boxes[1], boxes[3], boxes[4]
    along, across = (times(side, side, number(1 / 12)) for side in (width, height))
    cos, sin = op("Cos", angle), op("Sin", angle)
    xx = pairwise("Add", op("Add", times(along, cos, cos), times(across, sin, sin)))
    yy = pairwise("Add", op("Add", times(along, sin, sin), times(across, cos, cos)))
    xy = pairwise("Add", times(op("Sub", along, across), cos, sin))
    dx, dy = pairwise("Sub", x), pairwise("Sub", y)
    spread = op("Max", op("Sub", times(xx, yy), times(xy, xy)), number(1e-30))
    apart = op("Sub", op("Add", times(xx, dy, dy), times(yy, dx, dx)), times(xy, dx, dy, number(2)))
    own = op("Max", pairwise("Mul", times(width, height, number(1 / 6))), number(1e-30))
    distance = op("Add", op("Div", apart, spread), times(op("Log", op("Div", spread, own)), number(2)))
    return op("Less", distance, number(4 * bhattacharyya_limit(detector)))
