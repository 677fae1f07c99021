"""An export folder as one model, however many segments it has."""

from __future__ import annotations

import collections
import contextlib
import itertools
import json
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from . import batches
from .cpu import CpuRunner, OnnxRunner, TensorFlowRunner
from .cuda import open_gpu
from .detections import detect, is_saturated
from .engine import EngineRunner
from .errors import EngineDoesNotLoad, UserError
from .files import Sample, list_inputs, load_sample
from .plain import from_plain
from .spec import Arrays, Detection, Interface, Segment

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Prediction:
    file: Path
    outputs: Arrays
    detections: tuple[Detection, ...] | None = None


@contextlib.contextmanager
def reading_manifest(folder: Path) -> Iterator[dict[str, Any]]:
    """The manifest's JSON. Whatever does not fit while it is in use is reported as damage."""
    file = folder / "manifest.json"
    if not file.is_file():
        raise UserError(f"{folder} is not an export: it has no manifest.json. Give the folder that a conversion wrote.")
    try:
        manifest = json.loads(file.read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise UserError(f"{folder} was written by a newer TRT Studio. Update TRT Studio to open it.")
        yield manifest
    except (ValueError, TypeError, KeyError, FileNotFoundError) as error:
        raise UserError(f"The export in {folder} is damaged ({error}). Copy or convert it again.") from error


def read_interface(folder: Path) -> Interface:
    with reading_manifest(folder) as manifest:
        return from_plain(Interface, manifest["interface"])


def segment_file(folder: Path, name: str) -> Path:
    if not (folder / name).is_file():
        raise UserError(f"The export in {folder} has lost its {name}. Copy the whole folder, or convert again.")
    return folder / name


class Model:
    """Runs an export on the GPU or, with `cpu`, runs its ONNX graphs. Close it, or use `with`, to free the GPU."""

    def __init__(
        self,
        folder: str | Path,
        *,
        cpu: bool = False,
        gpu: int = 0,
        cuda: str = "auto",
        memory_limit: int | None = None,
        interface: Interface | None = None,
    ) -> None:
        self.folder = Path(folder)
        self.interface = interface = interface or read_interface(self.folder)
        self.gpu = None if cpu else open_gpu(gpu, cuda)
        self.runners: list[EngineRunner | CpuRunner] = []
        self._output_names = [spec.name for spec in interface.outputs]
        self._exact = [(spec.name, spec.usual_shape, spec.numpy_dtype) for spec in interface.inputs]
        try:
            for segment in interface.segments:
                self.runners.append(self._open(segment, memory_limit and memory_limit - self.gpu_bytes))
        except BaseException:
            self.close()
            raise

    @property
    def gpu_bytes(self) -> int:
        return sum(runner.memory_bytes for runner in self.runners if isinstance(runner, EngineRunner))

    def run(self, inputs: Arrays) -> Arrays:
        """The outputs by name, in the source's order. More rows than one batch holds are run in turn and joined."""
        if not self._is_usual(inputs):
            return next(self.stream([inputs]))
        return self._run_chain(inputs)

    def stream(self, samples: Iterable[Arrays]) -> Iterator[Arrays]:
        """`run` for each of `samples`, overlapping the copies of one with the work on another."""
        pending: collections.deque[tuple[Arrays, int | None, bool]] = collections.deque()

        def feed() -> Iterator[Arrays]:
            for sample in samples:
                fitted = sample if self._is_usual(sample) else batches.conform(sample, self.interface)
                pieces = list(batches.cut(fitted, self.interface))
                for number, (batch, rows) in enumerate(pieces, 1):
                    pending.append((batch, rows, number == len(pieces)))
                    yield batch

        parts = []
        for values in self.runners[0].stream(feed()) if len(self.runners) == 1 else map(self._run_chain, feed()):
            batch, rows, is_last = pending.popleft()
            parts.append(batches.trim(self._outputs(batch | values), rows))
            if is_last:
                yield batches.join(parts)
                parts = []

    def predict(self, paths: Iterable[str | Path]) -> Iterator[Prediction]:
        """Run pictures, .npy and .npz files, or folders of them. Pictures share batches."""
        files = list_inputs(map(Path, paths), self.interface)
        groups, again = itertools.tee(self._grouped(load_sample(file, self.interface) for file in files))
        answers = self.stream(batches.join([sample.inputs for sample in group]) for group in again)
        for outputs, group in zip(answers, groups, strict=True):
            for row, sample in enumerate(group):
                own = outputs if len(group) == 1 else {name: array[row : row + 1] for name, array in outputs.items()}
                yield Prediction(sample.file, own, find_detections(own, sample, self.interface))

    def trace(self, batch: Arrays) -> Arrays:
        """One batch's inputs and outputs, and every array that passes between segments."""
        values = dict(batch)
        for runner in self.runners:
            values.update(runner.run(values))
        return values

    def close(self) -> None:
        while self.runners:
            self.runners.pop().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _is_usual(self, inputs: Arrays) -> bool:
        for name, shape, dtype in self._exact:
            array: Any = inputs.get(name)
            if getattr(array, "shape", None) != shape or array.dtype != dtype:
                return False
        return True

    def _run_chain(self, inputs: Arrays) -> Arrays:
        return self._outputs(self.trace(inputs))

    def _outputs(self, values: Arrays) -> Arrays:
        return {name: values[name] for name in self._output_names}

    def _grouped(self, samples: Iterable[Sample]) -> Iterator[list[Sample]]:
        size = batches.batch_range(self.interface).usual
        for is_picture, run in itertools.groupby(samples, lambda sample: sample.placement is not None):
            while group := list(itertools.islice(run, size if is_picture else 1)):
                yield group

    def _open(self, segment: Segment, memory_limit: int | None) -> EngineRunner | CpuRunner:
        if segment.runs_on == "tensorflow":
            return TensorFlowRunner(segment_file(self.folder, segment.graph), segment)
        if self.gpu is None or segment.engine is None:
            return OnnxRunner(segment_file(self.folder, segment.graph))
        try:
            return EngineRunner(
                segment_file(self.folder, segment.engine), self.gpu, self.interface.flavour, memory_limit
            )
        except EngineDoesNotLoad as error:
            raise EngineDoesNotLoad(f"The engine was built for {self.interface.built_for}. {error}") from error


def find_detections(outputs: Arrays, sample: Sample, interface: Interface) -> tuple[Detection, ...] | None:
    """For a detector that was given a picture; None otherwise."""
    detector = interface.detector
    if detector is None or sample.placement is None:
        return None
    best = outputs["best"][0]
    if is_saturated(best, detector):
        warnings.warn(
            f"In {sample.file.name} more than {len(best)} boxes pass the score threshold, and only the best "
            f"{len(best)} were kept. Raise the threshold.",
            stacklevel=2,
        )
    return detect(best, outputs["candidates"][0], detector, interface.labels, sample.placement)
