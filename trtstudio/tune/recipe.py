"""How a candidate's graphs are made from the FP32 ones."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from trtstudio.measure.rounding import Rewrite, copy_graphs
from trtstudio.rewrite.layouts import LAYOUTS
from trtstudio.rewrite.speed import DEFAULT_REWRITES, SPEED_REWRITES
from trtstudio.runtime.spec import ExportSpec

log = logging.getLogger(__name__)
REWRITES = SPEED_REWRITES | LAYOUTS


class _RewriteFailed(Exception):
    """Its argument is the rewrite's name."""


@dataclass(frozen=True)
class GraphRecipe:
    """A search sends it to another process, so `precision` must pickle."""

    precision: Rewrite | None = None
    rewrites: tuple[str, ...] = DEFAULT_REWRITES  # keys of REWRITES
    rewrites_first: bool = False  # for a precision whose casts would hide what they look for

    def write(self, source: Path, target: Path, export_spec: ExportSpec) -> tuple[str, ...]:
        """Gives the rewrites that changed a graph. One that fails is left out, since no model needs it."""
        changed: set[str] = set()

        def rewritten(model: onnx.ModelProto) -> onnx.ModelProto:
            for name, rewrite in REWRITES.items():
                try:
                    if name in self.rewrites and rewrite.apply(model):
                        changed.add(name)
                except Exception as error:
                    raise _RewriteFailed(name) from error
            return model

        def written(model: onnx.ModelProto) -> onnx.ModelProto:
            for step in (rewritten, self.precision) if self.rewrites_first else (self.precision, rewritten):
                model = step(model) if step else model
            return model

        try:
            copy_graphs(source, target, export_spec, written)
        except _RewriteFailed as failure:  # it may have left the graph half changed
            log.info("The rewrite '%s' is left out.", failure, exc_info=True)
            others = tuple(name for name in self.rewrites if name not in failure.args)
            return replace(self, rewrites=others).write(source, target, export_spec)
        return tuple(name for name in REWRITES if name in changed)
