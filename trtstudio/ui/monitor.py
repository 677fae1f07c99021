"""The strip under the graph: speed or the log on the left, memory on the right."""

from __future__ import annotations

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QStackedWidget, QTabBar, QWidget

from trtstudio.app.model import OpenModel
from trtstudio.core import summary
from trtstudio.core.results import Timing
from trtstudio.ui.charts import TimingChart, save_button
from trtstudio.ui.log_view import LogView
from trtstudio.ui.memory_chart import MemoryView
from trtstudio.ui.widgets import Text, Watch, column, frame, grows, holder, named, row

LOG, SPEED = range(2)
BARS = 3


def method_text(timings: Sequence[Timing]) -> str:
    first = timings[0]
    copies = "with copying to and from the GPU" if first.copies else "without copying to and from the GPU"
    return f"The usual (median) time for a batch of {first.batch}, {copies}. Shorter is better."


def _most_telling(rows: Sequence[summary.TimingRow]) -> list[summary.TimingRow]:
    """The engine, the original at its best on the GPU, and on the CPU. Results has the bars that find no room."""
    on_gpu = [row for row in rows if row.is_original and row.timing.on_gpu]
    slower = sorted(on_gpu, key=lambda row: row.timing.median_ms)[1:]
    kept = sorted((row for row in rows if row not in slower), key=lambda row: not (row.is_original or row.chosen))
    return [row for row in rows if row in kept[:BARS]]


class MonitorPanel(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.log, self.speed, self.memory = LogView(), TimingChart(), MemoryView()
        self._method = Text(look="small")
        self._watch = Watch()
        self.tabs = named(QTabBar(usesScrollButtons=False, expanding=False), "Log or speed")
        self._pages = QStackedWidget()
        speed = holder(column(self.speed, self._method, gap=0, margin=(4, 0, 4, 2)))
        self._save = save_button(speed, "timing")
        for title, page in (("Log", self.log), ("Speed", speed)):
            self.tabs.addTab(title)
            self._pages.addWidget(page)
        self.tabs.currentChanged.connect(self._turn)
        tools = row(grows(self.log.tools), self._save)
        tools.setAlignment(self._save, Qt.AlignmentFlag.AlignRight)
        top = row(self.tabs)
        top.addLayout(tools, 1)
        left = frame("card", column(top, self._pages, gap=4, margin=(8, 4, 8, 6)))
        right = frame("card", column(self.memory, margin=(12, 8, 8, 4)))
        left.setMinimumWidth(390)
        right.setMinimumWidth(240)
        self.setLayout(row(grows(left), grows(right), gap=10))
        self.setMinimumHeight(170)
        self._turn(LOG)

    def show_model(self, model: OpenModel) -> None:
        if self._watch.changed(model.export, model.activity):
            rows = summary.timing_rows(model.export.manifest.results) if model.export else []
            timed = any(not row.is_original for row in rows)
            self.speed.show_rows(_most_telling(rows))
            self._method.setText(method_text([row.timing for row in rows]) if rows else "")
            self.tabs.setTabEnabled(SPEED, bool(rows))
            self.tabs.setCurrentIndex(SPEED if timed and not model.pending else LOG)
        self.follow(model)

    def follow(self, model: OpenModel) -> None:
        self.log.follow(model.activity.log)
        self.memory.follow(model.activity, running=model.pending is not None)

    def show_full_log(self) -> None:
        self.tabs.setCurrentIndex(LOG)
        self.log.show_everything()

    def _turn(self, page: int) -> None:
        self._pages.setCurrentIndex(page)
        self.log.tools.setVisible(page == LOG)
        self._save.setVisible(page == SPEED)
