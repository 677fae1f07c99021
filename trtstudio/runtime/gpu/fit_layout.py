"""What the `fit` kernel is told about a model's input, and about each image that goes into it."""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence

import numpy as np

from ..images import SMOOTH_FILTERS, fit_geometry, sampling
from ..prediction import DeviceImage, upright_size
from ..spec import ImagePreprocessing, TensorSpec
from .kernels import TILE

JOB, INPUT = struct.Struct("2Q7i4i4f6fi"), struct.Struct("8i9f")
_SAMPLINGS = ("nv12", "4:4:4", "4:2:2", "4:2:0")
_LUMA = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}  # of red and of blue


class FitLayout:
    def __init__(self, image: ImagePreprocessing, spec: TensorSpec) -> None:
        self.input = _describe_input(image, spec)
        self.blocks = -(-image.height // TILE) * -(-image.width // TILE)  # for each job
        self._steps = functools.lru_cache(64)(functools.partial(_steps, image=image))

    def job(self, row: int, image: DeviceImage, size: tuple[int, int]) -> bytes:
        """`size` is the upright image's before any reduction."""
        address, width, height, pitch, channels, orientation, chroma, is_float, _ = image
        colours = (*_colours(*chroma[1:3]), _SAMPLINGS.index(chroma.sampling)) if chroma else (0,) * 7
        source = address, chroma.address if chroma else 0, width, height, pitch, channels, orientation, is_float, row
        return JOB.pack(*source, *self._steps(size, upright_size(image), orientation), *colours)


def _describe_input(image: ImagePreprocessing, spec: TensorSpec) -> bytes:
    factor, offset = np.ones(3), np.zeros(3)
    if not image.in_engine:
        factor *= image.scale / np.array(image.deviation)
        offset -= np.array(image.mean) / np.array(image.deviation)
    layout = (image.channels_first and not image.in_engine, image.bgr and not image.in_engine)
    kind = {"bilinear": 1, "bicubic": 2}.get(image.resize, 0), image.in_engine, spec.dtype == "float32"
    fill = np.broadcast_to(image.fill, 3)
    return INPUT.pack(image.width, image.height, image.channels, *layout, *kind, *factor, *offset, *fill)


def _steps(
    size: tuple[int, int], held: tuple[int, int], orientation: int, image: ImagePreprocessing
) -> Sequence[float]:
    (height, width), rows, columns, top, left, _ = fit_geometry(size[1], size[0], image)
    factor = round(max(size) / max(held))
    if image.resize in SMOOTH_FILTERS:
        x, y, across, down = 0.0, 0.0, size[0] / factor / width, size[1] / factor / height
    else:
        (x, across), (y, down) = sampling(size[0], width, image.resize), sampling(size[1], height, image.resize)
    # A reduced image ends in a part of a pixel, which comes first where the image is mirrored.
    x += columns.start * across + (held[0] - size[0] / factor) * (orientation in (2, 3, 6, 7))
    y += rows.start * down + (held[1] - size[1] / factor) * (orientation in (3, 4, 7, 8))
    return left, top, len(columns), len(rows), x, y, across, down


@functools.cache
def _colours(matrix: str, full_range: bool) -> tuple[float, ...]:
    red, blue = _LUMA[matrix]
    black, gain, spread = (0, 1.0, 2.0) if full_range else (16, 255 / 219, 255 / 112)
    red_v, blue_u = spread * (1 - red), spread * (1 - blue)
    return black, gain, red_v, blue_u * blue / (1 - red - blue), red_v * red / (1 - red - blue), blue_u
