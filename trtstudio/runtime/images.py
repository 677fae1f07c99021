"""Opens an image and fits it to a model's input."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from .errors import UserError
from .levels import Levels, TilePixels, measure_levels
from .pages.base import unreadable
from .pages.opening import open_stack
from .pages.pictures import not_one_picture
from .pages.pixels import PixelReader
from .spec import Array, ImagePreprocessing, Resize

LETTERBOX_FILL = 127.5  # Darknet's 0.5
SMOOTH_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # as Pillow weighs 8-bit colours


@dataclass(frozen=True)
class Placement:
    """Where the whole input lies on the image, in the image's pixels. A letterboxed input overhangs it."""

    left: float
    top: float
    width: float
    height: float


class FitGeometry(NamedTuple):
    """The image is scaled to `size`, and these rows and columns of it go to `top` and `left` in the input."""

    size: tuple[int, int]
    rows: range
    columns: range
    top: int
    left: int
    placement: Placement


def read_pixels(path: Path, white_level: float | None, channels: int = 3) -> tuple[Array, float]:
    """H x W x channels, the way up that a viewer shows it and laid over white, and the value that was taken for white.

    An image of 8 bits is uint8. A deeper one is float32, with its white level at 255. A grey one may have one channel.
    """
    stack = open_stack(path)
    if stack.damage:
        raise unreadable(path.name)
    if len(stack.pages) > 1:
        raise not_one_picture(path.name, len(stack.pages))
    reader = PixelReader(path.name, stack.pages, channels, (), white_level)
    reader.hold_in_memory()
    reader.settle()
    return reader.whole(reader.pages[0]), reader.deep_white or 255.0


def as_uint8(pixels: Array) -> Array:
    return pixels if pixels.dtype == np.uint8 else (pixels.clip(0, 255) + np.float32(0.5)).astype(np.uint8)


def fit_image(pixels: Array, image: ImagePreprocessing) -> tuple[Array, Placement]:
    """One sample with no batch axis: H x W x C of the pixels' type for `image.in_engine`, else the model's input."""
    is_deep = pixels.dtype != np.uint8
    levels = levels_of(pixels, image)
    fill = levels.middle if levels else np.array(image.fill, np.float32)
    pixels, placement = (fit_volume if image.depth else fit_pixels)(np.asarray(pixels), image, fill)
    if not image.in_engine:
        return normalised(pixels, image, levels), placement
    return pixels if is_deep else as_uint8(pixels), placement


def each_scaled(pixels: Array, image: ImagePreprocessing) -> Array:
    """For `per_picture`: samples that have the model's size and layout already, but are plain pixels."""
    sizes = (*filter(None, [image.depth]), image.height, image.width)
    if image.channels_first:
        pictures = np.moveaxis(pixels.reshape(-1, image.channels, *sizes), 1, -1)
    else:
        pictures = pixels.reshape(-1, *sizes, image.channels)
    scaled = [normalised(own, image, levels_of(own, image)) for own in pictures]
    return np.array(scaled, np.float32).reshape(pixels.shape)


def levels_of(pixels: Array, image: ImagePreprocessing) -> Levels | None:
    """Those of the whole picture or volume, at its own size."""
    if image.per_picture is None:
        return None
    if isinstance(pixels, TilePixels):
        return pixels.levels(image.per_picture)
    pixels = pixels.reshape(-1, *pixels.shape[2:]) if pixels.ndim > 3 else pixels
    return measure_levels(with_channels(pixels, image.channels), image.per_picture)


def fit_volume(pixels: Array, image: ImagePreprocessing, fill: Array | float) -> tuple[Array, Placement]:
    """Each page is fitted as a picture is, and the depth is stretched."""
    if pixels.ndim < 4:
        raise UserError("This model takes volumes, and was given a flat picture. Give it a TIFF stack.")
    pages = [fit_pixels(page, image, fill) for page in pixels]
    volume = np.stack([page for page, _ in pages])
    if len(volume) != image.depth:
        size = image.depth, volume[0].size
        flat = _resize_smoothly(volume.reshape(len(volume), -1, 1), size, range(size[0]), range(size[1]), "bilinear")
        volume = flat.reshape(image.depth, *volume.shape[1:])
    return volume, pages[0][1]


def with_channels(pixels: Array, channels: int) -> Array:
    """Grey and RGB serve for each other."""
    pixels = np.atleast_3d(pixels)
    if pixels.shape[2] == channels:
        return pixels
    if {pixels.shape[2], channels} != {1, 3}:
        raise UserError(f"This model takes {channels} channels, and was given {pixels.shape[2]}. Give it TIFF files.")
    if channels == 3:
        return pixels.repeat(3, 2)
    return np.atleast_3d(
        np.asarray(Image.fromarray(pixels).convert("L")) if pixels.dtype == np.uint8 else pixels @ _LUMA
    )


@functools.lru_cache(maxsize=256)
def fit_geometry(height: int, width: int, image: ImagePreprocessing) -> FitGeometry:
    scaled_height, scaled_width = _scaled_size(height, width, image)
    # Where the input starts on the scaled image: inside it for a crop, and before it for a letterbox.
    margins = (0, 0) if image.in_corner else ((scaled_height - image.height) / 2, (scaled_width - image.width) / 2)
    top, left = (round(margin) if image.rounds_margin else int(margin) for margin in margins)
    rows = range(max(top, 0), min(top + image.height, scaled_height))
    columns = range(max(left, 0), min(left + image.width, scaled_width))
    across, down = width / scaled_width, height / scaled_height
    # Darknet maps boxes back as if an odd margin were split evenly.
    y, x = margins if image.resize in ("darknet", "bilinear") and not image.short_side else (top, left)
    placement = Placement(x * across, y * down, image.width * across, image.height * down)
    return FitGeometry((scaled_height, scaled_width), rows, columns, max(-top, 0), max(-left, 0), placement)


def fit_pixels(pixels: Array, image: ImagePreprocessing, fill: Array | float | None = None) -> tuple[Array, Placement]:
    """At the model's size and with its channels, but not yet scaled."""
    height, width = pixels.shape[:2]
    pixels, geometry = with_channels(pixels, image.channels), fit_geometry(height, width, image)
    if (height, width) == (image.height, image.width) == geometry.size:
        return pixels, geometry.placement
    size, rows, columns, top, left, placement = geometry
    resize = _resize_smoothly if image.resize in SMOOTH_FILTERS else _resize_by_points
    fitted = resize(pixels, size, rows, columns, image.resize)
    if fitted.shape[:2] == (image.height, image.width):
        return fitted, placement
    canvas = np.full((image.height, image.width, image.channels), image.fill if fill is None else fill, np.float32)
    canvas[top : top + len(rows), left : left + len(columns)] = fitted
    return canvas, placement


def _scaled_size(height: int, width: int, image: ImagePreprocessing) -> tuple[int, int]:
    if image.fit == "stretch":
        return image.height, image.width
    if image.short_side:
        short, long = sorted((height, width))
        scaled: float = image.short_side
        if image.fit == "letterbox":
            scaled = min(scaled, min(image.height * short / height, image.width * short / width))
        sides = max(round(scaled), 1), int(scaled * long / short)
        return sides if height <= width else sides[::-1]
    if image.resize in ("opencv", "tensorflow"):
        factor = (min if image.fit == "letterbox" else max)(image.height / height, image.width / width)
        return max(round(height * factor), 1), max(round(width * factor), 1)
    is_wider = image.width * height < image.height * width
    if is_wider == (image.fit == "letterbox"):
        return max(height * image.width // width, 1), image.width
    return image.height, max(width * image.height // height, 1)


def _resize_smoothly(pixels: Array, size: tuple[int, int], rows: range, columns: range, kind: Resize) -> Array:
    """Along the rows first, as torchvision and our kernel do. Pillow 13 alone would begin a tall picture downwards."""
    down, across = pixels.shape[0] / size[0], pixels.shape[1] / size[1]
    left, right = columns.start * across, min(columns.stop * across, pixels.shape[1])
    top, bottom = rows.start * down, min(rows.stop * down, pixels.shape[0])
    reach = 2 * max(down, 1) + 1
    first = max(int(top - reach), 0)
    pixels, width, smooth = pixels[first : int(bottom + reach)], len(columns), SMOOTH_FILTERS[kind]

    def resized(plane: Array) -> Array:
        narrow = Image.fromarray(plane).resize((width, len(plane)), smooth, (left, 0, right, len(plane)))
        return np.asarray(narrow.resize((width, len(rows)), smooth, (0, top - first, width, bottom - first)))

    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return resized(pixels)
    return np.dstack([resized(plane) for plane in pixels.transpose(2, 0, 1)])  # Pillow's floats have one channel


def _resize_by_points(pixels: Array, size: tuple[int, int], rows: range, columns: range, kind: Resize) -> Array:
    """Bilinear with no smoothing, so only the four pixels around each point are read."""
    height, width, channels = pixels.shape
    above, below, down = _taps(height, size[0], rows, 1, kind)
    before, after, across = _taps(width, size[1], columns, channels, kind)
    flat = pixels.reshape(height, width * channels)

    def along(lines: Array) -> Array:
        return _blend(lines.take(before, 1), lines.take(after, 1), across)

    if height < 2 * len(rows):
        lines = along(flat)
        blended = _blend(lines[above], lines[below], down[:, None])
    else:
        blended = _blend(along(flat[above]), along(flat[below]), down[:, None])
    return blended.reshape(len(rows), len(columns), channels)


def _blend(first: Array, second: Array, share: Array) -> Array:
    blended: Array = np.subtract(second, first, dtype=np.float32)
    blended *= share
    blended += first
    return blended


def sampling(source: int, target: int, kind: Resize) -> tuple[float, float]:
    """Where the first point lies among the source's pixels, and the step to each next one."""
    if kind == "darknet":
        return 0, (source - 1) / max(target - 1, 1)
    return 0 if kind == "tensorflow" else (source / target - 1) / 2, source / target


@functools.lru_cache(maxsize=32)
def _taps(source: int, target: int, wanted: range, channels: int, kind: Resize) -> tuple[Array, Array, Array]:
    """For each wanted point and channel: the value before it, the value after it, and the latter's share."""
    start, step = sampling(source, target, kind)
    points = (start + np.array(wanted) * step).clip(0, source - 1)
    before = points.astype(np.intp)
    after = np.minimum(before + 1, source - 1)
    first, second = ((index[:, None] * channels + np.arange(channels)).ravel() for index in (before, after))
    return first, second, np.repeat(points - before, channels).astype(np.float32)


def normalised(pixels: Array, image: ImagePreprocessing, levels: Levels | None) -> Array:
    """One fitted sample as the model itself takes it."""
    if levels:
        pixels = (pixels - levels.origin) / levels.unit
    values = (pixels[..., ::-1] if image.bgr else pixels) * np.float32(image.scale)
    if any(image.mean) or set(image.deviation) != {1}:
        values -= np.array(image.mean, np.float32)
        values /= np.array(image.deviation, np.float32)
    return np.ascontiguousarray(np.moveaxis(values, -1, 0) if image.channels_first else values)
