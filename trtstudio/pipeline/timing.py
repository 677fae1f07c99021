"""The time stage for the engine that was kept: its segments, its batch sizes, its layers and its original."""

from __future__ import annotations

from dataclasses import replace

from trtstudio.core.events import StageStarted, emit
from trtstudio.core.results import Results
from trtstudio.measure.layers import profile_layers
from trtstudio.measure.peers import ONNXRUNTIME_GPU, PeerInputs, time_originals
from trtstudio.measure.timing import sweep_batches, time_segments
from trtstudio.pipeline.source import OriginalModel
from trtstudio.runtime.batches import batch_size, narrowed
from trtstudio.runtime.model import Model
from trtstudio.runtime.spec import Arrays, ExportSpec
from trtstudio.store.environments import component_python


def with_engine_timings(results: Results, model: Model, sample: Arrays) -> Results:
    """It closes `model`, so that the original has the GPU to itself."""
    emit(StageStarted("time", "layer by layer"))
    precision = results.engine.precision
    with model:
        segments, sweep = time_segments(model, sample, precision), sweep_batches(model, sample, precision)
        return replace(results, segment_times=segments, sweep=sweep, layer_times=profile_layers(model, sample))


def with_original_timings(
    results: Results, export_spec: ExportSpec, source: OriginalModel, sample: Arrays, gpu: int
) -> Results:
    """The speed-up is over the fastest way on the GPU, and over the CPU only where there is none."""
    emit(StageStarted("time", "the original"))
    assert results.engine.timing
    inputs = PeerInputs(source.own_inputs(sample, export_spec), batch_size(sample, export_spec))
    if (image := export_spec.image) and image.in_engine:
        inputs = replace(inputs, pixels={image.input: narrowed(sample, export_spec)[image.input]}, image=image)
    card = results.engine.timing.device.removesuffix(" and the CPU")
    timings = time_originals(source.original, source.baseline, inputs, gpu, card)
    best = min(timings, key=lambda timing: (not timing.on_gpu, timing.median_ms), default=None)
    return replace(
        results,
        original=best,
        other_originals=tuple(timing for timing in timings if timing is not best),
        lacks_gpu_peer=best is not None and not best.on_gpu and not component_python(ONNXRUNTIME_GPU),
    )
