"""Tells a fault of a few sizes, which the runtime leaves to the CPU, from a fault of the engine as a whole."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trtstudio.measure.compare import ReferenceOutputs
from trtstudio.runtime.errors import CpuRunFailed
from trtstudio.runtime.model import Model
from trtstudio.runtime.runners.size_check import MARGIN, SizeCheck, needs_size_check
from trtstudio.runtime.spec import Array, Arrays

MOST_SIZES = 0.25  # as a share of the samples' sizes


def cpu_answers(
    model: Model, inputs: Sequence[Arrays], got: Sequence[Arrays], reference_outputs: ReferenceOutputs, tolerance: float
) -> dict[int, Arrays]:
    """By run, what a user would get in place of each wrong answer. Empty unless their sizes alone are at fault."""
    segment = model.export_spec.segments[0]
    shapes = [tuple(array.shape for array in run.values()) for run in inputs]
    if len(set(shapes)) < 2 or not (model.engine and needs_size_check(model.engine.trt.flavour, segment)):
        return {}

    def is_far_off(run: int) -> bool:
        error = reference_outputs.of_runs([run]).compare([got[run]], MARGIN * tolerance, "", on_gpu=True).error
        return error is None or error > MARGIN * tolerance

    wrong = list(filter(is_far_off, range(len(inputs))))
    faulty = {shapes[run] for run in wrong}
    right = [run for run, own in enumerate(shapes) if own not in faulty]
    if len(faulty) > max(1, MOST_SIZES * len(set(shapes))) or len(wrong) + len(right) < len(inputs):
        return {}
    check = SizeCheck(model.folder, model.export_spec, segment, tolerance, trusts_made_up=True)
    answers = {}
    for run in wrong:
        # Data on which the engine is right must fail at this size too, or else the fault follows the data.
        probe = {name: _resized(inputs[right[0]][name], array.shape) for name, array in inputs[run].items()}
        try:
            answer = check.correction(probe, model.run(probe)) and check.correction(inputs[run], got[run])
        except CpuRunFailed:
            answer = None
        if not answer:
            return {}
        answers[run] = {name: answer[name] for name in got[run] if name in answer}
    return answers


def _resized(array: Array, shape: tuple[int, ...]) -> Array:
    """Cut off or repeated along each axis."""
    return np.asarray(array[np.ix_(*(np.arange(size) % own for size, own in zip(shape, array.shape, strict=True)))])
