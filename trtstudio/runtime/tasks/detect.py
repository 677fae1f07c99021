"""Boxes around objects."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ..box_columns import detection_in
from ..canvas import ImageCanvas
from ..detections import final_boxes
from ..outcome import Agreement, OutputError
from ..overlaps import bhattacharyya, probiou
from ..spec import PROTOTYPES, Array, Arrays, Detector
from .base import TableRows, Task
from .box_extras import compare_angles, compare_masks, compare_points
from .numbers import compare_numbers, finite
from .rows.boxes import BoxTabulator

BORDERLINE = 0.02  # a score this near the threshold may fall on either side of it
TIE = 0.005  # between two scores, or between an overlap and its threshold
SUPPRESSION_MAY_DIFFER = 0.05  # one tie changes which boxes go on to suppress others
SAME_BOX_IOU = 0.8
PIXEL = 1 / 500  # of the input; added to every box, so that one too thin to see still overlaps its twin
MAX_BOXES = 200  # of one image, before suppression: few enough that the engine's own suppression is what is judged
MIN_BOXES = 16


class ObjectDetection(Task):
    shows_classes = True
    tabulator = BoxTabulator

    def draw(self, canvas: ImageCanvas, rows: TableRows, masks: Arrays) -> None:
        canvas.detections([detection_in(row) for row in rows if row.get("class")])

    def output_sensitivity(self, outputs: Iterable[Arrays]) -> float:
        return 1.0  # the scores of a thousand cells vary, whatever the image, so nothing needs to run

    def compare(self, expected: Sequence[Arrays], got: Sequence[Arrays], tolerance: float) -> list[OutputError]:
        """Rounding reorders a detector's candidates, so they are paired by their cell."""
        detector = self.spec.detector
        assert detector
        wanted, given = [], []
        for want, have in zip(expected, got, strict=True):
            for row in range(len(want["cells"])):
                if detector.ranked:
                    ours, theirs = _nearest(want["candidates"][row], have["candidates"][row], detector)
                else:
                    _, ours, theirs = np.intersect1d(want["cells"][row], have["cells"][row], return_indices=True)
                if not len(ours):
                    return [OutputError("candidates", None, "failed", "it picks other cells altogether")]
                wanted.append(want["candidates"][row, ours])
                given.append(have["candidates"][row, theirs])
        # The sorted best scores show a candidate that was missed, which pairing cannot. A score's scale is 1.
        scores = [
            [
                np.concatenate(
                    [rows[:, detector.scores].ravel() for rows in pairs] + [run["best"].ravel() for run in runs]
                )
            ]
            for pairs, runs in ((wanted, expected), (given, got))
        ]
        likely = [_likely(rows, detector) for rows in wanted]
        want_rows, got_rows = (
            [rows[own] for rows, own in zip(pairs, likely, strict=True)] for pairs in (wanted, given)
        )
        boxes = [[_corners(np.concatenate(rows)).clip(0, 1)] for rows in (want_rows, got_rows)]
        errors = [
            compare_numbers("boxes", boxes[0], boxes[1], 1.0, tolerance, boxes_agree(expected, got, detector)),
            compare_numbers("scores", scores[0], scores[1], 1.0, tolerance),
        ]
        if detector.rotated:
            errors.append(compare_angles(want_rows, got_rows, tolerance))
        if detector.points:
            errors.append(compare_points(want_rows, got_rows, detector, tolerance))
        if detector.mask_coefficients:
            prototypes = [[own for run in runs for own in run[PROTOTYPES]] for runs in (expected, got)]
            errors.append(compare_masks(want_rows, got_rows, prototypes[0], prototypes[1], detector, tolerance))
        return errors


def _nearest(want: Array, have: Array, detector: Detector) -> tuple[Array, Array]:
    """Pairs the likely rows of a model that ranks its own. Near the end of its list, rounding decides what is on it."""
    ours, used = np.flatnonzero(_likely(want, detector)), detector.scores.stop
    gaps = np.array([np.abs(finite(have[:, :used] - row[:used])).max(1) for row in want[ours]])
    best, gap = finite(want[:, detector.scores]).max(1), gaps.min(1)
    is_safe = best[ours] >= max(detector.score_threshold / 2, best.min() + BORDERLINE)
    kept = is_safe | (gap <= np.median(gap))
    return ours[kept], gaps.argmin(1)[kept]


def boxes_agree(expected: Sequence[Arrays], got: Sequence[Arrays], detector: Detector) -> Agreement:
    total = lost = unfound = suppressed = 0
    for pair in zip(expected, got, strict=True):
        for row in range(len(pair[0]["best"])):
            want, have = ({name: array[row : row + 1] for name, array in side.items()} for side in pair)
            scores = np.sort(finite(want["candidates"][0, :, detector.scores]), axis=None)
            least = max(detector.score_threshold, float(scores[-MAX_BOXES - 1]) if len(scores) > MAX_BOXES else 0)
            judged = replace(detector, score_threshold=least, max_boxes=None)
            wanted, given = (final_boxes(side, judged)[0][: 2 * MAX_BOXES] for side in (want, have))
            total += len(wanted)
            lost += int((_iou(wanted, given).max(1, initial=0) < SAME_BOX_IOU).sum())
            changes = [_changes(wanted, given, have, judged), _changes(given, wanted, want, judged)]
            unfound += sum(count for count, _ in changes)
            suppressed += max(count for _, count in changes)
    text = f"same box for {total - lost:,} of {total:,} detections" if total else "nothing detected in these inputs"
    return Agreement(not unfound and suppressed <= SUPPRESSION_MAY_DIFFER * total, text)


def _changes(one: Array, other: Array, outputs: Arrays, detector: Detector) -> tuple[int, int]:
    """How many of `one` the other side never found, and how many it suppressed with no tie to explain that."""
    iou = _iou(one, other)
    alone = (iou.max(1, initial=0) < SAME_BOX_IOU) & (one[:, 4] > detector.score_threshold + BORDERLINE)
    is_tied, whatever_class = np.abs(one[:, None, 4] - other[:, 4]) <= TIE, _iou(one, other, any_class=True)
    overlap = whatever_class if detector.across_classes else iou
    if detector.rotated:
        distance = bhattacharyya(one[:, [0, 1, 2, 3, 6]].T, other[:, [0, 1, 2, 3, 6]].T, detector.aspect)
        overlap = probiou(distance) * (one[:, None, 5] == other[:, 5])
    excused = ((overlap > detector.iou_threshold) & is_tied) | (np.abs(overlap - detector.iou_threshold) <= TIE)
    if detector.best_class_only:
        excused |= (whatever_class >= SAME_BOX_IOU) & is_tied
    candidates = outputs["candidates"][0]
    cells, classes = np.nonzero(candidates[:, detector.scores] > detector.score_threshold)
    passing = np.column_stack([_corners(candidates[cells]), candidates[cells, 4 + classes], classes])
    unfound = _iou(one[alone], passing).max(1, initial=0) < SAME_BOX_IOU
    return int(unfound.sum()), int((alone & ~excused.any(1)).sum())


def _iou(one: Array, other: Array, any_class: bool = False) -> Array:
    """Intersection over union for every pair of rows; 0 where their classes differ."""
    iou = np.zeros((len(one), len(other)))
    rows, columns = np.nonzero((one[:, None, 5] == other[:, 5]) | any_class)
    # A head that gives its sides directly can give a box that is inside out.
    corners = (
        np.nan_to_num(boxes[:, :4]).astype(np.float64).reshape(-1, 2, 2) for boxes in (one[rows], other[columns])
    )
    first, second = (np.sort(own, 1).reshape(-1, 4) for own in corners)
    sides = np.minimum(first[:, 2:4], second[:, 2:4]) - np.maximum(first[:, :2], second[:, :2])
    shared = (sides + PIXEL).clip(0).prod(1)
    areas = sum((boxes[:, 2:4] - boxes[:, :2] + PIXEL).prod(1) for boxes in (first, second))
    iou[rows, columns] = shared / (areas - shared)
    return iou


def _likely(rows: Array, detector: Detector) -> Array:
    """The candidates that come near the threshold, and the best few in any case. No one ever sees the others' boxes."""
    best = finite(rows[:, detector.scores]).max(1)
    likely: Array = best >= min(detector.score_threshold / 2, np.sort(best)[-MIN_BOXES:][0])
    return likely


def _corners(rows: Array) -> Array:
    centre, half = rows[:, :2], rows[:, 2:4] / 2
    return np.hstack([centre - half, centre + half])
