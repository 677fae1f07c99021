"""How a candidate's graphs are made from the FP32 ones."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import onnx

from trtstudio.measure.rounding import Rewrite, copy_graphs
from trtstudio.rewrite.layouts import LAYOUTS
from trtstudio.rewrite.speed import DEFAULT_REWRITES, SPEED_REWRITES, for_speed
from trtstudio.runtime.spec import ExportSpec

REWRITES = SPEED_REWRITES | LAYOUTS


@dataclass(frozen=True)
class GraphRecipe:
    """A search sends it to another process, so `precision` must pickle."""

    precision: Rewrite | None = None
    rewrites: tuple[str, ...] = DEFAULT_REWRITES  # keys of REWRITES
    rewrites_first: bool = False  # for a precision whose casts would hide what they look for

    def write(self, source: Path, target: Path, export_spec: ExportSpec) -> tuple[str, ...]:
        """Gives the rewrites that changed a graph."""
        changed: set[str] = set()

        def rewritten(model: onnx.ModelProto) -> onnx.ModelProto:
            changed.update(for_speed(model, self.rewrites))
            changed.update(name for name, layout in LAYOUTS.items() if name in self.rewrites and layout.apply(model))
            return model

        def written(model: onnx.ModelProto) -> onnx.ModelProto:
            for step in (rewritten, self.precision) if self.rewrites_first else (self.precision, rewritten):
                model = step(model) if step else model
            return model

        copy_graphs(source, target, export_spec, written)
        return tuple(name for name in REWRITES if name in changed)
