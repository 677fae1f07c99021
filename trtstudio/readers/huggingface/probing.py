"""Learns how a library prepares pictures by giving it some, since each processor reads its settings in its own way."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from trtstudio.core.findings import Change
from trtstudio.runtime.images import fit_image
from trtstudio.runtime.spec import Array, ImagePreprocessing

Transform: TypeAlias = Callable[[Image.Image], Array]  # gives channels x height x width
INPUT = "pixel_values"
_HEIGHT, _WIDTH = 1024, 1536
_SAME, _ALIKE = 0.6, 12.0  # mean differences on a rough picture, in levels out of 255
_OTHER_FILTER = (
    "Its library resizes pictures in a way that TRT Studio lacks. The nearest way is used, so the scores may "
    "differ a little from that library's."
)


class Probed(NamedTuple):
    image: ImagePreprocessing
    crop: tuple[int, int] | None = None  # the middle of the input that the model itself is given
    changes: tuple[Change, ...] = ()


def colour_scaling(transform: Transform) -> ImagePreprocessing:
    """The scaling and the order of the channels, at the size that a square picture gets."""
    black, white, red = (
        transform(Image.new("RGB", (256, 256), colour)) for colour in ("black", "white", "red")
    )  # fmt: skip
    channels, height, width = black.shape
    low, high, reds = (own[:, height // 2, width // 2].astype(np.float64) for own in (black, white, red))
    mean, deviation = (
        tuple(float(f"{value:.6g}") + 0.0 for value in own) for own in (low / (low - high), 1 / (high - low))
    )
    bgr = channels == 3 and int(((reds - low) / (high - low)).argmax()) == 2
    return ImagePreprocessing(INPUT, height, width, channels, True, 1 / 255, mean, deviation, bgr)


def probe(transform: Transform, rounds_margin: bool = False) -> Probed | None:
    """None where no preprocessing of ours does the same."""
    image = replace(colour_scaling(transform), rounds_margin=rounds_margin)
    rng, size = np.random.default_rng(0), (image.height, image.width)
    coarse = [rng.integers(0, 256, (*shape, 3), np.uint8) for shape in ((75, 113), (120, 80))]
    pictures = [
        Image.fromarray(own).resize((5 * own.shape[1], 5 * own.shape[0]), Image.Resampling.BICUBIC) for own in coarse
    ]
    wanted = [transform(picture) for picture in pictures]
    if any(own.shape[1:] != size for own in wanted):
        return None
    fitted = _geometry(transform, image)
    top, left = (
        round(margin / 2) if rounds_margin else margin // 2
        for margin in (fitted.height - size[0], fitted.width - size[1])
    )

    def difference(candidate: ImagePreprocessing) -> float:
        got = [fit_image(np.asarray(picture), candidate)[0] for picture in pictures]
        got = [own[:, top : top + size[0], left : left + size[1]] for own in got]
        return float(np.abs(_levels(np.stack(got), image) - _levels(np.stack(wanted), image)).mean())

    errors = {own: difference(own) for own in (replace(fitted, resize="bilinear"), replace(fitted, resize="bicubic"))}
    best = min(errors, key=errors.__getitem__)
    if errors[best] > _ALIKE:
        return None
    crop = None if (best.height, best.width) == size else size
    return Probed(best, crop, (Change(_OTHER_FILTER, warning=True),) * (errors[best] > _SAME))


def _levels(values: Array, image: ImagePreprocessing) -> Array:
    return np.asarray((values * np.reshape(image.deviation, (-1, 1, 1)) + np.reshape(image.mean, (-1, 1, 1))) * 255)


def _geometry(transform: Transform, image: ImagePreprocessing) -> ImagePreprocessing:
    """The slope of a ramp of grey says to which size a picture is scaled."""
    sizes = []
    for axis, length in enumerate((_HEIGHT, _WIDTH)):
        ramp = np.broadcast_to(np.expand_dims(np.arange(length) * 256 // length, 1 - axis), (_HEIGHT, _WIDTH))
        found = _levels(transform(Image.fromarray(ramp.astype(np.uint8)).convert("RGB")), image)[0]
        line = found[:, image.width // 2] if axis == 0 else found[image.height // 2]
        middle = line[len(line) // 4 : -(len(line) // 4)]
        sizes.append(round(256 / max(np.polyfit(np.arange(len(middle)), middle, 1)[0], 0.01)))
    height, width = sizes
    if abs(width / height - _WIDTH / _HEIGHT) > 0.03 or abs(image.width / image.height - _WIDTH / _HEIGHT) < 0.03:
        return replace(image, height=max(height, image.height), width=max(width, image.width))
    if height >= image.height:
        return replace(image, fit="crop", short_side=height)
    corner = _levels(transform(Image.new("RGB", (_WIDTH, _HEIGHT))), image)[:: -1 if image.bgr else 1, 0, 0]
    return replace(image, fit="letterbox", fill=tuple(map(float, corner.round())))
