"""`squeeze()` drops the batch too when there is one sample. Here it drops only what it would with several."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class BatchKeeper(TorchFunctionMode):
    """`axes` has those of each such call, in order. It gains the axes of any further call."""

    def __init__(self, axes: Sequence[tuple[int, ...]] = ()) -> None:
        super().__init__()
        self.axes, self._calls = list(axes), 0

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function not in (torch.squeeze, torch.Tensor.squeeze) or len(args) != 1 or kwargs:
            return function(*args, **kwargs or {})
        (tensor,) = args
        if self._calls == len(self.axes):
            self.axes.append(tuple(axis for axis, size in enumerate(tensor.shape) if size == 1))
        for axis in reversed(self.axes[self._calls]):
            tensor = tensor.squeeze(axis)
        self._calls += 1
        return tensor


def keeping_batch(axes: Sequence[tuple[int, ...]]) -> Any:
    """With none, no mode is entered, since any mode turns PyTorch's fused operators off."""
    return BatchKeeper(axes) if axes else contextlib.nullcontext()
