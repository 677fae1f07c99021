"""Decides how an output is best shown (top classes, a picture, a mask or curves) from its shape and values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from trtstudio.runtime.spec import Array

TOP_CLASSES = 5
SMALLEST_SIDE = 8
MOST_CURVES = 4
LARGEST_SIDE = 1024  # of what is drawn
MASK_COLOURS = np.array(
    [
        *((24, 28, 40), (66, 135, 245), (240, 98, 70), (46, 196, 130), (250, 200, 60), (170, 110, 240)),
        *((60, 205, 220), (240, 110, 180), (160, 200, 70), (180, 130, 90), (200, 205, 215)),
    ],
    np.uint8,
)
HEAT_COLOURS = np.array([(24, 28, 40), (200, 50, 70), (255, 225, 110)])


@dataclass(frozen=True)
class Classes:
    best: tuple[tuple[str, float], ...]
    probabilities: bool


@dataclass(frozen=True)
class Pixels:
    rgb: Array  # uint8, H x W x 3
    caption: str = ""


@dataclass(frozen=True)
class Curves:
    values: Array  # one curve a row


@dataclass(frozen=True)
class Words:
    text: str


Preview: TypeAlias = Classes | Pixels | Curves | Words


@dataclass(frozen=True)
class Previews:
    original: Preview
    converted: Preview
    difference: Preview | None = None


def previews(original: Array, converted: Array, labels: Sequence[str] = (), from_picture: bool = False) -> Previews:
    """Both sides are shown in the same way and on the same scale, which the original decides."""
    numeric = original.dtype.kind in "fiub" and converted.dtype.kind in "fiub"
    if not numeric or original.shape != converted.shape or original.size <= 1:
        return Previews(_words(original), _words(converted))
    whole_numbers = original.dtype.kind in "iub"
    first, second = (np.nan_to_num(_one_sample(array).astype(np.float32)) for array in (original, converted))
    if first.ndim == 1 and not whole_numbers and (from_picture or len(labels) == first.size or _sums_to_one(first)):
        return Previews(_classes(first, labels), _classes(second, labels))
    if first.ndim in (2, 3) and sorted(first.shape)[-2] >= SMALLEST_SIDE:
        return _pictures(_planes(first), _planes(second), whole_numbers)
    return Previews(_curves(first), _curves(second), _curves(second - first))


def _one_sample(array: Array) -> Array:
    array = array[0] if array.ndim > 1 and array[0].size > 1 else array
    return np.atleast_1d(array.squeeze())


def _sums_to_one(values: Array) -> bool:
    return bool(values.min() >= 0 and abs(values.sum() - 1) < 0.02)


def _words(array: Array) -> Words:
    return Words(np.array2string(array.squeeze(), threshold=60, precision=6))


def _classes(scores: Array, labels: Sequence[str]) -> Classes:
    order = np.argsort(-scores, kind="stable")[:TOP_CLASSES]
    names = (labels[index] if index < len(labels) else f"Class {index}" for index in order)
    return Classes(tuple(zip(names, scores[order].tolist(), strict=True)), bool(0 <= scores.min() <= scores.max() <= 1))


def _curves(values: Array) -> Curves:
    if values.ndim == 2 and min(values.shape) <= MOST_CURVES:
        return Curves(values.T if values.shape[1] < values.shape[0] else values)
    return Curves(values.reshape(1, -1))


def _planes(values: Array) -> Array:
    """H x W x C, thinned to what a screen shows. The channels are the end axis that is less like the middle one."""
    if values.ndim == 2:
        values = values[..., None]
    else:
        first, middle, last = np.log(values.shape)
        if abs(first - middle) > abs(last - middle):
            values = np.moveaxis(values, 0, -1)
    stride = -(-max(values.shape[:2]) // LARGEST_SIDE)
    return values[::stride, ::stride]


def _pictures(first: Array, second: Array, whole_numbers: bool) -> Previews:
    channels = first.shape[-1]
    if channels == 1 and whole_numbers and first.max() < 128:
        return _masks(first[..., 0].astype(int), second[..., 0].astype(int), "One colour for each class")
    probabilities = channels > 1 and _sums_to_one(first[0, 0]) and _sums_to_one(first[-1, -1])
    # Scores that stay near 0 to 1 without adding up are heat maps, in whose background no channel means anything.
    if probabilities or (channels not in (1, 3) and (first.min() < -0.5 or first.max() > 1.5)):
        return _masks(first.argmax(-1), second.argmax(-1), f"The strongest of {channels} channels, by colour")
    low, span = first.min(), float(np.ptp(first)) or 1.0
    original, converted = (_shaded(((planes - low) / span).clip(0, 1)) for planes in (first, second))
    gap = np.abs(first - second).max(-1)
    caption = f"Magnified: the brightest is {gap.max():.2g}" if gap.any() else "No difference"
    return Previews(original, converted, _heat(gap / (gap.max() or 1), caption))


def _masks(first: Array, second: Array, caption: str) -> Previews:
    original, converted = (Pixels(MASK_COLOURS[mask % len(MASK_COLOURS)], caption) for mask in (first, second))
    differing = first != second
    return Previews(original, converted, _heat(differing, f"{differing.sum():,} of {differing.size:,} pixels differ"))


def _shaded(fractions: Array) -> Pixels:
    channels = fractions.shape[-1]
    if channels in (1, 3):
        return Pixels(np.broadcast_to(fractions * 255, (*fractions.shape[:2], 3)).astype(np.uint8))
    colours = MASK_COLOURS[1 + fractions.argmax(-1) % (len(MASK_COLOURS) - 1)]
    rgb = (colours * fractions.max(-1, keepdims=True)).astype(np.uint8)
    return Pixels(rgb, f"{channels} heat maps, each in its own colour")


def _heat(fractions: Array, caption: str) -> Pixels:
    stops = np.linspace(0, 1, len(HEAT_COLOURS))
    planes = [np.interp(fractions.astype(float), stops, channel) for channel in HEAT_COLOURS.T]
    return Pixels(np.stack(planes, -1).astype(np.uint8), caption)
