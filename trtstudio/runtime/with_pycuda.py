"""The GPU through PyCUDA, which has no CUDA graphs of its own."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from pycuda import driver

from .cuda import NO_GPU, gpu_error, missing_gpu
from .errors import MachineError
from .spec import Array


@contextlib.contextmanager
def _as_machine_error() -> Iterator[None]:
    try:
        yield
    except driver.Error as error:
        raise gpu_error(str(error), isinstance(error, driver.MemoryError)) from error


class _ThreadLifetime:
    """A thread drops its own as it ends, and that is when PyCUDA aborts the process if a context is still pushed."""


class _OwnLifetime(threading.local):
    def __init__(self) -> None:
        self.lifetime = _ThreadLifetime()


_own = _OwnLifetime()


def _pop_in(thread: int) -> None:
    if threading.get_ident() == thread:  # at exit, the main thread is also called for those that still run
        driver.Context.pop()


class PyCudaGpu:
    library = "pycuda"
    records_graphs = False

    def __init__(self, index: int) -> None:
        try:
            driver.init()
        except driver.Error as error:
            raise MachineError(NO_GPU.format(error)) from error
        if not 0 <= index < driver.Device.count():
            raise missing_gpu(index, driver.Device.count())
        device = driver.Device(index)
        self.name: str = device.name()
        self.capability: tuple[int, int] = device.compute_capability()
        with _as_machine_error():
            self._context = device.retain_primary_context()  # the one that TensorRT uses

    def activate(self) -> None:
        if driver.Context.get_current() != self._context:
            with _as_machine_error():
                self._context.push()
            weakref.finalize(_own.lifetime, _pop_in, threading.get_ident())

    def free_bytes(self) -> int:
        return int(driver.mem_get_info()[0])

    def stream(self) -> PyCudaStream:
        return PyCudaStream()


class PyCudaStream:
    @_as_machine_error()
    def __init__(self) -> None:
        self._stream = driver.Stream()
        self.handle = int(self._stream.handle)
        self._allocations: list[Any] = []

    @_as_machine_error()
    def allocate(self, size: int) -> int:
        self._allocations.append(driver.mem_alloc(max(size, 1)))
        return int(self._allocations[-1])

    @_as_machine_error()
    def allocate_pinned(self, size: int) -> Array:
        pinned: Array = driver.pagelocked_empty(max(size, 1), np.uint8)
        return pinned[:size]

    allocate_lasting = allocate_pinned  # it is freed with its array

    @_as_machine_error()
    def upload(self, address: int, host: Array) -> None:
        driver.memcpy_htod_async(address, host, self._stream)

    @_as_machine_error()
    def download(self, host: Array, address: int) -> None:
        driver.memcpy_dtoh_async(host, address, self._stream)

    @_as_machine_error()
    def wait(self) -> None:
        self._stream.synchronize()

    def warm_up(self, launch: Callable[[int], object]) -> None:
        launch(self.handle)

    def record(self, work: Callable[[], object]) -> None:
        return None

    def close(self) -> None:
        self.wait()
        while self._allocations:
            self._allocations.pop().free()


open_gpu = PyCudaGpu
