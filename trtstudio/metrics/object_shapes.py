"""How close a detection's mask, points or rotated box is to a label's, from 0 to 1.

A label that lacks what is compared counts as a crowd does: neither for the model nor against it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from trtstudio.core.errors import UserError
from trtstudio.labels.object_shapes import LabelPlacing, LabelShape
from trtstudio.metrics.box_matching import AREA, CLASS, CROWD, NEAREST
from trtstudio.runtime.masks import runs_by_column
from trtstudio.runtime.overlaps import bhattacharyya, probiou
from trtstudio.runtime.skeleton import PERSON
from trtstudio.runtime.spec import Array, Detection, Detector

# How far COCO's labellers differ on each point of a person, as a share of the person's size.
_PERSON_SIGMAS = np.array([0.026, *np.repeat([0.025, 0.035, 0.079, 0.072, 0.062, 0.107, 0.087, 0.089], 2)])
FILLED = 0.53  # of its box, by a person: the area where the labels give none
_MOST_PIXELS = 1 << 32  # that COCO's run lengths can count


class ShapedLabels(NamedTuple):
    """One picture's."""

    table: Array  # as `BoxTruth.on` gives it, with the area NaN where the labels give none
    shapes: Sequence[LabelShape]
    placing: LabelPlacing


class ShapeMeasure(NamedTuple):
    figure: str
    has: Callable[[LabelShape], bool]
    closeness: Callable[[Sequence[Detection], ShapedLabels], Array]  # detections x labels

    def nearest(self, found: Sequence[Detection], labels: ShapedLabels) -> Array:
        """For each detection, the numbers of the NEAREST labels of its class, and then how close each is."""
        close = np.zeros((len(found), len(labels.table) + NEAREST))
        classes = np.array([it.class_id for it in found])
        for index in np.intersect1d(classes, labels.table[:, CLASS]):
            rows, columns = np.flatnonzero(classes == index), np.flatnonzero(labels.table[:, CLASS] == index)
            own = ShapedLabels(labels.table[columns], [labels.shapes[at] for at in columns.tolist()], labels.placing)
            close[rows[:, None], columns] = np.nan_to_num(self.closeness([found[at] for at in rows.tolist()], own))
        best = np.argsort(-close, 1, kind="stable")[:, :NEAREST]
        return np.hstack([best, np.take_along_axis(close, best, 1)])


def _outlines(shape: LabelShape, box: Array, placing: LabelPlacing) -> list[Array]:
    return [placing.of_points(own) for own in shape.outlines] or [box[[[0, 1], [2, 1], [2, 3], [0, 3]]]]


def _mask_ious(found: Sequence[Detection], labels: ShapedLabels) -> Array:
    from faster_coco_eval.core import mask as coco

    placing, (width, height) = labels.placing, labels.placing.size
    if width * height >= _MOST_PIXELS:
        raise UserError("Masks are scored on pictures of under 4 billion pixels. Cut this one and its labels up.")

    def encoded(shape: LabelShape, box: Array) -> Any:
        if not shape.runs:
            polygons = [own.ravel().tolist() for own in _outlines(shape, box, placing)]
            return coco.merge(coco.frPyObjects(polygons, height, width))
        runs = (
            shape.runs if isinstance(shape.runs["counts"], str) else coco.frPyObjects(shape.runs, *shape.runs["size"])
        )
        try:
            pixels = coco.decode(runs)
        except ValueError:
            raise UserError("The run lengths of a labelled mask are damaged. Export the labels again.") from None
        if placing.orientation == 1 and runs["size"] == [height, width]:
            return runs
        return coco.encode(np.asfortranarray(placing.of_pixels(pixels)))

    wanted = list(map(encoded, labels.shapes, labels.table))
    given = [coco.frPyObjects(runs_by_column(it.mask, width, height), height, width) for it in found if it.mask]
    return np.asarray(coco.iou(given, wanted, labels.table[:, CROWD].astype(int).tolist()))


def _has_points(shape: LabelShape) -> bool:
    return shape.points is not None and bool(shape.points[:, 2].any())


def _point_similarities(found: Sequence[Detection], labels: ShapedLabels) -> Array:
    """COCO's OKS. Where no point is labelled, any place within a box three times as wide and high is right."""
    given = np.array([it.points for it in found])[..., :2]
    sigmas = _PERSON_SIGMAS if (count := given.shape[1]) == len(PERSON) else np.full(count, 1 / count)
    columns = []
    for shape, row in zip(labels.shapes, labels.table, strict=True):
        sides = row[2:4] - row[:2]
        if shape.points is not None and (known := shape.points[:, 2] > 0).any():
            gaps = given - labels.placing.of_points(shape.points[:, :2])
        else:
            known, gaps = np.ones(count, bool), given - given.clip(row[:2] - sides, row[2:4] + sides)
        area = FILLED * sides.prod() if np.isnan(row[AREA]) else row[AREA]
        columns.append(np.exp(-np.square(gaps).sum(2) / (8 * sigmas**2 * (area + 1e-12)))[:, known].mean(1))
    return np.stack(columns, 1)


def _rotated_ious(found: Sequence[Detection], labels: ShapedLabels) -> Array:
    """By ProbIoU, as the suppression is."""
    given = [(box.x, box.y, box.width, box.height, np.radians(box.angle)) for it in found if (box := it.rotated)]
    outlines = (_outlines(shape, row, labels.placing) for shape, row in zip(labels.shapes, labels.table, strict=True))
    sides = []
    for rows in map(np.array, (given, [_least_rectangle(np.vstack(own)) for own in outlines])):
        sides.append(np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2, rows[:, 4:]]).T)
    return probiou(bhattacharyya(sides[0], sides[1], 1))


def _least_rectangle(points: Array) -> tuple[float, ...]:
    """Its centre, sides and angle. One side lies along the convex hull."""
    from scipy.spatial import ConvexHull

    hull = points[ConvexHull(np.vstack([points, points]), qhull_options="QJ").vertices % len(points)] @ (1, 1j)
    angles = np.angle(hull - np.roll(hull, 1))
    turned = hull * np.exp(-1j * angles)[:, None]
    low, high = (end(turned.real, 1) + 1j * end(turned.imag, 1) for end in (np.min, np.max))
    best = ((high - low).real * (high - low).imag).argmin()
    centre, sides = (low + high)[best] / 2 * np.exp(1j * angles[best]), (high - low)[best]
    return centre.real, centre.imag, sides.real, sides.imag, angles[best]


def measure_for(detector: Detector) -> ShapeMeasure | None:
    if detector.mask_coefficients:
        return ShapeMeasure("mask_map", lambda shape: bool(shape.outlines or shape.runs), _mask_ious)
    if detector.points:
        return ShapeMeasure("pose_map", _has_points, _point_similarities)
    return ShapeMeasure("rotated_map", lambda shape: bool(shape.outlines), _rotated_ious) if detector.rotated else None
