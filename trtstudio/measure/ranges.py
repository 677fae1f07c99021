"""How large a graph's activations grow on given inputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import onnx

from trtstudio.core.options import RangeMethod
from trtstudio.ir.builder import GraphBuilder
from trtstudio.measure.bare_graph import BareGraphRunner
from trtstudio.runtime.runners.base import Runner
from trtstudio.runtime.spec import Array, Arrays

CALIBRATION_PERCENTILE = 99.99  # a few outliers would otherwise use up INT8's 127 steps
_STEPS, _BINS = 128, 8192
_COUNTED = 1 << 14  # values of one activation in one batch, drawn by lot; its largest is always exact


def _probe(
    model: onnx.ModelProto, tensors: Iterable[str], largest_only: bool, finite_only: bool = False
) -> tuple[Runner, dict[str, str]]:
    """A runner that also gives `tensors`, and each one's name among its outputs. The model is left as it was."""
    graph = model.graph
    nodes, outputs = len(graph.node), len(graph.output)
    builder = GraphBuilder(graph)
    names = {}
    for tensor in tensors:
        size = builder.op("Abs", tensor)
        if finite_only:
            size = builder.op("Where", builder.op("IsInf", size), builder.op("Relu", builder.op("Neg", size)), size)
        names[tensor] = builder.op("ReduceMax", size) if largest_only else size
        graph.output.add(name=names[tensor])
    try:
        return BareGraphRunner(model.SerializeToString()), names
    finally:
        del graph.node[nodes:], graph.output[outputs:]


def largest_values(model: onnx.ModelProto, tensors: Iterable[str], samples: Sequence[Arrays]) -> dict[str, float]:
    """Infinity does not count, since every precision holds it. It is rare, so only a second run looks past it."""

    def measured(wanted: Iterable[str], finite_only: bool) -> dict[str, float]:
        runner, names = _probe(model, wanted, largest_only=True, finite_only=finite_only)
        runs = runner.run_from_start(samples)
        return {tensor: max(float(run[name].max(initial=0)) for run in runs) for tensor, name in names.items()}

    largest = measured(tensors, finite_only=False)
    infinite = [tensor for tensor, size in largest.items() if size == np.inf]
    return largest | measured(infinite, finite_only=True) if infinite else largest


def histograms(model: onnx.ModelProto, tensors: Iterable[str], samples: Iterable[Arrays]) -> dict[str, SizeHistogram]:
    runner, names = _probe(model, tensors, largest_only=False)
    found = {tensor: SizeHistogram() for tensor in names}
    for outputs in runner.stream(samples):
        for tensor, name in names.items():
            found[tensor].add(outputs[name].ravel())
    return found


class SizeHistogram:
    """The sizes of one activation's values. Its bins merge as larger ones come, so that one pass is enough."""

    def __init__(self) -> None:
        self._counts, self._width, self._largest = np.zeros(_BINS), 0.0, 0.0
        self._random = np.random.default_rng(0)

    def add(self, sizes: Array) -> None:
        if not np.isfinite(largest := sizes.max(initial=0)):
            sizes = sizes[np.isfinite(sizes)]
            largest = sizes.max(initial=0)
        self._largest = max(self._largest, float(largest))
        self._width = self._width or self._largest / _BINS
        while self._largest > self._width * _BINS:
            self._counts = np.pad(self._counts.reshape(-1, 2).sum(1), (0, _BINS // 2))
            self._width *= 2
        if sizes.size > _COUNTED:
            sizes = sizes[self._random.integers(sizes.size, size=_COUNTED)]
        bins = (sizes.astype(float) / (self._width or 1)).astype(np.intp).clip(max=_BINS - 1)
        self._counts += np.bincount(bins, minlength=_BINS)

    def range(self, method: RangeMethod) -> float:
        """The size that INT8's last step stands for."""
        if method == "max" or not self._largest:
            return self._largest
        if method == "percentile":
            totals = self._counts.cumsum()
            bins = int(np.searchsorted(totals, totals[-1] * CALIBRATION_PERCENTILE / 100)) + 1
        else:
            # From the widest down, so that a tie clips least.
            bins = min(np.geomspace(_BINS, _STEPS, 97).astype(int).tolist(), key=self._information_lost)
        return min(bins * self._width, self._largest)

    def _information_lost(self, bins: int) -> float:
        """The Kullback-Leibler divergence between the values, clipped at `bins`, and what INT8's steps keep of them."""
        inside = self._counts[:bins].copy()
        inside[0] = inside[1]  # the zeros after a ReLU are exact at any range
        clipped = inside.copy()
        clipped[-1] += self._counts[bins:].sum()
        steps, used = np.arange(bins) * _STEPS // bins, clipped > 0
        kept = (np.bincount(steps, inside) / np.bincount(steps, used).clip(1))[steps][used]
        if not (kept.size and kept.all()):
            return np.inf
        shares = clipped[used] / clipped.sum()
        return float(shares @ np.log(shares * kept.sum() / kept))
