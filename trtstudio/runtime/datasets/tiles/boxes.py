"""Joins a detector's tiles, so that each object has one box, however many tiles see it or cut it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...pages.base import ImagePage
from ...pages.pixels import PixelReader
from ...placing import clipped, is_in_sight
from ...prediction import Frame, ImageRegion, InputFile, Skipped
from ...predictor import Predictor
from ...spec import Array, Detection
from .blank import answers
from .grid import TileAxis, TileBlock, ranges_of, step_for, tile_shape
from .pieces import as_one, moved

USUAL_STRIDE = 32
EDGE = 0.025  # of a tile's side: a box that ends so near its edge may have been cut by it
SAME, SAME_ACROSS_CLASSES = 0.45, 0.7  # IoU, within what two tiles both see


def region_boxes(
    file: InputFile, reader: PixelReader, page: ImagePage, region: ImageRegion, predictor: Predictor
) -> tuple[Detection, ...]:
    """Those whose centres lie in the region. It runs the tiles around it too, and so agrees with its neighbours."""
    image, detector = predictor.export_spec.image, predictor.export_spec.task.detector
    assert image and detector
    shape, lengths = tile_shape(image), (page.height, page.width)
    origins = []
    for size, wanted, length in zip(shape, ranges_of(region), lengths, strict=True):
        axis = _axis(size, predictor.options.overlap)
        reach = max(axis.step - size // 2, 0) + size // 8
        origins.append([at for at in axis.origins(length) if wanted.start - reach - size < at < wanted.stop + reach])

    def run(tiles: Sequence[Array]) -> Iterator[tuple[Detection, ...]]:
        for answer in itertools.chain.from_iterable(predictor.images(Frame(file, tile) for tile in tiles)):
            if isinstance(answer, Skipped):
                raise answer.error
            yield answer.detections or ()

    fill = float(np.mean(image.fill))  # a mirror would show each object twice
    block = TileBlock(reader, [page], origins, shape, fill)
    found = dict(answers(block, predictor, run, lambda shown: not any(shown)))
    tiles = np.array([(x, y, x + shape[1], y + shape[0]) for y, x in itertools.product(*origins)], np.float64)
    owned = []
    for detection in joined_boxes([found[index] for index in range(len(tiles))], tiles, page.width, page.height):
        left, top, right, bottom = detection.box
        x, y = min(max((left + right) / 2, 0), page.width - 1), min(max((top + bottom) / 2, 0), page.height - 1)
        if detector.clipped and not detector.rotated:
            detection.box = clipped(detection.box, (page.width, page.height))
        if not is_in_sight(detection, detector):
            continue
        if 0 <= x - region.left < region.width and 0 <= y - region.top < region.height:
            owned.append(detection)
    return tuple(sorted(owned, key=lambda detection: -detection.score))


def _axis(size: int, overlap: int | None) -> TileAxis:
    """By default some tile sees the whole of any object that is half as large."""
    if overlap is not None:
        return TileAxis(size, step_for(size, overlap))
    stride = math.gcd(size, USUAL_STRIDE)
    return TileAxis(size, size // 2 // stride * stride or max(size // 2, 1))


def joined_boxes(found: Sequence[Sequence[Detection]], tiles: Array, width: int, height: int) -> list[Detection]:
    """`found` is in each tile's own pixels. The tile that has the most room around an object says whether it is one.

    Where every tile cuts the object, its pieces are joined.
    """
    corners = tiles[:, :2].astype(int).tolist()
    every = [moved(it, x, y, (width, height)) for own, (x, y) in zip(found, corners, strict=True) for it in own]
    if not every:
        return []
    counts = [*map(len, found)]
    home = np.repeat(np.arange(len(tiles)), counts)
    boxes = np.array([it.box for it in every])
    # The image's own edges cut nothing.
    is_outer = np.concatenate([tiles[:, :2] <= 0, tiles[:, 2:] >= (width, height)], 1)
    edges = np.where(is_outer, np.array([-1, -1, 1, 1]) * 1e12, tiles)
    near = 1 + EDGE * float((tiles[0, 2:] - tiles[0, :2]).min())
    room = _room(boxes, edges[home])
    twins: list[list[int]] = [[] for _ in every]
    for one, other in _twins(boxes, np.array([it.class_id for it in every]), np.cumsum([0, *counts]), tiles):
        twins[one].append(other)
        twins[other].append(one)
    joined, is_done = [], np.zeros(len(every), bool)
    for index in np.argsort(-room, kind="stable").tolist():
        if is_done[index]:
            continue
        group = [index]
        is_done[index] = True
        for member in group:  # it grows
            new = [twin for twin in twins[member] if not is_done[twin] and (member == index or room[twin] < near)]
            group += new
            is_done[new] = True
        is_cut = room[index] < near
        whole = as_one([every[member] for member in group]) if is_cut else every[index]
        if _room(np.array(whole.box), edges).max() > max(room[index], 0) + 2 * near:
            continue
        # The best score, so that a higher threshold keeps what a run at that threshold would find.
        best = max((every[member] for member in group if is_cut or room[member] >= near), key=lambda it: it.score)
        joined.append(replace(whole, class_id=best.class_id, label=best.label, score=best.score))
    return joined


def _room(boxes: Array, edges: Array) -> Array:
    room: Array = ((boxes - edges) * (1, 1, -1, -1)).min(-1)
    return room


def _twins(boxes: Array, classes: Array, starts: Array, tiles: Array) -> Iterator[tuple[int, int]]:
    """Pairs from two tiles that are each other's best match. A tile's own boxes have been through suppression."""
    busy = np.flatnonzero(np.diff(starts))
    corners = tiles[busy]
    low, high = np.maximum(corners[:, None, :2], corners[:, :2]), np.minimum(corners[:, None, 2:], corners[:, 2:])
    for first, second in np.argwhere(np.triu((low < high).all(2), 1)).tolist():
        sides = []
        for tile in busy[first], busy[second]:
            seen = (
                boxes[starts[tile] : starts[tile + 1]].reshape(-1, 2, 2).clip(low[first, second], high[first, second])
            )
            inside = np.flatnonzero((seen[:, 0] < seen[:, 1]).all(1))
            sides.append((inside + starts[tile], seen[inside] + [[-1], [1]]))  # or slivers would never match
        (ours, one), (theirs, other) = sides
        if not (len(ours) and len(theirs)):
            continue
        common = (np.minimum(one[:, None, 1], other[:, 1]) - np.maximum(one[:, None, 0], other[:, 0])).clip(0).prod(2)
        iou = common / ((one[:, 1] - one[:, 0]).prod(1)[:, None] + (other[:, 1] - other[:, 0]).prod(1) - common)
        is_alike = classes[ours, None] == classes[theirs]
        match = np.where(iou > np.where(is_alike, SAME, SAME_ACROSS_CLASSES), iou + is_alike, 0)
        best = match.argmax(1)
        mutual = (match.max(1) > 0) & (match.argmax(0)[best] == np.arange(len(ours)))
        yield from zip(ours[mutual].tolist(), theirs[best[mutual]].tolist(), strict=True)
