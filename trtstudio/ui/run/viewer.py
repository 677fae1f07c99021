"""One file of the results: its picture with the answers over it, and a slider through its frames or pages."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np
from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QCheckBox, QProgressBar, QStackedWidget, QWidget

from trtstudio.app.model import OpenModel
from trtstudio.app.remote_pictures import PictureReader
from trtstudio.app.results_index import area_columns
from trtstudio.app.results_pictures import PictureRequest, Rendering
from trtstudio.app.results_samples import ResultSample
from trtstudio.app.results_selection import RowSelection
from trtstudio.app.runs import Runs
from trtstudio.core.errors import UserError
from trtstudio.core.jobs import Failure
from trtstudio.ui.run.background import Background
from trtstudio.ui.run.comparison import ComparisonView
from trtstudio.ui.run.legend import AnswerLegend
from trtstudio.ui.run.overlay import Overlay
from trtstudio.ui.run.sliders import Timeline
from trtstudio.ui.run.zoom_view import STEP, ZoomView
from trtstudio.ui.theme import theme
from trtstudio.ui.widgets import (
    Line,
    Slot,
    Watch,
    button,
    column,
    empty_state,
    frame,
    grows,
    holder,
    icon_button,
    named,
    row,
    ticked,
)

OVERVIEW_SIDE = 1280
COMPARE, BACK = "Compare with the original", "Back to the result"


def overlay_of(selection: RowSelection, shown: bool = True) -> Overlay:
    return Overlay(selection.results.label, selection.threshold, selection.browsing.only_class, shown)


class SampleViewer(QWidget):
    closed = Signal()
    stepped = Signal(int)  # to the file before or after

    def __init__(self, runs: Runs) -> None:
        super().__init__()
        self._runs = runs
        self._model: OpenModel | None = None
        self.sample: ResultSample | None = None
        self._request: PictureRequest | None = None
        self._shown: PictureRequest | None = None
        self._beside = range(0)
        self._watch = Watch()
        self.background = Background(self, "The reader of pictures")
        self._reader = PictureReader(runs.computers, self.background.in_child)
        self.background.done.connect(self._arrived)

        self.title, self._where = Line(look="strong"), Line(look="small")
        self.picture, self.legend, self.timeline = ZoomView("The picture"), AnswerLegend(), Timeline()
        self._compare = button(COMPARE, self._toggle_comparison, hint="Runs this sample through your own model too.")
        self._answers = ticked(QCheckBox("Show answers"), True, lambda _: self._show_overlay())
        self._zooming = holder(
            row(
                self._answers,
                icon_button("minus", "Zoom out", lambda: self.picture.zoom(1 / STEP)),
                icon_button("plus", "Zoom in", lambda: self.picture.zoom(STEP)),
                icon_button("fit", "Show the whole picture", self.picture.fit),
                gap=4,
            )
        )
        self._jumps = [
            icon_button("left", "Previous find", lambda: self._jump(-1)),
            icon_button("right", "Next find", lambda: self._jump(1)),
        ]
        self._where.setMinimumWidth(150)
        self._scrubber = holder(row(grows(self.timeline), self._where, *self._jumps, gap=6))
        self._comparison, self._pages = Slot(), QStackedWidget()
        self._pages.addWidget(
            frame("card", column(self.picture, self._scrubber, row(self.legend, self._zooming), gap=4, margin=8))
        )
        self._pages.addWidget(self._comparison)
        self._steps = [
            icon_button("left", "Previous file", lambda: self.stepped.emit(-1)),
            icon_button("right", "Next file", lambda: self.stepped.emit(1)),
        ]
        header = row(button("All results", self.close_sample), *self._steps, grows(self.title), self._compare, gap=6)
        self.setLayout(column(header, self._pages))
        self.picture.moved.connect(self._ask)
        self.timeline.valueChanged.connect(self._scrub)

    def open(self, model: OpenModel, selection: RowSelection, row: int) -> None:
        if self._model and self._is_comparing:
            self._runs.compare(self._model, None, {})
        self._model, self._shown = model, None
        self.picture.say("Reading…")
        self._show(selection, selection.sample_at(row))
        self._show_comparison()
        (self.timeline if len(self._beside) > 1 else self.picture).setFocus()

    def close_sample(self) -> None:
        if self._model and self._is_comparing:
            self._runs.compare(self._model, None, {})
        self.sample = self._request = None
        self.closed.emit()

    def refresh(self, selection: RowSelection) -> None:
        if (sample := self.sample) and sample.selection is not selection:
            there = ResultSample(selection, sample.number) if sample.number < len(selection.firsts) else None
            if there and (there.name, there.place) == (sample.name, sample.place):
                self._show(selection, sample.number)
            else:
                self.close_sample()
        self._show_comparison()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self.close_sample()
        elif event.key() in (Qt.Key.Key_Left, Qt.Key.Key_Right):
            self.stepped.emit(1 if event.key() == Qt.Key.Key_Right else -1)
        else:
            super().keyPressEvent(event)

    @property
    def _is_comparing(self) -> bool:
        return bool(self._model and (self._model.run.comparing or self._model.run.comparison))

    def _show(self, selection: RowSelection, number: int, scrubbed: bool = False) -> None:
        self.sample = sample = ResultSample(selection, number)
        self.title.setText(sample.name)
        self._where.setText(sample.where)
        if not scrubbed:
            self._beside = selection.samples_beside(sample.rows[0])
            for step in self._steps:
                step.setVisible(selection.results.record.files > 1)
            self._scrubber.setVisible(len(self._beside) > 1)
            with QSignalBlocker(self.timeline):
                self.timeline.setRange(0, len(self._beside) - 1)
                self.timeline.setValue(number - self._beside.start)
            marks = selection.results.record.task.detector or selection.browsing.rows.classes
            self.timeline.mark(selection.matches(self._beside) if marks else np.empty(0, bool))
            for jump in self._jumps:
                jump.setVisible(bool(marks))
        self.legend.show_entries(sample.legend, bool(area_columns(selection.results.record)))
        self._request = (picture := sample.picture) and picture._replace(side=OVERVIEW_SIDE)
        self._zooming.setVisible(picture is not None)
        self._answers.setVisible(bool(picture and (picture.masks or picture.boxes)))
        self._compare.setVisible(bool(sample.entry.location and self._model and self._runs.export_for(self._model)))
        if picture is None:
            record = selection.results.record
            cells = zip(record.columns, selection.results.cells(sample.rows[0]), strict=True)
            self.picture.say("\n".join(f"{name}:  {cell[:80]}" for name, cell in list(cells)[1:25] if cell))
        self._show_overlay()
        self._ask()

    def _show_overlay(self) -> None:
        if self.sample:
            self.picture.show_overlay(overlay_of(self.sample.selection, self._answers.isChecked()))

    def _scrub(self, place: int) -> None:
        if self.sample:
            self._show(self.sample.selection, self._beside[place], scrubbed=True)

    def _jump(self, direction: int) -> None:
        marked, here = self.timeline.marked, self.timeline.value()
        for place in (marked[marked > here] if direction > 0 else marked[marked < here][::-1])[:1].tolist():
            self.timeline.setValue(place)

    def _ask(self) -> None:
        request = self._request
        if request and request == self._shown:
            detail = self.picture.wanted_detail()
            request = detail and request._replace(region=detail[0], side=detail[1])
            if detail and self.picture.detail and self.picture.detail.rendering.region == detail[0]:
                request = None
        self.background.want({request: partial(self._reader.read, request)} if request else {})

    def _arrived(self, request: PictureRequest, result: Rendering | Exception) -> None:
        if not (self._request and request.location == self._request.location):
            return
        if request.region:
            if isinstance(result, Rendering) and request._replace(region=None, side=OVERVIEW_SIDE) == self._shown:
                self.picture.show_detail(result)
            return
        self._shown = request  # during scrubbing it is an earlier frame, with its own boxes
        if isinstance(result, Rendering):
            self.picture.show_whole(result)
        else:
            self.picture.say(str(result) if isinstance(result, UserError) else "This picture cannot be shown.")
        if request != self._request:
            self._ask()

    def _toggle_comparison(self) -> None:
        if self._model and (sample := self.sample):
            place = {name: float(cell) for name, cell in sample.place.items()}
            if self.picture.whole:
                left, top, width, height = self.picture.in_sight
                place |= {"x": left + width / 2, "y": top + height / 2}
            self._runs.compare(self._model, None if self._is_comparing else Path(sample.entry.location), place)

    def _show_comparison(self) -> None:
        if not (self._model and self.sample):
            return
        run = self._model.run
        self._compare.setText(BACK if self._is_comparing else COMPARE)
        self._pages.setCurrentIndex(int(self._is_comparing))
        waits = bool(run.comparing and run.comparing.waiting)
        if not self._watch.changed(run.comparing, run.comparison, waits, theme.colours):
            return
        if isinstance(run.comparison, Failure):
            self._comparison.fill(
                [frame("card", column(empty_state("bad", "It could not be compared", run.comparison.message)))]
            )
        elif run.comparison:
            self._comparison.fill([ComparisonView(run.comparison, self.sample.selection.results.record.task)])
        else:
            text = "It starts when the run has finished, or is paused." if waits else "Your own model is being loaded."
            busy = named(QProgressBar(maximum=0, textVisible=False), "Comparing")
            self._comparison.fill([frame("card", column(empty_state("clock", "Comparing…", text, busy)))])
