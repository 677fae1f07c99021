"""A detection as cells of a table, and back."""

from __future__ import annotations

from collections.abc import Mapping

from .skeleton import limbs_between
from .spec import Detection, Detector, ObjectMask, RotatedBox

EDGES = ("left", "top", "right", "bottom")
BOX_COLUMNS = ("class", "label", "score", *EDGES)
_ROTATED = ("centre_x", "centre_y", "width", "height", "angle")
_CORNERS = tuple(f"{axis}{number}" for number in range(1, 5) for axis in "xy")
_POINT = ("_x", "_y", "_score")
MASK_COLUMN = "mask"


def point_names(detector: Detector) -> tuple[str, ...]:
    is_named = len(set(detector.point_names)) == len(detector.point_names) == detector.points
    return detector.point_names if is_named else tuple(f"point{number}" for number in range(detector.points))


def columns_of(detector: Detector) -> tuple[str, ...]:
    points = (name + part for name in point_names(detector) for part in _POINT[: detector.point_values])
    rotated, mask = (*_ROTATED, *_CORNERS) * detector.rotated, ("area", MASK_COLUMN) * bool(detector.mask_coefficients)
    return (*BOX_COLUMNS, *rotated, *points, *mask)


def extra_cells(found: Detection) -> str:
    """Those after BOX_COLUMNS, each with a comma before it."""
    cells = []
    if box := found.rotated:
        numbers = (*vars(box).values(), *(value for corner in box.corners for value in corner))
        cells += [f"{number:.2f}" for number in numbers]
    for x, y, *score in found.points:
        cells += [f"{x:.2f}", f"{y:.2f}", *(f"{own:.4g}" for own in score)]
    if mask := found.mask:
        cells += [str(mask.area), " ".join(map(str, (mask.left, mask.top, mask.width, mask.height, *mask.runs)))]
    return "".join(f",{cell}" for cell in cells)


def detection_in(cells: Mapping[str, str]) -> Detection:
    """From a row that has a box."""
    left, top, right, bottom = (float(cells[name]) for name in EDGES)
    found = Detection(int(cells["class"]), cells["label"], float(cells["score"]), (left, top, right, bottom))
    if "angle" in cells:
        found.rotated = RotatedBox(*(float(cells[name]) for name in _ROTATED))
    elif MASK_COLUMN in cells:
        left, top, width, height, *runs = map(int, cells[MASK_COLUMN].split())
        found.mask = ObjectMask(left, top, width, height, tuple(runs))
    else:
        names = tuple(name.removesuffix("_x") for name in cells if name.endswith("_x"))
        found.limbs = limbs_between(names)
        found.points = tuple(tuple(float(cells[name + it]) for it in _POINT if name + it in cells) for name in names)
    return found
