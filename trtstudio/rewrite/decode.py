"""Decodes a detector's heads inside the graph, keeps only the best candidates, and suppresses among them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto, helper

from trtstudio.core.findings import Head
from trtstudio.ir.graph import redirect
from trtstudio.ir.lowered import Lowered
from trtstudio.ir.nms import nms, pair_count
from trtstudio.ir.provenance import all_nodes
from trtstudio.ir.top_k import top_k
from trtstudio.rewrite.heads import HEAD_KINDS
from trtstudio.rewrite.heads.base import PREFIX as PREFIX
from trtstudio.rewrite.heads.base import DecodeBuilder
from trtstudio.runtime.detections import MAX_CANDIDATES, crowd, is_crowded
from trtstudio.runtime.spec import EVERY_CELL, PROTOTYPES, Arrays, Detector, ImagePreprocessing


def add_decoding(lowered: Lowered) -> None:
    """Replace a detector's outputs with those described on `Detector`."""
    model, heads, image, detector = lowered.model, lowered.heads, lowered.image, lowered.task.detector
    if not (image and detector):
        return
    first = next(value for value in model.graph.output if value.name == heads[0].output).type.tensor_type.shape.dim[0]
    batch = first.dim_param or first.dim_value or None
    graph, kind = DecodeBuilder(model.graph), HEAD_KINDS[heads[0].kind]
    given: list[tuple[str, str, tuple[int, ...], int]] = []

    def output(name: str, tensor: str, *shape: int, dtype: int = TensorProto.FLOAT) -> None:
        given.append((name, tensor, shape, dtype))

    with graph.source(*(head.node for head in heads)):
        cells = kind.decode(graph, heads, image, detector)
        count, width = min(cells.total, MAX_CANDIDATES), 4 + detector.classes + detector.extras
        best, chosen = top_k(graph, cells.best, cells.total, count)
        output("best", best, count)
        output("cells", graph.op("Cast", chosen, to=TensorProto.INT32), count, dtype=TensorProto.INT32)
        output("candidates", candidates := cells.rows_at(chosen), count, width)
        output("boxes", nms(graph, candidates, count, detector), pair_count(count, detector), 7 + detector.extras)
        if prototypes := heads[0].others.get(PROTOTYPES):
            output(PROTOTYPES, prototypes, *graph.sizes(prototypes))
        if count == MAX_CANDIDATES:
            output(EVERY_CELL, cells.every_row(), cells.total, width)
        if not kind.keeps_outputs:
            model.graph.value_info.extend(model.graph.output)
            del model.graph.output[:]
        moved = _make_way(graph, {name for name, *_ in given})
        for name, tensor, shape, dtype in given:
            graph.node("Identity", [moved.get(tensor, tensor)], [name])
            model.graph.output.append(helper.make_tensor_value_info(name, dtype, [batch, *shape]))


def _make_way(builder: DecodeBuilder, names: set[str]) -> dict[str, str]:
    """Rename the model's own tensors that are called as our outputs are, as `boxes` often is."""
    graph = builder.graph
    moved = {name: builder.fresh(name) for node in graph.node for name in node.output if name in names}
    redirect(list(all_nodes(graph)), moved)
    for node in graph.node:
        node.output[:] = [moved.get(name, name) for name in node.output]
    for value in (*graph.value_info, *graph.output):
        value.name = moved.get(value.name, value.name)
    return moved


def decode_reference(outputs: Arrays, heads: Sequence[Head], image: ImagePreprocessing, detector: Detector) -> Arrays:
    """What `add_decoding` must give, by plain arithmetic that shares none of its code. The host makes the boxes."""
    cells = HEAD_KINDS[heads[0].kind].reference(outputs, heads, image, detector).astype(np.float32, copy=False)
    best = cells[..., detector.scores].max(2)
    order = np.argsort(-best, 1, kind="stable")[:, :MAX_CANDIDATES]
    chosen = {
        "best": np.take_along_axis(best, order, 1),
        "cells": order.astype(np.int32),
        "candidates": np.take_along_axis(cells, order[..., None], 1),
    }
    if prototypes := heads[0].others.get(PROTOTYPES):
        chosen[PROTOTYPES] = outputs[prototypes]
    return chosen | {"crowd": crowd(cells, detector)} if is_crowded(chosen["best"], detector) else chosen
