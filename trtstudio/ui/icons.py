"""Line icons, drawn in the theme's colours at any pixel density."""

from __future__ import annotations

import functools

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QIcon, QPainter, QPaintEvent, QPixmap
from PySide6.QtSvg import QSvgRenderer
from PySide6.QtWidgets import QWidget

from trtstudio.core.resources import RESOURCES
from trtstudio.ui.theme import Ink, theme

APP_ICON = "trtstudio"
SIZES = (16, 24, 32, 48, 64)


@functools.cache
def _drawing(name: str, colour: str) -> bytes:
    return (RESOURCES / "icons" / f"{name}.svg").read_bytes().replace(b"currentColor", colour.encode())


def icon(name: str, ink: Ink = "muted") -> QIcon:
    return _icon(name, theme.ink(ink).name())


@functools.cache
def _icon(name: str, colour: str) -> QIcon:
    renderer = QSvgRenderer(_drawing(name, colour))
    result = QIcon()
    for size in (*SIZES, 256) if name == APP_ICON else SIZES:
        pixmap = QPixmap(size, size)
        pixmap.fill(Qt.GlobalColor.transparent)
        with QPainter(pixmap) as painter:
            renderer.render(painter)
        result.addPixmap(pixmap)
        result.addPixmap(pixmap, QIcon.Mode.Selected)
    return result


class Glyph(QWidget):
    def __init__(self, name: str, ink: Ink = "muted", size: int = 18) -> None:
        super().__init__()
        self.setFixedSize(size, size)
        self._name, self._ink = name, ink

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            QSvgRenderer(_drawing(self._name, theme.ink(self._ink).name())).render(painter, QRectF(self.rect()))
