"""Values that are known while the model is read: numbers, sizes, and arrays of them."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from trtstudio.readers.keras.failures import DoesNotFit
from trtstudio.readers.keras.serial import leaves
from trtstudio.readers.keras.tensors.dims import Dim, Span
from trtstudio.readers.keras.tensors.shaping import stack
from trtstudio.readers.keras.tensors.tensor import Tensor, lift


def is_plain(value: Any) -> bool:
    return next(leaves(value, Tensor), None) is None


def from_numpy(value: Any) -> Any:
    array = np.asarray(value)
    if array.dtype == object and not any(isinstance(item, Span) for item in array.flat):
        array = np.array(array.tolist()) if array.size else array.astype(int)
    return array.item() if array.ndim == 0 else array


def as_tensor(value: Any) -> Tensor:
    if isinstance(value, list | tuple) and not is_plain(value):
        return stack([as_tensor(item) for item in value], 0)
    return lift(value)


def size(value: Any) -> Dim:
    if isinstance(value, Tensor):
        raise DoesNotFit("it takes a size from a tensor's values, which works only if all sizes are fixed")
    value = value.item() if isinstance(value, np.ndarray) else value
    return value if isinstance(value, Span) else -1 if value is None else operator.index(value)


def sizes(value: Any) -> list[Dim]:
    many = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)
    return [size(item) for item in value] if many else [size(value)]


def whole(value: Any) -> Any:
    """Axes and counts, as Python's own numbers and lists."""
    return value.tolist() if isinstance(value, np.ndarray) else value


def dtype_of(name: Any) -> str:
    """The type that we hold such values in."""
    text = str(name.get("config", {}).get("name") if isinstance(name, dict) else name).lower()
    return "bool" if "bool" in text else "int64" if "int64" in text else "int32" if "int" in text else "float32"
