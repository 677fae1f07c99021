"""Moves what a tile saw of an object onto the image, and joins the pieces of one that every tile cuts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...masks import packed
from ...spec import Detection, ObjectMask, RotatedBox


def moved(found: Detection, x: int, y: int, size: tuple[int, int]) -> Detection:
    """A mask loses what lies beyond the image, where the tile was filled."""
    left, top, right, bottom = found.box
    box, mask = found.rotated, found.mask
    if mask and (mask.left + x + mask.width > size[0] or mask.top + y + mask.height > size[1]):
        inside = mask.pixels[: max(size[1] - mask.top - y, 0), : max(size[0] - mask.left - x, 0)]
        mask = packed(inside, mask.left, mask.top)
    return replace(
        found,
        box=(left + x, top + y, right + x, bottom + y),
        points=tuple((min(across + x, size[0]), min(down + y, size[1]), *rest) for across, down, *rest in found.points),
        rotated=box and replace(box, x=box.x + x, y=box.y + y),
        mask=mask and replace(mask, left=mask.left + x, top=mask.top + y),
    )


def as_one(pieces: Sequence[Detection]) -> Detection:
    """The first, grown to hold the others. Each point comes from the piece that is surest of it."""
    first = pieces[0]
    if len(pieces) == 1:
        return first
    lefts, tops, rights, bottoms = zip(*(piece.box for piece in pieces), strict=True)
    seen = zip(*(piece.points for piece in pieces), strict=True)
    rotated = first.rotated and _around([piece.rotated for piece in pieces if piece.rotated])
    masks = [piece.mask for piece in pieces if piece.mask]
    return replace(
        first,
        box=rotated.bounds if rotated else (min(lefts), min(tops), max(rights), max(bottoms)),
        points=tuple(max(points, key=lambda point: point[2:]) for points in seen),
        rotated=rotated,
        mask=_union(masks) if masks else None,
    )


def _around(boxes: Sequence[RotatedBox]) -> RotatedBox:
    """At the angle of the largest."""
    angle = max(boxes, key=lambda box: box.width * box.height).angle
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    axes = np.array([[cos, -sin], [sin, cos]])
    corners = np.array([corner for box in boxes for corner in box.corners]) @ axes
    (x, y), (width, height) = (axes @ (corners.min(0) + corners.max(0)) / 2).tolist(), np.ptp(corners, 0).tolist()
    return RotatedBox(x, y, width, height, angle)


def _union(masks: Sequence[ObjectMask]) -> ObjectMask | None:
    left, top = min(mask.left for mask in masks), min(mask.top for mask in masks)
    masks = [replace(mask, left=mask.left - left, top=mask.top - top) for mask in masks]
    pixels = np.zeros((max(it.top + it.height for it in masks), max(it.left + it.width for it in masks)), bool)
    for mask in masks:
        pixels[mask.window] |= mask.pixels
    return packed(pixels, left, top)
