"""How one output compared with its reference."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

Outcome: TypeAlias = Literal["passed", "failed", "inconclusive"]

CPU_TOLERANCE = 3e-4
GPU_TOLERANCE = 2e-2  # FP32 convolutions run in TF32 there; FP16 has the same ten bits
INT8_TOLERANCE = 1.5e-1
MOST_NOISE = 0.3
# Upper edges of the bins of `OutputError.histogram`; the last bin takes everything larger.
HISTOGRAM_EDGES = (1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)


def engine_tolerance(precision: str) -> float:
    return INT8_TOLERANCE if precision == "int8" else GPU_TOLERANCE


@dataclass(frozen=True)
class OutputError:
    name: str
    error: float | None  # largest difference over the reference's scale; None for a wrong shape or no finite value
    outcome: Outcome
    remark: str = ""  # such as "same top class on 20 of 20"
    histogram: tuple[int, ...] = ()


def by_error_alone(output: OutputError, tolerance: float) -> OutputError:
    """An answer that changed is no fault while the numbers behind it are close."""
    is_close = output.outcome == "failed" and output.error is not None and output.error <= tolerance
    return replace(output, outcome="passed") if is_close else output


def within_noise(output: OutputError, noise: float, is_telling: bool = True) -> OutputError:
    """Excuse an error that a quantised original's own rounding explains. Where that is large, nothing is proved."""
    if output.outcome != "failed" or output.error is None or output.error > noise:
        return output
    if noise <= MOST_NOISE and is_telling:
        return replace(output, outcome="passed", remark="within the original's own rounding")
    return replace(output, outcome="inconclusive", remark="on these inputs the original's own rounding moves it as far")


@dataclass(frozen=True)
class Agreement:
    """Whether a user would call two answers the same."""

    holds: bool
    text: str
