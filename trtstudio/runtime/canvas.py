"""Draws boxes, points, labels and masks on an image."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .colours import box_colour, mask_colour
from .spec import Array, Detection, ObjectMask

MASK_OPACITY = 115  # of 255
MAX_LABEL = 60  # characters
# What Linux, Windows and macOS bring. Pillow looks for each by its name in the system's folders.
_FONTS = (
    *("DejaVuSans.ttf", "segoeui.ttf", "Arial Unicode.ttf", "arial.ttf", "LiberationSans-Regular.ttf"),
    *("NotoSans-Regular.ttf", "NotoSansCJK-Regular.ttc", "msyh.ttc", "YuGothR.ttc", "malgun.ttf", "Nirmala.ttf"),
    *("Nirmala.ttc", "LeelawUI.ttf", "ebrima.ttf", "PingFang.ttc", "DroidSansFallbackFull.ttf", "wqy-microhei.ttc"),
    *(
        f"NotoSans{script}-Regular.ttf"
        for script in ("Arabic", "Hebrew", "Devanagari", "Bengali", "Tamil", "Telugu", "Thai", "Ethiopic")
    ),
    *("FreeSerif.ttf", "unifont.otf"),
)
_NO_LETTER = "\U0010fffd"

Colour = tuple[int, int, int]


class ImageCanvas:
    """Coordinates are in the pixels of the input, of which `pixels` may be a reduced copy."""

    def __init__(self, pixels: Array, input_width: int | None = None) -> None:
        self.image = Image.fromarray(pixels.squeeze(2) if pixels.shape[2:] == (1,) else pixels).convert("RGB")
        self._scale = self.image.width / (input_width or self.image.width)
        self._size = min(max(round(max(self.image.size) / 60), 11), 64)
        self._draw = ImageDraw.Draw(self.image)
        self._captions = 0

    def detections(self, found: Sequence[Detection]) -> None:
        """The first comes to lie on top, no mask hides a label, and no label hides a point."""
        for own in reversed(found):
            if own.mask:
                self._tint(own.mask, box_colour(own.class_id))
        for own in reversed(found):
            self.box(own.box, own.class_id, f"{own.label} {own.score:.2f}", own.rotated.corners if own.rotated else ())
        for own in reversed(found):
            for limb in own.seen_limbs:
                ends = [(x * self._scale, y * self._scale) for x, y in limb]
                self._draw.line(ends, box_colour(own.class_id), max(self._size // 6, 2))
            for number, x, y in own.seen_points:
                x, y, radius = x * self._scale, y * self._scale, max(self._size // 3, 3)
                self._draw.ellipse((x - radius, y - radius, x + radius, y + radius), box_colour(number), "white")

    def _tint(self, mask: ObjectMask, colour: Colour) -> None:
        size = max(round(mask.width * self._scale), 1), max(round(mask.height * self._scale), 1)
        opacity = Image.fromarray(mask.pixels * np.uint8(MASK_OPACITY)).resize(size, Image.Resampling.NEAREST)
        self.image.paste(colour, (round(mask.left * self._scale), round(mask.top * self._scale)), opacity)

    def box(self, edges: tuple[float, ...], index: int, text: str, corners: Sequence[tuple[float, float]] = ()) -> None:
        """A rotated one has `corners`."""
        if not np.isfinite(edges).all():
            return
        limits = self.image.size * 2
        scaled = (min(max(round(edge * self._scale), 0), limit - 1) for edge, limit in zip(edges, limits, strict=True))
        left, top, right, bottom = scaled
        colour, thickness = box_colour(index), max(self._size // 7, 1)
        if corners:
            line = [(x * self._scale, y * self._scale) for x, y in corners]
            self._draw.line(line + line[:2], colour, max(thickness, 2), "curve")
            x, y = min(line, key=lambda corner: corner[1])
            anchor = round(x), max(round(y), 0)
        else:
            self._draw.rectangle((left, top, max(left, right), max(top, bottom)), outline=colour, width=thickness)
            anchor = left, top
        if text and (self._scale == 1 or right - left >= self._size):  # on an overview, words would hide small boxes
            tag, (left, top) = self._tag(text, colour), anchor
            top -= tag.height * (top >= tag.height)
            self.image.paste(tag, (max(min(left, self.image.width - tag.width), 0), top))

    def caption(self, text: str, colour: Colour) -> None:
        """Each goes below the last, from the top left corner."""
        tag = self._tag(text, colour)
        if not self._captions or (self._captions + 1) * tag.height <= self.image.height // 2:
            self.image.paste(tag, (0, self._captions * tag.height))
            self._captions += 1

    def overlay(self, mask: Array, index: int | None = None) -> None:
        """Class 0 stays clear. With `index`, the mask says only where that class is."""
        values = mask if mask.dtype == np.uint8 else np.where(mask > 0, (mask.astype(np.int64) - 1) % 255 + 1, 0)
        layer = Image.fromarray(values.astype(np.uint8, copy=False)).resize(self.image.size, Image.Resampling.NEAREST)
        opacity = layer.point([0] + [MASK_OPACITY] * 255)
        layer.putpalette(palette() if index is None else bytes(box_colour(index)) * 256)
        self.image.paste(layer.convert("RGB"), mask=opacity)

    def _tag(self, text: str, colour: Colour) -> Image.Image:
        return _tag(" ".join(text.encode(errors="replace").decode().split())[:MAX_LABEL], colour, self._size)


@functools.cache
def palette() -> bytes:
    return bytes(part for index in range(256) for part in mask_colour(index))


@functools.lru_cache(maxsize=2048)
def _tag(text: str, colour: Colour, size: int) -> Image.Image:
    font = _font(_best_font(frozenset(letter for letter in text if not letter.isascii())), size)
    margin = max(size // 5, 2)
    tag = Image.new("RGB", (round(font.getlength(text)) + 2 * margin, size + 2 * margin), colour)
    is_light = 0.299 * colour[0] + 0.587 * colour[1] + 0.114 * colour[2] > 140
    ImageDraw.Draw(tag).text((margin, tag.height / 2), text, "black" if is_light else "white", font, "lm")
    return tag


@functools.cache
def _best_font(letters: frozenset[str]) -> str | None:
    """The first that lacks the fewest of them. None is Pillow's own."""
    best, fewest = None, len(letters) + 1
    for file in filter(None, map(_font_file, _FONTS)):
        font = _font(file, 16)
        absent = bytes(font.getmask(_NO_LETTER))
        if (lacking := sum(bytes(font.getmask(letter)) == absent for letter in letters)) < fewest:
            best, fewest = file, lacking
        if not fewest:
            break
    return best


@functools.cache
def _font_file(name: str) -> str | None:
    with contextlib.suppress(OSError):
        return str(ImageFont.truetype(name).path)
    return None


@functools.cache
def _font(file: str | None, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.truetype(file, size) if file else ImageFont.load_default(size)
