"""Arrays in the GPU's memory, taken from other libraries and given to them."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from .errors import UserError
from .spec import Array

DLPACK_CPU, DLPACK_CUDA = 1, 2
_DEVICE_OFFSET = ctypes.sizeof(ctypes.c_void_p)  # in a DLTensor, the device's kind and number follow the address
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class GpuArray:
    """An output that has stayed on the GPU. `torch.from_dlpack` and `cupy.asarray` take it with no copy."""

    def __init__(self, layout: Array, gpu: int) -> None:
        # NumPy keeps the address, shape and owner, and writes DLPack's structures. It must never read the values.
        self._layout, self._gpu = layout, gpu
        self.shape, self.dtype, self.nbytes = layout.shape, layout.dtype, layout.nbytes
        self.address: int = layout.ctypes.data

    def __repr__(self) -> str:
        return f"GpuArray({self.dtype}, shape={self.shape}, gpu={self._gpu})"

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise UserError(
            "This array is on the GPU, so it cannot be read, saved or copied as it is. "
            "Bring it back first, as with torch.from_dlpack(array).cpu(), or give the model NumPy arrays."
        )

    __reduce_ex__ = __array__  # pickle and deepcopy would read the GPU's addresses on the host

    def reshaped(self, shape: tuple[int, ...]) -> GpuArray:
        return self if shape == self.shape else GpuArray(self._layout.reshape(shape), self._gpu)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {"version": 3, "shape": self.shape, "typestr": self.dtype.str, "data": (self.address, False)}

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self._gpu

    def __dlpack__(self, **_: object) -> Any:
        """Its values are finished, so no stream has to wait."""
        return _on_device(self._layout.__dlpack__(), DLPACK_CUDA, self._gpu)


def is_on_gpu(array: object) -> bool:
    if isinstance(array, np.ndarray):
        return False
    if device := getattr(array, "__dlpack_device__", None):
        return bool(device()[0] == DLPACK_CUDA)
    return hasattr(array, "__cuda_array_interface__")


def layout_at(address: int, shape: tuple[int, ...], typestr: str, owner: object, strides: Any = None) -> Array:
    """For `GpuArray`. It keeps `owner` alive."""
    interface = {"version": 3, "shape": shape, "typestr": typestr, "strides": strides, "data": (address, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def adopted(name: str, array: Any) -> GpuArray:
    """Another library's array, where it lies."""
    try:
        if hasattr(array, "__dlpack__"):
            capsule = _on_device(array.__dlpack__(), DLPACK_CPU, 0)
            cpu = SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: (DLPACK_CPU, 0))
            layout = np.from_dlpack(cpu)
        else:
            given = array.__cuda_array_interface__
            layout = layout_at(given["data"][0], tuple(given["shape"]), given["typestr"], array, given.get("strides"))
    except (BufferError, RuntimeError, TypeError) as error:
        raise UserError(f"The GPU array for '{name}' cannot be used. Its library says: {error}") from error
    if not layout.flags.c_contiguous:
        raise UserError(f"The GPU array for '{name}' is a view with gaps or swapped axes. Give a contiguous copy.")
    return GpuArray(layout, 0)


def _on_device(capsule: Any, kind: int, number: int) -> Any:
    (ctypes.c_int32 * 2).from_address(_capsule_pointer(capsule, b"dltensor") + _DEVICE_OFFSET)[:] = [kind, number]
    return capsule
