"""The GPU through NVIDIA's cuda-bindings."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings import driver

from .cuda import NO_GPU, gpu_error, missing_gpu
from .errors import MachineError
from .kernel_order import drop_events
from .spec import Array


def checked(result: tuple[Any, ...]) -> Any:
    status = result[0]
    if status:
        raise gpu_error(status.name, status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY)
    return result[1] if len(result) > 1 else None


def _new_stream() -> Any:
    return checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))


@functools.cache
def _shared_stream(context: int) -> Any:
    return _new_stream()


def _hold_back(stream: Any, until_done: Any) -> None:
    event = checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
    try:
        checked(driver.cuEventRecord(event, until_done))
        checked(driver.cuStreamWaitEvent(stream, event, 0))
    finally:
        driver.cuEventDestroy(event)


class BindingsGpu:
    library = "cuda-bindings"
    records_graphs = True

    def __init__(self, index: int) -> None:
        try:
            (status,) = driver.cuInit(0)
        except (RuntimeError, OSError) as error:
            raise MachineError(NO_GPU.format("the NVIDIA driver is not installed")) from error
        if status:
            raise MachineError(NO_GPU.format(status.name))
        count = checked(driver.cuDeviceGetCount())
        if not 0 <= index < count:
            raise missing_gpu(index, count)
        device = checked(driver.cuDeviceGet(index))
        self.name: str = checked(driver.cuDeviceGetName(256, device)).split(b"\0")[0].decode()
        attributes = driver.CUdevice_attribute
        self.capability: tuple[int, int] = (
            checked(driver.cuDeviceGetAttribute(attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)),
            checked(driver.cuDeviceGetAttribute(attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)),
        )
        self._context = checked(driver.cuDevicePrimaryCtxRetain(device))  # the one that TensorRT uses

    def activate(self) -> None:
        checked(driver.cuCtxSetCurrent(self._context))

    def free_bytes(self) -> int:
        return int(checked(driver.cuMemGetInfo()))

    def stream(self) -> BindingsStream:
        return BindingsStream()


class BindingsStream:
    def __init__(self) -> None:
        self._stream = _new_stream()
        self.handle = int(self._stream)
        self._graph: Any = None
        self._owned = contextlib.ExitStack()
        self._owned.callback(driver.cuStreamDestroy, self._stream)

    def allocate(self, size: int) -> int:
        address = checked(driver.cuMemAlloc(max(size, 1)))
        self._owned.callback(driver.cuMemFree, address)
        return int(address)

    def allocate_pinned(self, size: int) -> Array:
        address = checked(driver.cuMemAllocHost(max(size, 1)))
        self._owned.callback(driver.cuMemFreeHost, address)
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(int(address)))

    def allocate_lasting(self, size: int) -> Array:
        spare = np.empty(size + 2 * mmap.PAGESIZE, np.uint8)  # no page may be pinned twice
        memory = spare[-spare.ctypes.data % mmap.PAGESIZE :][:size]
        checked(driver.cuMemHostRegister(memory.ctypes.data, size, 0))
        self._owned.callback(lambda: driver.cuMemHostUnregister(memory.ctypes.data))
        return memory

    def upload(self, address: int, host: Array) -> None:
        checked(driver.cuMemcpyHtoDAsync(address, host.ctypes.data, host.nbytes, self._stream))

    def download(self, host: Array, address: int) -> None:
        checked(driver.cuMemcpyDtoHAsync(host.ctypes.data, address, host.nbytes, self._stream))

    def wait(self) -> None:
        checked(driver.cuStreamSynchronize(self._stream))

    def warm_up(self, launch: Callable[[int], object]) -> None:
        # Launching kernels singly on several streams can slow every CUDA graph in the process, until it ends.
        shared = _shared_stream(int(checked(driver.cuCtxGetCurrent())))
        _hold_back(shared, until_done=self._stream)
        try:
            launch(int(shared))
        finally:
            _hold_back(self._stream, until_done=shared)

    def record(self, work: Callable[[], object]) -> Callable[[], object] | None:
        self._drop_graph()
        stream = self._stream
        checked(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))
        try:
            work()
            recorded = True
        except MachineError:
            recorded = False
        status, graph = driver.cuStreamEndCapture(stream)
        if status:
            return None
        if recorded:
            drop_events(int(graph))
            self._graph = checked(driver.cuGraphInstantiate(graph, 0))
        driver.cuGraphDestroy(graph)
        return (lambda: checked(driver.cuGraphLaunch(self._graph, stream))) if recorded else None

    def _drop_graph(self) -> None:
        if self._graph is not None:
            driver.cuGraphExecDestroy(self._graph)
            self._graph = None

    def close(self) -> None:
        driver.cuStreamSynchronize(self._stream)
        self._drop_graph()
        self._owned.close()


open_gpu = BindingsGpu
