"""The inputs and answers that an export keeps, to prove its engine on another computer."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from . import batches
from .building import HALVED_BYTES
from .errors import UserError
from .files import load_arrays, save_arrays
from .manifest import REFERENCE, damaged, reading_manifest, segment_file
from .migrations import Plain
from .outcome import INT8_TOLERANCE, by_error_alone, engine_tolerance, within_noise
from .runners.base import Runner
from .spec import Array, Arrays, ExportSpec
from .tasks import task_for


def read_reference(folder: Path) -> tuple[list[Arrays], list[Arrays]]:
    """The inputs and the expected outputs, one pair a run."""
    with reading_manifest(folder) as manifest:
        if manifest["stored"] is None:
            raise UserError(
                "This export holds no inputs to verify its engine on, since none could be made up for its model. "
                f"Verify it on this computer with your own: trtstudio verify {folder} --samples PATH"
            )
    sides: dict[str, dict[str, Arrays]] = {"in": {}, "out": {}}
    file = segment_file(folder, REFERENCE)
    try:
        for key, array in load_arrays(file).items():
            side, run, name = key.split("/", 2)
            value = _strings(array) if side.endswith("_bytes") else array
            sides[side.removesuffix("_bytes")].setdefault(run, {})[name] = value
    except (UserError, ValueError, KeyError) as error:
        raise damaged(folder, f"{REFERENCE} cannot be read") from error
    return list(sides["in"].values()), list(sides["out"].values())


def run_in_batches(
    runner: Runner, export_spec: ExportSpec, inputs: Sequence[Arrays], alone: Sequence[Arrays], rows: int
) -> list[tuple[int, Arrays]]:
    """The answers to `inputs` in batches of `rows`, each with its run's number. Empty where no such batch can be made.

    Runs of the first one's shape fill the batches, over and over, and a repeat is listed only if its answer differs.
    Other runs keep the answer that they gave `alone`, so that errors are measured on the same scale. A text model's
    engine has kernels for each length, so there every shape fills batches.
    """
    each = batches.batch_size(inputs[0], export_spec)
    if rows <= each or export_spec.states or export_spec.seeded:
        return []
    shapes = [tuple(run[spec.name].shape for spec in export_spec.inputs) for run in inputs]
    filled = list(dict.fromkeys(shapes)) if export_spec.text else shapes[:1]
    groups = ([number for number, own in enumerate(shapes) if own == shape] for shape in filled)
    answers = {(number, b""): alone[number] for number, own in enumerate(shapes) if own not in filled}
    for alike, start in ((group, start) for group in groups for start in range(0, len(group), rows // each)):
        numbers = [alike[(start + place) % len(alike)] for place in range(rows // each)]
        batch = batches.repeated(batches.join([inputs[number] for number in numbers]), rows)
        routes = [runner.run(batch)]
        if runner.gpu and sum(array.nbytes for array in batch.values()) >= HALVED_BYTES:
            routes += runner.stream([batch])  # whole, and so by other kernels
        for outputs, (place, number) in itertools.product(routes, enumerate(numbers)):
            own = {name: array[place * each : (place + 1) * each] for name, array in outputs.items()}
            answers.setdefault((number, hashlib.sha256(b"".join(map(np.ndarray.tobytes, own.values()))).digest()), own)
    return [(number, answer) for (number, _), answer in answers.items()]


def standard_of(folder: Path) -> tuple[float, Plain]:
    """The error that the engine is allowed, and what the manifest says of the stored answers."""
    with reading_manifest(folder) as manifest:
        results, stored = manifest["results"], manifest["stored"] or {}
        tolerance = engine_tolerance(results["candidates"][results["chosen"]]["precision"])
    return INT8_TOLERANCE if stored.get("by_error_alone") else tolerance, stored


def require_same_answers(folder: Path, export_spec: ExportSpec, runner: Runner) -> None:
    """For an engine that is about to run on a kind of GPU that has not verified it."""
    inputs, expected = read_reference(folder)
    tolerance, stored = standard_of(folder)
    noise = stored.get("noise", {})
    task, got = task_for(export_spec.task), runner.run_from_start(inputs)
    errors = task.compare(expected, got, tolerance)
    if full := run_in_batches(runner, export_spec, inputs, got, batches.batch_range(export_spec).max):
        errors += task.compare([expected[number] for number, _ in full], [answer for _, answer in full], tolerance)
    runner.reset()
    errors = [by_error_alone(error, tolerance) for error in errors] if stored.get("by_error_alone") else errors
    errors = [within_noise(error, noise[error.name]) if error.name in noise else error for error in errors]
    if not stored.get("unprovable") and any(error.outcome == "failed" for error in errors):
        raise UserError(
            f"On the {runner.device}, this engine's answers differ from the original's, so nothing was run. "
            f"Let TRT Studio put a more exact one in its place: trtstudio verify {folder}"
        )


def write_reference(folder: Path, inputs: Sequence[Arrays], outputs: Sequence[Arrays]) -> None:
    save_arrays(folder / REFERENCE, _flattened("in", inputs) | _flattened("out", outputs))


def _flattened(side: str, runs: Sequence[Arrays]) -> Arrays:
    """Strings are stored in hex, because NumPy drops the zero bytes at the end of one."""
    flat = {}
    for number, run in enumerate(runs):
        for name, array in run.items():
            if array.dtype == object:
                texts = [(item.encode() if isinstance(item, str) else item).hex() for item in array.ravel()]
                flat[f"{side}_bytes/{number}/{name}"] = np.array(texts, "S").reshape(array.shape)
            else:
                flat[f"{side}/{number}/{name}"] = array
    return flat


def _strings(array: Array) -> Array:
    return np.array([bytes.fromhex(item.decode()) for item in array.ravel()], object).reshape(array.shape)
