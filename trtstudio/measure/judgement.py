"""Whether a user would call two answers the same: the top class, the mask, the boxes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtstudio.runtime.detections import detect
from trtstudio.runtime.pictures import Placement
from trtstudio.runtime.spec import Array, Arrays, Detection, Detector

# A choice that the original itself makes by less than this share of the tolerance is a tie, and may go either way.
TIE = 0.25
MAY_DIFFER = 0.02
BOXES_MAY_DIFFER = 0.05
SAME_BOX_OVERLAP = 0.8
WHOLE_INPUT = Placement(0, 0, 1, 1)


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


def _has_partner(box: Detection, others: Sequence[Detection]) -> bool:
    rivals = np.array([other.box for other in others if other.class_id == box.class_id]).reshape(-1, 4)
    own = np.array(box.box)
    shared = (np.minimum(rivals[:, 2:], own[2:]) - np.maximum(rivals[:, :2], own[:2])).clip(0).prod(1)
    union = (rivals[:, 2:] - rivals[:, :2]).prod(1) + (own[2:] - own[:2]).prod() - shared
    return bool((shared >= SAME_BOX_OVERLAP * union).any())


def boxes_agree(expected: Sequence[Arrays], got: Sequence[Arrays], detector: Detector, tolerance: float) -> Agreement:
    total = lost = clear_changes = 0
    for want, have in zip(expected, got, strict=True):
        for row in range(len(want["best"])):
            wanted, given = (
                detect(side["best"][row], side["candidates"][row], detector, (), WHOLE_INPUT) for side in (want, have)
            )
            missing = [box for box in wanted if not _has_partner(box, given)]
            extra = [box for box in given if not _has_partner(box, wanted)]
            borderline = max(detector.score_threshold, float(want["best"][row, -1])) + tolerance
            total += len(wanted)
            lost += len(missing)
            clear_changes += max(sum(box.score > borderline for box in boxes) for boxes in (missing, extra))
    text = f"same box for {total - lost:,} of {total:,} detections" if total else "nothing detected in these inputs"
    return Agreement(clear_changes <= BOXES_MAY_DIFFER * total, text)
