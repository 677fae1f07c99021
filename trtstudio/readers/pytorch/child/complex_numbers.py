"""Arithmetic on complex tensors that the exporters lack, on their real and imaginary parts.

Each takes its function's arguments under their own names, and returns None to leave the call as it is.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional


def _is_complex(value: Any) -> bool:
    return isinstance(value, complex) or (torch.is_tensor(value) and value.is_complex())


def _parts(value: Any) -> tuple[Any, Any]:
    """The imaginary part of a real value is None."""
    if isinstance(value, complex):
        return value.real, value.imag
    return torch.view_as_real(value.resolve_conj()).unbind(-1) if _is_complex(value) else (value, None)


def _joined(real: Any, imaginary: Any) -> Any:
    return torch.view_as_complex(torch.stack(torch.broadcast_tensors(real, imaginary), -1))


def _product(multiply: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    (a, b), (c, d) = _parts(first), _parts(second)
    if b is None:
        return None if d is None else _joined(multiply(a, c), multiply(a, d))
    if d is None:
        return _joined(multiply(a, c), multiply(b, c))
    return _joined(multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c))


def _einsum(equation: Any, *operands: Any, path: Any = None) -> Any:
    operands = tuple(operands[0]) if operands and isinstance(operands[0], list | tuple) else operands
    if not isinstance(equation, str) or len(operands) != 2:
        return None
    return _product(lambda first, second: torch.einsum(equation, first, second), *operands)


def _mul(input: Any, other: Any) -> Any:
    return _product(torch.mul, input, other) if isinstance(input, complex) or isinstance(other, complex) else None


def _add(input: Any, other: Any) -> Any:
    if _is_complex(input) == _is_complex(other) and not isinstance(other, complex):
        return None
    (a, b), (c, d) = _parts(input), _parts(other)
    return _joined(a + c, torch.zeros_like(a + c) + (0 if b is None else b) + (0 if d is None else d))


def _exp(input: Any) -> Any:
    if not _is_complex(input):
        return None
    real, angle = _parts(input)
    return _joined(real.exp() * angle.cos(), real.exp() * angle.sin())


def _zeros(*size: Any, dtype: Any = None, **_: Any) -> Any:
    return _joined(torch.zeros(*size), torch.zeros(*size)) if dtype and dtype.is_complex else None


def _viewing(view: Callable[..., Any]) -> Callable[..., Any]:
    """A program assigns through such views, and the exporter can write back only through real ones."""

    def viewed(input: Any, dim: int = 0, *places: Any) -> Any:
        if not _is_complex(input) or input.is_conj():
            return None
        return torch.view_as_complex(view(torch.view_as_real(input), dim % input.dim(), *places))

    return viewed


def _copy_into(target: Any, value: Any, non_blocking: bool = False) -> Any:
    return _setitem(target, ..., value)


def _setitem(target: Any, index: Any, value: Any) -> Any:
    if not (_is_complex(target) and torch.is_tensor(value) and value.is_complex()):
        return None
    index = index if isinstance(index, tuple) else (index,)
    torch.view_as_real(target)[(*index, slice(None))] = torch.view_as_real(value.resolve_conj())
    return target


def _istft(
    input: Any,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Any = None,
    return_complex: bool = False,
) -> Any:
    """A transposed convolution adds up the frames, each of which is a sum of waves."""
    bins, hop = n_fft // 2 + 1, hop_length or n_fft // 4
    if return_complex or input.shape[-2] != bins:
        return None
    window = torch.ones(win_length or n_fft) if window is None else window
    margin = n_fft - int(window.shape[0])
    window = functional.pad(window, (margin // 2, margin - margin // 2))
    pitches = torch.arange(bins)[:, None]
    angles = (pitches * torch.arange(n_fft) % n_fft) * (2 * torch.pi / n_fft)
    shares = torch.where(2 * pitches % n_fft == 0, 1.0, 2.0) / (n_fft**0.5 if normalized else n_fft)
    waves = torch.cat([angles.cos() * shares, -angles.sin() * shares]) * window
    frames = torch.cat(_parts(input if input.dim() == 3 else input[None]), 1)
    sound = functional.conv_transpose1d(frames, waves[:, None], stride=hop)[:, 0]
    ones = torch.ones(1, 1, frames.shape[2])
    cover = functional.conv_transpose1d(ones, (window * window)[None, None], stride=hop)[:, 0]
    start = n_fft // 2 * center
    kept = slice(start, (-start or None) if length is None else start + length)
    sound = sound[:, kept] / cover[:, kept]
    sound = sound if length is None else functional.pad(sound, (0, length - sound.shape[1]))
    return sound if input.dim() == 3 else sound[0]


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("add", "radd"), _add),
    **dict.fromkeys(("bmm", "matmul"), lambda input, other: _product(torch.matmul, input, other)),
    **dict.fromkeys(("mul", "rmul"), _mul),
    "copy_": _copy_into,
    "einsum": _einsum,
    "exp": _exp,
    "istft": _istft,
    "select": _viewing(torch.select),
    "setitem": _setitem,
    "slice": _viewing(torch.ops.aten.slice.Tensor),
    "zeros": _zeros,
}
