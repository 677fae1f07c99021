"""What a label says of an object beside its box: its outline, its mask or its points."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from trtstudio.labels.geometry import PixelSize
from trtstudio.runtime.spec import Array


class LabelShape(NamedTuple):
    outlines: tuple[Array, ...] = ()  # polygons, each N x 2
    runs: dict[str, Any] | None = None  # a mask, as COCO encodes one
    points: Array | None = None  # K x 3: x, y, and 0 where the point is not labelled


class LabelPlacing(NamedTuple):
    """From where a label was drawn to the upright picture."""

    orientation: int  # EXIF's
    own: PixelSize  # of the picture as it was labelled, in the labels' unit
    size: tuple[int, int]

    @property
    def _is_mirrored(self) -> tuple[bool, bool]:
        return self.orientation in (2, 3, 6, 7), self.orientation in (3, 4, 7, 8)

    @property
    def scale(self) -> Array:
        scale: Array = np.divide(self.size, self.own[::-1] if self.orientation > 4 else self.own)
        return scale

    def of_points(self, points: Array) -> Array:
        """The last axis is x and y."""
        points, own = (points[..., ::-1], self.own[::-1]) if self.orientation > 4 else (points, self.own)
        placed: Array = np.where(self._is_mirrored, own - points, points) * self.scale
        return placed

    def of_pixels(self, pixels: Array) -> Array:
        across, down = (-1 if is_mirrored else 1 for is_mirrored in self._is_mirrored)
        pixels = (pixels.T if self.orientation > 4 else pixels)[::down, ::across]
        for axis, count in enumerate(self.size[::-1]):
            pixels = pixels.take(((np.arange(count) + 0.5) * pixels.shape[axis] / count).astype(np.intp), axis)
        return pixels
