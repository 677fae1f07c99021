"""How far a quantised original's answers move with its own rounding.

One activation that falls on the other side of a step changes the rounding of all that follow, so right implementations
differ by far more than floats do. Only the original's framework is asked: a fault of ours cannot widen the limit.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Protocol, runtime_checkable

from trtstudio.ir.lowered import Original
from trtstudio.measure.compare import GPU_TOLERANCE, ReferenceOutputs
from trtstudio.runtime.spec import Arrays

MARGIN = 2  # the largest of a few errors is only roughly the largest of the next few


@runtime_checkable
class Rounding(Protocol):
    @property
    def peers(self) -> Sequence[Original]:
        """The same model in the same framework, rounded in other ways that are just as right."""


def peers_of(original: object) -> Sequence[Original]:
    return original.peers if isinstance(original, Rounding) else ()


def own_noise(reference_outputs: ReferenceOutputs, answers: Iterable[Sequence[Arrays]]) -> dict[str, float]:
    """By output, from each peer's answers."""
    noise: dict[str, float] = {}
    for got in answers:
        for output in reference_outputs.compare(got, GPU_TOLERANCE, "", on_gpu=False).outputs:
            noise[output.name] = max(noise.get(output.name, 0.0), MARGIN * (output.error or 0.0))
    return noise
