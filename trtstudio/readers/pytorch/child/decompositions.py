"""PyTorch's functions that its exporters lack, or write wrongly, in terms of others.

Each takes its function's arguments under their own names, and returns None to leave the call as it is.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional


def _kthvalue(input: Any, k: Any, dim: int = -1, keepdim: bool = False) -> Any:
    found = (own.select(dim, -1) for own in input.topk(k, dim, largest=False))
    return torch.return_types.kthvalue([own.unsqueeze(dim) if keepdim else own for own in found])


def _median(input: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    """Of two in the middle, PyTorch gives the lower."""
    if dim is None:
        return _median(input.flatten(), 0).values
    return torch.return_types.median(_kthvalue(input, (input.shape[dim] + 1) // 2, dim, keepdim))


def _sort(input: Any, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Any:
    """ONNX's own order is stable."""
    return None if stable is None else input.sort(dim, descending)


def _earlier(rows: Any, steps: int, fill: Any) -> Any:
    places = torch.arange(rows.shape[-1]) - steps
    return torch.where(places >= 0, rows.index_select(-1, places.clamp(min=0)), fill)


def _doublings(rows: Any, growth: int) -> list[int]:
    """Enough for the longest rows. Past a row's end, a step changes nothing."""
    return [1 << power for power in range((int(rows.shape[-1]) * growth - 1).bit_length())]


def _cumprod(growth: int, input: Any, dim: int, *, dtype: Any = None) -> Any:
    if dtype or not input.is_floating_point():
        return None
    rows = input.transpose(dim, -1)
    for steps in _doublings(rows, growth):
        rows = rows * _earlier(rows, steps, 1.0)
    return rows.transpose(dim, -1)


def _best_so_far(beats: Callable[[Any, Any], Any], result: Any, growth: int, input: Any, dim: int) -> Any:
    rows = input.transpose(dim, -1)
    places = torch.arange(rows.shape[-1]).expand_as(rows)
    for steps in _doublings(rows, growth):
        other = _earlier(rows, steps, rows)
        wins = beats(other, rows)
        rows, places = torch.where(wins, other, rows), torch.where(wins, _earlier(places, steps, places), places)
    return result((rows.transpose(dim, -1), places.transpose(dim, -1)))


def scans(growth: int) -> dict[str, Callable[..., Any]]:
    """`growth` is how many times larger than in the trace an input may be."""
    return {
        "cummax": functools.partial(_best_so_far, torch.gt, torch.return_types.cummax, growth),
        "cummin": functools.partial(_best_so_far, torch.lt, torch.return_types.cummin, growth),
        "cumprod": functools.partial(_cumprod, growth),
    }


def _ignoring_nan(choose: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda input, other: torch.where(
        input.isnan(), other, torch.where(other.isnan(), input, choose(input, other))
    )


def _hypot(input: Any, other: Any) -> Any:
    return (input * input + other * other).sqrt()


def _copysign(input: Any, other: Any) -> Any:
    return torch.where(torch.as_tensor(other) < 0, -input.abs(), input.abs())


def _sinc(input: Any) -> Any:
    angles = torch.where(input == 0, 1.0, torch.pi * input)
    return torch.where(input == 0, 1.0, angles.sin() / angles)


def _softplus(input: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    """The exporter takes no notice of the threshold, which shows only where it is low."""
    return torch.where(input * beta > threshold, input, functional.softplus(input, beta)) if threshold < 20 else None


def _hamming_window(window_length: Any, periodic: bool = True, *, dtype: Any = None, **others: Any) -> Any:
    """ONNX's has other coefficients."""
    if window_length <= 1 or dtype not in (None, torch.float32) or others.keys() & {"alpha", "beta"}:
        return None
    return 0.54 - 0.46 * (torch.arange(window_length) * (2 * torch.pi / (window_length - 1 + periodic))).cos()


def _cdist(x1: Any, x2: Any, p: float = 2.0, compute_mode: Any = None) -> Any:
    """For any other norm than the usual one, the exporter adds a small number to each difference."""
    if p == 2 or not 0 < p < torch.inf:
        return None
    return (x1.unsqueeze(-2) - x2.unsqueeze(-3)).abs().pow(p).sum(-1).pow(1 / p)


def _take_along_dim(input: Any, indices: Any, dim: int | None = None) -> Any:
    if dim is None:
        return input.flatten()[indices.flatten()]
    across = (indices.narrow(dim, 0, 1) * 0).to(input.dtype)  # each takes on the other's sizes
    return (input + across).gather(dim, indices + torch.zeros_like(input.narrow(dim, 0, 1), dtype=indices.dtype))


def _lstm(*arguments: Any) -> Any:
    """With a projection, which ONNX's LSTM lacks, it is written out step by step."""
    if len(arguments) != 9 or not isinstance(arguments[3], bool):  # a packed sequence
        return None
    x, (states, cells), weights, has_biases, layers, _, _, both_ways, batch_first = arguments
    if states.shape[2] == cells.shape[2]:
        return None
    each, sides, ends = 5 if has_biases else 3, 1 + both_ways, []
    x = x.transpose(0, 1) if batch_first else x
    for layer in range(layers):
        results = []
        for side, number in enumerate(range(layer * sides, (layer + 1) * sides)):
            inward, recurrent, *biases, projection = weights[number * each : (number + 1) * each]
            state, cell, steps, order = states[number], cells[number], [], -1 if side else 1
            for given in functional.linear(x, inward, sum(biases) if biases else None).unbind()[::order]:
                admit, forget, new, show = (given + functional.linear(state, recurrent)).chunk(4, 1)
                cell = forget.sigmoid() * cell + admit.sigmoid() * new.tanh()
                steps.append(state := functional.linear(show.sigmoid() * cell.tanh(), projection))
            results.append(torch.stack(steps[::order]))
            ends.append((state, cell))
        x = torch.cat(results, 2)
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*ends, strict=True))


def _deform_conv2d(input: Any, weight: Any, offset: Any, mask: Any, bias: Any, *settings: Any) -> Any:
    """Samples the input at every tap's place, and then mixes the samples with a 1 x 1 convolution."""
    strides, pads, gaps, (groups, offset_groups, has_mask) = settings[:2], settings[2:4], settings[4:6], settings[6:]
    kernel, channels, (rows, columns) = [int(size) for size in weight.shape[2:]], int(input.shape[1]), offset.shape[2:]
    taps = torch.cartesian_prod(*map(torch.arange, kernel))
    offset, grid = offset.reshape(-1, len(taps), 2, rows, columns), []
    for axis, steps in ((1, torch.arange(columns)), (0, torch.arange(rows)[:, None])):
        places = offset[:, :, axis] + (steps * strides[axis] - pads[axis] + taps[:, axis, None, None] * gaps[axis])
        grid.append((2 * places.flatten(2) + 1) / input.shape[axis + 2] - 1)
    parts = input.reshape(-1, channels // offset_groups, *input.shape[2:])
    samples = functional.grid_sample(parts, torch.stack(grid, 3), align_corners=False)
    if has_mask:
        samples = samples * mask.reshape(-1, 1, len(taps), rows * columns)
    samples = samples.reshape(-1, channels * len(taps), rows, columns)
    return functional.conv2d(samples, weight.flatten(1)[..., None, None], bias, groups=groups)


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "cdist": _cdist,
    "copysign": _copysign,
    "deform_conv2d": _deform_conv2d,
    "fmax": _ignoring_nan(torch.maximum),
    "fmin": _ignoring_nan(torch.minimum),
    "hamming_window": _hamming_window,
    "hypot": _hypot,
    "kthvalue": _kthvalue,
    "lstm": _lstm,
    "median": _median,
    "sinc": _sinc,
    "softplus": _softplus,
    "sort": _sort,
    "take_along_dim": _take_along_dim,
}
