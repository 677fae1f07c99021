"""Holds a candidate's outputs to the reference's, as the model's task judges them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from trtstudio.core.results import Comparison
from trtstudio.runtime.outcome import (
    CPU_TOLERANCE,
    GPU_TOLERANCE,
    INT8_TOLERANCE,
    Outcome,
    OutputError,
    by_error_alone,
    within_noise,
)
from trtstudio.runtime.spec import Arrays, TaskSpec
from trtstudio.runtime.tasks import task_for
from trtstudio.runtime.tasks.numbers import CONSTANT, doubt

__all__ = ["CPU_TOLERANCE", "GPU_TOLERANCE", "INT8_TOLERANCE", "ReferenceOutputs", "in_batch_of", "unproved"]


@dataclass(frozen=True)
class ReferenceOutputs:
    """The answers that every candidate is held to."""

    expected: tuple[Arrays, ...]
    task: TaskSpec = TaskSpec()
    unprovable: str = ""  # why no difference can count as a mismatch
    by_error_alone: bool = False
    noise: Mapping[str, float] = field(default_factory=dict)  # by output: the error that its own rounding explains

    def of_runs(self, runs: Iterable[int]) -> ReferenceOutputs:
        return replace(self, expected=tuple(self.expected[run] for run in runs))

    def compare(self, got: Sequence[Arrays], tolerance: float, device: str, on_gpu: bool) -> Comparison:
        outputs = task_for(self.task).compare(self.expected, got, tolerance)
        if self.by_error_alone:
            outputs = [by_error_alone(output, tolerance) for output in outputs]
        if self.noise and any(output.outcome == "failed" for output in outputs):
            outputs = [self._within_noise(output) for output in outputs]
            tolerance = max(tolerance, *self.noise.values())
        comparison = Comparison(_overall(outputs), device, on_gpu, tolerance, tuple(outputs), _remark(outputs))
        if self.unprovable and comparison.outcome == "failed":
            return replace(unproved(comparison), remark=self.unprovable)
        return comparison

    def _within_noise(self, output: OutputError) -> OutputError:
        if output.name not in self.noise:
            return output
        runs = [run[output.name] for run in self.expected if output.name in run]
        return within_noise(output, self.noise[output.name], is_telling=not (runs and doubt(runs)))


def in_batch_of(rows: int, failed: Comparison) -> Comparison:
    return replace(failed, remark=f"It differs only in a batch of {rows}. {failed.remark}".strip(), full_batch=rows)


def unproved(failed: Comparison) -> Comparison:
    outputs = tuple(
        replace(each, outcome="inconclusive") if each.outcome == "failed" else each for each in failed.outputs
    )
    return replace(failed, outcome="inconclusive", outputs=outputs)


def _overall(outputs: Sequence[OutputError]) -> Outcome:
    if any(output.outcome == "failed" for output in outputs):
        return "failed"
    # A constant beside outputs that do vary, such as a count of boxes, takes nothing from their proof.
    doubtful = [output for output in outputs if output.outcome == "inconclusive"]
    proved = len(doubtful) < len(outputs) and all(output.remark == CONSTANT for output in doubtful)
    return "passed" if proved else "inconclusive"


def _remark(outputs: Sequence[OutputError]) -> str:
    noted = [output for output in outputs if output.outcome != "passed" and output.remark]
    return " ".join(f"Output '{output.name}': {output.remark}." for output in noted[:3])
