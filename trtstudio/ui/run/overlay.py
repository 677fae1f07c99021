"""Paints a picture with its masks, boxes and points, at any scale."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QImage, QPainter, QPen, QPolygonF, QTransform

from trtstudio.app.results_pictures import Rendering
from trtstudio.runtime.colours import box_colour, mask_colour
from trtstudio.runtime.spec import Detection, ObjectMask
from trtstudio.ui.charts import chart_font

DRAWN_BOXES = 1500
LABELLED_BOXES = 30
MASK_ALPHA = 125
TAG_HEIGHT = 16
MASK_SIDE = 768  # of one object, at most


@dataclass(frozen=True)
class Overlay:
    """Which answers are drawn."""

    label: Callable[[int], str] = str
    threshold: float = 0.0
    only_class: int | None = None
    shown: bool = True


class Painting:
    """A rendering as Qt draws it."""

    def __init__(self, rendering: Rendering) -> None:
        self.rendering = rendering  # the images do not copy its arrays
        height, width, _ = rendering.rgb.shape
        self.area = QRectF(*rendering.region)
        self._image = QImage(rendering.rgb.data, width, height, 3 * width, QImage.Format.Format_RGB888)
        self._masks: dict[int | None, QImage] = {}

    @property
    def resolution(self) -> float:
        return self._image.width() / self.area.width()

    def paint(self, painter: QPainter, to_screen: QTransform, overlay: Overlay) -> None:
        painter.save()
        painter.setTransform(to_screen, True)
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, to_screen.m11() < 4 * self.resolution)
        painter.drawImage(self.area, self._image)
        if overlay.shown and self.rendering.mask is not None:
            painter.drawImage(self.area, self._mask(overlay.only_class))
        painter.restore()

    def _mask(self, only_class: int | None) -> QImage:
        if only_class not in self._masks:
            mask = self.rendering.mask
            assert mask is not None
            image = QImage(mask.data, mask.shape[1], mask.shape[0], mask.shape[1], QImage.Format.Format_Indexed8)
            shown = range(1, 256) if only_class is None else (only_class,)
            image.setColorTable([QColor(*mask_colour(at), MASK_ALPHA * (at in shown)).rgba() for at in range(256)])
            self._masks = {only_class: image.convertToFormat(QImage.Format.Format_ARGB32_Premultiplied)}
        return self._masks[only_class]


def passing(boxes: np.ndarray, overlay: Overlay) -> np.ndarray:
    """Their places."""
    kept = boxes[:, 5] > np.float32(overlay.threshold)
    return np.flatnonzero(kept if overlay.only_class is None else kept & (boxes[:, 4] == overlay.only_class))


def paint_boxes(
    painter: QPainter, rendering: Rendering, to_screen: QTransform, screen: QRectF, overlay: Overlay, small: bool
) -> int:
    """Gives how many of those in sight were left out."""
    if not (overlay.shown and len(rendering.boxes)):
        return 0
    rows = passing(rendering.boxes, overlay)
    boxes = rendering.boxes[rows]
    seen = to_screen.inverted()[0].mapRect(screen)
    left, top, right, bottom = seen.left(), seen.top(), seen.right(), seen.bottom()
    rows = rows[(boxes[:, 2] > left) & (boxes[:, 0] < right) & (boxes[:, 3] > top) & (boxes[:, 1] < bottom)]
    boxes = rendering.boxes[rows]
    details = [rendering.details[row] for row in rows[rows < len(rendering.details)][:DRAWN_BOXES]]
    for own in reversed(details):
        if mask := own.mask:
            window = to_screen.mapRect(QRectF(mask.left, mask.top, mask.width, mask.height))
            painter.drawImage(window, _tinted(mask, own.class_id))
    painter.setFont(chart_font(11, bold=True))
    painter.setBrush(Qt.BrushStyle.NoBrush)
    pens: dict[float, QPen] = {}
    tags = []
    for place, (*edges, index, score) in reversed(list(enumerate(boxes[:DRAWN_BOXES].tolist()))):
        box = to_screen.mapRect(QRectF(QPointF(*edges[:2]), QPointF(*edges[2:])))
        if index not in pens:
            pens[index] = QPen(QColor(*box_colour(int(index))), 1 if len(boxes) > 10 * LABELLED_BOXES else 2)
        painter.setPen(pens[index])
        if rendering.tiled:
            painter.fillRect(box, QColor(*box_colour(int(index)), MASK_ALPHA // 2))
        elif place < len(details):
            box = _paint_outline(painter, details[place], box, to_screen, small)
        else:
            painter.drawRect(box)
        if not small and place < LABELLED_BOXES and (not rendering.tiled or len(boxes) <= LABELLED_BOXES):
            tags.append((f"{overlay.label(int(index))} {score:.0%}", box, pens[index].color()))
    taken: list[QRectF] = []
    for text, box, colour in reversed(tags):  # the best first; one that would be covered moves down, or is left out
        for place_for in (box, box.translated(0, TAG_HEIGHT)):
            if not any(map(_tag_area(painter, text, place_for, screen).intersects, taken)):
                taken.append(paint_tag(painter, text, place_for, screen, colour))
                break
    return max(len(boxes) - DRAWN_BOXES, 0)


def _paint_outline(painter: QPainter, found: Detection, box: QRectF, to_screen: QTransform, small: bool) -> QRectF:
    """With its points. Gives where its label belongs."""
    if not found.rotated:
        painter.drawRect(box)
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    if found.rotated:
        corners = [to_screen.map(QPointF(*corner)) for corner in found.rotated.corners]
        painter.drawPolygon(QPolygonF(corners))
        box = QRectF(min(corners, key=QPointF.y), box.size())
    for limb in found.seen_limbs:
        painter.drawLine(*(to_screen.map(QPointF(*end)) for end in limb))
    painter.setPen(Qt.GlobalColor.white)
    radius = 2 if small else 4
    for number, x, y in found.seen_points:
        painter.setBrush(QColor(*box_colour(number)))
        painter.drawEllipse(to_screen.map(QPointF(x, y)), radius, radius)
    painter.restore()
    return box


@functools.lru_cache(maxsize=128)
def _tinted(mask: ObjectMask, index: int) -> QImage:
    step = -(-max(mask.width, mask.height) // MASK_SIDE)
    pixels = np.ascontiguousarray(mask.pixels[::step, ::step], np.uint8)
    image = QImage(pixels.data, pixels.shape[1], pixels.shape[0], pixels.shape[1], QImage.Format.Format_Indexed8)
    image.setColorTable([0, QColor(*box_colour(index), MASK_ALPHA).rgba()])
    return image.copy()


def _tag_area(painter: QPainter, text: str, box: QRectF, within: QRectF) -> QRectF:
    width = painter.fontMetrics().horizontalAdvance(text) + 8
    left = max(min(box.left() - 1, within.right() - width), within.left())
    return QRectF(left, max(within.top(), box.top() - TAG_HEIGHT), width, TAG_HEIGHT)


def paint_tag(painter: QPainter, text: str, box: QRectF, within: QRectF, colour: QColor) -> QRectF:
    painter.fillRect(tag := _tag_area(painter, text, box, within), colour)
    painter.setPen(Qt.GlobalColor.black)
    painter.drawText(tag, Qt.AlignmentFlag.AlignCenter, text)
    return tag


def fitted(size: tuple[int, int], room: QRectF) -> QTransform:
    """From a picture's pixels to the middle of `room`."""
    scale = min(room.width() / size[0], room.height() / size[1])
    corner = room.center() - QPointF(*size) * scale / 2
    return QTransform(scale, 0, 0, scale, round(corner.x()), round(corner.y()))
