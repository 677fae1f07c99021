"""What an inspection and its results say about each source node."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from trtstudio.core.findings import Change, Inspection, Problem, Support
from trtstudio.core.results import LayerTime, Results
from trtstudio.runtime.spec import RUNNERS, RunsOn

SUPPORT_TITLES: dict[Support, str] = {
    "supported": "Supported",
    "repaired": "Repaired",
    "unsupported": "Unsupported",
    "unneeded": "Not needed",
}
RUNNER_TITLES = {name: it.library if it.device == "GPU" else f"CPU ({it.library})" for name, it in RUNNERS.items()}


class SegmentName(NamedTuple):
    number: int  # from 1, in the order of the chain
    runs_on: RunsOn
    title: str


class Facts:
    def __init__(self, inspection: Inspection, results: Results | None = None) -> None:
        self.inspection = inspection
        self.results = results
        self.outputs = frozenset(inspection.output_nodes)
        self.problems: dict[str, list[Problem]] = {}
        for problem in inspection.problems:
            self.problems.setdefault(problem.node, []).append(problem)
        self.support: dict[str, Support] = inspection.support | dict.fromkeys(self.problems, "unsupported")
        self.changes: dict[str, list[Change]] = {}
        for change in dict.fromkeys((*inspection.changes, *(results.changes if results else ()))):
            for name in change.nodes:
                self.changes.setdefault(name, []).append(change)
        self.segments: dict[str, SegmentName] = {}
        for number, segment in enumerate(inspection.segments, 1):
            runner = RUNNER_TITLES[segment.runs_on]
            title = f"Segment {number}: {runner}" if len(inspection.segments) > 1 else runner
            self.segments |= dict.fromkeys(segment.nodes, SegmentName(number, segment.runs_on, title))
        self.errors = results.node_errors if results else {}
        self.diverges_at = results.diverges_at if results else None
        self._kept_in_fp32 = frozenset(results.engine.fp32_nodes if results else ())
        self._kept_in_fp16 = frozenset(results.engine.fp16_nodes if results else ())
        self._kept_in_bf16 = frozenset(results.engine.bf16_nodes if results else ())
        self.layers: dict[str, list[LayerTime]] = {}
        self.shared_time: dict[str, float] = defaultdict(float)  # a fused layer's time, split evenly among its nodes
        for layer in results.layer_times if results else ():
            for name in layer.nodes:
                self.layers.setdefault(name, []).append(layer)
                self.shared_time[name] += layer.milliseconds / len(layer.nodes)
        self.total_time = sum(layer.milliseconds for layer in results.layer_times) if results else 0.0

    def precision(self, name: str) -> str | None:
        """The number format that a node runs in, or "CPU"."""
        if not self.results or self.support.get(name) == "unneeded":
            return None
        if name in self.segments and RUNNERS[self.segments[name].runs_on].device == "CPU":
            return "CPU"
        if name in self._kept_in_bf16:
            return "BF16"
        precision = "fp16" if name in self._kept_in_fp16 else self.results.engine.precision
        return "FP32" if name in self._kept_in_fp32 else "FP16" if precision.startswith("mixed") else precision.upper()

    def time(self, *names: str) -> float | None:
        """The milliseconds of every TensorRT layer that does some of these nodes' work."""
        layers = {id(layer): layer for name in names for layer in self.layers.get(name, ())}
        return sum(layer.milliseconds for layer in layers.values()) if layers else None

    def fused_with(self, name: str) -> list[str]:
        return list(
            dict.fromkeys(other for layer in self.layers.get(name, ()) for other in layer.nodes if other != name)
        )


def time_text(milliseconds: float) -> str:
    return f"{milliseconds * 1000:.3g} µs" if milliseconds < 0.9995 else f"{milliseconds:,.2f} ms"


def error_text(error: float) -> str:
    return f"{error:.2g}" if error >= 0.01 or not error else f"{error:.1e}".replace("e-0", "e-")
