"""Draws one model's answer: a picture with its boxes, the top classes, or curves."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import QRectF
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QProgressBar, QSizePolicy, QWidget

from trtstudio.app.previews import Classes, Curves, Pixels, Preview, Words
from trtstudio.app.results_pictures import Rendering
from trtstudio.runtime.spec import Array, Detection
from trtstudio.ui.charts import CurveChart
from trtstudio.ui.run.overlay import LABELLED_BOXES, Overlay, Painting, fitted, paint_boxes
from trtstudio.ui.theme import theme
from trtstudio.ui.widgets import STRETCH, Line, Text, column, grows, holder, named, row


class ImageView(QWidget):
    def __init__(self, rgb: Array, detections: Sequence[Detection] = ()) -> None:
        super().__init__()
        self.detections = sorted(detections, key=lambda detection: -detection.score)
        boxes = np.array([(*each.box, each.class_id, each.score) for each in self.detections], np.float32)
        size, labels = (rgb.shape[1], rgb.shape[0]), {each.class_id: each.label for each in self.detections}
        whole = Rendering(np.ascontiguousarray(rgb), size, (0, 0, *size), boxes=boxes.reshape(-1, 6))
        self._painting = Painting(whole._replace(details=self.detections))
        self._overlay = Overlay(labels.__getitem__)
        self.setAccessibleName(", ".join(each.label for each in self.detections[:LABELLED_BOXES]) or "Picture")
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setMinimumSize(60, 60)

    def paintEvent(self, event: QPaintEvent) -> None:
        to_screen = fitted(self._painting.rendering.size, QRectF(self.rect()))
        area = QRectF(to_screen.mapRect(self._painting.area).toRect())
        with QPainter(self) as painter:
            painter.setClipRect(area)
            self._painting.paint(painter, to_screen, self._overlay)
            painter.setPen(theme.ink("line"))
            painter.drawRect(area.adjusted(0, 0, -1, -1))
            paint_boxes(painter, self._painting.rendering, to_screen, area, self._overlay, small=False)


def view_of(preview: Preview) -> QWidget:
    match preview:
        case Pixels(rgb, caption):
            return holder(column(ImageView(rgb), Text(caption, "small", centred=True)))
        case Classes():
            return _ranking(preview)
        case Curves(values):
            return CurveChart(values)
        case Words(text):
            return Text(text, "figure" if len(text) < 24 else "code", centred=True)


def _ranking(classes: Classes) -> QWidget:
    lines = []
    for place, (label, score) in enumerate(classes.best):
        look = "muted" if place else "strong"
        bar = named(QProgressBar(maximum=1000, textVisible=False), label)
        bar.setValue(round(1000 * score))
        figure = Line(f"{score:.1%}", look)
        lines.append(column(row(grows(Line(label, look)), figure), bar, gap=3))
    return holder(column(*lines, STRETCH, gap=9))
