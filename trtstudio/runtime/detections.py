"""Turns a detector's outputs into detections, with the host's suppression wherever the engine's falls short."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from .errors import UserError
from .overlaps import bhattacharyya, bhattacharyya_limit, iou_exceeds
from .spec import EVERY_CELL, Array, Arrays, Detector

MAX_CANDIDATES = 1024
_KEPT, _UNSETTLED = 1, 0.5
_MAX_AT_ONCE = 256  # boxes that are held against all the others, which bounds the memory
_ROTATED_AT_ONCE = 64


class DetectorOutputs:
    """Mends a batch's outputs where the engine's NMS is wrong, or had too few candidates."""

    def __init__(self, on_gpu: bool, fetch: Callable[[str, Arrays], Array] | None) -> None:
        self._on_gpu = on_gpu
        self._fetch = fetch  # of the runner that gives EVERY_CELL; version 1 has none
        self._nms_holds: dict[tuple[int, bool], bool] = {}  # by batch size, and whether it ran in halves

    def complete(self, outputs: Arrays, values: Arrays, detector: Detector, halved: bool = False) -> None:
        if self._on_gpu:
            # Kernels are compiled for each GPU and batch size, so the first batch of each size is held to the host's.
            size = len(outputs["boxes"]), halved
            if size not in self._nms_holds:
                self._nms_holds[size] = engine_nms_holds(outputs, detector)
                if not self._nms_holds[size]:
                    warnings.warn("The engine's own suppression differs here, so the host's takes over.", stacklevel=2)
            if not self._nms_holds[size]:
                leave_to_the_host(outputs)
        if self._fetch and is_crowded(outputs["best"], detector):
            outputs["crowd"] = crowd(self._fetch(EVERY_CELL, values), detector)


def is_crowded(best: Array, detector: Detector) -> bool:
    """Whether, in some image, every row of `best` passes the threshold, so that more may have been left out."""
    return best.shape[1] == MAX_CANDIDATES and float(max(best[:, -1].tolist())) > detector.score_threshold


def crowd(cells: Array, detector: Detector) -> Array:
    """The output of that name, from every cell of each image. After the last cell comes a row of zeros."""
    best = cells[..., detector.scores].max(2)
    count = int(np.count_nonzero(best > detector.score_threshold, axis=1).max()) + 1
    rows = np.take_along_axis(cells, np.argsort(-best, 1, kind="stable")[:, :count, None], 1)
    return np.pad(rows, ((0, 0), (0, count - rows.shape[1]), (0, 0)))


def with_equal_crowds(parts: Sequence[Arrays]) -> Sequence[Arrays]:
    """Outputs that can be joined. Repeating a row that does not pass the threshold adds no box."""
    if not any("crowd" in part and "candidates" in part for part in parts):
        return parts
    crowds = [part.get("crowd", part["candidates"]) for part in parts]
    most = max(rows.shape[1] for rows in crowds)
    return [
        part | {"crowd": np.pad(rows, ((0, 0), (0, most - rows.shape[1]), (0, 0)), "edge")}
        for part, rows in zip(parts, crowds, strict=True)
    ]


def final_boxes(outputs: Arrays, detector: Detector) -> list[Array]:
    """For each image, M x 6, best first: left, top, right and bottom as fractions of the input, score and class.

    The detector's extras follow. They are the engine's own wherever those are exact, and are not yet clipped.
    """
    if "boxes" not in outputs:
        return [_on_the_host(outputs, image, detector) for image in range(len(outputs["best"]))]
    boxes = outputs["boxes"]
    passing = boxes[..., 4] > detector.score_threshold
    state = boxes[..., 6] * passing
    exact = (~(passing[:, -1] | (state == _UNSETTLED).any(1))).tolist()
    kept = state == _KEPT
    rows, ends = boxes[kept], [0, *kept.sum(1).cumsum().tolist()]
    rows = np.delete(rows, 6, 1) if detector.extras else rows[:, :6]
    return [
        rows[ends[image] : ends[image + 1]][: detector.max_boxes]
        if exact[image]
        else _on_the_host(outputs, image, detector)
        for image in range(len(boxes))
    ]


def engine_nms_holds(outputs: Arrays, detector: Detector) -> bool:
    """Whether the engine keeps the boxes that the host does, among all that it has room for in the first image."""
    first = {name: array[:1] for name, array in outputs.items()}
    detector = replace(detector, score_threshold=float(first["boxes"][0, -1, 4]))
    ours, theirs = final_boxes(first, detector)[0], _on_the_host(first, 0, detector)
    return np.array_equal(ours[:, 4], theirs[:, 4])


def leave_to_the_host(outputs: Arrays) -> None:
    outputs["boxes"][..., 6] = _UNSETTLED


def _passing(outputs: Arrays, image: int, detector: Detector) -> Array:
    count = np.count_nonzero(outputs["best"][image] > detector.score_threshold)
    if count < MAX_CANDIDATES:
        return outputs["candidates"][image, :count]
    if "crowd" not in outputs or outputs["crowd"][image, -1, detector.scores].max() > detector.score_threshold:
        raise UserError(
            f"In one picture more than {MAX_CANDIDATES:,} boxes pass the score threshold, and these outputs do not "
            "hold them all. Convert the model again, or raise the threshold."
        )
    rows: Array = outputs["crowd"][image]
    return rows


def _on_the_host(outputs: Arrays, image: int, detector: Detector) -> Array:
    rows = _passing(outputs, image, detector)
    every_score = rows[:, detector.scores]
    if detector.best_class_only:
        boxes = np.flatnonzero(every_score.max(1) > detector.score_threshold)
        classes = every_score[boxes].argmax(1)
    else:
        boxes, classes = np.divmod(np.flatnonzero(every_score > detector.score_threshold), detector.classes)
    scores = every_score[boxes, classes]
    # Each group is suppressed apart. Of equal scores, the earlier row wins.
    groups = np.zeros_like(classes) if detector.across_classes else classes
    order = np.lexsort((-scores, groups))
    x, y, width, height = rows[boxes[order], :4].T
    left, top, right, bottom = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    table = np.array([left, top, right, bottom, scores[order], classes[order]], np.float32)
    if detector.extras:
        table = np.vstack([table, rows[boxes[order], detector.scores.stop :].T])
    if not detector.suppresses:
        kept = np.arange(len(order))
    elif detector.rotated:
        kept = _unbeaten(table[[0, 1, 2, 3, 6]], groups[order], detector)
    else:
        kept = _nms(table[:4], groups[order], detector)
    return table.T[kept[np.argsort(-table[4, kept], kind="stable")[: detector.max_boxes]]]


def _unbeaten(boxes: Array, classes: Array, detector: Detector) -> Array:
    """As `_nms`, for rotated boxes, among which even a box that is suppressed suppresses others."""
    beaten = np.zeros(len(classes), bool)
    for start in range(0, len(classes), _ROTATED_AT_ONCE):
        own = np.arange(start, min(start + _ROTATED_AT_ONCE, len(classes)))
        rivals = np.arange(np.searchsorted(classes, classes[start]), own[-1])
        clashes = bhattacharyya(boxes[:, own], boxes[:, rivals], detector.aspect) < bhattacharyya_limit(detector)
        beaten[own] = (clashes & (rivals < own[:, None]) & (classes[rivals] == classes[own, None])).any(1)
    return np.flatnonzero(~beaten)


def _nms(corners: Array, classes: Array, detector: Detector) -> Array:
    """The places of the boxes that no better box of their class suppresses. They come by class, best first."""
    count = len(classes)
    kept: list[int] = []
    start = 0
    while start < count:
        # Small classes share one matrix, since each call of NumPy costs more than a few thousand pairs do.
        stop = count if count - start <= 128 else int(np.searchsorted(classes, classes[start + 64], "right"))
        if stop - start > _MAX_AT_ONCE:
            kept += _survivors_of_many(corners, classes, np.arange(start, stop), detector)
        else:
            clashes = iou_exceeds(corners[:, start:stop], corners[:, start:stop], detector)
            if classes[start] != classes[stop - 1]:
                clashes &= classes[start:stop, None] == classes[start:stop]
            kept += _greedy(clashes, start)
        start = stop
    return np.array(kept, np.intp)


def _survivors_of_many(corners: Array, classes: Array, left: Array, detector: Detector) -> list[int]:
    """Settle the best few among themselves, drop all that their survivors clash with, and repeat."""

    def clashes(some: Array, others: Array) -> Array:
        pairs = iou_exceeds(corners.take(some, 1), corners.take(others, 1), detector)
        pairs &= classes[some, None] == classes[others]
        return pairs

    kept: list[int] = []
    while len(left):
        best, left = left[:_MAX_AT_ONCE], left[_MAX_AT_ONCE:]
        best = best[_greedy(clashes(best, best), 0)]
        kept += best.tolist()
        left = left[~clashes(best, left).any(0)]
    return kept


def _greedy(clashes: Array, first: int) -> list[int]:
    """Keep the best box, drop all that it clashes with, and repeat. Each row is one integer, a bit a box."""
    bits = np.packbits(clashes, 1, bitorder="little")
    stride, rows = bits.shape[1], bits.tobytes()
    kept = []
    left = (1 << len(clashes)) - 1
    while left:
        lowest = left & -left
        index = lowest.bit_length() - 1
        kept.append(first + index)
        left &= ~(lowest | int.from_bytes(rows[index * stride : (index + 1) * stride], "little"))
    return kept
