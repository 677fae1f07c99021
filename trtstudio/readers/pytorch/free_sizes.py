"""Finds an export that holds over a whole range of sizes.

A trace goes the way that Python went at one size, as in `if x.shape != skip.shape`, and keeps each number that Python
took from that size.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from trtstudio.core.errors import UserError
from trtstudio.core.events import Progress, emit
from trtstudio.core.graph import shape_text
from trtstudio.readers.between import OFFSETS, sizes_between
from trtstudio.readers.frameworks import pytorch_sidecar
from trtstudio.readers.pytorch import calls
from trtstudio.readers.pytorch.loader import Exported, ExportRequest, StampedLoader
from trtstudio.runtime.errors import CpuRunFailed
from trtstudio.runtime.runners.onnxruntime import OnnxRunner
from trtstudio.runtime.spec import Array, Arrays, SizeRange, TensorSpec

Probe: TypeAlias = tuple[TensorSpec, ...]  # the inputs, with the size to try as their usual one
Miss: TypeAlias = Literal["fails", "differs"]

TOLERANCE = 1e-3
MOST_TRACES = 3


def probes(inputs: Probe) -> list[Probe]:
    """Sizes in between, and then the ends of the ranges."""

    def moved(spec: TensorSpec, point: int) -> TensorSpec:
        shape, axes = list(spec.shape or ()), itertools.count()  # a mask may lack its picture's axis of channels
        for axis, size in enumerate(shape):
            if isinstance(size, SizeRange):
                shape[axis] = replace(size, opt=(*sizes_between(size, next(axes)), size.min, size.max)[point])
        return replace(spec, shape=tuple(shape))

    found = (tuple(moved(spec, point) for spec in inputs) for point in range(len(OFFSETS) + 2))
    return [probe for probe in dict.fromkeys(found) if probe != inputs]


def holding_export(
    recipe: StampedLoader, request: ExportRequest, exported: Exported, path: Path
) -> tuple[Exported, Path]:
    """That export, or else one traced at another size. Raises UserError where each would mislead at some size."""
    if exported.problems or not (others := probes(request.inputs)):
        return exported, path
    emit(Progress(None, "Trying other sizes"))
    watchable, outputs = exported.watchable, exported.outputs
    whole = () if request.ends else outputs
    original = calls.PyTorchOriginal(recipe, request.inputs, whole, outputs, watchable, exported.squeezes)
    answers = {
        probe: answer
        for probe in (request.inputs, *others)
        if (answer := pytorch_sidecar().call(calls.answer, replace(original, inputs=probe)))
    }
    misses = _misses(path, answers)
    if request.inputs in misses:  # the fault is not the range's, or the model is random
        return exported, path
    is_frozen = False
    for number, probe in enumerate(list(misses)[:MOST_TRACES]):
        (other_path := path.parent / str(number) / path.name).parent.mkdir()
        again = replace(request, inputs=probe, squeezes=exported.squeezes)
        other = pytorch_sidecar().call(calls.export, recipe, again, other_path)
        if other.problems:
            is_frozen = True
        elif probe in (own := _misses(other_path, answers)):  # such as a tie, which no trace would mend
            del answers[probe], misses[probe]
        elif own:
            is_frozen = True
        else:
            return replace(other, watchable=_watchable_in_both(exported, other)), other_path
    # A size in between at which the graph fails gets a message when it is run, and no wrong answer.
    fatal = [probe for probe, miss in misses.items() if miss == "differs" or _is_an_end(probe)]
    if is_frozen and fatal:
        raise _frozen(request.inputs, fatal[0])
    return exported, path


def _misses(path: Path, answers: dict[Probe, tuple[Arrays, Arrays]]) -> dict[Probe, Miss]:
    try:
        graph = OnnxRunner(path, literal=True)
    except CpuRunFailed:
        return dict.fromkeys(answers, "fails")
    misses: dict[Probe, Miss] = {}
    for probe, (inputs, wanted) in answers.items():
        try:
            got = graph.run(inputs)
        except CpuRunFailed:
            misses[probe] = "fails"
            continue
        if not all(name in got and _agree(got[name], array) for name, array in wanted.items()):
            misses[probe] = "differs"
    return misses


def _agree(got: Array, wanted: Array) -> bool:
    scale = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0)
    return got.shape == wanted.shape and np.allclose(got, wanted, 0, TOLERANCE * scale, equal_nan=True)


def _is_an_end(probe: Probe) -> bool:
    sizes = [size for spec in probe for size in spec.shape or () if isinstance(size, SizeRange)]
    return all(size.opt == size.min for size in sizes) or all(size.opt == size.max for size in sizes)


def _watchable_in_both(one: Exported, other: Exported) -> frozenset[str]:
    """A layer's calls are numbered in turn, so `add#2` may be another call on another way through the code."""
    counts = [Counter(name.partition("#")[0] for name in it.layers) for it in (one, other)]
    return frozenset(
        name for name in one.watchable & other.watchable if len({it[name.partition("#")[0]] for it in counts}) == 1
    )


def _frozen(usual: Sequence[TensorSpec], probe: Probe) -> UserError:
    spec, other = next(pair for pair in zip(usual, probe, strict=True) if pair[0] != pair[1])
    return UserError(
        f"The model's Python code goes by the size of '{spec.name}', which an engine cannot follow: one that is right "
        f"at {shape_text(spec.opt_shape)} would be wrong at {shape_text(other.opt_shape)}. "
        "Give one number for each size after the batch."
    )
