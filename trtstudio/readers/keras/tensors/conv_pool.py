"""Convolution and pooling, on tensors whose axis 1 is their channels."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from trtstudio.core.graph import shape_text
from trtstudio.ir.padding import same_pads
from trtstudio.readers.keras.failures import DoesNotFit
from trtstudio.readers.keras.tensors.dims import Dim, Span
from trtstudio.readers.keras.tensors.nodes import apply, literal
from trtstudio.readers.keras.tensors.shaping import move_axis, pad
from trtstudio.readers.keras.tensors.tensor import Tensor
from trtstudio.runtime.spec import Array


def channels_first(x: Tensor, rank: int, data_format: str | None, work: Callable[[Tensor], Tensor]) -> Tensor:
    """Do `work` with the channels on axis 1. The result is in `data_format` again, and nothing moves to make it so."""
    if x.rank != rank + 2:
        raise DoesNotFit(f"it takes a tensor with {rank + 2} axes, and is given {shape_text(x.shape)}")
    if data_format == "channels_first":
        return work(x.to("float32"))
    return move_axis(work(move_axis(x.to("float32"), -1, 1)), 1, -1)


def per_axis(setting: Any, rank: int, least: int = 1) -> tuple[int, ...]:
    """A setting that is one number for all axes, or one for each."""
    sizes = tuple(map(operator.index, setting if isinstance(setting, list | tuple) else [setting]))
    sizes = sizes * rank if len(sizes) == 1 else sizes
    if len(sizes) != rank or not all(least <= size < 2**31 for size in sizes):
        raise ValueError(f"{setting} is not {rank} sizes")
    return sizes


@dataclass(frozen=True)
class Window:
    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: str = "valid"
    same_before: Sequence[int] | None = None  # what "same" puts in front, where that is not TensorFlow's rule

    @property
    def reaches(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilations, strict=True)]

    def pads(self, dims: Sequence[Dim]) -> list[tuple[int, int]] | None:
        """Before and after, for each axis. None where that changes with a free size."""
        spare = [reach - 1 for reach in self.reaches]
        if self.padding != "same":
            before, after = {"valid": (0, 0), "causal": (1, 0), "full": (1, 1)}[self.padding]
            return [(before * amount, after * amount) for amount in spare]
        if self.same_before is not None:
            return [(before, amount - before) for before, amount in zip(self.same_before, spare, strict=True)]
        # A window of two pads only at the end, where padding that no window reaches does no harm.
        sizes = [
            (1 if it <= 1 else None) if isinstance(dim, Span) else dim for dim, it in zip(dims, spare, strict=True)
        ]
        return same_pads(sizes, self.reaches, self.strides)

    def slide(self, x: Tensor) -> tuple[list[Dim], dict[str, Any]]:
        """The result's sizes, and ONNX's attributes."""
        dims, pads = x.shape[2:], self.pads(x.shape[2:])
        attributes: dict[str, Any] = {"kernel_shape": self.size, "strides": self.strides}
        if max(self.dilations) > 1:
            attributes["dilations"] = self.dilations
        if pads is None:
            attributes["auto_pad"] = "SAME_UPPER"
            spare = [-1] * len(dims)
        else:
            attributes["pads"] = [pair[side] for side in (0, 1) for pair in pads]
            spare = [sum(pair) - reach for pair, reach in zip(pads, self.reaches, strict=True)]
        return [
            (dim + extra) // stride + 1 for dim, extra, stride in zip(dims, spare, self.strides, strict=True)
        ], attributes


def _check_channels(x: Tensor, channels: int) -> None:
    if x.shape[1] != channels:
        raise DoesNotFit(f"its weights take {channels} channels, and it is given {x.shape[1]}")


def convolve(x: Tensor, kernel: Array, bias: Array | None, window: Window, groups: int = 1) -> Tensor:
    """`kernel` is filters x channels x window."""
    _check_channels(x, kernel.shape[1] * groups)
    if len(kernel) % groups or (bias is not None and bias.shape != kernel.shape[:1]):
        raise ValueError(f"{len(kernel)} filters do not go with its groups or its bias")
    dims, attributes = window.slide(x)
    weights = [literal(array) for array in (kernel, bias) if array is not None]
    return Tensor(apply("Conv", x.laid(), *weights, group=groups, **attributes), (x.shape[0], len(kernel), *dims))


def convolve_transposed(
    x: Tensor, kernel: Array, bias: Array | None, window: Window, crops: Sequence[tuple[int, int]]
) -> Tensor:
    """`kernel` is channels x filters x window. `crops` come off the full result; one below 0 lengthens it."""
    _check_channels(x, len(kernel))
    extra = [max(-after, 0) for _, after in crops]
    if any(amount >= stride for amount, stride in zip(extra, window.strides, strict=True)):
        raise DoesNotFit("its output is longer than its stride can make it")
    dims = [
        (dim - 1) * stride + reach - sum(crop)
        for dim, stride, reach, crop in zip(x.shape[2:], window.strides, window.reaches, crops, strict=True)
    ]
    value = apply(
        "ConvTranspose",
        x.laid(),
        *(literal(array) for array in (kernel, bias) if array is not None),
        kernel_shape=window.size,
        strides=window.strides,
        dilations=window.dilations,
        pads=[max(crop[side], 0) for side in (0, 1) for crop in crops],
        output_padding=extra,
    )
    return Tensor(value, (x.shape[0], kernel.shape[1], *dims))


def pool(op: str, x: Tensor, window: Window, count_padding: bool = False) -> Tensor:
    pads = window.pads(x.shape[2:])
    if count_padding and pads:
        return pool(op, pad(x, dict(enumerate(pads, 2))), Window(window.size, window.strides, window.dilations))
    dims, attributes = window.slide(x)
    return Tensor(apply(op, x.laid(), **attributes), (*x.shape[:2], *dims))
