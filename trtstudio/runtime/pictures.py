"""Opens a picture and fits it to a model's input."""

from __future__ import annotations

import functools
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from .errors import UserError
from .spec import Array, Picture

LETTERBOX_FILL = 127.5  # Darknet's 0.5


@dataclass(frozen=True)
class Placement:
    """Where the whole input lies on the picture, in the picture's pixels. A letterboxed input overhangs it."""

    left: float
    top: float
    width: float
    height: float


def open_picture(path: Path) -> Array:
    """uint8 RGB as H x W x 3, the way up that a viewer shows it, with anything transparent laid over white."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            ImageOps.exif_transpose(image, in_place=True)
            return np.asarray(_rgb(image))
    except Image.DecompressionBombError as error:
        raise UserError(f"{path.name} has too many pixels to open safely. Scale it down, or cut it up.") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UserError(
            f"{path.name} cannot be read as a picture: it is cut off, or of another kind. Save it as PNG or JPEG."
        ) from error


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)
        white = 1 if image.mode == "F" else 65535
        if not (values.min() >= 0 and values.max() <= white):
            raise UserError(
                f"This picture's values go beyond 0 to {white}, so their scale is unknown. "
                "Save it with 8 or 16 bits a pixel, or give a .npy array that is scaled as the model wants."
            )
        image = Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def fit_picture(pixels: Array, picture: Picture) -> tuple[Array, Placement]:
    """One sample with no batch axis: uint8 H x W x C for `picture.in_engine`, and otherwise the model's own input."""
    height, width = pixels.shape[:2]
    pixels = _with_channels(pixels, picture.channels)
    if (height, width) == (picture.height, picture.width):
        placement = Placement(0, 0, width, height)
    else:
        pixels, placement = _fitted(pixels, picture)
    if not picture.in_engine:
        return _normalised(pixels, picture), placement
    return pixels if pixels.dtype == np.uint8 else (pixels + np.float32(0.5)).astype(np.uint8), placement


def _with_channels(pixels: Array, channels: int) -> Array:
    pixels = np.atleast_3d(pixels)
    if pixels.shape[2] == channels:
        return pixels
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return np.atleast_3d(np.asarray(image.convert("L" if channels == 1 else "RGB")))


def _fitted(pixels: Array, picture: Picture) -> tuple[Array, Placement]:
    height, width = pixels.shape[:2]
    scaled_height, scaled_width = _scaled_size(height, width, picture)
    # Where the input starts on the scaled picture: inside it for a crop, and before it for a letterbox.
    top, left = int((scaled_height - picture.height) / 2), int((scaled_width - picture.width) / 2)
    rows = range(max(top, 0), min(top + picture.height, scaled_height))
    columns = range(max(left, 0), min(left + picture.width, scaled_width))
    resize = _resize_as_darknet if picture.resize == "darknet" else _resize_smoothly
    fitted = resize(pixels, (scaled_height, scaled_width), rows, columns)
    if fitted.shape[:2] != (picture.height, picture.width):
        canvas = np.full((picture.height, picture.width, picture.channels), LETTERBOX_FILL, np.float32)
        canvas[-top : len(rows) - top, -left : len(columns) - left] = fitted
        fitted = canvas
    # Darknet maps boxes back as if an odd margin were split evenly.
    across, down = width / scaled_width, height / scaled_height
    return fitted, Placement(
        (scaled_width - picture.width) / 2 * across,
        (scaled_height - picture.height) / 2 * down,
        picture.width * across,
        picture.height * down,
    )


def _scaled_size(height: int, width: int, picture: Picture) -> tuple[int, int]:
    if picture.fit == "stretch":
        return picture.height, picture.width
    is_wider = picture.width * height < picture.height * width
    if is_wider == (picture.fit == "letterbox"):
        return max(height * picture.width // width, 1), picture.width
    return picture.height, max(width * picture.height // height, 1)


def _resize_smoothly(pixels: Array, size: tuple[int, int], rows: range, columns: range) -> Array:
    down, across = pixels.shape[0] / size[0], pixels.shape[1] / size[1]
    right, bottom = min(columns.stop * across, pixels.shape[1]), min(rows.stop * down, pixels.shape[0])
    box = (columns.start * across, rows.start * down, right, bottom)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return np.atleast_3d(np.asarray(image.resize((len(columns), len(rows)), Image.Resampling.BILINEAR, box)))


def _resize_as_darknet(pixels: Array, size: tuple[int, int], rows: range, columns: range) -> Array:
    """Bilinear with aligned corners and no smoothing, so only the four pixels around each point are read."""
    height, width, channels = pixels.shape
    above, below, down = _taps(height, size[0], rows, 1)
    before, after, across = _taps(width, size[1], columns, channels)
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


@functools.lru_cache(maxsize=32)
def _taps(source: int, target: int, wanted: range, channels: int) -> tuple[Array, Array, Array]:
    """For each wanted point and channel: the value before it, the value after it, and the latter's share."""
    points = np.array(wanted) * (source - 1) / max(target - 1, 1)
    before = points.astype(np.intp)
    after = np.minimum(before + 1, source - 1)
    first, second = ((index[:, None] * channels + np.arange(channels)).ravel() for index in (before, after))
    return first, second, np.repeat(points - before, channels).astype(np.float32)


def _normalised(pixels: Array, picture: Picture) -> Array:
    values = (pixels[..., ::-1] if picture.bgr else pixels) * np.float32(picture.scale)
    if any(picture.mean) or set(picture.deviation) != {1}:
        values -= np.array(picture.mean, np.float32)
        values /= np.array(picture.deviation, np.float32)
    return np.ascontiguousarray(values.transpose(2, 0, 1) if picture.channels_first else values)
