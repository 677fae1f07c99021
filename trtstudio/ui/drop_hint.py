"""Covers the window while files are dragged over it, to say what a drop does and so that no field takes it."""

from __future__ import annotations

from PySide6.QtCore import QRect
from PySide6.QtWidgets import QFrame, QWidget

from trtstudio.ui.icons import Glyph
from trtstudio.ui.widgets import STRETCH, Text, centred, column, frame, styled


class DropHint(QFrame):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        styled(self, "veil").hide()
        self._text = Text(look="hero", centred=True)
        zone = frame("dropping", column(STRETCH, centred(Glyph("drop", "accent", 56)), self._text, STRETCH, gap=12))
        self.setLayout(column(zone, margin=24))

    def say(self, text: str, area: QRect) -> None:
        self._text.setText(text)
        self.setGeometry(area)
        self.show()
        self.raise_()
