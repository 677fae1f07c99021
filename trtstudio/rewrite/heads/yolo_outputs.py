"""Finds which of a graph's outputs are a YOLO's, and what their values mean, by running it once on a grey picture.

Whatever the picture, each cell's box and points lie near that cell, and its scores lie between 0 and 1.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trtstudio.runtime.spec import Array, ImagePreprocessing

_STRIDES = (4, 8, 16, 32, 64, 128)
ANCHORS = 3  # of YOLOv5, at each place
_FOLLOWS = 0.6  # the correlation of a coordinate with its cell's place
_LARGEST_FRACTION = 2
_ROUNDING = 1e-5


class CellGrid(NamedTuple):
    layout: str
    centres: Array  # each cell's x and y, as fractions of the input


def grid_of(shape: tuple[int, ...], image: ImagePreprocessing) -> CellGrid | None:
    """For a tensor with one row or column for each cell of some pyramid over the input."""
    for levels in _pyramids(image) if len(shape) == 3 else ():
        for layout, copies, (cells, width) in (("columns", 1, shape[:0:-1]), ("objectness", ANCHORS, shape[1:])):
            if cells == copies * sum(down * across for down, across in levels) and width > 4 + (copies > 1):
                return CellGrid(layout, np.concatenate([np.tile(_centres(*level), (copies, 1)) for level in levels]))
    return None


def _pyramids(image: ImagePreprocessing) -> Iterator[list[tuple[int, int]]]:
    levels = [(-(-image.height // stride), -(-image.width // stride)) for stride in _STRIDES]
    return (levels[first:last] for first in range(3) for last in range(first + 2, len(levels) + 1))


def _centres(down: int, across: int) -> Array:
    centres: Array = (np.indices((down, across)).reshape(2, -1).T[:, ::-1] + 0.5) / (across, down)
    return centres


def _follows(values: Array, places: Array) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.corrcoef(values, places)[0, 1] > _FOLLOWS)


def are_scores(values: Array) -> bool:
    return bool((np.abs(values - 0.5) <= 0.5 + _ROUNDING).all())


def are_fractions(boxes: Array) -> bool:
    """TensorFlow Lite's exports give fractions of the input, and others its pixels."""
    return bool(np.abs(boxes[:, :4]).mean() < _LARGEST_FRACTION)


def are_corners(rows: Array) -> bool:
    """A right edge lies beyond the left one, as a width seldom exceeds its centre's place."""
    return bool((rows[:, 2:4] >= rows[:, :2]).all(1).mean() > 0.9)


def is_ranking(rows: Array) -> bool:
    """Best first, each with a score and then a class."""
    scores, classes = rows[:, 4], rows[:, 5]
    return are_scores(scores) and bool((np.diff(scores) <= 0).all() and (classes == classes.round().clip(0)).all())


def points_in(rows: Array, grid: CellGrid, first: int) -> tuple[int, ...]:
    """How many points end the rows, and the values of each. They start no earlier than `first`."""
    width = rows.shape[1]
    start = next((at for at in range(first, width) if not are_scores(rows[:, at]) or is_point(rows, at, grid)), width)
    for values in (3, 2):
        places = range(start, width, values)
        if places and (width - start) % values == 0 and all(is_point(rows, at, grid) for at in places):
            return len(places), values
    return ()


def is_point(rows: Array, at: int, grid: CellGrid) -> bool:
    return at + 1 < rows.shape[1] and all(_follows(rows[:, at + axis], grid.centres[:, axis]) for axis in (0, 1))
