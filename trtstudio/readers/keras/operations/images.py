"""Operations on images."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from trtstudio.readers.keras.context import Context
from trtstudio.readers.keras.failures import DoesNotFit
from trtstudio.readers.keras.operations.neural import data_format_of
from trtstudio.readers.keras.operations.static_values import sizes
from trtstudio.readers.keras.operations.table import enter, operation
from trtstudio.readers.keras.questions import BILINEAR
from trtstudio.readers.keras.tensors.dims import product
from trtstudio.readers.keras.tensors.reductions import reduce, variance
from trtstudio.readers.keras.tensors.resizing import Grid, fit, on_images, resize
from trtstudio.readers.keras.tensors.shaping import along, cut, flip, reshape, transpose
from trtstudio.readers.keras.tensors.tensor import Tensor, binary, lift, unary

_GROUP = "Pictures"
_OLD_METHODS = ("bilinear", "nearest", "bicubic", "area")  # TensorFlow 1 numbers them


def _resized(x: Tensor, size: Any, method: Any, grid: Grid, antialias: bool = False) -> Tensor:
    name = _OLD_METHODS[method] if isinstance(method, int) else method.lower()
    grid = "half_pixel" if (name, grid) == ("area", "asymmetric") else grid
    return on_images(x, None, lambda y: resize(y, sizes(size), name, grid, antialias))


def _old_resize(usual: str) -> Callable[..., Tensor]:
    def function(x: Tensor, size: Any, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
        return _resized(
            x, size, usual, "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
        )

    return function


@operation(_GROUP, "image.resize")
def _resize(
    x: Tensor,
    size: Any,
    method: Any = "bilinear",
    antialias: bool = False,
    align_corners: bool = False,
    *,
    context: Context,
) -> Tensor:
    if align_corners or isinstance(method, int) or context.in_tensorflow_1():
        return _old_resize(method)(x, size, align_corners or antialias)  # its fourth argument is align_corners
    return _resized(x, size, method, "half_pixel", antialias)


@operation(_GROUP, "ops.resize")
def _keras_resize(
    x: Tensor,
    size: Any,
    method: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: Any = None,
) -> Tensor:
    def work(y: Tensor) -> Tensor:
        y = fit(y, size[0], size[1], crop_to_aspect_ratio, pad_to_aspect_ratio, fill_value)
        return resize(y, sizes(size), method, antialias=antialias)

    return on_images(x, data_format, work)


def _lines_up_corners(context: Context) -> bool:
    dialect = context.dialect
    if dialect.standalone or dialect.tensorflow == 2 or dialect.ragged_inputs:
        return dialect.standalone
    return context.answer(BILINEAR) == "corners"


@operation(_GROUP, "K.resize_images")
def _enlarge(
    x: Tensor, height_factor: int, width_factor: int, data_format: str, method: str = "nearest", *, context: Context
) -> Tensor:
    grid: Grid = "asymmetric" if method == "bilinear" and _lines_up_corners(context) else "half_pixel"
    first = data_format in ("th", "channels_first")
    return on_images(
        x,
        "channels_first" if first else None,
        lambda y: resize(y, [y.shape[2] * height_factor, y.shape[3] * width_factor], method, grid),
    )


@operation(_GROUP, "depth_to_space")
def _depth_to_space(x: Tensor, block_size: int, data_format: Any = None) -> Tensor:
    def work(y: Tensor) -> Tensor:
        (batch, _, height, width), channels = y.shape, y.fixed(1) // block_size**2
        blocks = reshape(y, [batch, block_size, block_size, channels, height, width])
        return reshape(
            transpose(blocks, [0, 3, 4, 1, 5, 2]), [batch, channels, height * block_size, width * block_size]
        )

    return on_images(x, data_format_of(data_format), work)


@operation(_GROUP, "space_to_depth")
def _space_to_depth(x: Tensor, block_size: int, data_format: Any = None) -> Tensor:
    def work(y: Tensor) -> Tensor:
        batch, channels, height, width = y.shape[0], y.shape[1], y.shape[2] // block_size, y.shape[3] // block_size
        blocks = reshape(y, [batch, channels, height, block_size, width, block_size])
        return reshape(transpose(blocks, [0, 3, 5, 1, 2, 4]), [batch, channels * block_size**2, height, width])

    return on_images(x, data_format_of(data_format), work)


@operation(_GROUP, "image.rgb_to_grayscale ops.rgb_to_grayscale")
def _grey(x: Tensor, data_format: Any = None) -> Tensor:
    axis = x.axis(-3 if data_format == "channels_first" else -1)
    return reduce("Sum", x * along([0.2989, 0.587, 0.114], x, [axis]), axis, True)


@operation(_GROUP, "image.per_image_standardization")
def _standardise(x: Tensor) -> Tensor:
    axes, least = (-3, -2, -1), 1.0 / unary("Sqrt", lift(product(x.shape[-3:])))
    return (x - reduce("Mean", x, axes, True)) / binary("Max", unary("Sqrt", variance(x, axes, True)), least)


@operation(_GROUP, "preprocess_input")
def _imagenet_scaling(x: Tensor, data_format: Any = None, mode: str = "caffe") -> Tensor:
    axis = x.axis(-3 if data_format == "channels_first" else -1)
    if mode == "tf":
        return x / 127.5 - 1.0
    if x.shape[axis] != 3:
        raise DoesNotFit("it takes pictures with three colours")
    if mode == "torch":
        return (x / 255.0 - along([0.485, 0.456, 0.406], x, [axis])) / along([0.229, 0.224, 0.225], x, [axis])
    return flip(x, axis) - along(np.array([103.939, 116.779, 123.68]), x, [axis])


def _crop(x: Tensor, offset_height: int, offset_width: int, target_height: int, target_width: int) -> Tensor:
    rows, columns = (
        slice(offset_height, offset_height + target_height),
        slice(offset_width, offset_width + target_width),
    )
    return cut(x, {-3: rows, -2: columns})


enter(
    _GROUP,
    {
        "image.resize_bilinear raw.ResizeBilinear": _old_resize("bilinear"),
        "image.resize_nearest_neighbor raw.ResizeNearestNeighbor": _old_resize("nearest"),
        "image.resize_images": lambda x, size, method=0, align_corners=False: _old_resize(method)(
            x, size, align_corners
        ),
        "image.flip_left_right": lambda x: flip(x, -2),
        "image.flip_up_down": lambda x: flip(x, -3),
        "image.grayscale_to_rgb": lambda x: x * np.ones(3),
        "image.crop_to_bounding_box": _crop,
    },
)
