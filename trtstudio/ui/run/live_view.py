"""A camera or a stream: choosing one, and its newest frame with the answers over it."""

from __future__ import annotations

import base64
import collections
from collections.abc import Callable
from functools import partial

import numpy as np
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QLineEdit, QWidget

from trtstudio.app.results_pictures import Rendering
from trtstudio.app.results_samples import LISTED_CLASSES, LegendEntry
from trtstudio.core.events import LiveFrame
from trtstudio.runtime.box_columns import detection_in
from trtstudio.runtime.cameras import SCHEMES, CameraDevice, is_address, list_cameras
from trtstudio.runtime.spec import Array
from trtstudio.ui.run.background import Background
from trtstudio.ui.run.legend import AnswerLegend
from trtstudio.ui.run.overlay import Overlay, passing
from trtstudio.ui.run.zoom_view import ZoomView
from trtstudio.ui.widgets import Slot, Text, button, column, frame, grows, named, row

EXAMPLE = "rtsp://camera.local/live"


class LiveChooser(QWidget):
    def __init__(self, chosen: Callable[[str], object]) -> None:
        super().__init__()
        self._chosen = chosen
        self.background = Background(self, "The search for cameras")
        self.background.done.connect(lambda _, found: self._list(found if isinstance(found, list) else []))
        self._cameras, self._complaint = Slot(gap=6), Text(look="error")
        self.address = named(QLineEdit(placeholderText=f"A stream's address, such as {EXAMPLE}"), "Stream address")
        self.address.returnPressed.connect(self._take_address)
        self.setLayout(
            column(self._cameras, row(grows(self.address), button("Use it", self._take_address)), self._complaint)
        )
        self.setFixedWidth(420)
        self.hide()

    def toggle(self) -> None:
        self.setVisible(self.isHidden())
        self._complaint.hide()
        if not self.isHidden():
            self.background.want({"cameras": list_cameras})
            self.address.setFocus()

    def _list(self, cameras: list[CameraDevice]) -> None:
        buttons = [button(camera.title, partial(self._take, str(camera.number))) for camera in cameras]
        self._cameras.fill(buttons or [Text("No camera is plugged into this computer.", "small", centred=True)])

    def _take_address(self) -> None:
        text = self.address.text().strip()
        if is_address(text) and text.partition(":")[0].lower() in SCHEMES:
            self._take(text)
        else:
            self._complaint.setText(f"That is not the address of a stream. One looks like {EXAMPLE}.")
            self._complaint.show()

    def _take(self, source: str) -> None:
        self.address.clear()  # it may hold a password
        self.hide()
        self._chosen(source)


class LiveView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.picture, self.legend = ZoomView("The live picture"), AnswerLegend()
        self._shown: tuple[LiveFrame, float, int | None] | None = None
        self.setLayout(column(frame("card", column(self.picture, self.legend, gap=4, margin=8))))

    def show_frame(self, live: LiveFrame, overlay: Overlay) -> None:
        if self._shown == (shown := (live, overlay.threshold, overlay.only_class)):
            return
        self._shown = shown
        rgb = _values(QImage.fromData(base64.b64decode(live.jpeg)).convertToFormat(QImage.Format.Format_RGB888), 3)
        mask = _values(QImage.fromData(base64.b64decode(live.mask)), 1)[..., 0] if live.mask else None
        details = [detection_in(cells) for cells in live.rows if cells.get("left") and cells.get("score")]
        boxes = np.array([(*it.box, it.class_id, it.score) for it in details], np.float32).reshape(-1, 6)
        size = live.width, live.height
        self.picture.show_whole(Rendering(rgb, size, (0, 0, *size), mask, boxes, details=details))
        self.picture.show_overlay(overlay)
        if mask is not None:
            shares = np.bincount(mask[::4, ::4].ravel()) / mask[::4, ::4].size
            entries = [LegendEntry(at, f"{overlay.label(at)}: {it:.0%}") for at, it in enumerate(shares) if at and it]
        elif live.rows and "left" in live.rows[0]:
            found = collections.Counter(boxes[passing(boxes, overlay), 4].astype(int).tolist())
            entries = [LegendEntry(at, f"{overlay.label(at)} ×{total}") for at, total in sorted(found.items())]
        else:
            scored = ((int(it["class"]), float(it["score"])) for it in live.rows if it.get("class") and it.get("score"))
            entries = [LegendEntry(at, f"{overlay.label(at)}: {score:.0%}") for at, score in scored]
        self.legend.show_entries(entries[:LISTED_CLASSES], mask is not None)


def _values(image: QImage, channels: int) -> Array:
    lines = np.frombuffer(image.constBits(), np.uint8).reshape(image.height(), image.bytesPerLine())
    return lines[:, : image.width() * channels].reshape(image.height(), image.width(), channels).copy()
