"""Sizes inside a range. Its ends and its usual size are often round and square, and so hide a remainder or a crop."""

from __future__ import annotations

from trtstudio.runtime.spec import SizeRange

ROUND = 32  # few networks halve a picture more than five times
# From a round size, for three axes in turn. The first two leave a remainder at every halving, rounded down or up.
OFFSETS = ((-1, -1, -1), (1, 1, 1), (2, -6, 10), (-4, 12, 4), (8, -8, 24), (-16, 16, 0), (32, -32, 0))


def sizes_between(size: SizeRange, axis: int) -> tuple[int, ...]:
    """One for each of OFFSETS, near the usual size. Neighbouring axes differ in most of them."""
    step = min(ROUND, 1 << (max(size.opt, 1).bit_length() - 1))

    def near(offset: int) -> int:
        sizes = (size.opt // step * step + own for own in (offset, offset + step, offset - step, -offset))
        return next((own for own in sizes if size.min <= own <= size.max), size.opt)

    return tuple(near(offsets[axis % len(offsets)]) for offsets in OFFSETS)
