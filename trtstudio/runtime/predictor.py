"""An open export, through which several threads run their samples."""

from __future__ import annotations

import contextlib
import functools
import importlib
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np

from . import batches
from .cores import usable_cores
from .data_options import DataOptions
from .detections import final_boxes
from .errors import MachineError, UserError
from .export_runner import ExportRunner
from .files import takes_no_images, too_deep
from .fixed_inputs import fixed_inputs
from .image_batches import BatchSource, HostBatches, ImageBatch
from .images import Placement, fit_geometry
from .placing import find_detections
from .prediction import Answered, Frame, Image, InputFile, Place, Prediction, Skipped, upright_size
from .spec import Array, Arrays, ImagePreprocessing
from .tasks.segment import Segmentation
from .tokens import EncodedText, TextEncoder

T = TypeVar("T")
CPU_IMAGES, CPU_THREADS = 8, 4  # ONNX Runtime has threads of its own, and gains nothing from a large batch
MAX_THREADS = 32


class Predictor:
    """`open_deep` gives the same model with float pixels, and is called at the first image of more than 8 bits."""

    runs_in_order = False  # no dataset may sort the samples that it gives to `arrays`

    def __init__(
        self,
        model: ExportRunner,
        options: DataOptions = DataOptions(),  # noqa: B008
        open_deep: Callable[[], ExportRunner] | None = None,
    ) -> None:
        self.model, self.options, self.gpu = model, options.or_else(model.export_spec.data), model.gpu
        spec = model.export_spec
        self._fixed = fixed_inputs(spec, options.values)
        detector, image = spec.task.detector, spec.image
        if detector and options.score_threshold is not None:
            detector = replace(detector, score_threshold=options.score_threshold)
        if image and options.white_level is not None:
            image = replace(image, white_level=options.white_level)
        inputs = tuple(own for own in spec.inputs if own.name not in self._fixed)
        # The export as the data meets it: with the run's settings, and without the inputs that are fixed.
        self.export_spec = replace(spec, inputs=inputs, image=image, task=replace(spec.task, detector=detector))
        self.takes_images = image is not None and [own.name for own in inputs] == [image.input]
        self.needs_levels = bool(image and image.per_picture)  # a tile then brings its whole picture's
        self._sizes = batches.batch_range(spec)
        most = min(self._sizes.max, CPU_IMAGES) if self.gpu is None and image else self._sizes.max
        self.batch_size = 1 if spec.states else most
        self.threads = 1 if spec.states else min(usable_cores() + 2, MAX_THREADS if self.gpu else CPU_THREADS)
        self.remarks: dict[str, None] = {}  # in order, and each once
        self._placement = functools.lru_cache(256)(functools.partial(_placement, image))
        self._open_deep = open_deep
        self._deep: Predictor | None = None
        self._batches: BatchSource | None = None
        self._kept: dict[str, Any] = {}
        self._running, self._opening = threading.Lock(), threading.Lock()

    @property
    def takes_device_images(self) -> bool:
        return self.options.decoder != "cpu" and not isinstance(self._source(), HostBatches)

    def activate(self) -> None:
        """Each thread calls it first."""
        if self.gpu:
            self.gpu.activate()

    def warm_up(self) -> None:
        """Compile and allocate now what the first image would otherwise wait for."""
        if self.takes_images:
            self._source()

    def remark(self, text: str) -> None:
        """Record a choice that was made for the user."""
        self.remarks[text] = None

    def keep(self, name: str, make: Callable[[], T]) -> T:
        """What a dataset shares among its files, such as decoders. It is made once, and closed with the predictor."""
        with self._opening:
            if name not in self._kept:
                self._kept[name] = make()
        return cast(T, self._kept[name])

    def start_file(self) -> None:
        """To a stateful model, each file is a sequence of its own."""
        for predictor in filter(None, (self, self._deep)):
            predictor.model.chain.hidden_inputs.forget_state()

    def require_images(self, file: InputFile) -> None:
        if not self.takes_images:
            raise takes_no_images(file.path.name, self.export_spec)

    def require_full_depth(self, file: InputFile, white: float) -> None:
        """Before float pixels are given."""
        if self._rounds_pixels and not self._open_deep:
            raise too_deep(file.path.name, white)

    def arrays(self, inputs: Arrays) -> Arrays:
        """The outputs for any number of rows."""
        outputs = self._run(batches.narrowed(batches.conform(inputs, self.export_spec), self.export_spec))
        if self.model.cpu_stood_in:
            self.remark("At some sizes the engine's answers differed from its graph's, so those ran on the CPU.")
        return outputs

    def _run(self, inputs: Arrays) -> Arrays:
        spec = self.export_spec
        if not spec.batched or spec.states:
            with self._running:
                return self.model.run(self._with_fixed(inputs))
        parts = []
        for batch, rows in batches.cut(inputs, spec, self.gpu is not None):
            with self._running:
                outputs = self.model.run_batch(self._with_fixed(batch), self.options.score_threshold)
            parts.append(batches.trim(outputs, rows))
        return batches.join(parts)

    def encode(self, texts: Sequence[Sequence[str]]) -> list[EncodedText | UserError]:
        return self.keep("tokenizer", lambda: TextEncoder(self.model.folder, self.export_spec)).encode(texts)

    def images(self, frames: Iterable[Frame | Skipped]) -> Iterator[list[Answered]]:
        """The answers in order, a batch at a time. Call `require_images` before making a frame.

        Each image is copied or used before the next is asked for.
        """
        frames = iter(frames)
        if not self.takes_images:
            yield [frame for frame in frames if isinstance(frame, Skipped)]
            return
        following = next(frames, None)
        while following is not None:
            predictor = self._for(following.image) if isinstance(following, Frame) else self
            answers: list[Answered] = []
            rows: list[Prediction] = []
            with predictor._batch() as batch:
                for frame in itertools.chain([following], frames):
                    if isinstance(frame, Frame) and self._for(frame.image) is not predictor:
                        following = frame
                        break
                    following = None
                    answers.append(frame if isinstance(frame, Skipped) else self._add(batch, rows, *frame))
                    if len(answers) == self.batch_size:
                        break
                failures = batch.finish() if rows else {}
                outputs = batch.run() if rows else {}
            failed = {id(rows[row]): error for row, error in (failures | self._fill(rows, outputs)).items()}
            yield [Skipped(it.source, failed[id(it)]) if id(it) in failed else it for it in answers]
            following = following or next(frames, None)

    def masks(self, tiles: Sequence[Array]) -> dict[str, Array]:
        """As `Segmentation.masks`, for at most `batch_size` images of one type. Only classes leave the GPU."""
        with self._for(tiles[0])._batch() as batch:
            for tile in tiles:
                batch.add(tile)
            batch.finish()
            classes = batch.top_classes()
            return Segmentation(self.export_spec.task).masks(batch.run()) if classes is None else {"": classes}

    def close(self) -> None:
        """The model stays open."""
        while self._kept:
            self._kept.popitem()[1].close()
        if self._deep:
            self._deep.close()
        if self._batches:
            self._batches.close()
        self._batches = self._deep = None

    @property
    def _rounds_pixels(self) -> bool:
        image = self.export_spec.image
        return image is not None and image.in_engine and self.export_spec.inputs[0].dtype == "uint8"

    def _for(self, image: Image) -> Predictor:
        if not (isinstance(image, np.ndarray) and image.dtype != np.uint8 and self._rounds_pixels):
            return self
        assert self._open_deep
        with self._opening:
            self._deep = self._deep or Predictor(self._open_deep(), self.options)
        return self._deep

    def _batch(self) -> contextlib.AbstractContextManager[ImageBatch]:
        return self._source().batch()

    def _source(self) -> BatchSource:
        if self._batches is None:
            with self._opening:
                self._batches = self._batches or self._gpu_batches() or HostBatches(self.export_spec, self.arrays)
        return self._batches

    def _gpu_batches(self) -> BatchSource | None:
        if not (self.gpu and self.gpu.library == "cuda-bindings"):
            return None
        self.activate()
        try:
            module = importlib.import_module(".gpu.batches", __package__)
            if not module.suits_gpu(self.export_spec):
                return None
            source: BatchSource = module.GpuBatches(
                self.model, self.export_spec, self.options, self.batch_size, self.threads, self._with_fixed, self.arrays
            )
        except (ImportError, RuntimeError, MachineError) as error:
            cause = str(error) if isinstance(error, MachineError) else "The GPU needs nvidia-cuda-nvrtc for that."
            self.remark(f"Pictures are resized on the CPU, which is slower. {cause}")
            return None
        return source

    def _with_fixed(self, inputs: Arrays) -> Arrays:
        rows = batches.rows_in(inputs) if self.export_spec.batched else 0
        return inputs | {name: array.repeat(rows, 0) if rows else array for name, array in self._fixed.items()}

    def _add(self, batch: ImageBatch, rows: list[Prediction], file: InputFile, image: Image, place: Place) -> Answered:
        try:
            batch.add(image)
        except MachineError:
            raise
        except UserError as error:
            return Skipped(file, error)
        size = upright_size(image)
        rows.append(Prediction(file, {}, None, place, size, self._placement(size)))
        return rows[-1]

    def _fill(self, rows: Sequence[Prediction], outputs: Arrays) -> dict[int, UserError]:
        task, failures = self.export_spec.task, {}
        for row, prediction in enumerate(rows):
            own = (
                {name: array[row : row + 1] for name, array in outputs.items()} if self.export_spec.batched else outputs
            )
            prediction.outputs = own
        if task.detector and rows:
            boxes: Sequence[Array | None] = [None] * len(rows)
            with contextlib.suppress(UserError):  # some image is too crowded, which is found out below
                boxes = final_boxes(outputs, task.detector)
            for row, (prediction, found) in enumerate(zip(rows, boxes, strict=True)):
                try:
                    where = prediction.placement, prediction.size
                    prediction.detections = find_detections(prediction.outputs, task, *where, found)
                except UserError as error:
                    failures[row] = error
        return failures


def _placement(image: ImagePreprocessing | None, size: tuple[int, int]) -> Placement:
    assert image
    return fit_geometry(size[1], size[0], image).placement
