"""Whether a user would call two answers the same: the top class, the mask, the boxes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trtstudio.runtime.detections import MOST_CANDIDATES, final_boxes
from trtstudio.runtime.spec import Array, Arrays, Detector

# A choice that the original itself makes by less than this share of the tolerance is a tie, and may go either way.
TIE = 0.25
MAY_DIFFER = 0.02
BOXES_MAY_DIFFER = 0.05
SAME_BOX_OVERLAP = 0.8
PIXEL = 1 / 500  # of the input; added to every box, so that one too thin to see still overlaps its twin
MOST_BOXES = 200  # of one picture, before suppression: few enough that the engine's own suppression is what is judged


@dataclass(frozen=True)
class Agreement:
    holds: bool
    text: str


def _class_axis(array: Array) -> int | None:
    if array.ndim and array.size and array.min() >= 0:
        for axis in (-1, 1)[: array.ndim]:
            if array.shape[axis] > 1 and np.allclose(array.sum(axis), 1, atol=1e-3):
                return axis
    return None


def _is_mask(array: Array) -> bool:
    return array.ndim == 4 and 1 in (array.shape[1], array.shape[3]) and 0 <= array.min() < 0.5 < array.max() <= 1


def choices_agree(want: Sequence[Array], got: Sequence[Array], tolerance: float) -> Agreement | None:
    """None where the output is neither probabilities of classes nor a mask."""
    axis = _class_axis(want[0])
    if axis is None and not (want[0].size and _is_mask(want[0])):
        return None
    total = same = clear_changes = 0
    for wanted, given in zip(want, got, strict=True):
        if axis is None:
            changed, margin = (wanted > 0.5) != (given > 0.5), 2 * np.abs(wanted - 0.5)
        else:
            chosen = given.argmax(axis, keepdims=True)
            changed = chosen != wanted.argmax(axis, keepdims=True)
            margin = wanted.max(axis, keepdims=True) - np.take_along_axis(wanted, chosen, axis)
        total += changed.size
        same += int((~changed).sum())
        clear_changes += int((changed & (margin > TIE * tolerance * wanted.max())).sum())
    if want[0].ndim >= 4 and total > sum(len(array) for array in want):
        text = f"same mask on {same / total:.2%} of pixels"
    else:
        text = f"same top class on {same:,} of {total:,}"
    return Agreement(clear_changes <= MAY_DIFFER * total, text)


def _picture_boxes(outputs: Arrays, row: int, detector: Detector) -> Array:
    return final_boxes({name: array[row : row + 1] for name, array in outputs.items()}, detector)[0][: 2 * MOST_BOXES]


def _overlaps(one: Array, other: Array) -> Array:
    """Intersection over union for every pair of rows; 0 where their classes differ."""
    overlaps = np.zeros((len(one), len(other)))
    rows, columns = np.nonzero(one[:, None, 5] == other[:, 5])
    first, second = one[rows], other[columns]
    sides = np.minimum(first[:, 2:4], second[:, 2:4]) - np.maximum(first[:, :2], second[:, :2])
    shared = (sides + PIXEL).clip(0).prod(1)
    areas = sum((boxes[:, 2:4] - boxes[:, :2] + PIXEL).prod(1) for boxes in (first, second))
    overlaps[rows, columns] = shared / (areas - shared)
    return overlaps


def _unmatched(one: Array, other: Array, detector: Detector, tolerance: float) -> tuple[Array, Array]:
    """Which of `one` have no partner, and which of those did not just lose a tie in the suppression."""
    overlaps = _overlaps(one, other)
    alone = overlaps.max(1, initial=0) < SAME_BOX_OVERLAP
    tied = np.abs(one[:, None, 4] - other[:, 4]) <= TIE * tolerance
    beaten = (overlaps > detector.overlap_threshold) & tied
    grazed = np.abs(overlaps - detector.overlap_threshold) <= TIE * tolerance
    return alone, alone & ~(beaten | grazed).any(1)


def boxes_agree(expected: Sequence[Arrays], got: Sequence[Arrays], detector: Detector, tolerance: float) -> Agreement:
    total = lost = clear_changes = 0
    for want, have in zip(expected, got, strict=True):
        for row in range(len(want["best"])):
            scores = np.sort(want["candidates"][row, :, 4:], axis=None)
            least = max(detector.score_threshold, float(scores[-MOST_BOXES - 1]) if len(scores) > MOST_BOXES else 0)
            judged = replace(detector, score_threshold=least)
            wanted, given = (_picture_boxes(side, row, judged) for side in (want, have))
            alone, missing = _unmatched(wanted, given, detector, tolerance)
            _, extra = _unmatched(given, wanted, detector, tolerance)
            full = len(want["best"][row]) == MOST_CANDIDATES
            borderline = max(least, float(want["best"][row, -1]) if full else 0) + tolerance
            total += len(wanted)
            lost += int(alone.sum())
            clear_changes += max(int((side[:, 4] > borderline).sum()) for side in (wanted[missing], given[extra]))
    text = f"same box for {total - lost:,} of {total:,} detections" if total else "nothing detected in these inputs"
    return Agreement(clear_changes <= BOXES_MAY_DIFFER * total, text)
