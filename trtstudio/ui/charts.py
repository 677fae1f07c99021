"""The charts of a result. Importing pyqtgraph takes a while, so nothing loads this before the window shows."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QFont, QWheelEvent
from PySide6.QtWidgets import QToolButton, QWidget

from trtstudio.core import summary
from trtstudio.core.errors import UserError
from trtstudio.core.results import Timing
from trtstudio.runtime.outcome import HISTOGRAM_EDGES
from trtstudio.runtime.spec import Array
from trtstudio.ui import dialogs
from trtstudio.ui.plotting import pg
from trtstudio.ui.theme import Ink, theme
from trtstudio.ui.widgets import icon_button

CURVE_INKS: tuple[Ink, ...] = ("accent", "good", "warning", "bad")


def chart_font(size: int = 11, bold: bool = False) -> QFont:
    font = QFont()
    font.setPixelSize(size)
    font.setBold(bold)
    return font


class Chart(pg.PlotWidget):
    """Follows the theme by drawing itself again."""

    def __init__(self, name: str) -> None:
        super().__init__(enableMenu=False)
        self.setAccessibleName(name)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.plot_item = self.getPlotItem()
        self.plot_item.hideButtons()
        self.plot_item.setMouseEnabled(False, False)
        theme.changed.connect(self.redraw)

    def redraw(self) -> None:
        self.setBackground(theme.ink("surface"))
        self.plot_item.clear()
        for side in ("left", "bottom"):
            axis = self.plot_item.getAxis(side)
            axis.setPen(theme.ink("line"))
            axis.setTextPen(theme.ink("muted"))
            axis.enableAutoSIPrefix(False)
            axis.setStyle(tickFont=chart_font(), tickLength=3, maxTickLevel=1, maxTextLevel=1)
        self.draw()

    def draw(self) -> None:
        raise NotImplementedError

    def write(self, text: str, x: float, y: float, anchor: tuple[float, float], ink: Ink, font: QFont) -> None:
        item = pg.TextItem(text, theme.ink(ink), anchor=anchor)
        item.textItem.document().setDocumentMargin(0)
        item.setFont(font)
        item.setPos(x, y)
        self.plot_item.addItem(item, ignoreBounds=True)

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()


def save_button(image: QWidget, name: str) -> QToolButton:
    def write(path: Path) -> None:
        if not image.grab().save(str(path), "PNG"):
            raise UserError("The picture could not be written there.")

    return icon_button(
        "picture",
        f"Save the {name} chart as a picture",
        lambda: dialogs.save(image, "Save the chart", f"{name}.png", "PNG picture (*.png)", write),
    )


class TimingChart(Chart):
    """One bar for the median of each row, under its name and device."""

    def __init__(self) -> None:
        super().__init__("Timing chart")
        self.rows: Sequence[summary.TimingRow] = ()
        self.plot_item.hideAxis("left")
        self.plot_item.hideAxis("bottom")
        self.plot_item.invertY()
        self.redraw()

    def show_rows(self, rows: Sequence[summary.TimingRow]) -> None:
        self.rows = rows
        self.setAccessibleDescription("; ".join(f"{_name(row)}: {_figure(row)}" for row in rows))
        self.redraw()

    def draw(self) -> None:
        longest = _full_bar(self.rows)
        for place, row in enumerate(self.rows):
            ink: Ink = "bad" if not row.passed else "good" if row.chosen else "faint" if row.is_original else "accent"
            ink = "warning" if ink == "good" and (row.speed_up or 1) < 1 else ink
            share = row.timing.median_ms / longest
            parts: list[tuple[float, float, Ink]] = [(0, 1, "sunken"), (0, min(max(share, 0.004), 1), ink)]
            parts += [(start, 0.006, "surface") for start in (0.95, 0.97) if share > 1]
            for start, length, fill in parts:
                pen, brush = pg.mkPen(None), theme.ink(fill)
                self.plot_item.addItem(
                    pg.BarGraphItem(x0=[start], width=[length], y0=[place + 0.56], height=0.28, pen=pen, brush=brush)
                )
            self.write(_name(row), 0, place + 0.52, (0, 1), "text" if row.chosen else "muted", chart_font(12))
            figure = _figure(row) + " (bar cut short)" * (share > 1)
            self.write(figure, 1, place + 0.52, (1, 1), ink if row.chosen else "text", chart_font(12, True))
        spare = max(0.0, 3 - len(self.rows)) / 2
        self.plot_item.setRange(xRange=(0, 1), yRange=(-spare, len(self.rows) + spare), padding=0)


def _full_bar(rows: Sequence[summary.TimingRow]) -> float:
    """In milliseconds. Beside a whole bar for the CPU, those of one GPU could not be told apart."""
    longest = max((row.timing.median_ms for row in rows), default=1.0)
    if not any(row.is_original and row.timing.on_gpu for row in rows):
        return longest
    return min(longest, 1.5 * max(row.timing.median_ms for row in rows if row.timing.on_gpu))


def _name(row: summary.TimingRow) -> str:
    name = f"{row.timing.label} · {row.timing.device.split(' (')[0]}"
    return name if row.passed else f"{name} · different answers"


def _figure(row: summary.TimingRow) -> str:
    time = summary.milliseconds_text(row.timing.median_ms)
    return time if row.is_original or not row.speed_up else f"{time} · {summary.ratio_text(row.speed_up)}×"


class ErrorHistogram(Chart):
    """How many of the output's numbers are off by how much."""

    def __init__(self, counts: Sequence[int], tolerance: float) -> None:
        super().__init__("Histogram of errors")
        self.counts, self._tolerance = counts, tolerance
        self.plot_item.hideAxis("left")
        self.redraw()

    def draw(self) -> None:
        total = sum(self.counts) or 1
        shares = [count / total for count in self.counts]
        lower_edges = (0.0, *HISTOGRAM_EDGES)
        brushes = [theme.ink("bad" if edge >= self._tolerance else "accent") for edge in lower_edges[: len(shares)]]
        bars = pg.BarGraphItem(x=range(len(shares)), height=shares, width=0.72, brushes=brushes, pen=pg.mkPen(None))
        self.plot_item.addItem(bars)
        for place, share in enumerate(shares):
            if share:
                self.write(f"{share:.0%}" if share >= 0.01 else "<1%", place, share, (0.5, 1.2), "muted", chart_font())
        titles = [*(f"≤{100 * edge:.5f}".rstrip("0").rstrip(".") + "%" for edge in HISTOGRAM_EDGES), "more"]
        self.plot_item.getAxis("bottom").setTicks([list(enumerate(titles))])
        self.plot_item.setRange(xRange=(-0.6, len(titles) - 0.4), yRange=(0, max(*shares, 0.01) * 1.25), padding=0)


class SweepChart(Chart):
    """One figure against the batch size."""

    def __init__(self, name: str, timings: Sequence[Timing], values: Sequence[float], ink: Ink) -> None:
        super().__init__(name)
        self._batches, self._values, self._ink = [timing.batch for timing in timings], values, ink
        self.redraw()

    def draw(self) -> None:
        colour, places = theme.ink(self._ink), list(range(len(self._batches)))
        pen = pg.mkPen(colour, width=2)
        self.plot_item.plot(places, list(self._values), pen=pen, symbol="o", symbolBrush=colour, symbolPen=None)
        self.plot_item.getAxis("bottom").setTicks([[(place, str(self._batches[place])) for place in places]])
        self.plot_item.setYRange(0, max(self._values) * 1.15, padding=0)


class CurveChart(Chart):
    def __init__(self, curves: Array) -> None:
        super().__init__("The output's values")
        self._curves = curves
        self.plot_item.setDownsampling(auto=True, mode="peak")
        self.redraw()

    def draw(self) -> None:
        for values, ink in zip(self._curves, CURVE_INKS, strict=False):
            self.plot_item.plot(values, pen=pg.mkPen(theme.ink(ink)))
