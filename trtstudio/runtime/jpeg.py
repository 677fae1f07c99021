"""Tells the JPEGs that a quick decoder reads exactly as Pillow does, and decodes them on the CPU."""

from __future__ import annotations

import functools
import importlib.util
import io
import struct

import numpy as np
from PIL import Image

from .pages.base import unreadable, upright
from .prediction import Jpeg, Sampling
from .spec import Array

_BASELINE, _PROGRESSIVE, _SCAN, _JFIF, _EXIF, _ADOBE = 0xC0, 0xC2, 0xDA, 0xE0, 0xE1, 0xEE
_GPU_SAMPLINGS: dict[bytes, Sampling] = {
    b"\x11\x11\x11": "4:4:4",
    b"\x21\x11\x11": "4:2:2",
    b"\x22\x11\x11": "4:2:0",
    b"\x11": "grey",
}
_GPU_PIXELS = range(1 << 17, 1 << 26)  # a smaller one is decoded sooner than it is handed over
_GPU_SIDES = range(32, 16384)
_ORIENTATION = 0x0112


def plain_jpeg(name: str, data: bytes) -> Jpeg | None:
    """None for another format, a file that is cut off, inks, and anything else that is rare."""
    if not data.startswith(b"\xff\xd8"):
        return None
    at, orientation, frame, kind, is_ycc = 2, None, b"", 0, False
    try:
        while (marker := data[at + 1]) != _SCAN:
            start, end = at + 4, at + 2 + (data[at + 2] << 8 | data[at + 3])
            if data[at] != 0xFF or marker == 0xFF or end < start:
                return None
            if marker in (_BASELINE, _PROGRESSIVE):
                frame, kind = data[start:end], marker
            elif marker == _JFIF or (marker == _ADOBE and data[start + 11] == 1):
                is_ycc = True
            elif marker == _ADOBE:
                return None
            elif marker == _EXIF and orientation is None:
                if data.startswith(b"Exif\0\0", start):
                    orientation = _orientation(data[start + 6 : end])
                elif data.find(b"tiff:Orientation", start, end) >= 0:
                    return None
            at = end
        bits, height, width, components = struct.unpack_from(">BHHB", frame)
    except (IndexError, struct.error):
        return None
    has_plain_colours = components == 1 or (components == 3 and (is_ycc or frame[6::3] == b"\1\2\3"))
    if bits != 8 or not has_plain_colours or not 0 < width * height < _GPU_PIXELS.stop:
        return None
    if data.rfind(b"\xff\xd9", at) < 0:
        return None
    suits_gpu = kind == _BASELINE and width * height in _GPU_PIXELS and width in _GPU_SIDES and height in _GPU_SIDES
    return Jpeg(name, data, width, height, orientation or 1, _GPU_SAMPLINGS.get(frame[7::3]) if suits_gpu else None)


def _orientation(tiff: bytes) -> int | None:
    """Pillow's own reading of EXIF takes longer than the GPU does over the whole image."""
    order = "<" if tiff.startswith(b"II") else ">"
    (first,) = struct.unpack_from(order + "I", tiff, 4)
    (count,) = struct.unpack_from(order + "H", tiff, first)
    for tag, kind, _, value, _ in struct.iter_unpack(order + "HHIHH", tiff[first + 2 : first + 2 + 12 * count]):
        if tag == _ORIENTATION:
            if kind != 3:
                raise struct.error
            return int(value) if 1 <= value <= 8 else 1
    return None


@functools.cache
def _has_simplejpeg() -> bool:
    return importlib.util.find_spec("simplejpeg") is not None


def decode_jpeg(jpeg: Jpeg, at_least: tuple[int, int] | None = None) -> Array:
    """RGB as it is stored. It may be reduced, while its upright width and height stay `at_least` those."""
    width, height = (at_least[::-1] if jpeg.orientation > 4 else at_least) if at_least else (jpeg.width, jpeg.height)
    factor = next((n for n in (8, 4, 2) if jpeg.width >= n * width and jpeg.height >= n * height), 1)
    width, height = -(-jpeg.width // factor), -(-jpeg.height // factor)
    if _has_simplejpeg():
        import simplejpeg

        try:
            return np.asarray(simplejpeg.decode_jpeg(jpeg.data, min_height=height, min_width=width, strict=True))
        except ValueError:
            pass  # Pillow forgives more
    try:
        with Image.open(io.BytesIO(jpeg.data)) as image:
            return np.asarray(image.convert("RGB"))
    except (OSError, SyntaxError, ValueError) as error:
        raise unreadable(jpeg.name) from error


def upright_pixels(jpeg: Jpeg) -> Array:
    return upright(decode_jpeg(jpeg), jpeg.orientation)
