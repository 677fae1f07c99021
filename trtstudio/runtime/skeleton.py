"""The 17 points of a person, as COCO orders them, and the lines that join them."""

from __future__ import annotations

import functools

_SIDES = ("left", "right")
PERSON = (
    "nose",
    *(
        f"{side}_{part}"
        for part in ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
        for side in _SIDES
    ),
)
_CHAINS = (
    *(("nose", *(f"{side}_{part}" for part in ("eye", "ear"))) for side in _SIDES),
    *(tuple(f"{side}_{part}" for part in ("wrist", "elbow", "shoulder", "hip", "knee", "ankle")) for side in _SIDES),
    *(tuple(f"{side}_{part}" for side in _SIDES) for part in ("shoulder", "hip")),
)


@functools.lru_cache(maxsize=8)
def limbs_between(names: tuple[str, ...]) -> tuple[tuple[int, int], ...]:
    """The numbers of each two points that are joined, among those that have a person's names."""
    pairs = (chain[at : at + 2] for chain in _CHAINS for at in range(len(chain) - 1))
    return tuple((names.index(one), names.index(other)) for one, other in pairs if one in names and other in names)
