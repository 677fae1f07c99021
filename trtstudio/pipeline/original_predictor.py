"""The model before conversion, behind a Predictor, so that it takes any data as the export does."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from trtstudio.core.errors import UserError
from trtstudio.pipeline.full_depth import with_float_pixels
from trtstudio.pipeline.source import OriginalModel, SourceRunner
from trtstudio.runtime import batches
from trtstudio.runtime.data_options import DataOptions
from trtstudio.runtime.export_runner import ExportRunner
from trtstudio.runtime.predictor import Predictor
from trtstudio.runtime.spec import Arrays, ExportSpec


class FrameworkFailed(Exception):
    """No UserError, which would count against the file that happened to be running."""


class _OriginalAsExport(ExportRunner):
    _turn = threading.Lock()  # that for deep pictures shares the runner, and so the pipe to TensorFlow
    cpu_stood_in = False

    def __init__(self, folder: Path, export_spec: ExportSpec, source: OriginalModel, runner: SourceRunner) -> None:
        self.folder, self.export_spec, self.title = folder, export_spec, runner.title
        self._source, self._runner = source, runner
        self._own_sizes = replace(export_spec, inputs=source.inputs)  # the engine may take a larger batch

    def run(self, inputs: Arrays) -> Arrays:
        with self._turn, _blaming_framework(self._source):
            pieces = batches.cut(inputs, self._own_sizes, on_gpu=False)
            return batches.join([batches.trim(self._runner.run(batch), rows) for batch, rows in pieces])

    def run_batch(self, batch: Arrays, score_threshold: float | None) -> Arrays:
        return self.run(batch)

    def reset(self, seed: int | None = None) -> None:
        self._runner.reset(seed)


class _OriginalPredictor(Predictor):
    def start_file(self) -> None:
        self.model.reset()


@contextlib.contextmanager
def _blaming_framework(source: OriginalModel) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        if source.original is None:
            raise
        raise FrameworkFailed(str(error)) from error


@contextlib.contextmanager
def original_predictor(
    source: OriginalModel, folder: Path, export_spec: ExportSpec, options: DataOptions
) -> Iterator[Predictor]:
    """It decodes and resizes on the CPU, which is the reference for what the GPU does."""
    task = export_spec.task
    if task.detector and options.score_threshold is not None:
        task = replace(task, detector=replace(task.detector, score_threshold=options.score_threshold))
    export_spec = replace(export_spec, task=task)
    with _blaming_framework(source):
        runner = SourceRunner(source, export_spec)
    with runner:
        predictor = _OriginalPredictor(
            _OriginalAsExport(folder, export_spec, source, runner),
            replace(options, decoder="cpu"),
            lambda: _OriginalAsExport(folder, with_float_pixels(export_spec), source, runner),
        )
        with contextlib.closing(predictor):
            yield predictor
