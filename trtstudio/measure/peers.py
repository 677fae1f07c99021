"""Times what the user would run in place of the engine: on the same GPU wherever that can be had, and on the CPU."""

from __future__ import annotations

import logging
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from trtstudio.core.errors import UserError
from trtstudio.core.events import tell
from trtstudio.core.results import Timing
from trtstudio.ir.builder import tensor_spec
from trtstudio.ir.lowered import Original
from trtstudio.ir.saving import save_model
from trtstudio.measure import original as in_child
from trtstudio.measure.bare_graph import hidden_inputs_of
from trtstudio.measure.onnxruntime_peer import time_on_cuda
from trtstudio.readers.frameworks import FRAMEWORKS
from trtstudio.rewrite.fp16 import fp16_nodes, to_fp16
from trtstudio.rewrite.fp16_masks import soften_masks
from trtstudio.runtime.spec import Arrays, ImagePreprocessing
from trtstudio.sidecar import Sidecar
from trtstudio.store.environments import component_python

log = logging.getLogger(__name__)
ONNXRUNTIME_GPU = "onnxruntime-gpu"


@dataclass(frozen=True)
class PeerInputs:
    own: Arrays  # as the original takes them
    batch: int
    pixels: Arrays | None = None  # as the engine takes them, where it scales pictures itself
    image: ImagePreprocessing | None = None


def time_originals(original: Original | None, baseline: Path, inputs: PeerInputs, gpu: int, card: str) -> list[Timing]:
    """Each way in which it runs, with the CPU first."""
    timings = _in_framework(original, inputs, gpu) if original else []
    if all(timing.on_gpu for timing in timings):
        try:
            with Sidecar("ONNX Runtime") as sidecar:
                timings.insert(0, sidecar.call(in_child.time_baseline, baseline, inputs.own, inputs.batch))
        except UserError as error:
            log.info("%s", error)
    if python := component_python(ONNXRUNTIME_GPU):
        timings += _in_onnxruntime(python, baseline, inputs, gpu, card)
    if not timings:
        tell("Nothing here can run the original model, so there is no speed-up to show.")
    quantiser = "Round" if original and original.framework == "litert" else "QuantizeLinear"
    if any(node.op_type.endswith(quantiser) for node in onnx.load(baseline).graph.node):
        return [replace(timing, precision="int8") if timing.precision == "fp32" else timing for timing in timings]
    return timings


def _in_framework(original: Original, inputs: PeerInputs, gpu: int) -> list[Timing]:
    framework, timings = FRAMEWORKS[original.framework], []
    try:
        if original.framework == "tensorflow":  # it takes a GPU that it sees, so each device needs a process
            with framework.child(gpu=True) as sidecar:
                timings.append(sidecar.call(in_child.time_tensorflow, original, inputs.own, inputs.batch, gpu))
            if timings[0].on_gpu:
                with framework.child() as sidecar:
                    timings.insert(0, sidecar.call(in_child.time_on_cpu, original, inputs.own, inputs.batch))
            return timings
        with framework.child(gpu=True) as sidecar:
            timings.append(sidecar.call(in_child.time_on_cpu, original, inputs.own, inputs.batch))
            if original.framework == "pytorch":
                sample = inputs.own | (inputs.pixels or {})
                timings += sidecar.call(in_child.time_pytorch, original, sample, inputs.image, inputs.batch, gpu)
    except UserError as error:
        tell(f"{framework.title} could not time the original{' on every device' * bool(timings)}. {error}")
    return timings


def _in_onnxruntime(python: str, baseline: Path, inputs: PeerInputs, gpu: int, card: str) -> list[Timing]:
    """The baseline graph, and the same in FP16 where that is faster."""
    model = onnx.load(baseline)
    feed = inputs.own | hidden_inputs_of(map(tensor_spec, model.graph.input)).next_inputs()
    with Sidecar("ONNX Runtime", python=python) as sidecar, tempfile.TemporaryDirectory() as work:
        try:
            plain = sidecar.call(time_on_cuda, baseline, feed, inputs.batch, "fp32", gpu, card)
        except UserError as error:
            tell(f"ONNX Runtime could not time the original on the GPU. {error}", logging.WARNING)
            return []
        soften_masks(model)
        if not fp16_nodes(model):
            return [plain]
        save_model(to_fp16(model), file := Path(work, "half.onnx"))
        try:
            half = sidecar.call(time_on_cuda, file, feed, inputs.batch, "fp16", gpu, card)
        except UserError as error:
            log.info("ONNX Runtime does not run the model in FP16. %s", error)
            return [plain]
    return [plain, half] if half.median_ms < plain.median_ms else [plain]
