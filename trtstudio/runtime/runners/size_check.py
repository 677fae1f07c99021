"""Holds an engine to its own graph on the CPU, at sizes that it was not verified at.

At scattered sizes inside a range, TensorRT-RTX runs one matrix product with the widths of another. It does so at every
run of that size, and no setting is known to prevent it.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator
from pathlib import Path

from ..batches import batch_range, rows_in
from ..flavours import Flavour
from ..libraries import import_library
from ..manifest import segment_file
from ..outcome import by_error_alone
from ..spec import EVERY_CELL, Arrays, ExportSpec, Segment, TaskSpec, has_ranges
from ..tasks import task_for
from ..tokens import text_lengths
from .onnxruntime import OnnxRunner

ROWS = 16  # a wrong engine may hit a few answers by chance, as between two classes
TELLING_VALUES = 256  # one row of this many cannot
MARGIN = 2  # over the verdict's tolerance, since few rows give a column a small scale

Shapes = tuple[tuple[int, ...], ...]


def needs_size_check(flavour: Flavour, segment: Segment) -> bool:
    return flavour == "rtx" and has_ranges(segment.profile)


class SizeCheck:
    """`trusts_made_up` says that the sizes of the export's made-up inputs were held to the original."""

    def __init__(
        self, folder: Path, export_spec: ExportSpec, segment: Segment, tolerance: float, trusts_made_up: bool
    ) -> None:
        self._folder, self._segment, self._tolerance = folder, segment, MARGIN * tolerance
        is_whole = len(export_spec.segments) == 1
        self._task = task_for(export_spec.task if is_whole else TaskSpec())
        self._compared = [name for name in segment.outputs if name != EVERY_CELL]
        sizes = batch_range(export_spec)
        self._has_rows = is_whole and export_spec.batched and not (export_spec.states or export_spec.seeded)
        self._takes_fewer = self._has_rows and sizes.min == 1
        self._agreed: collections.Counter[Shapes] = collections.Counter()
        if trusts_made_up or not has_ranges(segment.profile, from_axis=self._has_rows):
            self._agreed.update(dict.fromkeys(self._verified_shapes(export_spec), ROWS))
        self.has_stood_in = False

    def has_passed(self, inputs: Arrays) -> bool:
        return self._agreed[self._shapes(inputs)] >= ROWS

    def correction(self, inputs: Arrays, outputs: Arrays) -> Arrays | None:
        """The CPU's outputs, where the engine's are wrong. A size that fails is tried again with the next inputs."""
        if self.has_passed(inputs):
            return None
        shapes, rows = self._shapes(inputs), rows_in(inputs) if self._has_rows else 1
        is_telling = sum(outputs[name].size for name in self._compared) >= rows * TELLING_VALUES
        tried = min(rows, 1 if is_telling else ROWS) if self._takes_fewer else rows
        # The last rows, since a product of the wrong width may leave the first in its place.
        part = slice(-tried, None) if tried < rows else ...
        wanted = self._graph.run({name: array[part] for name, array in inputs.items()})
        errors = self._task.compare(
            [{name: wanted[name] for name in self._compared}],
            [{name: outputs[name][part] for name in self._compared}],
            self._tolerance,
        )
        outcomes = {by_error_alone(error, self._tolerance).outcome for error in errors}
        if "failed" in outcomes:
            self.has_stood_in, self._agreed[shapes] = True, 0
            return self._graph.run(inputs) if tried < rows else wanted
        self._agreed[shapes] += ROWS if is_telling and "passed" in outcomes else tried
        return None

    @functools.cached_property
    def _graph(self) -> OnnxRunner:
        import_library("onnxruntime", "An input of a size that this engine was not verified at")
        return OnnxRunner(segment_file(self._folder, self._segment.graph))

    def _shapes(self, inputs: Arrays) -> Shapes:
        return tuple(inputs[spec.name].shape for spec in self._segment.profile)

    def _verified_shapes(self, export_spec: ExportSpec) -> Iterator[Shapes]:
        usual = tuple(spec.opt_shape for spec in self._segment.profile)
        yield usual
        if not self._has_rows:
            return
        text, sizes = export_spec.text, batch_range(export_spec)
        samples = [[shape[1:] for shape in usual]]
        samples += [[(length,)] * len(usual) for length in (text_lengths(export_spec) if text and text.pads else ())]
        yield from (tuple((rows, *shape) for shape in sample) for sample in samples for rows in (sizes.opt, sizes.max))
