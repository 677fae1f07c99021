"""`SAME` padding, which leaves one window for each stride of an axis."""

from __future__ import annotations

from collections.abc import Iterable


def same_pads(
    sizes: Iterable[int | None], spans: Iterable[int], strides: Iterable[int]
) -> list[tuple[int, int]] | None:
    """Before and after each axis, with the odd one after. None where that depends on a size which is not known."""
    pads = []
    for size, span, stride in zip(sizes, spans, strides, strict=True):
        if not size and stride > 1 and span > 1:
            return None
        total = max(span - 1 - ((size or 1) - 1) % stride, 0)
        pads.append((total // 2, total - total // 2))
    return pads
