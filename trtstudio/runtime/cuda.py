"""GPU memory, streams and CUDA graphs, through cuda-bindings or PyCUDA."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
from collections.abc import Callable
from typing import Any, Protocol

from . import holding_gil
from .errors import MachineError, OutOfGpuMemory
from .spec import Array

NO_GPU = "No usable NVIDIA GPU was found ({}). Use a computer with an NVIDIA GPU and its driver."
GPU_FULL = (
    "The GPU has no memory left. Close other programs that use it, "
    "or convert the model with a smaller batch or input size."
)


class Stream(Protocol):
    handle: int

    def upload(self, address: int, host: Array) -> None: ...
    def download(self, host: Array, address: int) -> None: ...
    def wait(self) -> None: ...
    def warm_up(self, launch: Callable[[int], object]) -> None:
        """Give `launch` a stream handle for work that is not recorded yet. That work keeps its turn in this stream."""

    def record(self, work: Callable[[], object]) -> Callable[[], object] | None:
        """Capture `work` as a CUDA graph and return what replays it, or None where it cannot be captured."""

    def close(self) -> None:
        """Also frees every buffer that was allocated through this stream."""

    def allocate(self, size: int) -> int: ...
    def allocate_pinned(self, size: int) -> Array: ...
    def allocate_lasting(self, size: int) -> Array:
        """Pinned memory whose values outlast the stream."""


class Gpu(Protocol):
    name: str
    capability: tuple[int, int]
    library: str
    records_graphs: bool

    def activate(self) -> None:
        """Make this the calling thread's GPU."""

    def free_bytes(self) -> int: ...
    def stream(self) -> Stream: ...


def missing_gpu(index: int, count: int) -> MachineError:
    return MachineError(f"There is no GPU {index}: this computer has {count}, numbered from 0. Choose another.")


@functools.cache
def _open(index: int, library: str) -> Gpu:
    if library == "auto":
        has_bindings = importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.bindings")
        return _open(index, "pycuda" if not has_bindings and importlib.util.find_spec("pycuda") else "cuda-bindings")
    os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # as nvidia-smi lists them, in the app and in an export alike
    try:
        module: Any = importlib.import_module(".with_" + library.replace("-", "_"), __package__)
    except ImportError as error:
        raise MachineError(f"{library} cannot be loaded ({error}). Install it with: pip install {library}") from error
    gpu: Gpu = module.open_gpu(index)
    return gpu


def open_gpu(index: int = 0, library: str = "auto") -> Gpu:
    """Raises MachineError where there is none, and OutOfGpuMemory where others have taken all of it."""
    gpu = _open(index, library)
    gpu.activate()
    return gpu


def driver_cuda() -> tuple[int, int]:
    """The newest CUDA that the driver runs. Call it only once a GPU is open."""
    version = ctypes.c_int()
    holding_gil.library("libcuda.so.1", "nvcuda.dll").cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000, version.value % 1000 // 10


def gpu_error(description: str, out_of_memory: bool) -> MachineError:
    if out_of_memory:
        return OutOfGpuMemory(GPU_FULL)
    return MachineError(f"The GPU reported a fault ({description}). Try again; if it stays, update the NVIDIA driver.")
