"""Layers that prepare numbers and images inside a model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from trtstudio.readers.keras.architecture import Layer
from trtstudio.readers.keras.failures import Unreadable
from trtstudio.readers.keras.layers.stochastic import check_augmentation
from trtstudio.readers.keras.layers.table import Counts, Use, layer
from trtstudio.readers.keras.tensors.dims import sizes_of
from trtstudio.readers.keras.tensors.reductions import one_hot, reduce
from trtstudio.readers.keras.tensors.resizing import crop_centre, crop_to_aspect, fit, on_images, resize
from trtstudio.readers.keras.tensors.shaping import along, expand_dims, squeeze
from trtstudio.readers.keras.tensors.tensor import Tensor, binary, clip, where

_GROUP = "Preprocessing"


def _with_mask_of(use: Use, x: Tensor, y: Tensor) -> Tensor:
    return y.masked(x.mask if use.dialect.major == 3 else None)


@layer(_GROUP, "Rescaling")
def _rescaling(use: Use, x: Tensor, *, scale: Any, offset: Any = 0.0) -> Tensor:
    factors = np.asarray(scale, np.float32)
    if factors.ndim == 1 and x.rank == 4 and x.shape[-1] != len(factors) == x.shape[1]:
        factors = factors[:, None, None]  # Keras 3 goes by a global setting here, which it does not save
    y = x * factors
    return _with_mask_of(use, x, y + offset if np.any(offset) else y)


def _statistics(layer: Layer) -> Counts | None:
    if layer.config.get("mean") is not None:
        return 0, 0
    return 0, 2 if len(layer.weights) == 2 else 3  # the count of samples came a version later


@layer(_GROUP, "Normalization", _statistics)
def _normalisation(
    use: Use, x: Tensor, *, axis: Any, mean: Any = None, variance: Any = None, invert: bool = False
) -> Tensor:
    axes = [] if axis is None else x.axes(axis)
    mean, variance = map(np.asarray, use.weights[:2] or (mean, variance))
    centre, spread = (
        along(array, x, axes) if array.size > 1 else array.item()
        for array in (mean, np.maximum(np.sqrt(variance), 1e-7))
    )
    return _with_mask_of(use, x, x * spread + centre if invert else (x.to("float32") - centre) / spread)


@layer(_GROUP, "Resizing")
def _resizing(
    _: Use,
    x: Tensor,
    *,
    height: int,
    width: int,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_value: float = 0.0,
    data_format: Any = None,
) -> Tensor:
    def transform(y: Tensor) -> Tensor:
        y = fit(y, height, width, crop_to_aspect_ratio, pad_to_aspect_ratio, fill_value)
        return resize(y, (height, width), interpolation.lower(), antialias=antialias)

    return on_images(x, data_format, transform)


def _filling(height: int, width: int) -> Callable[[Tensor], Tensor]:
    return lambda x: resize(crop_to_aspect(x, height, width), (height, width), "bilinear")


@layer(_GROUP, "CenterCrop")
def _centre_crop(_: Use, x: Tensor, *, height: int, width: int, data_format: Any = None) -> Tensor:
    def transform(y: Tensor) -> Tensor:
        small = any(min(sizes_of(dim)) < size for dim, size in zip(y.shape[2:], (height, width), strict=True))
        return _filling(height, width)(y) if small else crop_centre(y, (height, width))

    return on_images(x, data_format, transform)


@layer(_GROUP, "RandomCrop")
def _random_crop(
    use: Use, x: Tensor, training: Any = False, *, height: int, width: int, data_format: Any = None
) -> Tensor:
    check_augmentation(use, training)
    if use.dialect.version >= (3, 8):
        return x.masked(None)
    if use.dialect.major == 3:
        use.context.depart("RandomCrop resizes a picture once the model is trained")
    return on_images(x, data_format, _filling(height, width))


@layer(_GROUP, "AutoContrast")
def _auto_contrast(_: Use, x: Tensor, *, value_range: tuple[float, float] = (0, 255)) -> Tensor:
    least, most = value_range
    low, high = reduce("Min", x, (1, 2), True), reduce("Max", x, (1, 2), True)
    stretched = clip((x - low) / binary("Max", high - low, 1e-30), 0.0, 1.0) * (most - least) + least
    return where(high > low, stretched, x)


def _encoded(indices: Tensor, depth: int, output_mode: str) -> Tensor:
    if output_mode == "int":
        return indices.to("int64")
    if output_mode == "one_hot":
        return one_hot(squeeze(indices, -1) if indices.rank > 1 and indices.shape[-1] == 1 else indices, depth)
    if output_mode not in ("multi_hot", "binary", "count"):
        raise Unreadable(f"It encodes its numbers as '{output_mode}', which is not supported.")
    return reduce("Sum" if output_mode == "count" else "Max", one_hot(indices, depth), -2)


@layer(_GROUP, "CategoryEncoding")
def _category_encoding(use: Use, x: Tensor, *, num_tokens: int, output_mode: str = "multi_hot") -> Tensor:
    use.context.hint(x, low=0, high=num_tokens - 1, whole_numbers=True)
    if use.dialect.major == 3 and output_mode == "one_hot":
        return one_hot(x, num_tokens)
    return _encoded(x, num_tokens, output_mode)


@layer(_GROUP, "Discretization", lambda _: None)
def _discretisation(use: Use, x: Tensor, *, bin_boundaries: Any, output_mode: str = "int") -> Tensor:
    if bin_boundaries is None:
        raise Unreadable("The file does not hold the boundaries of its bins.")
    passed = expand_dims(x.to("float32"), -1) >= np.asarray(bin_boundaries, np.float32)
    return _encoded(reduce("Sum", passed, -1), len(bin_boundaries) + 1, output_mode)


@layer(_GROUP, "IntegerLookup")
def _integer_lookup(
    use: Use,
    x: Tensor,
    *,
    vocabulary: Any,
    num_oov_indices: int = 1,
    mask_token: int | None = None,
    output_mode: str = "int",
    invert: bool = False,
    pad_to_max_tokens: bool = False,
    max_tokens: int | None = None,
    oov_token: int = -1,
) -> Tensor:
    if not isinstance(vocabulary, list) or num_oov_indices > 1 or invert:
        raise Unreadable(
            "Only a lookup whose vocabulary was given as a list, with one place for unknown numbers, is read."
        )
    reserved = [] if mask_token is None or output_mode != "int" else [mask_token]
    tokens = np.array(
        [*reserved, *[oov_token] * num_oov_indices, *(it for it in vocabulary if it not in (mask_token, oov_token))]
    )
    use.context.hint(x, low=min(vocabulary), high=max(vocabulary), whole_numbers=True)
    numbers = x.to("int32")
    matches = binary("Equal", expand_dims(numbers, -1), tokens)
    indices = reduce("Sum", matches * (np.arange(len(tokens)) - len(reserved)), -1) + len(reserved)
    if mask_token is not None and output_mode != "int":
        indices = where(binary("Equal", numbers, mask_token), -1, indices)
    return _encoded(indices, max_tokens if pad_to_max_tokens and max_tokens else len(tokens), output_mode)
