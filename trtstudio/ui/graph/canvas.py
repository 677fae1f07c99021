"""Draws the picture's strokes with Qt."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QBrush, QColor, QFont, QFontMetricsF, QPainter, QPainterPath, QPen

from trtstudio.layout.canvas import Align, Bend, Font, Pen
from trtstudio.layout.geometry import Rect
from trtstudio.layout.layered import Point

_SHIFTS: dict[Align, float] = {"start": 0.0, "middle": 0.5, "end": 1.0}


class QtCanvas:
    """With no painter it only measures."""

    def __init__(self, painter: QPainter | None = None) -> None:
        self._painter = painter or QPainter()
        self._font = functools.cache(_font)
        self._pen = functools.cache(_pen)
        self._brush = functools.cache(lambda fill: QBrush(QColor(fill)) if fill else QBrush())
        if painter:
            painter.setRenderHints(QPainter.RenderHint.Antialiasing | QPainter.RenderHint.TextAntialiasing)

    def box(self, rect: Rect, radius: float, fill: str | None, pen: Pen | None = None) -> None:
        self._use(fill, pen).drawRoundedRect(QRectF(*rect), radius, radius)

    def boxes(self, rects: Iterable[Rect], fill: str) -> None:
        self._use(fill, None).drawRects([QRectF(*rect) for rect in rects])

    def shape(self, points: Sequence[Point], fill: str | None, pen: Pen | None = None) -> None:
        painter = self._use(fill, pen)
        (painter.drawPolygon if fill else painter.drawPolyline)([QPointF(*point) for point in points])

    def curve(self, start: Point, bends: Sequence[Bend], pen: Pen) -> None:
        path = QPainterPath(QPointF(*start))
        for first, second, end in bends:
            if first[0] == second[0] == end[0]:
                path.lineTo(*end)
            else:
                path.cubicTo(*first, *second, *end)
        self._use(None, pen).drawPath(path)

    def text(self, at: Point, text: str, font: Font, colour: str, align: Align = "start") -> None:
        self._painter.setFont(self._font(font)[0])
        self._painter.setPen(self._pen(Pen(colour)))
        x = at[0] - (_SHIFTS[align] and _SHIFTS[align] * self.width(text, font))
        self._painter.drawText(QPointF(x, at[1] + 0.35 * font.size), text)

    def width(self, text: str, font: Font) -> float:
        return self._font(font)[1].horizontalAdvance(text)

    def _use(self, fill: str | None, pen: Pen | None) -> QPainter:
        self._painter.setBrush(self._brush(fill))
        self._painter.setPen(self._pen(pen))
        return self._painter


def _font(font: Font) -> tuple[QFont, QFontMetricsF]:
    made = QFont()
    made.setPixelSize(font.size)
    made.setBold(font.bold)
    made.setHintingPreference(QFont.HintingPreference.PreferNoHinting)  # so that text keeps its width at any zoom
    return made, QFontMetricsF(made)


def _pen(pen: Pen | None) -> QPen:
    if pen is None:
        return QPen(Qt.PenStyle.NoPen)
    made = QPen(QColor(pen.colour), pen.width, c=Qt.PenCapStyle.RoundCap, j=Qt.PenJoinStyle.RoundJoin)
    if pen.dashed:
        made.setDashPattern([4 / pen.width, 3 / pen.width])
    return made
