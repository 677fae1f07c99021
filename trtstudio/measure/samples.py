"""The inputs on which answers are compared: the user's own, or made-up ones that can expose an error."""

from __future__ import annotations

import itertools
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from trtstudio.core.errors import UserError
from trtstudio.core.events import tell
from trtstudio.core.limits import MAX_SAMPLES
from trtstudio.core.results import SampleKind
from trtstudio.ir.lowered import InputHint
from trtstudio.measure.sample_stream import SampleStream, in_batches
from trtstudio.measure.sentences import made_up_texts
from trtstudio.runtime import batches
from trtstudio.runtime.data_options import DataOptions
from trtstudio.runtime.datasets.listing import list_files
from trtstudio.runtime.errors import CpuRunFailed
from trtstudio.runtime.images import fit_image
from trtstudio.runtime.model import Model
from trtstudio.runtime.spec import Array, Arrays, ExportSpec, SizeRange, TensorSpec
from trtstudio.runtime.tasks import task_for
from trtstudio.runtime.tasks.numbers import MANY_ROWS

MAX_BYTES = 256 << 20
SYNTHETIC_RUNS = 4
SENSITIVE_ENOUGH = 0.1
SEARCH_SECONDS = 20
# Models are trained on such ranges; the first on which the outputs vary and do not saturate is used.
FLOAT_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0), (-0.05, 0.05), (-8.0, 8.0), (-128.0, 128.0), (0.0, 4095.0))
# A model that finds objects may see none in patches.
PATTERNS = ("patches", "bright spots", "dark spots", "noise")


@dataclass(frozen=True)
class Samples:
    """Each batch is one run of the export. The first has the usual shape, and is the one that is timed."""

    batches: tuple[Arrays, ...]
    count: int
    kind: SampleKind
    available: int | None = 0  # as in Reference
    left_out: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Style:
    span: tuple[float, float]
    pattern: str
    rng: np.random.Generator


def user_samples(paths: Sequence[Path], folder: Path, export_spec: ExportSpec, options: DataOptions) -> Samples:
    return samples_of(lambda wanted: SampleStream(list_files(paths), export_spec, options, wanted, folder), export_spec)


def samples_of(open_stream: Callable[[int], SampleStream], export_spec: ExportSpec) -> Samples:
    """`open_stream` is told how many are wanted."""
    rows = batches.batch_range(export_spec).opt
    batch_bytes = sum(math.prod(spec.opt_shape) * spec.numpy_dtype.itemsize for spec in export_spec.inputs)
    wanted = min(MAX_SAMPLES, math.ceil(MAX_BYTES * rows / max(batch_bytes, 1)))
    stream = open_stream(wanted)
    taken, size = [], 0
    for batch in stream.batches():
        taken.append(batch)
        size += sum(array.nbytes for array in batch.values())
        if size > 2 * MAX_BYTES:  # free sizes, or wider floats, can make samples larger than the usual ones
            break
    for cause in stream.left_out:
        tell(f"Left out of the samples: {cause}", logging.WARNING)
    return Samples(tuple(taken), stream.count, stream.kind, stream.available, stream.left_out)


def made_up_samples(model: Model, hints: Mapping[str, InputHint]) -> Samples:
    if not model.export_spec.text:
        return synthetic_samples(model.export_spec, hints, model.run)
    texts = made_up_texts(model.folder, model.export_spec)
    return Samples(tuple(in_batches(texts, model.export_spec)), len(texts), "generated")


def synthetic_samples(
    export_spec: ExportSpec, hints: Mapping[str, InputHint], run: Callable[[Arrays], Arrays]
) -> Samples:
    floats = any(spec.dtype.startswith("float") for spec in export_spec.inputs) and not export_spec.image
    has_scenes = any(len(spec.shape or ()) >= 3 for spec in export_spec.inputs)
    patterns, spans = PATTERNS if has_scenes else PATTERNS[:1], FLOAT_RANGES if floats else FLOAT_RANGES[:1]
    task = task_for(export_spec.task)
    best: tuple[float, list[Arrays]] | None = None
    failure = None
    count = min(SYNTHETIC_RUNS, math.ceil(MANY_ROWS / batches.batch_range(export_spec).opt))
    started = time.monotonic()
    for pattern, span in itertools.product(patterns, spans):
        style = _Style(span, pattern, np.random.default_rng(0))
        tried = [_synthetic(export_spec, hints, style, number, "opt") for number in range(count)]
        try:
            sensitivity = task.output_sensitivity(map(run, tried))
        except CpuRunFailed as error:
            failure = failure or error
            continue
        if best is None or sensitivity > best[0]:
            best = sensitivity, tried + _range_ends(export_spec, hints, style)
        if sensitivity >= SENSITIVE_ENOUGH or time.monotonic() - started > SEARCH_SECONDS:
            break
    if best is None:
        raise UserError(
            f"The model accepts none of the inputs made up for it, so give it samples (--samples). {failure}"
        )
    return Samples(tuple(best[1]), sum(batches.batch_size(sample, export_spec) for sample in best[1]), "generated")


def _range_ends(export_spec: ExportSpec, hints: Mapping[str, InputHint], style: _Style) -> list[Arrays]:
    """An engine with free sizes is also compared at the ends of their ranges. A full batch is made of these samples."""
    if export_spec.batched and not export_spec.seeded and batches.batch_range(export_spec).opt == 1:
        single = tuple(replace(spec, shape=(1, *spec.shape[1:])) if spec.shape else spec for spec in export_spec.inputs)
        export_spec = replace(export_spec, inputs=single)
    ranges = [size for spec in export_spec.inputs for size in spec.shape or () if isinstance(size, SizeRange)]
    ends = [end for end in ("min", "max") if any(getattr(size, end) != size.opt for size in ranges)]
    return [_synthetic(export_spec, hints, style, 0, end) for end in ends]


def _synthetic(export_spec: ExportSpec, hints: Mapping[str, InputHint], style: _Style, number: int, end: str) -> Arrays:
    sample = {}
    for spec in export_spec.inputs:
        shape = tuple(getattr(size, end) if isinstance(size, SizeRange) else size or 1 for size in spec.shape or ())
        image = export_spec.image
        if image and image.input == spec.name and not image.in_engine and shape == spec.opt_shape:
            sizes = (*filter(None, [image.depth]), image.height, image.width, image.channels)
            scenes = _scenes((shape[0] if len(shape) >= 4 else 1, *sizes), style)
            fitted = [fit_image((255 * scene).astype(np.uint8), image)[0] for scene in scenes]
            sample[spec.name] = np.stack(fitted).reshape(shape).astype(spec.numpy_dtype)
        else:
            pixels = image and image.input == spec.name and image.in_engine
            hint = InputHint(0, 255) if pixels else hints.get(spec.name, InputHint())
            sample[spec.name] = _values(spec, shape, hint, style, number)
    return sample


def _values(spec: TensorSpec, shape: tuple[int, ...], hint: InputHint, style: _Style, number: int) -> Array:
    kind, span, rng = spec.numpy_dtype.kind, style.span, style.rng
    if kind == "O":
        if not hint.files:
            raise UserError(f"No input can be made up for '{spec.name}', which takes a file. Give samples (--samples).")
        return np.array([hint.files[number % len(hint.files)]] * math.prod(shape), object).reshape(shape)
    whole = kind in "biu" or hint.whole_numbers
    if whole:
        span = (0, 255 if spec.dtype == "uint8" else 1)
    low = span[0] if hint.low is None else hint.low
    high = max(span[1], low) if hint.high is None else hint.high
    unit = _scenes(shape, style) if len(shape) >= 3 and not hint.whole_numbers else rng.random(shape)
    values = np.asarray(np.floor(low + unit * (high + 1 - low)).clip(low, high) if whole else low + unit * (high - low))
    if hint.padding is not None and len(shape) > 1 and shape[1] > 1:
        for row in values:  # an unpadded sequence would hide a wrong mask
            steps = rng.integers(1, max(2, shape[1] // 2))
            row[slice(steps) if number % 2 else slice(-steps, None)] = hint.padding
    return values.astype(spec.numpy_dtype)


def _scenes(shape: tuple[int, ...], style: _Style) -> Array:
    """Values from 0 to 1, with noise on top. Plain noise comes last, as it often pools to one and the same answer."""
    rng = style.rng
    values = rng.random(shape, np.float32)
    if style.pattern == "noise":
        return values
    for row in values:
        if style.pattern == "patches":
            coarse = rng.random([min(size, int(rng.integers(2, 9))) for size in row.shape], np.float32)
            spread = [np.arange(size) * few // size for size, few in zip(row.shape, coarse.shape, strict=True)]
            row[...] = 0.25 * row + 0.75 * coarse[np.ix_(*spread)]
        else:
            spots = _spots(row.shape, rng)
            row[...] = 0.1 * row + 0.9 * (spots if style.pattern == "bright spots" else 1 - spots)
    return values


def _spots(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Discs of several sizes and colours. An axis of up to four is taken for channels."""
    scene = np.zeros(shape, np.float32)
    places = [axis for axis in np.ix_(*(np.arange(size) / size for size in shape)) if axis.size > 4]
    for _ in range(int(rng.integers(3, 12))):
        inside = sum(np.square(axis - rng.random()) for axis in places) < rng.uniform(0.02, 0.15) ** 2
        scene = np.where(inside, rng.uniform(0.4, 1, [size if size <= 4 else 1 for size in shape]), scene)
    return scene
