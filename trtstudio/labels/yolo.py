"""YOLO's text files: a line a box, with its class and its centre and size as fractions of the picture."""

from __future__ import annotations

import collections
import functools
import re
from pathlib import Path

import numpy as np

from trtstudio.core.errors import UserError
from trtstudio.labels.base import LabelReading, LabelSearch, LabelSource
from trtstudio.labels.boxes import WrittenBox, WrittenBoxes, box_reading, detector_of, pictures
from trtstudio.labels.classes import whole_number
from trtstudio.labels.name_lists import LISTS, find_names
from trtstudio.labels.object_shapes import LabelShape
from trtstudio.labels.pairing import Pairing, pairings
from trtstudio.labels.reading import read_text
from trtstudio.runtime.spec import Array, Detector

_START = re.compile(r"\s*(\Z|\d+[.0]*\s+[-\d.])")
_PROBED = 20
_OVERHANG = 1.5  # beyond this, the numbers are no fractions


def find(search: LabelSearch) -> list[LabelSource]:
    labels = [side for side in search.sides_ending(".txt") if not side.endswith(LISTS)]
    return [
        LabelSource(pairing.folder, functools.partial(_read, search, pairing))
        for pairing in pairings(search, pictures(search.files), labels)
        if search.given or not pairing.labels or _looks_right(pairing)
    ]


def _looks_right(pairing: Pairing) -> bool:
    """Captions and notes are also named after their pictures."""
    return any(_START.match(read_text(own[0])) for own in list(pairing.labels.values())[:_PROBED])


def _read(search: LabelSearch, pairing: Pairing) -> LabelReading:
    names, has_keypoints = find_names(search, pairing.folder)
    repeated = {name for name, count in collections.Counter(names.values()).items() if count > 1}
    names = {number: f"{name} ({number})" if name in repeated else name for number, name in names.items()}
    numbers, written = {name: number for number, name in names.items()}, {}
    for name, (location, *_) in pairing.labels.items():
        written[name] = own = WrittenBoxes()
        for line_number, line in enumerate(read_text(location).splitlines(), 1):
            if cells := line.replace(",", ".").split():
                number, box = _box(cells, has_keypoints, detector_of(search), f"Line {line_number} of {location}")
                if names and number not in names:
                    raise UserError(
                        f"Line {line_number} of {location} has the class {number}, and the list of names ends at "
                        f"{max(names)}. YOLO counts classes from 0: correct the labels or the list."
                    )
                numbers[label := names.get(number, str(number))] = number
                own.boxes.append(box._replace(label=label))
    missing = [Path(location).name for location in pairing.missing]
    return box_reading(search, written, missing, numbers if names else None, is_yolo=True)


def _box(cells: list[str], has_keypoints: bool, detector: Detector, where: str) -> tuple[int, WrittenBox]:
    """A polygon, or a turned box, gives the box around it."""
    number = whole_number(cells[0])
    try:
        values = np.array(cells[1:], float)
    except ValueError:
        values = np.empty(0)
    has_keypoints |= len(values) - 4 in (2 * detector.points, 3 * detector.points)
    values, rest = np.split(values, [4 if has_keypoints else len(values)])
    if number is None or number < 0 or len(values) < 4 or len(values) % 2 or not np.isfinite(values).all():
        raise UserError(
            f"{where} is not a class's number followed by a box's centre and size, or by a polygon. "
            "Correct it. A sixth number is a score, which a model's answers have and labels do not."
        )
    if values.max() > _OVERHANG:
        raise UserError(f"{where} is in pixels, and YOLO's boxes are fractions of the picture. Export them again.")
    pairs = values.reshape(-1, 2)
    if len(pairs) > 2:
        corners, shape = np.ravel([pairs.min(0), pairs.max(0)]), LabelShape((pairs,) if detector.extras else ())
    else:
        corners = np.ravel([pairs[0] - pairs[1] / 2, pairs[0] + pairs[1] / 2])
        shape = LabelShape(points=_points(rest, detector.points, where) if detector.points and len(rest) else None)
    return number, WrittenBox("", tuple(corners.tolist()), shape=shape)


def _points(values: Array, count: int, where: str) -> Array:
    """Where a point has no third value, one below 0 is not labelled."""
    if len(values) not in (2 * count, 3 * count) or not np.isfinite(values).all():
        raise UserError(f"{where} does not have the model's {count} points. Check that these labels are for it.")
    points = values.reshape(count, -1)
    return points if points.shape[1] == 3 else np.column_stack([points, points.min(1) >= 0])
