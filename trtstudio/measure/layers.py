"""Where an engine's time goes, traced back to the source's nodes."""

from __future__ import annotations

import json
import re
import statistics
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import onnx

from trtstudio.core.results import LayerTime
from trtstudio.ir.provenance import all_nodes, sources_of
from trtstudio.runtime.model import Model
from trtstudio.runtime.runners.tensorrt import EngineRunner
from trtstudio.runtime.spec import Arrays

WARM_UP_RUNS = 3  # the first profiled run is far slower than the rest
RUNS = 15


def profile_layers(model: Model, sample: Arrays) -> tuple[LayerTime, ...]:
    """The slowest first. The profiler stays attached, so this is the last thing to do with `model`."""
    values = model.chain.run(sample)
    layers = []
    for segment, runner in zip(model.export_spec.segments, model.chain.runners, strict=True):
        if isinstance(runner, EngineRunner):
            graph = onnx.load(model.folder / segment.graph, load_external_data=False).graph
            sources = {node.name: sources_of(node) for node in all_nodes(graph)}
            metadata = _metadata(runner)
            for name, milliseconds in _profile(runner, values).items():
                layers.append(LayerTime(name, fused_sources(metadata.get(name, ""), sources), milliseconds))
    return tuple(sorted((layer for layer in layers if layer.milliseconds), key=lambda layer: -layer.milliseconds))


def fused_sources(metadata: str, sources: Mapping[str, tuple[str, ...]]) -> tuple[str, ...]:
    names = re.findall(r"\[ONNX Layer: (.*?)\](?:_\w*)?(?=[\x1e\x1f]|\[ONNX|$)", metadata)
    return tuple(dict.fromkeys(source for name in names for source in sources.get(name, ())))


def _metadata(runner: EngineRunner) -> dict[str, str]:
    inspector = runner.engine.create_engine_inspector()
    inspector.execution_context = runner.slot.context
    information = inspector.get_engine_information(runner.trt.api.LayerInformationFormat.JSON)
    layers = json.loads(information, strict=False)["Layers"]
    return {layer["Name"]: layer.get("Metadata", "") for layer in layers if isinstance(layer, dict)}


def _profile(runner: EngineRunner, inputs: Arrays) -> dict[str, float]:
    runs: list[dict[str, float]] = []
    api: Any = runner.trt.api

    class Profiler(api.IProfiler):
        def report_layer_time(self, name: str, milliseconds: float) -> None:
            runs[-1][name] += milliseconds  # a layer in a loop reports once for each turn

    slot = runner.profiling_slot(inputs)
    slot.start(inputs)
    slot.finish()
    slot.context.profiler, slot.context.enqueue_emits_profile = Profiler(), True
    for _ in range(WARM_UP_RUNS + RUNS):
        runs.append(defaultdict(float))
        slot.execute()
        slot.stream.wait()
    return {name: statistics.median(run[name] for run in runs[WARM_UP_RUNS:]) for name in runs[-1]}
