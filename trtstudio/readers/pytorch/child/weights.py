"""Holds a state dict against a module, and puts it in."""

from __future__ import annotations

import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch

from trtstudio.readers.base import damaged
from trtstudio.readers.pytorch.architectures import COMPUTED, WeightShapes
from trtstudio.readers.pytorch.checkpoint import StateDict
from trtstudio.readers.pytorch.pickles import StoredTensor
from trtstudio.readers.pytorch.questions import quantised


def shapes_of(module: Any) -> dict[str, tuple[int, ...]]:
    """A lazy layer's weights, which have no shape yet, are given as (-1,)."""
    tensors = {key: value for key, value in module.state_dict(keep_vars=True).items() if torch.is_tensor(value)}
    return {key: (-1,) if torch.nn.parameter.is_lazy(value) else tuple(value.shape) for key, value in tensors.items()}


def misfits(built: WeightShapes, saved: WeightShapes) -> list[str]:
    """The keys that only one side has, or that differ in shape."""
    keys = (key for key in {**saved, **built} if not COMPUTED.search(key))
    return [key for key in keys if built.get(key) != saved.get(key) and not (built.get(key) == (-1,) and key in saved)]


def fit(module: Any, whole: StateDict) -> StateDict | None:
    built = shapes_of(module)
    return next((state for _, state in whole.unwrappings() if not misfits(built, state.shapes)), None)


def load_weights(module: Any, state: StateDict, path: Path) -> None:
    """They are known to fit."""
    try:
        tensors = {key: _tensor(stored, path) for key, stored in state.tensors.items()}
    except (zipfile.BadZipFile, KeyError, RuntimeError, ValueError, zlib.error):
        raise damaged(path.name, "some of its weights are missing or garbled") from None
    own = module.state_dict(keep_vars=True)  # which has the version of each layer, as some need
    for key, tensor in tensors.items():
        if key in own and not (COMPUTED.search(key) and tensor.shape != own[key].shape):
            own[key] = tensor
    module.load_state_dict(own)


def _tensor(stored: StoredTensor, path: Path) -> Any:
    if not stored.storage.dtype:
        raise quantised(path.name)
    dtype = getattr(torch, stored.storage.dtype)
    if 0 in stored.shape:
        return torch.empty(stored.shape, dtype=dtype)
    numbers = torch.frombuffer(bytearray(stored.storage.read()), dtype=dtype)
    if stored.strides is None:
        tensor = numbers.view(stored.shape)
    else:
        tensor = numbers.as_strided(stored.shape, stored.strides, stored.offset)
    return tensor * _tensor(stored.mask, path) if stored.mask else tensor
