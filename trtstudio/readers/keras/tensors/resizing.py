"""TensorFlow's ways of resizing an image, on tensors whose axis 1 is their channels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import numpy as np

from trtstudio.readers.keras.failures import DoesNotFit, Unreadable
from trtstudio.readers.keras.tensors.conv_pool import channels_first
from trtstudio.readers.keras.tensors.dims import Dim, Span, integers
from trtstudio.readers.keras.tensors.nodes import apply, literal
from trtstudio.readers.keras.tensors.reductions import matmul
from trtstudio.readers.keras.tensors.shaping import cut, expand_dims, gather, move_axis, pad, squeeze
from trtstudio.readers.keras.tensors.tensor import Tensor
from trtstudio.runtime.spec import Array

Grid: TypeAlias = Literal["half_pixel", "asymmetric", "align_corners"]
_LARGEST_MATRIX = 2**26


def _cubic(inner: Sequence[float], outer: Sequence[float]) -> Callable[[Array], Array]:
    return lambda gap: np.where(gap < 1, np.polyval(inner, gap), np.polyval(outer, gap)) * (gap < 2)


# A pixel's weight, by its distance from the point sampled.
_KERNELS: dict[str, Callable[[Array], Array]] = {
    "bilinear": lambda gap: np.maximum(1 - gap, 0),
    "bicubic": _cubic((1.5, -2.5, 0, 1), (-0.5, 2.5, -4, 2)),
    "mitchellcubic": _cubic((7 / 6, -2, 0, 8 / 9), (-7 / 18, 2, -10 / 3, 16 / 9)),
    "lanczos3": lambda gap: np.sinc(gap) * np.sinc(gap / 3) * (gap < 3),
    "lanczos5": lambda gap: np.sinc(gap) * np.sinc(gap / 5) * (gap < 5),
    "gaussian": lambda gap: np.exp(-2 * gap**2) * (gap < 1.5),
}
METHODS = ("nearest", "area", *_KERNELS)


def enlarge(x: Tensor, factors: Sequence[int]) -> Tensor:
    """Repeat each pixel."""
    attributes = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    value = apply("Resize", x.laid(), None, literal([1, 1, *factors]), **attributes)
    return Tensor(value, (*x.shape[:2], *(dim * factor for dim, factor in zip(x.shape[2:], factors, strict=True))))


def resize(x: Tensor, size: Sequence[Dim], method: str, grid: Grid = "half_pixel", antialias: bool = False) -> Tensor:
    if method not in METHODS or (grid != "half_pixel" and method not in ("nearest", "bilinear")):
        raise Unreadable(f"It resizes by the method '{method}', which is not supported here.")
    shape = (*x.shape[:2], *size)
    fixed = not any(isinstance(dim, Span) for dim in (*x.shape[2:], *size))
    if method == "nearest" and fixed:
        return _nearest(x, [Tensor(x.value, shape).fixed(axis) for axis in (2, 3)], grid)
    if method == "nearest" or (method == "bilinear" and not antialias):
        attributes = {"mode": "linear" if method == "bilinear" else method, "coordinate_transformation_mode": grid}
        if method == "nearest":
            attributes["nearest_mode"] = "floor" if grid == "asymmetric" else "round_prefer_ceil"
        return Tensor(apply("Resize", x.laid(), None, None, integers(shape), **attributes), shape)
    for axis in (2, 3):
        matrix = _matrix(x.fixed(axis), Tensor(x.value, shape).fixed(axis), method, antialias)
        x = mix(x, axis, matrix)
    return x


def mix(x: Tensor, axis: int, matrix: Array) -> Tensor:
    """Make each new position on `axis` a weighted sum of the old ones. `matrix` is new x old."""
    if axis == x.rank - 2:
        return matmul(matrix, x)
    return move_axis(matmul(move_axis(x, axis, -1), matrix.T), -1, axis)


def _nearest(x: Tensor, size: Sequence[int], grid: Grid) -> Tensor:
    old = [x.fixed(2), x.fixed(3)]
    if grid != "align_corners" and not any(after % before for before, after in zip(old, size, strict=True)):
        return enlarge(x, [after // before for before, after in zip(old, size, strict=True)])
    for axis, before, after in zip((2, 3), old, size, strict=True):
        check_matrix(1, after)
        steps = np.arange(after, dtype=np.float32)  # TensorFlow rounds in float32, and ties must fall its way
        if grid == "align_corners":
            places = steps * np.float32((before - 1) / max(after - 1, 1)) + 0.5
        else:
            places = (steps + (0.5 if grid == "half_pixel" else 0)) * np.float32(before / after)
        x = gather(x, np.minimum(places.astype(int), before - 1), axis)
    return x


def check_matrix(old: int, new: int) -> None:
    if old * new > _LARGEST_MATRIX:
        raise DoesNotFit(f"it would resize {old:,} pixels to {new:,}", too_large=True)


def _matrix(old: int, new: int, method: str, antialias: bool) -> Array:
    check_matrix(old, new)
    scale, pixels = old / new, np.arange(old)
    centres = (np.arange(new)[:, None] + 0.5) * scale
    if method == "area":
        weights = np.maximum(np.minimum(centres + scale / 2, pixels + 1) - np.maximum(centres - scale / 2, pixels), 0)
    else:
        if method == "bicubic" and not antialias:
            centres = np.round(centres * 1024) / 1024  # TensorFlow looks these weights up in a table
        weights = _KERNELS[method](np.abs(pixels + 0.5 - centres) / (max(scale, 1) if antialias else 1))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def crop_centre(x: Tensor, size: Sequence[Dim]) -> Tensor:
    starts = [(dim - wanted) // 2 for dim, wanted in zip(x.shape[2:], size, strict=True)]
    return cut(x, {axis + 2: slice(start, start + size[axis]) for axis, start in enumerate(starts)})


def crop_to_aspect(x: Tensor, height: int, width: int) -> Tensor:
    rows, columns = x.fixed(2), x.fixed(3)
    return crop_centre(x, [max(min(rows, columns * height // width), 1), max(min(columns, rows * width // height), 1)])


def fit(x: Tensor, height: int, width: int, crop: bool, fill: bool, value: float) -> Tensor:
    """Bring an image to the proportions of a size, by cropping it or by filling it out."""
    if not fill:
        return crop_to_aspect(x, height, width) if crop else x
    rows, columns = x.fixed(2), x.fixed(3)
    above, beside = max(columns * height // width - rows, 0) // 2, max(rows * width // height - columns, 0) // 2
    return pad(x, {2: (above, above), 3: (beside, beside)}, fill=value)


def on_images(x: Tensor, data_format: str | None, work: Callable[[Tensor], Tensor]) -> Tensor:
    """As `channels_first`, for a batch of images or for one alone."""
    if x.rank == 3:
        return squeeze(channels_first(expand_dims(x, 0), 2, data_format, work), 0)
    return channels_first(x, 2, data_format, work)
