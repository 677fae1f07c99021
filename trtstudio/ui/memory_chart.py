"""The worker's RAM and GPU memory over time, with the stages marked."""

from __future__ import annotations

import itertools
import math

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QStackedLayout, QWidget

from trtstudio.app.activity import Activity
from trtstudio.core.events import Stage
from trtstudio.core.summary import bytes_text
from trtstudio.ui.charts import Chart, chart_font, save_button
from trtstudio.ui.plotting import pg
from trtstudio.ui.theme import Ink, theme
from trtstudio.ui.widgets import STRETCH, Line, Watch, column, empty_state, row

REDRAW_SECONDS = 0.35  # drawing every sample would take a tenth of a core from the work that is being timed
GIGABYTE = 2**30
STAGE_WORDS: dict[Stage, str] = {"diagnose": "check", "rewrite": "prepare", "verify": "compare"}
# The card's capacity is drawn only where it would not flatten the curves; the legend always gives it.
CAPACITY_IN_VIEW = 3


class _Stages(pg.GraphicsWidget):
    """Bands behind the curves, each named across or, where it is narrow, downwards."""

    def __init__(self, view: pg.ViewBox) -> None:
        super().__init__(view)
        self.bands: list[tuple[float, float, str]] = []  # from and to, as shares of the width
        self.setZValue(-200)

    def paint(self, painter: QPainter, *_: object) -> None:
        area = self.rect()
        painter.setFont(chart_font(10))
        painter.setPen(theme.ink("muted"))
        metrics = painter.fontMetrics()
        for place, (start, end, title) in enumerate(self.bands):
            band = QRectF(start * area.width(), 0, (end - start) * area.width(), area.height())
            painter.fillRect(band, theme.ink("sunken", 60 if place % 2 else 170))
            if band.width() > metrics.horizontalAdvance(title) + 4:
                painter.drawText(band.adjusted(0, 2, 0, 0), Qt.AlignmentFlag.AlignHCenter, title)
            elif band.width() >= metrics.height() - 3:
                painter.save()
                painter.translate(band.center().x() - metrics.xHeight() / 2, 3)
                painter.rotate(90)
                painter.drawText(0, 0, title)
                painter.restore()


class MemoryChart(Chart):
    def __init__(self) -> None:
        super().__init__("Memory chart")
        self.activity = Activity()
        view = self.plot_item.getViewBox()
        self.stages = _Stages(view)
        view.sigResized.connect(self._fit_stages)
        self.plot_item.getAxis("left").setWidth(58)
        self.redraw()

    def draw(self) -> None:
        self.ram, self.gpu = self._curve("accent"), self._curve("good")
        self.capacity = pg.InfiniteLine(angle=0, pen=pg.mkPen(theme.ink("bad"), style=Qt.PenStyle.DashLine))
        self.plot_item.addItem(self.capacity, ignoreBounds=True)
        self.plot_samples()

    def plot_samples(self) -> None:
        samples, marks = self.activity.memory, self.activity.marks
        on_gpu = [sample for sample in samples if sample.gpu_bytes is not None]
        ram = [sample.ram_bytes / GIGABYTE for sample in samples]
        gpu = [(sample.gpu_bytes or 0) / GIGABYTE for sample in on_gpu]
        self.ram.setData([sample.seconds for sample in samples], ram)
        self.gpu.setData([sample.seconds for sample in on_gpu], gpu)

        peak = max((0.05, *ram, *gpu))
        capacity = (on_gpu[-1].gpu_capacity or 0) / GIGABYTE if on_gpu else 0
        in_view = 0 < capacity < CAPACITY_IN_VIEW * peak
        self.capacity.setVisible(in_view)
        self.capacity.setValue(capacity)
        span = max(self.activity.seconds, 1.0)
        top = max(peak, capacity * in_view) * 1.4
        self.plot_item.setRange(xRange=(0, span), yRange=(0, top), padding=0)
        self.plot_item.getAxis("left").setTicks([_ticks(top, 4, "GB") if top > 2 else _ticks(top, 4, "MB", 1024)])
        self.plot_item.getAxis("bottom").setTicks([_ticks(span, 6, "s")])
        starts = [(0.0, "start"), *((mark.seconds, STAGE_WORDS.get(mark.stage, mark.stage)) for mark in marks)]
        starts = [next(same) for _, same in itertools.groupby(starts, key=lambda start: start[1])]
        self.stages.bands = [
            (start / span, end / span, title)
            for (start, title), (end, _) in itertools.pairwise([*starts, (self.activity.seconds, "")])
        ]
        self.stages.update()

    def _curve(self, ink: Ink) -> pg.PlotCurveItem:
        curve = pg.PlotCurveItem(pen=pg.mkPen(theme.ink(ink), width=1.6), fillLevel=0, brush=theme.ink(ink, 36))
        self.plot_item.addItem(curve)
        return curve

    def _fit_stages(self) -> None:
        self.stages.setGeometry(self.plot_item.getViewBox().rect())


def _ticks(end: float, most: int, unit: str, scale: int = 1) -> list[tuple[float, str]]:
    """Round values, none so near the end that its label would be cut."""
    end *= scale
    power = 10 ** math.floor(math.log10(end / most))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= end / most)
    values = (step * place for place in range(1, most + 1))
    return [(value / scale, f"{value:g} {unit}") for value in values if value < 0.94 * end]


class MemoryView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.chart = MemoryChart()
        self.ram, self.gpu = Line(look="ram"), Line(look="gpu")
        self._watch = Watch()
        self._drawn_until = 0.0
        self._pages = QStackedLayout()
        self._pages.addWidget(
            empty_state("pulse", "Nothing is running", "Memory is drawn here while TRT Studio works.")
        )
        self._pages.addWidget(self.chart)
        self._save = save_button(self, "memory")
        title = row(Line("Memory", "strong"), STRETCH, self._save)
        self.setLayout(column(title, row(self.ram, self.gpu, STRETCH, gap=14), self._pages, gap=3))

    def follow(self, activity: Activity, running: bool) -> None:
        samples = activity.memory
        just_drawn = self._drawn_until and activity.seconds - self._drawn_until < REDRAW_SECONDS
        if running and just_drawn and activity is self.chart.activity:
            return
        self._drawn_until = activity.seconds
        if not self._watch.changed(activity, samples[-1] if samples else None):
            return
        self.chart.activity = activity
        self.chart.plot_samples()
        self._pages.setCurrentIndex(1 if samples else 0)
        self._save.setEnabled(bool(samples))
        on_gpu = [sample for sample in samples if sample.gpu_bytes is not None]
        self.ram.setText(f"● RAM, peak {bytes_text(max(sample.ram_bytes for sample in samples))}" if samples else "")
        peak = bytes_text(max((sample.gpu_bytes or 0 for sample in on_gpu), default=0))
        self.gpu.setText(f"● GPU, peak {peak} of {bytes_text(on_gpu[-1].gpu_capacity)}" if on_gpu else "")
        self.chart.setAccessibleDescription(f"{self.ram.text()} {self.gpu.text()}")
