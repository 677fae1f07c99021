"""Whether boxes overlap by more than a detector's threshold. A box is a column: its four edges, and its angle."""

from __future__ import annotations

import math

import numpy as np

from .spec import Array, Detector


def iou_exceeds(some: Array, others: Array, detector: Detector) -> Array:
    """For each of some boxes and each of the others, whether they overlap by more than the threshold."""
    common = np.minimum(some[2:, :, None], others[2:, None])
    common -= np.maximum(some[:2, :, None], others[:2, None])
    np.maximum(common, np.float32(0), out=common)
    shared = common[0] * common[1]
    sides, other_sides = some[2:] - some[:2], others[2:] - others[:2]
    union = (sides[0] * sides[1])[:, None] + other_sides[0] * other_sides[1]
    union -= shared
    clashes: Array = shared > detector.iou_threshold * union
    if detector.distance_exponent is not None:
        # The distance only ever lowers the measure, so it matters only where the overlap is enough.
        pairs = np.flatnonzero(clashes)
        rows, columns = np.divmod(pairs, others.shape[1])
        one, other = some.take(rows, 1), others.take(columns, 1)
        offset = one - other
        apart = np.square(offset[:2] + offset[2:]).sum(0) / 4
        diagonal = np.square(np.maximum(one[2:], other[2:]) - np.minimum(one[:2], other[:2])).sum(0)
        measure = shared.take(pairs) / union.take(pairs) - (apart / diagonal) ** detector.distance_exponent
        clashes.put(pairs, measure > detector.iou_threshold)
    return clashes


def bhattacharyya_limit(detector: Detector) -> float:
    """The distance under which ProbIoU, 1 - sqrt(1 - exp(-distance)), exceeds the threshold."""
    return -math.log(max(1 - (1 - detector.iou_threshold) ** 2, 1e-30))


def probiou(distance: Array) -> Array:
    overlap: Array = 1 - np.sqrt(-np.expm1(-distance.clip(0)))
    return overlap


def bhattacharyya(some: Array, others: Array, aspect: float) -> Array:
    """For each pair, the distance between the Gaussians that have the boxes' own means and covariances."""
    one, other = _gaussians(some, aspect)[..., None], _gaussians(others, aspect)[:, None]
    (dx, dy), (xx, yy, xy) = one[:2] - other[:2], one[2:5] + other[2:5]
    spread = np.maximum(xx * yy - xy * xy, 1e-30)
    apart = xx * dy * dy + yy * dx * dx - 2 * xy * dx * dy
    distance: Array = apart / spread / 4 + np.log(spread / np.maximum(4 * one[5] * other[5], 1e-30)) / 2
    return distance


def _gaussians(boxes: Array, aspect: float) -> Array:
    """The centre, the three terms of the covariance, and the root of its determinant."""
    left, top, right, bottom, angle = boxes.astype(np.float64) * np.array([[aspect], [1], [aspect], [1], [1]])
    along, across, cos, sin = (right - left) ** 2 / 12, (bottom - top) ** 2 / 12, np.cos(angle), np.sin(angle)
    covariance = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2, (along - across) * cos * sin
    return np.array([(left + right) / 2, (top + bottom) / 2, *covariance, np.sqrt(along * across)])
