"""Batches of images that are decoded, resized and run on the GPU."""

from __future__ import annotations

import contextlib
import queue
from collections.abc import Callable, Iterator

import numpy as np

from ..data_options import DataOptions
from ..errors import OutOfGpuMemory
from ..export_runner import ExportRunner
from ..runners.tensorrt import SLOTS
from ..spec import Array, Arrays, ExportSpec
from .fitting import MIN_SIDE, ImageFitter
from .kernels import KernelModule
from .nvjpeg import NvJpeg
from .slots import DeviceSlot

DECODE_BYTES = 1 << 28  # for one thread's images at their full size


class GpuBatches:
    def __init__(
        self,
        model: ExportRunner,
        export_spec: ExportSpec,
        options: DataOptions,
        batch_size: int,
        threads: int,
        with_fixed: Callable[[Arrays], Arrays],
        run_arrays: Callable[[Arrays], Arrays],
    ) -> None:
        gpu, image, spec = model.gpu, export_spec.image, export_spec.inputs[0]
        assert gpu and image
        self.export_spec, self.run_arrays = export_spec, run_arrays
        self.shape = (batch_size, *spec.opt_shape[1:]) if export_spec.batched else spec.opt_shape
        self.slots: queue.SimpleQueue[DeviceSlot] = queue.SimpleQueue()
        self._fitters: queue.LifoQueue[ImageFitter] = queue.LifoQueue()
        with contextlib.ExitStack() as owned:
            kernels = owned.enter_context(contextlib.closing(KernelModule(gpu.capability)))
            nvjpeg = None
            if options.decoder != "cpu":
                with contextlib.suppress(RuntimeError):  # it is not installed, or does not know the card
                    nvjpeg = owned.enter_context(contextlib.closing(NvJpeg(gpu)))
            self.has_slots = self.gives_classes = False
            if model.engine and not any(own.name == spec.name for own in export_spec.outputs):
                blank = with_fixed({spec.name: np.zeros(self.shape, spec.numpy_dtype)})
                with contextlib.suppress(OutOfGpuMemory):  # fewer slots give the same answers, only later
                    for _ in range(SLOTS):
                        self.slots.put(
                            slot := DeviceSlot(model.engine.private_slot(blank), kernels, export_spec, blank)
                        )
                        self.has_slots, self.gives_classes = True, slot.masks is not None
            budget = min(DECODE_BYTES, gpu.free_bytes() // (4 * threads))
            made = owned.enter_context(contextlib.ExitStack())
            self._new_fitter = lambda: made.enter_context(
                contextlib.closing(ImageFitter(gpu, kernels, nvjpeg, image, spec, batch_size, budget))
            )
            self._fitters.put(self._new_fitter())
            owned.callback(gpu.activate)
            self.close = owned.pop_all().close

    @contextlib.contextmanager
    def batch(self) -> Iterator[GpuBatch]:
        fitter = self._idle_fitter()
        try:
            fitter.clear()
            yield GpuBatch(self, fitter)
        finally:
            self._fitters.put(fitter)

    def _idle_fitter(self) -> ImageFitter:
        with contextlib.suppress(queue.Empty):
            return self._fitters.get_nowait()
        with contextlib.suppress(OutOfGpuMemory):
            return self._new_fitter()
        return self._fitters.get()


class GpuBatch:
    def __init__(self, source: GpuBatches, fitter: ImageFitter) -> None:
        self._source, self._fitter = source, fitter
        self.add, self.finish = fitter.add, fitter.finish

    def run(self) -> Arrays:
        source, fitter = self._source, self._fitter
        if source.has_slots:
            with self._slot() as slot:
                return slot.run(*self._contents())
        # The model has several segments, or state, so its input passes through the host.
        spec = source.export_spec.inputs[0]
        pixels = np.empty(source.shape, spec.numpy_dtype)[: self._contents()[2]]
        fitter.stream.download(pixels, fitter.address)
        fitter.stream.wait()
        return source.run_arrays({spec.name: pixels})

    def top_classes(self) -> Array | None:
        if not self._source.gives_classes:
            return None
        with self._slot() as slot:
            return slot.top_classes(*self._contents())

    def _contents(self) -> tuple[int, int, int | None]:
        fitter = self._fitter
        return fitter.address, fitter.rows * fitter.row_bytes, fitter.rows if self._source.export_spec.batched else None

    @contextlib.contextmanager
    def _slot(self) -> Iterator[DeviceSlot]:
        slot = self._source.slots.get()
        try:
            yield slot
        finally:
            self._source.slots.put(slot)


def suits_gpu(export_spec: ExportSpec) -> bool:
    image, spec = export_spec.image, export_spec.inputs[0]
    assert image
    is_one_image = np.prod(spec.opt_shape[export_spec.batched :]) == image.height * image.width * image.channels
    is_plain = image.channels in (1, 3) and spec.dtype in ("uint8", "float32") and not image.per_picture
    return bool(is_one_image) and is_plain and min(image.height, image.width) >= MIN_SIDE
