"""Fits the user's arrays to what an export takes, cutting them into batches where need be."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from .detections import with_equal_crowds
from .errors import UserError
from .spec import Array, Arrays, ExportSpec, SizeRange, TensorSpec

FEW_ROWS = 4


def _fits(shape: Sequence[int], sizes: Sequence[int | SizeRange | None]) -> bool:
    return len(shape) == len(sizes) and all(
        want.min <= size <= want.max if isinstance(want, SizeRange) else want in (None, size)
        for size, want in zip(shape, sizes, strict=True)
    )


def _text(sizes: Sequence[object] | None) -> str:
    return "x".join("?" if size is None else str(size) for size in sizes or ()) or "a single value"


def _typed(array: Array, spec: TensorSpec) -> Array:
    wanted = spec.numpy_dtype
    if array.dtype == wanted:
        return array
    if (spec.dtype == "string") != (array.dtype.kind in "SUO") or array.dtype.kind not in "SUObiuf":
        raise UserError(f"The input '{spec.name}' takes {spec.dtype}, not {array.dtype}. Save the array as that type.")
    with np.errstate(invalid="ignore", over="ignore"):
        cast = array.astype(wanted)
    if wanted.kind in "biu" and not np.array_equal(cast, array):
        raise UserError(
            f"The input '{spec.name}' takes whole numbers that fit {spec.dtype}, and the array holds others. "
            "Give the values as the model expects them, unscaled."
        )
    if wanted.kind != "f" or np.can_cast(array.dtype, wanted):
        return cast
    overflows = np.count_nonzero(np.isinf(cast)) > np.count_nonzero(np.isinf(array))
    if overflows or (not cast.any() and array.any()):
        raise UserError(
            f"The input '{spec.name}' takes {spec.dtype}, and the array holds values too "
            f"{'large' if overflows else 'small'} for that type. Give them in units that bring them nearer to 1."
        )
    return array.astype(array.dtype.newbyteorder("="), copy=False) if array.dtype.kind == "f" else cast


def narrowed(inputs: Arrays, export_spec: ExportSpec) -> Arrays:
    """Inputs that conform, in the very types that the export takes."""
    return {spec.name: inputs[spec.name].astype(spec.numpy_dtype, copy=False) for spec in export_spec.inputs}


def conform(inputs: Arrays, export_spec: ExportSpec) -> Arrays:
    """The inputs in their right types, with a batch axis where one was left out. Any number of rows may remain.

    Floats that are wider than the export's stay so, because the original must see them unrounded.
    """
    arrays = {}
    for spec in export_spec.inputs:
        if spec.name not in inputs:
            raise UserError(f"The input '{spec.name}' is missing. Give an array for each of the model's inputs.")
        array, sizes = np.asarray(inputs[spec.name]), spec.shape
        if sizes is not None and not _fits(array.shape, sizes):
            if export_spec.batched and _fits(array.shape, sizes[1:]):
                array = array[None]
            elif not (export_spec.batched and array.ndim and len(array) and _fits(array.shape[1:], sizes[1:])):
                raise UserError(
                    f"The input '{spec.name}' takes {_text(sizes)}, and the array is {_text(array.shape)}. "
                    "Give an array of that shape, or convert the model again for this one."
                )
        arrays[spec.name] = _typed(array, spec)
    if export_spec.batched and len({len(array) for array in arrays.values()}) > 1:
        counts = ", ".join(f"{len(array)} for '{name}'" for name, array in arrays.items())
        raise UserError(f"The inputs hold different numbers of samples: {counts}. Give as many of each.")
    return arrays


def batch_range(export_spec: ExportSpec) -> SizeRange:
    size = export_spec.inputs[0].shape[0] if export_spec.batched and export_spec.inputs[0].shape else None
    return size if isinstance(size, SizeRange) else SizeRange(size or 1, size or 1, size or 1)


def rows_in(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))


def batch_size(inputs: Arrays, export_spec: ExportSpec) -> int:
    return rows_in(inputs) if export_spec.batched else 1


def engine_batches(export_spec: ExportSpec) -> list[int]:
    """The only batch sizes that an engine is given: the first run at each compiles kernels for a second or two."""
    sizes = batch_range(export_spec)
    powers = () if sizes.opt == 1 else (1 << exponent for exponent in range(sizes.max.bit_length()))
    return sorted({sizes.min, sizes.opt, sizes.max, *(size for size in powers if size > sizes.min)})


def engine_batch(count: int, export_spec: ExportSpec) -> int:
    """The size of the batches in which an engine runs that many rows."""
    sizes = engine_batches(export_spec)
    size = next((size for size in sizes if size >= count), sizes[-1])
    return 1 if sizes[0] == 1 and count <= min(FEW_ROWS, size // 8) else size  # not one that is mostly filler


def cut(inputs: Arrays, export_spec: ExportSpec, on_gpu: bool = True) -> Iterator[tuple[Arrays, int | None]]:
    """Batches that the export takes, each with its number of true rows if it had to be filled up."""
    if not export_spec.batched:
        yield inputs, None
        return
    count = rows_in(inputs)
    step = engine_batch(count, export_spec) if on_gpu else batch_range(export_spec).max
    for start in range(0, count, step):
        batch = {name: array[start : start + step] for name, array in inputs.items()}
        rows = rows_in(batch)
        size = step if on_gpu else max(rows, batch_range(export_spec).min)
        yield (batch, None) if rows == size else (repeated(batch, size), rows)


def repeated(batch: Arrays, rows: int) -> Arrays:
    """Its rows over and over, until there are that many."""
    return {name: array[np.arange(rows) % len(array)] for name, array in batch.items()}


def trim(outputs: Arrays, rows: int | None) -> Arrays:
    """Drop the rows that only filled a batch up."""
    return outputs if rows is None else {name: array[:rows] for name, array in outputs.items()}


def join(parts: Sequence[Arrays]) -> Arrays:
    if len(parts) == 1:
        return parts[0]
    parts = with_equal_crowds(parts)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
