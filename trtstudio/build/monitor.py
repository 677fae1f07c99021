"""Turns TensorRT's nested build phases into one fraction."""

from __future__ import annotations

from typing import Any

from trtstudio.core.events import Progress, emit
from trtstudio.runtime.flavours import TensorRT


def progress_monitor(trt: TensorRT) -> Any:
    class Monitor(trt.api.IProgressMonitor):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.phases: dict[str, list[int]] = {}  # steps done and steps in all, outermost phase first

        def phase_start(self, name: str, parent: str | None, steps: int) -> None:
            self.phases[name] = [0, max(steps, 1)]
            self.report(name)

        def step_complete(self, name: str, step: int) -> bool:
            if name in self.phases:
                self.phases[name][0] = step + 1
                self.report(name)
            return True

        def phase_finish(self, name: str) -> None:
            self.phases.pop(name, None)
            if not self.phases:
                emit(Progress(None))

        def report(self, name: str) -> None:
            fraction, width = 0.0, 1.0
            for done, steps in self.phases.values():
                width /= steps
                fraction += done * width
            emit(Progress(min(fraction, 1.0), name))

    return Monitor()
