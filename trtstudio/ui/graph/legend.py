"""Says what the picture's colours and signs mean."""

from __future__ import annotations

from collections.abc import Sequence

from PySide6.QtGui import QColor, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QWidget

from trtstudio.layout.marks import Key
from trtstudio.layout.palette import LIGHT, Palette
from trtstudio.layout.symbols import KEY_HEIGHT, draw_keys, place_keys
from trtstudio.ui.graph.canvas import QtCanvas

INSET = (12, 4)


class Legend(QWidget):
    def __init__(self) -> None:
        super().__init__(accessibleName="Legend")
        self.show_keys((), LIGHT)

    def show_keys(self, keys: Sequence[Key], colours: Palette) -> None:
        self._keys, self._colours = keys, colours
        self.setAccessibleDescription(", ".join(key.text for key in keys))
        self._wrap()
        self.update()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._wrap()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(self._colours.page))
            draw_keys(QtCanvas(painter), self._keys, self._colours, INSET, self.width() - 2 * INSET[0])

    def _wrap(self) -> None:
        places = place_keys(QtCanvas(), self._keys, self.width() - 2 * INSET[0])
        self.setFixedHeight(round(max((place.y for place in places), default=0) + KEY_HEIGHT + 2 * INSET[1]))
