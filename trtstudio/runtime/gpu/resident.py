"""Runs an engine on arrays that are on the GPU already, or whose answers stay there."""

from __future__ import annotations

import collections
import functools
import math
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from cuda.bindings import driver

from .. import batches
from ..errors import UserError
from ..execution_slot import ExecutionSlot
from ..gpu_arrays import GpuArray, adopted, is_on_gpu, layout_at
from ..runners.size_check import SizeCheck
from ..runners.tensorrt import EngineRunner
from ..spec import Array, Arrays, ExportSpec
from ..with_cuda_bindings import checked
from .kernels import KernelModule
from .masks import TopClasses, only_mask

SPARE_BUFFERS = 8


class _DeviceMemory:
    """It outlives the model for as long as an array needs it."""

    def __init__(self, size: int) -> None:
        self.size, self.address = size, int(checked(driver.cuMemAlloc(max(size, 1))))
        weakref.finalize(self, _free, checked(driver.cuCtxGetCurrent()), self.address).atexit = False


def _free(context: Any, address: int) -> None:
    driver.cuCtxPushCurrent(context)  # any thread may drop the last array
    driver.cuMemFree(address)
    driver.cuCtxPopCurrent()


def taken(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """The inputs with those on the GPU as GpuArray, once all that was computing them is done."""
    arrays = {name: adopted(name, array) if is_on_gpu(array) else array for name, array in inputs.items()}
    checked(driver.cuCtxSynchronize())
    return arrays


def on_host(inputs: Mapping[str, Any]) -> Arrays:
    arrays = taken(inputs)
    for name, array in arrays.items():
        if isinstance(array, GpuArray):
            arrays[name] = np.empty(array.shape, array.dtype)
            checked(driver.cuMemcpy(arrays[name].ctypes.data, array.address, array.nbytes))
    return arrays


class ResidentRunner:
    def __init__(self, engine: EngineRunner, export_spec: ExportSpec) -> None:
        self._engine, self._export_spec = engine, export_spec
        self._device = int(checked(driver.cuCtxGetDevice()))
        self._slots: dict[int, tuple[ExecutionSlot, list[tuple[int, ...]], Callable[[], object]]] = {}  # by profile
        self._returned: collections.deque[_DeviceMemory] = collections.deque(maxlen=SPARE_BUFFERS)  # by any thread
        self._spare: list[_DeviceMemory] = []
        self._top_classes: dict[ExecutionSlot, TopClasses] = {}
        self._kernels: KernelModule | None = None

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        while self._returned:  # before the wait in `taken`, after which nothing reads them
            self._spare = [*self._spare, self._returned.popleft()][-SPARE_BUFFERS:]
        arrays, outputs = self._conformed(inputs), {}
        for slot, start, rows in self.batches(arrays):
            for spec in self._export_spec.outputs:
                own = slot.outputs[spec.name]
                if spec.name not in outputs:
                    shape = own.shape if rows is None else (self._rows(arrays), *own.shape[1:])
                    outputs[spec.name] = self._new_array(shape, own.dtype)
                row_bytes = own.nbytes if rows is None else own[0].nbytes
                target, size = outputs[spec.name].address + start * row_bytes, (rows or 1) * row_bytes
                checked(driver.cuMemcpyDtoDAsync(target, slot.address(spec.name), size, slot.stream.handle))
        return outputs

    def downloaded(self, inputs: Mapping[str, Any]) -> Iterator[tuple[Arrays, int | None]]:
        """Each batch's borrowed outputs, and its number of true rows."""
        for slot, _, rows in self.batches(self._conformed(inputs)):
            slot.download()
            yield self._engine.finish(slot, borrow=True), rows

    def top_classes(self, inputs: Mapping[str, Any]) -> Array | None:
        """A segmenter's only mask. None where it has several, or its scores are not of a kind that the GPU reads."""
        parts = []
        for slot, _, rows in self.batches(self._conformed(inputs)):
            if (scores := only_mask(self._export_spec, slot.outputs)) is None:
                return None
            self._kernels = self._kernels or KernelModule(self._engine.gpu.capability)
            if slot not in self._top_classes:
                self._top_classes[slot] = TopClasses(slot, self._kernels, scores)
            parts.append(self._top_classes[slot].chosen(rows))
        return np.concatenate(parts) if len(parts) > 1 else parts[0]

    def batches(self, arrays: dict[str, Any]) -> Iterator[tuple[ExecutionSlot, int, int | None]]:
        """Each batch once it is launched: its slot, its first row, and how many it has."""
        count = self._rows(arrays) if self._export_spec.batched else None
        step = 1 if count is None else batches.engine_batch(count, self._export_spec)
        shapes = {name: array.shape if count is None else (step, *array.shape[1:]) for name, array in arrays.items()}
        slot, launch = self._slot_for(shapes)
        try:
            for start in range(0, count or 1, step):
                rows = None if count is None else min(step, count - start)
                for name, array in arrays.items():
                    if isinstance(array, GpuArray):
                        row_bytes = array.nbytes // (count or 1)
                        source, size = array.address + start * row_bytes, (rows or 1) * row_bytes
                        checked(driver.cuMemcpyAsync(slot.address(name), source, size, slot.stream.handle))
                    else:
                        slot.stream.wait()  # the batch before may still be leaving the pinned memory
                        slot.send(name, array if rows is None else array[start : start + rows])
                launch()
                if (check := self._engine.size_check) and not check.has_passed(slot.inputs):
                    _correct(slot, check)
                yield slot, start, rows
        finally:
            slot.stream.wait()

    def close(self) -> None:
        if self._kernels:
            self._kernels.close()
        self._kernels, self._spare = None, []
        self._returned.clear()

    @staticmethod
    def _rows(arrays: dict[str, Any]) -> int:
        return int(next(iter(arrays.values())).shape[0])

    def _conformed(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        arrays = taken(inputs)
        resident = {name: array for name, array in arrays.items() if isinstance(array, GpuArray)}
        for spec in self._export_spec.inputs:
            if (array := resident.get(spec.name)) and array.dtype != spec.numpy_dtype:
                raise UserError(f"The input '{spec.name}' takes {spec.dtype}, not {array.dtype}. Cast it on the GPU.")
        stand_ins = {name: _blank(array.shape, array.dtype) for name, array in resident.items()}
        fitted: dict[str, Any] = batches.conform(arrays | stand_ins, self._export_spec)
        fitted = batches.narrowed(fitted, self._export_spec)
        return {name: resident[name].reshaped(own.shape) if name in resident else own for name, own in fitted.items()}

    def _slot_for(self, shapes: dict[str, tuple[int, ...]]) -> tuple[ExecutionSlot, Callable[[], object]]:
        blank = {spec.name: _blank(shapes[spec.name], spec.numpy_dtype) for spec in self._export_spec.inputs}
        profile, wanted = self._engine.profile_for(blank), list(shapes.values())
        if profile not in self._slots or self._slots[profile][1] != wanted:
            slot = self._slots[profile][0] if profile in self._slots else self._engine.private_slot(blank)
            slot.start(blank)
            slot.finish(borrow=True)
            self._slots[profile] = slot, wanted, slot.record_without_copies()
        return self._slots[profile][0], self._slots[profile][2]

    def _new_array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> GpuArray:
        size = math.prod(shape) * dtype.itemsize
        memory = next((spare for spare in self._spare if spare.size == size), None) or _DeviceMemory(size)
        self._spare = [spare for spare in self._spare if spare is not memory]
        layout = layout_at(memory.address, shape, dtype.str, None)
        weakref.finalize(layout, self._returned.append, memory).atexit = False
        return GpuArray(layout, self._device)


def _correct(slot: ExecutionSlot, check: SizeCheck) -> None:
    for name, view in slot.inputs.items():
        slot.stream.download(view, slot.address(name))
    slot.download()
    for name, array in (check.correction(slot.inputs, slot.finish(borrow=True)) or {}).items():
        slot.stream.upload(slot.address(name), array)
        slot.stream.wait()


@functools.lru_cache(maxsize=64)
def _blank(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    return np.broadcast_to(np.zeros((), dtype), shape)
