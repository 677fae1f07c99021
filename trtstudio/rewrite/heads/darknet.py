"""Darknet's heads: a grid of anchors, as N x (anchors x values) x H x W.

A cell is one anchor at one place of one head. Cells are numbered head by head, then by anchor, row and column. Their
rows lie by row, column and then anchor, as a convolution leaves them in the GPU's memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtstudio.core.findings import Head
from trtstudio.rewrite.heads.base import Cells, DecodeBuilder, HeadKind
from trtstudio.runtime.spec import Array, Arrays, Detector, ImagePreprocessing

_TO_CENTRE = {"center": 0.0, "left_top": 0.5, "right_bottom": -0.5}  # in widths and heights of the box
_LARGEST_EXPONENT = 20.0  # keeps the box of a hopeless cell finite; e^20 anchors is far beyond any image


@dataclass(frozen=True)
class _AnchorGrid:
    head: Head
    height: int
    width: int

    @property
    def cells(self) -> int:
        return len(self.head.anchors) * self.height * self.width

    @property
    def objectness(self) -> int:
        """Its place among a cell's values: the box comes before it, and the classes after."""
        return 8 if self.head.kind == "gaussian" else 4

    @property
    def values(self) -> int:
        return self.objectness + 1 + self.head.classes


def decode(graph: DecodeBuilder, heads: Sequence[Head], image: ImagePreprocessing, detector: Detector) -> Cells:
    grids = [_AnchorGrid(head, *graph.sizes(head.output)[1:]) for head in heads]
    scores, values = zip(*(_cells_of(graph, grid) for grid in grids), strict=True)
    rows = graph.joined([_decoded(graph, grid, own, image) for grid, own in zip(grids, values, strict=True)], 1)
    order: list[int] = []  # the row of each cell
    for grid in grids:
        order += (len(order) + np.arange(grid.cells)).reshape(-1, len(grid.head.anchors)).T.ravel().tolist()

    def rows_at(chosen: str) -> str:
        return graph.rows_at(rows, graph.op("Gather", graph.integers(order), chosen))

    return Cells(len(order), graph.joined(scores, 1), rows_at, lambda: rows)


def _cells_of(graph: DecodeBuilder, grid: _AnchorGrid) -> tuple[str, str]:
    """A head's best score for each cell (N x cells), and its raw values (N x cells x values)."""
    with graph.source(grid.head.node):
        values = graph.reshape(graph.op("Transpose", grid.head.output, perm=[0, 2, 3, 1]), grid.cells, grid.values)
        classes = graph.part(values, 2, grid.objectness + 1, grid.values)
        if grid.head.softmax:
            best = graph.reduce("ReduceMax", graph.op("Softmax", classes, axis=2), 2)
        else:  # the squashing keeps the order, so one class of each cell is enough
            # A ReduceMax would be fused with the decoding of every row, into a kernel three times as slow.
            top, _ = graph.node("TopK", [classes, graph.integers([1])], 2, axis=2)
            best = _squashed_classes(graph, grid.head, top)
        score = graph.op("Mul", best, _confidence(graph, grid, values))
        score = graph.reshape(score, grid.height * grid.width, len(grid.head.anchors))
        return graph.reshape(graph.op("Transpose", score, perm=[0, 2, 1]), grid.cells), values


def _constants(grid: _AnchorGrid, image: ImagePreprocessing) -> list[Array]:
    """For each row, three (x, y) pairs in fractions of the input: its origin, its step and its anchor."""
    head = grid.head
    row, column, anchor = np.indices((grid.height, grid.width, len(head.anchors))).reshape(3, -1)
    size = np.array([grid.width, grid.height])
    origin = (np.stack([column, row], 1) - (head.scale_xy - 1) / 2) / size
    anchors = np.array(head.anchors)[anchor] / (size if head.kind == "region" else (image.width, image.height))
    step = np.broadcast_to(head.scale_xy / size, origin.shape)
    return [origin, step, anchors * (4 if head.new_coords else 1)]


def _decoded(graph: DecodeBuilder, grid: _AnchorGrid, rows: str, image: ImagePreprocessing) -> str:
    head, pair = grid.head, grid.objectness // 2
    origin, step, anchor = (graph.constant(pairs[None]) for pairs in _constants(grid, image))
    offset, size = (graph.part(rows, 2, start, start + pair, pair // 2) for start in (0, pair))
    if head.new_coords:
        size = graph.op("Mul", size, size)
    else:
        offset = graph.op("Sigmoid", offset)
        size = graph.op("Exp", graph.op("Min", size, graph.constant(_LARGEST_EXPONENT)))
    size = graph.op("Mul", size, anchor)
    centre = graph.op("Add", graph.op("Mul", offset, step), origin)
    if _TO_CENTRE[head.point]:
        centre = graph.op("Add", centre, graph.op("Mul", size, graph.constant(_TO_CENTRE[head.point])))
    classes = graph.part(rows, 2, grid.objectness + 1, grid.values)
    classes = graph.op("Softmax", classes, axis=2) if head.softmax else _squashed_classes(graph, head, classes)
    return graph.op("Concat", centre, size, graph.op("Mul", classes, _confidence(graph, grid, rows)), axis=2)


def _squashed_classes(graph: DecodeBuilder, head: Head, classes: str) -> str:
    return classes if head.new_coords or head.kind == "region" else graph.op("Sigmoid", classes)


def _confidence(graph: DecodeBuilder, grid: _AnchorGrid, values: str) -> str:
    """What every class score of a cell is multiplied by. The cell's values lie along axis 2."""
    objectness = graph.part(values, 2, grid.objectness, grid.objectness + 1)
    confidence = objectness if grid.head.new_coords else graph.op("Sigmoid", objectness)
    if grid.head.kind != "gaussian":
        return confidence
    uncertainty = graph.reduce("ReduceMean", graph.op("Sigmoid", graph.part(values, 2, 1, 8, 2)), 2)
    return graph.op("Mul", confidence, graph.op("Sub", graph.constant(1), uncertainty))


def reference(outputs: Arrays, heads: Sequence[Head], image: ImagePreprocessing, detector: Detector) -> Array:
    return np.concatenate([_reference_cells(outputs[head.output], head, image) for head in heads], 1)


def _reference_cells(raw: Array, head: Head, image: ImagePreprocessing) -> Array:
    batch, _, rows, columns = raw.shape
    values = np.moveaxis(raw.astype(np.float32).reshape(batch, len(head.anchors), -1, rows, columns), 2, 0)
    squashed = values if head.new_coords else 0.5 + 0.5 * np.tanh(values / 2)
    x, y, w, h, objectness = range(0, 9, 2) if head.kind == "gaussian" else range(5)
    confidence = squashed[objectness] * (1 - squashed[1:8:2].mean(0) if head.kind == "gaussian" else 1)
    classes = (values if head.kind == "region" else squashed)[objectness + 1 :]
    if head.softmax:
        classes = np.exp(classes - classes.max(0))
        classes /= classes.sum(0)
    growth = 4 * values[[w, h]] ** 2 if head.new_coords else np.exp(np.minimum(values[[w, h]], _LARGEST_EXPONENT))
    across, down = (columns, rows) if head.kind == "region" else (image.width, image.height)
    anchor_width, anchor_height = np.array(head.anchors).T[..., None, None]
    width, height = growth[0] * anchor_width / across, growth[1] * anchor_height / down
    scale, shift = head.scale_xy, _TO_CENTRE[head.point]
    centre_x = (np.arange(columns) + scale * squashed[x] - (scale - 1) / 2) / columns + shift * width
    centre_y = (np.arange(rows)[:, None] + scale * squashed[y] - (scale - 1) / 2) / rows + shift * height
    cells = np.stack([centre_x, centre_y, width, height, *(classes * confidence)], -1, dtype=np.float32)
    return cells.reshape(batch, -1, 4 + head.classes)


KIND = HeadKind(decode, reference)
