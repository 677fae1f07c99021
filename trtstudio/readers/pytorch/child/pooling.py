"""Decompositions of the pooling that PyTorch's exporters lack, or write wrongly."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional


def _for_each_axis(setting: Any, rank: int) -> list[Any]:
    return list(setting) if isinstance(setting, list | tuple) else [setting] * rank


def _adaptive(pool: Callable[[Any, Any], Any], rank: int, has_ranges: bool) -> Callable[..., Any]:
    """Windows of unequal widths are gathered at one width, with their last value repeated."""

    def pooled(input: Any, output_size: Any, return_indices: bool = False) -> Any:
        sizes = enumerate(_for_each_axis(output_size, rank), input.dim() - rank)
        axes = {axis: size for axis, size in sizes if size is not None}
        is_even = (size == 1 if has_ranges else input.shape[axis] % size == 0 for axis, size in axes.items())
        if return_indices or (len(axes) == rank and all(is_even)):
            return None
        for axis, size in axes.items():
            rows, length = input.transpose(axis, -1), input.shape[axis]
            edges = torch.arange(size)[:, None] * length
            places, ends = edges // size + torch.arange(length // size + 2), (edges + length + size - 1) // size
            input = pool(rows[..., torch.minimum(places, ends - 1)], (places < ends).to(input.dtype)).transpose(
                axis, -1
            )
        return input

    return pooled


def _means(windows: Any, counted: Any) -> Any:
    return (windows * (counted / counted.sum(1, keepdim=True))).sum(-1)


def _maxima(windows: Any, _: Any) -> Any:
    return windows.amax(-1)


def _is_whole(input: Any, rank: int, kernel_size: Any, padding: Any) -> bool:
    """As in `max_pool1d(x, x.size(2))`. While it is exported, a size that was read from a tensor is no int."""
    widths = _for_each_axis(kernel_size, rank)
    if all(type(width) is int for width in widths) or len(widths) != rank or any(_for_each_axis(padding, rank)):
        return False
    return all(width == size for width, size in zip(widths, input.shape[-rank:], strict=True))


def _average(rank: int) -> Callable[..., Any]:
    """The exporter takes no notice of a divisor."""

    def pooled(
        input: Any,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Any:
        if not divisor_override and _is_whole(input, rank, kernel_size, padding):
            return input.mean(list(range(-rank, 0)), keepdim=True)
        if not divisor_override or ceil_mode:
            return None
        window = torch.Size(_for_each_axis(kernel_size, rank)).numel()
        means = getattr(functional, f"avg_pool{rank}d")(input, kernel_size, stride or kernel_size, padding)
        return means * (window / divisor_override)

    return pooled


def _maximum(rank: int) -> Callable[..., Any]:
    def pooled(
        input: Any,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        if return_indices or not _is_whole(input, rank, kernel_size, padding):
            return None
        return input.amax(list(range(-rank, 0)), keepdim=True)

    return pooled


def decompositions(has_ranges: bool) -> dict[str, Callable[..., Any]]:
    """`has_ranges` says that sizes other than the batch may differ from those of the trace."""
    table = {}
    for rank in (1, 2, 3):
        table[f"adaptive_avg_pool{rank}d"] = _adaptive(_means, rank, has_ranges)
        table[f"adaptive_max_pool{rank}d"] = _adaptive(_maxima, rank, has_ranges)
        table[f"avg_pool{rank}d"], table[f"max_pool{rank}d"] = _average(rank), _maximum(rank)
    return table
