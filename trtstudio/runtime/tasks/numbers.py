"""Compares outputs as numbers, and says when agreement would prove nothing."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..outcome import HISTOGRAM_EDGES, Agreement, OutputError
from ..spec import Array

FLAT = 1e-6
MOVING = 1e-4  # more than FP32's rounding moves an output
MANY_ROWS = 16  # one batch of this many stands for several runs
MANY_COLUMNS = 16  # so many are features, which are used together and never read one by one
NOISE = 2.0**-22  # what FP32 leaves of a sum that is truly zero, as a share of its terms

CONSTANT = "it is the same for every input"
SATURATED = "it holds nothing but 0 and 1"
NEAR_ZERO = "it is next to zero for every input"
NOT_FINITE = "the original gives NaN or infinity"


def flat(runs: Sequence[Array]) -> Array:
    return np.concatenate([array.ravel() for array in runs], dtype=np.float64)


def finite(array: Array) -> Array:
    return np.nan_to_num(array, posinf=0, neginf=0)


def largest(runs: Sequence[Array]) -> float:
    return max(float(np.abs(finite(array).astype(np.float64)).max(initial=0)) for array in runs)


def variation(runs: Sequence[Array]) -> float:
    """How far an output moves between inputs, over its largest value. One input alone is judged by its spread."""
    alike = [finite(array).astype(np.float64) for array in runs if array.shape == runs[0].shape]
    if len(alike) == 1 and alike[0].ndim and len(alike[0]) >= MANY_ROWS:
        alike = list(alike[0])
    if len(alike) == 1 and (len(runs) > 1 or alike[0].size == 1):
        return 1.0
    if not (scale := largest(alike)):
        return 0.0
    return float(np.ptp(alike[0]) if len(alike) == 1 else np.ptp(alike, axis=0).max()) / scale


def doubt(want: Sequence[Array]) -> str:
    """Why agreement on these outputs would prove nothing; empty if it would."""
    values = flat(want)
    usable = values[np.isfinite(values)]
    if not usable.size or variation(want) <= FLAT:
        return CONSTANT if usable.size == values.size else NOT_FINITE
    extreme = np.minimum(np.abs(usable), np.abs(np.abs(usable) - 1)) <= FLAT
    return SATURATED if want[0].dtype.kind == "f" and extreme.all() and np.abs(usable).max() > 0.5 else ""


def column_axis(shape: tuple[int, ...]) -> int | None:
    """The axis along which an output holds different quantities: its columns, or a map's channels."""
    if len(shape) < 3 or (len(shape) == 3 and shape[1] == 1):
        return len(shape) - 1 if shape else None
    return 1 if shape[1] < shape[-1] else len(shape) - 1


def column_scales(want: Sequence[Array], slack: float, pooled: bool) -> Array:
    """For every value, `slack` times the largest in its column, so that a large column hides no error in a small one.

    With `pooled`, a column counts as at least a typical one where it is one of many, or a rectifier hides its size.
    """
    whole = largest(want) or 1.0
    axis = column_axis(want[0].shape)
    if axis is None or not want[0].size or len({(array.ndim, array.shape[axis:][:1]) for array in want}) > 1:
        return np.asarray(whole)
    width = want[0].shape[axis]
    columns = np.concatenate([np.abs(finite(np.moveaxis(array, axis, -1))).reshape(-1, width) for array in want])
    own = columns.max(0).astype(np.float64)
    live = own > NOISE * whole
    typical = np.quantile(own[live], 0.5, method="lower") if live.any() else whole
    scales = np.where(live, np.minimum(slack * own, whole), typical)
    if pooled:
        scales = np.where((width >= MANY_COLUMNS) | (columns == 0).any(0), np.maximum(scales, typical), scales)
    along = [width if each == axis else 1 for each in range(want[0].ndim)]
    return flat([np.broadcast_to(scales.reshape(along), array.shape) for array in want])


def compare_numbers(
    name: str,
    want: Sequence[Array],
    got: Sequence[Array],
    scale: Array | float,
    tolerance: float,
    agreement: Agreement | None = None,
) -> OutputError:
    """`scale` is one number, or one for each value."""
    wanted, given = flat(want), flat(got)
    usable = np.isfinite(wanted)
    if not np.isfinite(given[usable]).all():
        return OutputError(name, None, "failed", "it holds NaN or infinity where the original does not")
    errors = np.abs(given[usable] - wanted[usable]) / np.broadcast_to(scale, wanted.shape)[usable]
    error = float(errors.max(initial=0))
    bins = np.searchsorted(HISTOGRAM_EDGES[:-1], errors)
    histogram = tuple(np.bincount(bins, minlength=len(HISTOGRAM_EDGES)).tolist())
    remark = agreement.text if agreement else ""
    if error > tolerance or (agreement and not agreement.holds):
        return OutputError(name, error, "failed", remark, histogram)
    if error and variation(got) <= FLAT and variation(want) > MOVING:
        return OutputError(name, error, "failed", f"{CONSTANT}, and the original's is not", histogram)
    # Libraries pass NaN on in their own ways, so a number in its place is neither a fault nor a proof.
    why = doubt(want) if np.array_equal(wanted[~usable], given[~usable], equal_nan=True) else NOT_FINITE
    return OutputError(name, error, "inconclusive" if why else "passed", why or remark, histogram)


def compare_exactly(
    name: str, want: Sequence[Array], got: Sequence[Array], agreement: Agreement | None = None
) -> OutputError:
    """Indices, flags and text. Every value must be the same, unless `agreement` says that enough are."""
    differs = np.concatenate([np.ravel(_encoded(a) != _encoded(b)) for a, b in zip(want, got, strict=True)])
    share = float(differs.mean()) if differs.size else 0.0
    agreement = agreement or Agreement(not share, f"{differs.size - differs.sum():,} of {differs.size:,} values equal")
    if not agreement.holds:
        return OutputError(name, share, "failed", agreement.text)
    if want[0].dtype.kind in "biuf" and doubt(want) == CONSTANT:
        return OutputError(name, share, "inconclusive", CONSTANT)
    return OutputError(name, share, "passed", agreement.text)


def _encoded(array: Array) -> Array:
    if array.dtype.kind not in "OSU":
        return array
    return np.array([item.encode() if isinstance(item, str) else item for item in array.ravel().tolist()], object)
