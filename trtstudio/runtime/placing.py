"""Brings a detector's final boxes, with their masks, points and angles, to the picture's own pixels."""

from __future__ import annotations

import math

import numpy as np

from .box_columns import point_names
from .detections import final_boxes
from .images import Placement
from .masks import object_mask
from .skeleton import limbs_between
from .spec import PROTOTYPES, Array, Arrays, Detection, Detector, RotatedBox, TaskSpec

_ROUNDED = 0.05  # the stretch that a letterbox's whole pixels explain


def find_detections(
    outputs: Arrays,
    task: TaskSpec,
    placement: Placement | None,
    size: tuple[int, int] | None,
    rows: Array | None = None,
) -> tuple[Detection, ...] | None:
    """For a detector that was given one image of `size`; None otherwise. `rows` are its final boxes, if at hand."""
    detector, labels = task.detector, task.labels
    if not (detector and placement and size):
        return None
    rows = final_boxes(outputs, detector)[0] if rows is None else rows
    if detector.of_picture:
        placement = Placement(0, 0, *size)
    x, y, across, down, known = placement.left, placement.top, placement.width, placement.height, len(labels)
    found = []
    for left, top, right, bottom, score, kind in rows[:, :6].tolist():
        number, box = int(kind), (left * across + x, top * down + y, right * across + x, bottom * down + y)
        found.append(Detection(number, labels[number] if number < known else str(number), score, box))
    if not (detector.clipped or detector.extras):
        return tuple(found)
    edges = -x / across, -y / down, (size[0] - x) / across, (size[1] - y) / down
    limbs = limbs_between(point_names(detector))
    stretch = across / down / detector.aspect
    for own, extras in zip(found, rows[:, 6:], strict=True):
        if detector.rotated:
            own.rotated = _rotated(own.box, float(extras[0]), stretch)
            own.box = own.rotated.bounds
        elif detector.clipped:
            own.box = clipped(own.box, size)
        if detector.points:
            points = extras.reshape(detector.points, -1).astype(np.float64)
            points[:, :2] = (points[:, :2] * (across, down) + (x, y)).clip(0, size)
            own.points, own.limbs = tuple(map(tuple, points.tolist())), limbs
        if detector.mask_coefficients:
            own.mask = object_mask(extras, outputs[PROTOTYPES][0], own.box, size, edges)
    return tuple(own for own in found if is_in_sight(own, detector))


def _rotated(box: tuple[float, ...], angle: float, stretch: float) -> RotatedBox:
    """`stretch` is how much wider the picture is than the model saw it, which turns a box's sides."""
    left, top, right, bottom = box
    width, height = right - left, bottom - top
    if abs(math.log(stretch)) > _ROUNDED:
        cos, sin = math.cos(angle), math.sin(angle)
        width *= math.hypot(cos * stretch, sin) / stretch
        height *= math.hypot(sin * stretch, cos)
        angle = math.atan2(sin, cos * stretch) if width >= height else math.atan2(sin * stretch, cos)
    return RotatedBox((left + right) / 2, (top + bottom) / 2, width, height, math.degrees(angle))


def is_in_sight(found: Detection, detector: Detector) -> bool:
    """Not where clipping has left nothing of its box, or its mask is empty."""
    left, top, right, bottom = found.box
    return (
        bool(found.mask) if detector.mask_coefficients else not (detector.clipped and (left >= right or top >= bottom))
    )


def clipped(box: tuple[float, ...], size: tuple[int, int]) -> tuple[float, float, float, float]:
    left, top, right, bottom = (min(max(edge, 0.0), float(most)) for edge, most in zip(box, size * 2, strict=True))
    return left, top, right, bottom
