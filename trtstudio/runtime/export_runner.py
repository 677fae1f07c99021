"""An export folder as one model, however many segments it has."""

from __future__ import annotations

import collections
import importlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from . import batches, flavours
from .building import HALVED_BYTES
from .cuda import open_gpu
from .detections import DetectorOutputs, final_boxes
from .errors import UserError
from .gpu_arrays import is_on_gpu
from .manifest import needs_verifying, passed_made_up, read_export_spec
from .reference import require_same_answers, standard_of
from .runners.base import Runner, RunnerSettings
from .runners.chain import ChainRunner
from .runners.size_check import SizeCheck, needs_size_check
from .runners.tensorrt import EngineRunner
from .spec import EVERY_CELL, Array, Arrays, Detector, ExportSpec
from .tasks.segment import Segmentation


class ExportRunner(Runner):
    """All of Model that works on arrays."""

    def __init__(
        self,
        folder: str | Path,
        *,
        cpu: bool = False,
        gpu: int = 0,
        cuda: str = "auto",
        memory_limit: int | None = None,
        dla: bool = False,
        export_spec: ExportSpec | None = None,
    ) -> None:
        self.folder, is_export = Path(folder), export_spec is None
        self.export_spec = export_spec = export_spec or read_export_spec(self.folder)
        self.gpu = None if cpu else open_gpu(gpu, cuda)
        self._output_names = [spec.name for spec in export_spec.outputs]
        self._exact = [(spec.name, spec.opt_shape, spec.numpy_dtype) for spec in export_spec.inputs]
        # A Jetson has only classic TensorRT, for a Python that is too old for TRT Studio itself.
        builds_here = (
            is_export and not cpu and (dla or (export_spec.flavour, flavours.installed()) == ("rtx", ["classic"]))
        )
        settings = RunnerSettings(self.gpu, export_spec.flavour, memory_limit, builds_here, dla)
        self.chain = chain = ChainRunner(self.folder, export_spec, settings)
        self.title = chain.title
        first, *others = chain.runners
        alone = not (others or export_spec.states or export_spec.seeded)  # it needs nothing but the user's inputs
        self.engine = first if isinstance(first, EngineRunner) and alone else None
        self._resident: Any = None  # of gpu/resident.py, which only cuda-bindings can import
        segments = zip(export_spec.segments, chain.runners, strict=True)
        fetch = next((runner.fetch for segment, runner in segments if EVERY_CELL in segment.outputs), None)
        self._detector_outputs = DetectorOutputs(self.gpu is not None, fetch)
        try:
            if is_export and self.gpu and (builds_here or needs_verifying(self.folder, self.gpu.name)):
                require_same_answers(self.folder, export_spec, self)
            if is_export:
                self.check_new_sizes(self.folder)
        except BaseException:
            self.close()
            raise

    @property
    def gpu_bytes(self) -> int:
        return self.chain.gpu_bytes

    @property
    def cpu_stood_in(self) -> bool:
        return any(runner.cpu_stood_in for runner in self.chain.runners)

    def check_new_sizes(self, export: Path) -> None:
        """From now on. Whatever judges or times an engine must see it bare."""
        for segment, runner in zip(self.export_spec.segments, self.chain.runners, strict=True):
            if isinstance(runner, EngineRunner) and needs_size_check(runner.trt.flavour, segment):
                (tolerance, _), trusts_made_up = standard_of(export), passed_made_up(export, runner.gpu.name)
                runner.size_check = SizeCheck(self.folder, self.export_spec, segment, tolerance, trusts_made_up)

    def run(self, inputs: Arrays) -> Arrays:
        """The outputs by name, in the source's order. More rows than one batch holds are run in turn and joined.

        Given arrays on the GPU, an export of one engine that is no detector leaves its outputs there too.
        """
        detector = self.export_spec.task.detector
        if self._is_usual(inputs):
            return self._run_batch(inputs, detector)
        if not detector and _any_on_gpu(inputs) and (resident := self._resident_runner()):
            return dict(resident.run(inputs))
        return batches.join(list(self._one_call(inputs, detector, borrow=False)))

    def stream(self, samples: Iterable[Arrays]) -> Iterator[Arrays]:
        """`run` for each of `samples`, overlapping the copies of one with the work on another."""
        for on_gpu, alike in itertools.groupby(samples, _any_on_gpu):
            if on_gpu:  # there is no copy to overlap
                yield from map(self.run, alike)
                continue
            parts = []
            for outputs, is_last in self._stream_batches(alike, self.export_spec.task.detector, borrow=False):
                parts.append(outputs)
                if is_last:
                    yield batches.join(parts)
                    parts = []

    def segment(self, inputs: Arrays) -> Array:
        """Each pixel's class, at the size of the model's own output. Only the classes leave the GPU."""
        if self.export_spec.task.kind != "segment":
            raise UserError("This export gives no masks. Use run, which gives the model's own outputs.")
        resident = self._resident_runner()
        if resident and (chosen := resident.top_classes(inputs)) is not None:
            return np.asarray(chosen)
        masks = Segmentation(self.export_spec.task).masks(self.run(self._on_host(inputs)))
        if len(masks) > 1:
            raise UserError(f"This model gives {len(masks)} masks, which may overlap. Use run for their scores.")
        return next(iter(masks.values()))

    def detect(self, inputs: Arrays, score_threshold: float | None = None) -> list[Array]:
        """For each image, its boxes, best first: left, top, right, bottom (fractions of the input), score, class."""
        detector = self._detector(score_threshold)
        if self._is_usual(inputs):
            return final_boxes(self._run_batch(inputs, detector, borrow=True), detector)
        runs = self._one_call(inputs, detector, borrow=True)
        return [boxes for outputs in runs for boxes in final_boxes(outputs, detector)]

    def detect_each(self, samples: Iterable[Arrays], score_threshold: float | None = None) -> Iterator[list[Array]]:
        """`detect` for each of `samples`, overlapped as in `stream`."""
        detector, boxes = self._detector(score_threshold), []
        for outputs, is_last in self._stream_batches(samples, detector, borrow=True):
            boxes += final_boxes(outputs, detector)
            if is_last:
                yield boxes
                boxes = []

    def run_batch(self, batch: Arrays, score_threshold: float | None) -> Arrays:
        """One batch that conforms. A detector's outputs hold every box over the threshold, or else the export's."""
        return self._run_batch(batch, self.export_spec.task.detector and self._detector(score_threshold))

    def reset(self, seed: int | None = None) -> None:
        self.chain.reset(seed)

    def close(self) -> None:
        if self._resident:
            self._resident.close()
        self.engine = self._resident = None
        self.chain.close()

    def _is_usual(self, inputs: Arrays) -> bool:
        for name, shape, dtype in self._exact:
            array = inputs.get(name)
            if not isinstance(array, np.ndarray) or array.shape != shape or array.dtype != dtype:
                return False
        return True

    def _gpu_arrays(self) -> Any:
        if self.gpu is None or self.gpu.library != "cuda-bindings":
            raise UserError("Arrays on the GPU need a model that runs there, through cuda-bindings. Give NumPy arrays.")
        return importlib.import_module(".gpu.resident", __package__)

    def _on_host(self, inputs: Arrays) -> Arrays:
        return dict(self._gpu_arrays().on_host(inputs)) if _any_on_gpu(inputs) else inputs

    def _fitted(self, inputs: Arrays) -> Arrays:
        return batches.narrowed(batches.conform(self._on_host(inputs), self.export_spec), self.export_spec)

    def _resident_runner(self) -> Any:
        engine = self.engine
        if not self._resident and engine and engine.gpu.library == "cuda-bindings" and not engine.slot.is_sized_by_data:
            self._resident = self._gpu_arrays().ResidentRunner(engine, self.export_spec)
        return self._resident

    def _one_call(self, inputs: Arrays, detector: Detector | None, borrow: bool) -> Iterator[Arrays]:
        """The outputs of each batch that the inputs are cut into."""
        if detector and _any_on_gpu(inputs) and (resident := self._resident_runner()):
            for values, rows in resident.downloaded(inputs):
                outputs = batches.trim(self._outputs(values, detector), rows)
                yield outputs if borrow else {name: array.copy() for name, array in outputs.items()}
            return
        fitted = self._fitted(inputs)
        if self.engine and batches.batch_size(fitted, self.export_spec) == batches.batch_range(self.export_spec).max:
            yield self._run_batch(fitted, detector, borrow)
        else:
            yield from (outputs for outputs, _ in self._stream_batches([fitted], detector, borrow))

    def _detector(self, score_threshold: float | None) -> Detector:
        detector = self.export_spec.task.detector
        if detector is None:
            raise UserError("This export does not decode boxes. Use run, which gives the model's own outputs.")
        return detector if score_threshold is None else replace(detector, score_threshold=score_threshold)

    def _run_batch(self, batch: Arrays, detector: Detector | None, borrow: bool = False) -> Arrays:
        if not self.engine:
            return self._outputs(self.chain.run(batch), detector)
        is_large = self.export_spec.batched and sum(batch[name].nbytes for name, *_ in self._exact) >= HALVED_BYTES
        run = self.engine.run_in_halves if is_large else self.engine.run
        return self._outputs(batch | run(batch, borrow), detector, is_large)

    def _stream_batches(
        self, samples: Iterable[Arrays], detector: Detector | None, borrow: bool
    ) -> Iterator[tuple[Arrays, bool]]:
        """The outputs of each batch that the samples are cut into, and whether it ends its sample."""
        pending: collections.deque[tuple[Arrays, int | None, bool]] = collections.deque()

        def feed() -> Iterator[Arrays]:
            for sample in samples:
                fitted = sample if self._is_usual(sample) else self._fitted(sample)
                pieces = list(batches.cut(fitted, self.export_spec, self.gpu is not None))
                for number, (batch, rows) in enumerate(pieces, 1):
                    pending.append((batch, rows, number == len(pieces)))
                    yield batch

        engine = self.engine
        runs = engine.stream(feed(), borrow) if engine else (self.chain.run(batch, pending[0][1]) for batch in feed())
        for values in runs:
            batch, rows, is_last = pending.popleft()
            yield batches.trim(self._outputs(batch | values, detector), rows), is_last

    def _outputs(self, values: Arrays, detector: Detector | None, halved: bool = False) -> Arrays:
        outputs = {name: values[name] for name in self._output_names}
        if detector:
            self._detector_outputs.complete(outputs, values, detector, halved)
        return outputs


def _any_on_gpu(inputs: Arrays) -> bool:
    return any(map(is_on_gpu, inputs.values()))
