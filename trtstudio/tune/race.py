"""Builds a variant and times it against the best engine so far. It runs in a child, which may be ended."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from trtstudio.build.engine import BuildError
from trtstudio.build.targets import BuildSettings
from trtstudio.core.options import Machine
from trtstudio.core.results import TrialOutcome
from trtstudio.measure.compare import ReferenceOutputs
from trtstudio.measure.timing import time_in_turns
from trtstudio.runtime.model import Model
from trtstudio.runtime.spec import Arrays, ExportSpec
from trtstudio.tune.tuner import build_segments, open_model
from trtstudio.tune.variants import Variant, input_sizes

MARGIN = 1.04  # two loads of one engine can differ by a few percent for as long as they last


class Lap(NamedTuple):
    outcome: TrialOutcome  # "kept" still has to pass the comparison
    speed_ups: tuple[float, ...] = ()
    engine_bytes: int = 0


@dataclass(frozen=True)
class Race:
    fp32: Path  # the graphs that variants are made from
    settings: BuildSettings
    machine: Machine
    sample: Arrays
    tolerance: float

    def write(self, variant: Variant, folder: Path) -> tuple[str, ...]:
        return variant.recipe.write(self.fp32, folder, variant.export_spec)

    def run(self, best: Path, rival: Path, export_spec: ExportSpec) -> Lap:
        try:
            size = build_segments(rival, export_spec, self.settings)
        except BuildError:
            return Lap("refused")
        turns = []
        with open_model(best, export_spec, self.machine) as old, open_model(rival, export_spec, self.machine) as new:
            for input_size in input_sizes(export_spec):
                inputs = input_size.filled(self.sample, export_spec)
                if not self._agree(old, new, inputs):
                    return Lap("different")
                turns.append(time_in_turns(functools.partial(old.run, inputs), functools.partial(new.run, inputs)))
        return Lap(verdict(turns), tuple(map(statistics.median, turns)), size)

    def _agree(self, old: Model, new: Model, inputs: Arrays) -> bool:
        """Each size has kernels of its own, and the samples may not have every size. Both engines round."""
        wanted = ReferenceOutputs(tuple(old.run_from_start([inputs])), old.export_spec.task, by_error_alone=True)
        return wanted.compare(new.run_from_start([inputs]), 2 * self.tolerance, "", True).outcome != "failed"


def verdict(turns: Sequence[Sequence[float]]) -> TrialOutcome:
    """From each turn's speed-up at each size. To be faster at one size it may lose one turn, and be slower at none."""
    if any(statistics.median(ratios) * MARGIN < 1 for ratios in turns):
        return "slower"
    is_faster = any(statistics.median(ratios) >= MARGIN and sorted(ratios)[1] > 1 for ratios in turns)
    return "kept" if is_faster else "no_faster"
