"""Runs and times the model as it was before conversion, always in a process of its own."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import psutil

from trtstudio.core.results import Timing
from trtstudio.ir.lowered import Original, OriginalRunner
from trtstudio.measure.bare_graph import hidden_inputs_of
from trtstudio.measure.timing import time_runner
from trtstudio.readers.frameworks import framework_sidecar
from trtstudio.runtime.runners.base import Runner
from trtstudio.runtime.runners.onnxruntime import OnnxRunner
from trtstudio.runtime.spec import Arrays, ImagePreprocessing

_opened: dict[int, OriginalRunner] = {}  # in the framework's process, by the id of the FrameworkRunner


class FrameworkRunner(OriginalRunner):
    """Passes each call to the framework's process. Raises UserError where that is missing or cannot run the model."""

    def __init__(self, original: Original) -> None:
        self._sidecar = framework_sidecar(original.framework)
        self.title = self._sidecar.call(_open, id(self), original)

    def run(self, inputs: Arrays) -> Arrays:
        return dict(self._sidecar.call(_call, id(self), "run", inputs))

    def trace(self, inputs: Arrays, nodes: Sequence[str]) -> Arrays:
        return dict(self._sidecar.call(_call, id(self), "trace", inputs, nodes))

    def reset(self, seed: int | None = None) -> None:
        self._sidecar.call(_call, id(self), "reset", seed)

    def close(self) -> None:
        self._sidecar.call(_close, id(self))


def _open(key: int, original: Original) -> str:
    _opened[key] = original.open()
    return _opened[key].title


def _call(key: int, method: str, *args: object) -> Any:
    return getattr(_opened[key], method)(*args)


def _close(key: int) -> None:
    _opened.pop(key, None)  # a process that crashed has started afresh, without it


def _resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def time_on_cpu(original: Original, sample: Arrays, batch: int) -> Timing:
    before = _resident_bytes()
    return _with_memory(original.open(), sample, batch, before)


def time_pytorch(
    original: Original, sample: Arrays, image: ImagePreprocessing | None, batch: int, gpu: int
) -> list[Timing]:
    """Empty where PyTorch sees no GPU."""
    from trtstudio.measure.pytorch_peer import time_on_gpu

    return time_on_gpu(cast(Any, original.open()), sample, image, batch, gpu)


def time_tensorflow(original: Original, sample: Arrays, batch: int, gpu: int) -> Timing:
    """TensorFlow's card is chosen before the model is opened."""
    import tensorflow as tf

    cards = tf.config.list_physical_devices("GPU")[gpu : gpu + 1]
    tf.config.set_visible_devices(cards, "GPU")
    before = _resident_bytes()
    runner = original.open()
    timing = _with_memory(runner, sample, batch, before)
    # A graph whose operators are all pinned to the CPU leaves the card untouched.
    if cards and (peak := tf.config.experimental.get_memory_info("GPU:0")["peak"]):
        card = tf.config.experimental.get_device_details(cards[0])["device_name"]
        return replace(timing, device=card, memory_bytes=peak)
    return timing


def time_baseline(baseline: Path, sample: Arrays, batch: int) -> Timing:
    importlib.import_module("onnxruntime")  # the library's own memory is not the model's
    before = _resident_bytes()
    runner = OnnxRunner(baseline, eager=True)
    return _with_memory(runner, sample | hidden_inputs_of(runner.inputs).next_inputs(), batch, before)


def _with_memory(runner: Runner, sample: Arrays, batch: int, resident_before: int) -> Timing:
    timing = time_runner(runner, sample, batch)
    return replace(timing, memory_bytes=max(_resident_bytes() - resident_before, 0))
