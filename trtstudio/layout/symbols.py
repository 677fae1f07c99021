"""The small signs that say what colour says: one shape for each kind of support, and the legend's keys."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from trtstudio.core.findings import Support
from trtstudio.layout.canvas import Canvas, Font, Pen
from trtstudio.layout.geometry import Rect
from trtstudio.layout.layered import Point
from trtstudio.layout.marks import Key
from trtstudio.layout.palette import Palette

KEY_FONT = Font(11)
KEY_HEIGHT = 22.0
SWATCH = 16.0
_OCTAGON = [(7.4 * math.cos(turn * math.pi / 8), 7.4 * math.sin(turn * math.pi / 8)) for turn in range(1, 16, 2)]
_SPANNER_HEAD = [(4.9, -3.1), (4.6, -0.4), (2.2, 0.9), (-0.9, -2.2), (0.4, -4.6), (3.1, -4.9), (1.3, -2.6), (2.6, -1.3)]
_STROKES: dict[Support, list[list[Point]]] = {
    "supported": [[(-4, 0.3), (-1.3, 3), (4, -3)]],
    "repaired": [[(-3.8, 3.8), (0.8, -0.8)]],
    "unsupported": [[(-2.6, -2.6), (2.6, 2.6)], [(-2.6, 2.6), (2.6, -2.6)]],
    "unneeded": [[(-3.5, 0), (3.5, 0)]],
}


def moved(points: Iterable[Point], to: Point) -> list[Point]:
    return [(to[0] + x, to[1] + y) for x, y in points]


def draw_support(canvas: Canvas, centre: Point, support: Support, ink: str, paper: str) -> None:
    """A tick, a spanner, a stop sign or a dash."""
    if support == "unsupported":
        canvas.shape(moved(_OCTAGON, centre), ink)
    elif support == "repaired":
        canvas.shape(moved(_SPANNER_HEAD, centre), ink)
    pen = Pen(paper if support == "unsupported" else ink, 2.3 if support == "repaired" else 1.7)
    for stroke in _STROKES[support]:
        canvas.shape(moved(stroke, centre), None, pen)


def place_keys(canvas: Canvas, keys: Sequence[Key], room: float) -> list[Rect]:
    """Set a legend's keys in lines, as words in a paragraph."""
    places = []
    x = y = 0.0
    for key in keys:
        width = canvas.width(key.text, KEY_FONT) + (SWATCH + 5 if key.tone else 0)
        if x and x + width > room:
            x, y = 0.0, y + KEY_HEIGHT
        places.append(Rect(x, y, width, KEY_HEIGHT))
        x += width + 14
    return places


def draw_keys(canvas: Canvas, keys: Sequence[Key], palette: Palette, corner: Point, room: float) -> None:
    for key, place in zip(keys, place_keys(canvas, keys, room), strict=True):
        x, middle = corner[0] + place.x, corner[1] + place.centre[1]
        if key.tone:
            swatch, fill = Rect(x, middle - SWATCH / 2, SWATCH, SWATCH), palette.fill(key.tone)
            if key.outlined:
                canvas.box(swatch.grown(-1), 5, palette.wash(key.tone), Pen(fill, 1.3))
            elif key.support == "unsupported":
                draw_support(canvas, swatch.centre, key.support, fill, palette.ink(key.tone))
            else:
                canvas.box(swatch, 4, fill, Pen(palette.line(key.tone), dashed=key.support == "unneeded"))
                if key.support:
                    draw_support(canvas, swatch.centre, key.support, palette.ink(key.tone), fill)
            x += SWATCH + 5
        canvas.text((x, middle), key.text, KEY_FONT, palette.muted)
