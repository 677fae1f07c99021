"""Makes each object's mask, at the picture's own size, from a detector's prototypes."""

from __future__ import annotations

import functools
import math

import numpy as np

from .spec import Array, ObjectMask

_STRIDE = 4  # the input's pixels in a prototype's


def object_mask(
    coefficients: Array,
    prototypes: Array,
    box: tuple[float, ...],
    size: tuple[int, int],
    edges: tuple[float, float, float, float],
) -> ObjectMask | None:
    """Where the weighted sum is above 0 within the box; None if nowhere. `edges` are the picture's, on the input."""
    if not all(map(math.isfinite, box)):
        return None
    left, top, right, bottom = (min(max(math.ceil(edge), 0), most) for edge, most in zip(box, size * 2, strict=True))
    if left >= right or top >= bottom:
        return None
    across, down = _weights(prototypes.shape[:0:-1], size, edges)
    across, down = across[left:right], down[top:bottom]
    rows, columns = _used(down), _used(across)
    sums = np.tensordot(coefficients, prototypes[:, rows, columns], 1)
    return packed(down[:, rows] @ sums @ across[:, columns].T > 0, left, top)


def packed(pixels: Array, left: int, top: int) -> ObjectMask | None:
    flat = pixels.ravel()
    runs = np.diff(np.flatnonzero(np.diff(flat, prepend=False)), prepend=0, append=flat.size)
    return ObjectMask(left, top, pixels.shape[1], pixels.shape[0], tuple(runs.tolist())) if len(runs) > 1 else None


def _used(weights: Array) -> slice:
    return slice(np.flatnonzero(weights[0])[0], np.flatnonzero(weights[-1])[-1] + 1)


@functools.lru_cache(maxsize=8)
def _weights(cells: tuple[int, int], size: tuple[int, int], edges: tuple[float, ...]) -> list[Array]:
    """For x and y, each pixel's share of each cell.

    The prototypes are first refined until the picture's edges lie between cells, so that no margin bleeds into it.
    """
    ends = [round(edge * count * _STRIDE) for edge, count in zip(edges, cells * 2, strict=True)]
    step = math.gcd(_STRIDE, *ends)
    weights = []
    for count, pixels, start, stop in zip(cells, size, ends[:2], ends[2:], strict=True):
        fine = max((stop - start) // step, 1)
        refined = _blended(np.eye(count, dtype=np.float32), (start + (np.arange(fine) + 0.5) * step) / _STRIDE)
        weights.append(_blended(refined, (np.arange(pixels) + 0.5) * fine / pixels))
    return weights


def _blended(rows: Array, centres: Array) -> Array:
    at = (centres - 0.5).clip(0, len(rows) - 1)
    before = at.astype(np.intp)
    share = (at - before).astype(np.float32)[:, None]
    blended: Array = rows[before] * (1 - share) + rows[np.minimum(before + 1, len(rows) - 1)] * share
    return blended


def numbered(masks: list[ObjectMask], size: tuple[int, int]) -> Array:
    """One picture in which each object has its number, from 1. Where they overlap, the earlier one lies on top."""
    numbers = np.zeros(size[::-1], np.min_scalar_type(len(masks)))
    for number, mask in reversed(list(enumerate(masks, 1))):
        numbers[mask.window][mask.pixels] = number
    return numbers


def runs_by_column(mask: ObjectMask, width: int, height: int) -> dict[str, list[int]]:
    """COCO's uncompressed run lengths, which go down each column of the whole image."""
    width, height = max(width, mask.left + mask.width), max(height, mask.top + mask.height)
    columns, rows = np.nonzero(np.diff(mask.pixels.T, prepend=False, append=False))
    changes, times = np.unique((columns + mask.left) * height + rows + mask.top, return_counts=True)
    # A run that goes on in the next column ends and starts at one place.
    changes = changes[(times == 1) & (changes < width * height)]
    return {"size": [height, width], "counts": np.diff(changes, prepend=0, append=width * height).tolist()}
