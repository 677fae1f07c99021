"""The first screen: somewhere to drop a model, the examples, and recent models."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QLayout, QPushButton, QSizePolicy, QWidget

from trtstudio.app import dropped, records
from trtstudio.app.examples import Example, examples
from trtstudio.ui.by_name import NameForm
from trtstudio.ui.commands import Commands
from trtstudio.ui.icons import Glyph, Thumbnail
from trtstudio.ui.run.earlier_runs import EarlierRuns
from trtstudio.ui.widgets import (
    STRETCH,
    Action,
    Line,
    Slot,
    Text,
    W,
    Watch,
    beside,
    button,
    centred,
    column,
    frame,
    grows,
    holder,
    row,
    scrolled,
)

PAGE_WIDTH = 1120
ACROSS = 4
FORMATS = "   ·   ".join(
    ("PyTorch", "Hugging Face and timm", "Ultralytics YOLO", "Keras", "TensorFlow and Lite", "Darknet", "ONNX")
)
INVITATION = "Drop your model here"


class StartPage(QWidget):
    def __init__(self, commands: Commands) -> None:
        super().__init__()
        self._session = commands.session
        self._watch = Watch()
        self._invitation = Text(INVITATION, "hero", centred=True)
        self.open = button("Open a model…", commands.open_files, "primary")
        folder = button(
            "Open a folder…",
            commands.open_folder,
            "large",
            "A Hugging Face model, a training run, a SavedModel, several models, data, an export, or results",
        )
        promise = "Make it run faster on an NVIDIA GPU, check that it is as accurate, and run it on your data."
        lines = (centred(Glyph("drop", "accent", 46)), self._invitation, Text(promise, "muted", True))
        self._forget = button("Forget that data", self._session.router.forget, "link")
        buttons = centred(row(self.open, folder, self._forget, gap=10, margin=(0, 12, 0, 12)))
        self.by_name = NameForm(self._session.downloads)
        formats = Text(FORMATS, "small", True)
        self.zone = frame("drop", column(STRETCH, *lines, buttons, formats, self.by_name, STRETCH, margin=20))
        self.zone.setMinimumHeight(280)
        self.zone.setMaximumHeight(400)
        self._recent, self._unfinished = Slot(), EarlierRuns(self._session, "UNFINISHED RUNS")
        page = column(self._unfinished, gap=10)
        page.addWidget(self.zone, 1)
        page.addSpacing(8)
        page.addWidget(Text("NO MODEL AT HAND? TRY AN EXAMPLE", "section"))
        page.addLayout(row(*map(self._example, examples()), gap=12))
        page.addWidget(self._recent)
        page.addStretch()
        body = grows(holder(page))
        body.setMaximumWidth(PAGE_WIDTH)
        self.setLayout(column(scrolled(row(body, margin=(24, 28, 24, 12)), "Start")))

    def refresh(self) -> None:
        router = self._session.router
        waiting = f"Now drop the model for your {dropped.data_text(router.kept.counts)}" if router.kept.data else ""
        self._invitation.setText("Opening…" if router.sorting else waiting or INVITATION)
        self._forget.setVisible(bool(waiting))
        self.by_name.refresh()
        self._unfinished.show_runs([run for run in self._session.runs.listed.runs if run.unfinished])
        if self._watch.changed(self._session.settings.current.recent):
            self._recent.fill(self._recent_rows())

    def _example(self, example: Example) -> QWidget:
        def open_example() -> None:
            options = replace(example.options, samples=example.samples)
            self._session.open_model(example.files, options)

        images = Thumbnail([QImage(str(path)) for path in example.samples[:3]])
        lines = (Text(example.title, "strong"), Text(example.description, "small"))
        content = column(images, column(*lines, STRETCH, gap=3, margin=(4, 0, 4, 0)), margin=10)
        tile = _tile(example.title, content, open_example, 168)
        tile.setAccessibleDescription(example.description)
        return tile

    def _open_recent(self, files: tuple[Path, ...]) -> None:
        self._session.router.hand_over(self._session.open_model(files))

    def _recent_rows(self) -> Iterator[QWidget | QLayout]:
        bundled = {path for example in examples() for path in example.files}
        recent = [files for files in self._session.settings.current.recent if files and files[0] not in bundled]
        tiles: list[QWidget] = []
        for files in recent:
            name = records.model_name(files)
            title = Line(files[0].name if name == files[0].stem else name)
            content = beside(Glyph("file"), title, Line(str(files[0].parent), "small"), gap=0, margin=10)
            tiles.append(_tile(f"Open {name}", content, partial(self._open_recent, files), 54))
        if tiles:
            yield holder(column(Text("RECENT", "section"), margin=(0, 8, 0, 0)))
        tiles += [_even(QWidget()) for _ in range(-len(tiles) % ACROSS)]
        for start in range(0, len(tiles), ACROSS):
            yield row(*tiles[start : start + ACROSS], gap=12)


def _tile(name: str, content: QLayout, action: Action, height: int) -> QPushButton:
    tile = button("", action, "tile")
    tile.setAccessibleName(name)
    tile.setLayout(content)
    tile.setFixedHeight(height)
    for child in tile.findChildren(QWidget):
        child.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
    return _even(tile)


def _even(widget: W) -> W:
    policy = QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
    policy.setHorizontalStretch(1)
    widget.setSizePolicy(policy)
    return widget
