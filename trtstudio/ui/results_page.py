"""Every figure of a conversion: speed, precisions, errors, segments, batch sizes and layers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from PySide6.QtCore import QModelIndex, Qt
from PySide6.QtWidgets import QLayout, QWidget

from trtstudio.app import guidance
from trtstudio.app.model import OpenModel
from trtstudio.core import accuracy_text, summary
from trtstudio.core.findings import SegmentOutline
from trtstudio.core.results import Comparison, Results, Timing
from trtstudio.core.summary import bytes_text, milliseconds_text, percent_text
from trtstudio.runtime.spec import RUNNERS
from trtstudio.runtime.wording import count
from trtstudio.ui import dialogs
from trtstudio.ui.charts import ErrorHistogram, SweepChart, TimingChart, save_button
from trtstudio.ui.commands import Commands
from trtstudio.ui.icons import Glyph
from trtstudio.ui.monitor import method_text
from trtstudio.ui.side.outcome import offer_gpu_peer
from trtstudio.ui.table import Row, Table, TableCell
from trtstudio.ui.theme import Ink
from trtstudio.ui.trade_off import TradeOffChart
from trtstudio.ui.widgets import (
    STRETCH,
    Fold,
    Line,
    Slot,
    Text,
    Watch,
    beside,
    button,
    column,
    frame,
    grows,
    holder,
    named,
    row,
    scrolled,
)

RUNS_IN = {name: f"{kind.library}, on the {kind.device}" for name, kind in RUNNERS.items()}
OUTCOMES: dict[str, tuple[str, Ink]] = {
    "passed": ("Same", "good"),
    "failed": ("Different", "bad"),
    "inconclusive": ("Inconclusive", "warning"),
}


class ResultsPage(QWidget):
    def __init__(self, commands: Commands) -> None:
        super().__init__()
        self._commands = commands
        self._watch = Watch()
        self._cards = Slot()
        self.setLayout(column(scrolled(column(self._cards, STRETCH), "Results")))

    def show_model(self, model: OpenModel) -> None:
        if self._watch.changed(model.export):
            self._cards.fill(self._all(model, model.export.manifest.results) if model.export else ())

    def _all(self, model: OpenModel, results: Results) -> Iterator[QWidget]:
        status = guidance.verdict_status(results)
        yield frame("card", beside(Glyph(status.glyph, status.tone, 22), Text(status.text, "title"), margin=14))
        if results.budget:
            yield self._trade_off(model, results)
        yield self._speed(model, results)
        if not results.budget:
            yield card("Precisions tried", *_candidates(results))
        if comparison := results.engine.comparison:
            yield _answers(results, comparison)
        if model.inspection and len(model.inspection.segments) > 1:
            yield _segments(model.inspection.segments, results.segment_times)
        if results.sweep:
            yield _sweep(results.sweep)
        if results.layer_times:
            yield self._layers(results)

    def _trade_off(self, model: OpenModel, results: Results) -> QWidget:
        def pick(place: int) -> None:
            self._commands.convert_with(model, results.candidates[place].picked(model.converted_with or model.options))

        def ask(place: int) -> None:
            own = results.candidates[place]
            text = f"{summary.candidate_text(own)}\n\nThe model is converted again. This result stays in the history."
            if place != results.chosen and dialogs.confirm(self, f"Use {own.title}?", text, "Use this one"):
                pick(place)

        budget = results.budget
        assert budget
        chart = TradeOffChart(results)
        chart.setFixedHeight(260)
        chart.picked.connect(ask, Qt.ConnectionType.QueuedConnection)
        caption = (
            f"The original's {accuracy_text.FIGURE_TITLES[budget.figure]} is "
            f"{accuracy_text.figure_text(budget.figure, budget.original)}, on "
            f"{count(budget.held_out, 'labelled sample')} that played no part in building the engines. "
            "Each upright line is a 95% interval."
        )
        untimed = "" if chart.is_timed else " No engine was timed, so their size is shown in place of their speed."
        image = holder(column(chart, Text(caption + untimed, "small"), gap=2))
        lines = _candidates(results, pick if model.files else None)
        title = f"Accuracy against {'speed' if chart.is_timed else 'size'}"
        return card(title, image, *lines, tools=[save_button(image, "accuracy")])

    def _speed(self, model: OpenModel, results: Results) -> QWidget:
        rows = summary.timing_rows(results)
        left = [] if results.engine.timing else [summary.left_to_do(results, commands=False)]
        missing: list[QWidget] = [Text(it, "muted") for it in (*left, *summary.speed_notes(results, commands=False))]
        if results.lacks_gpu_peer:
            missing.append(offer_gpu_peer(self._commands, model))
        if tried := summary.search_lines(results):
            missing.append(Fold("What the search tried", holder(column(*(Text(it, "muted") for it in tried), gap=4))))
        if not rows:
            return card("Speed", Text("Nothing was timed."), *missing)
        chart = TimingChart()
        chart.show_rows(rows)
        chart.setFixedHeight(46 * max(3, len(rows)))
        image = holder(column(chart, Text(method_text([row.timing for row in rows]), "small"), gap=0))
        is_charted = results.engine.timing is not None
        headers = ("What ran", "Device", "Usual time", "95% within", "A second", "Speed-up", "Memory", "Off by")
        table = Table("Timings", headers, [_timing_row(row, is_charted) for row in rows], wide=0 if is_charted else 1)
        if unsteady := [row.timing.label for row in rows if not row.timing.steady]:
            missing.append(
                Text(f"The times of {', '.join(unsteady)} kept changing: the computer may be busy.", "small")
            )
        tools = (
            button("Save as CSV…", lambda: self._commands.save_timings(model), "link"),
            save_button(image, "timing"),
        )
        return card(
            "Speed",
            *([image] if is_charted else []),
            table,
            *missing,
            tools=tools[: 2 if is_charted else 1],
        )

    def _layers(self, results: Results) -> QWidget:
        total = sum(layer.milliseconds for layer in results.layer_times) or 1.0
        rows = [
            Row(
                (
                    " + ".join(layer.nodes) or f"TensorRT's own step {layer.name}",
                    TableCell(f"{len(layer.nodes)} layers" if len(layer.nodes) > 1 else "", len(layer.nodes)),
                    TableCell(f"{layer.milliseconds * 1000:,.1f} µs", layer.milliseconds),
                    TableCell(f"{layer.milliseconds / total:.1%}", layer.milliseconds),
                ),
                layer.nodes,
            )
            for layer in guidance.slowest_first(results.layer_times)
        ]
        table = Table("Time of each layer", ("Layer", "Run as one", "GPU time", "Share"), rows, most_rows=10)
        table.setSortingEnabled(True)

        def go_to(index: QModelIndex) -> None:
            for node in table.rows[index.row()].subject[:1]:
                self._commands.node_wanted.emit(node)

        table.activated.connect(go_to)
        hint = "Click a heading to sort, and double-click a layer to find it on the graph."
        return card("Where the time goes", Text(hint, "small"), table)


def card(title: str, *parts: QWidget | QLayout, tools: Sequence[QWidget] = ()) -> QWidget:
    return frame("card", column(row(Line(title, "strong"), STRETCH, *tools), *parts, margin=14))


def _timing_row(row: summary.TimingRow, is_charted: bool) -> Row:
    """The chart above it names each device."""
    timing = row.timing
    cells = (
        timing.label,
        ("GPU" if timing.on_gpu else "CPU") if is_charted else timing.device,
        milliseconds_text(timing.median_ms),
        milliseconds_text(timing.p95_ms),
        f"{timing.per_second:,.0f}",
        "–" if row.speed_up is None else f"{summary.ratio_text(row.speed_up)}×",
        bytes_text(timing.memory_bytes),
        TableCell(percent_text(row.error), ink=None if row.passed else "bad"),
    )
    return Row(cells, strong=row.chosen)


def _candidates(results: Results, pick: Callable[[int], object] | None = None) -> Iterator[QLayout]:
    for place, candidate in enumerate(results.candidates):
        kept = place == results.chosen
        differs = bool(candidate.comparison and candidate.comparison.outcome == "failed")
        failed = not candidate.accuracy.within_budget if candidate.accuracy else differs
        mark = Glyph("bad", "bad") if failed else Glyph("good", "good") if kept else Glyph("info", "faint")
        size = f", {bytes_text(candidate.engine_bytes)}" if candidate.engine_bytes else ""
        title = f"{candidate.title}{size}{': kept' if kept else ''}"
        text = summary.candidate_text(candidate)
        kept_in = {"FP32": candidate.fp32_nodes, "BF16": candidate.bf16_nodes, "FP16": candidate.fp16_nodes}
        for precision, nodes in kept_in.items():
            if nodes and nodes[0] not in candidate.remark:
                text += f" Layers in {precision}: {', '.join(nodes[:8])}{'…' if nodes[8:] else '.'}"
        line = beside(mark, Text(title, "strong" if kept else ""), Text(text, "muted"), gap=1)
        if pick and candidate.accuracy and not kept:
            use = button("Use this one", partial(pick, place), hint="Converts the model again, to this engine.")
            line.addWidget(named(use, f"Use {candidate.title}"), alignment=Qt.AlignmentFlag.AlignTop)
        yield line


def _answers(results: Results, comparison: Comparison) -> QWidget:
    rows = [
        Row(
            (
                output.name,
                TableCell(OUTCOMES[output.outcome][0], ink=OUTCOMES[output.outcome][1]),
                output.remark,
                percent_text(output.error),
            )
        )
        for output in comparison.outputs
    ]
    figures: list[QWidget | QLayout] = [
        Text(summary.tolerance_text(comparison), "muted"),
        Table("Each output", ("Output", "Answers", "As you would judge it", "Off by"), rows, wide=2),
    ]
    if histograms := [output.histogram for output in comparison.outputs if output.histogram]:
        chart = ErrorHistogram([sum(counts) for counts in zip(*histograms, strict=True)], comparison.tolerance)
        chart.setFixedHeight(150)
        caption = Text("How many of the numbers are off by how much, as a share of the largest one.", "small")
        image = holder(column(chart, caption, gap=2))
        figures += [row(STRETCH, save_button(image, "error")), image]
    folded = Fold("The numbers behind it", holder(column(*figures)))
    return card("Agreement with the original", Text(summary.verdict_text(results), "muted"), folded)


def _segments(segments: Sequence[SegmentOutline], timings: Sequence[Timing]) -> QWidget:
    total = sum(timing.median_ms for timing in timings)
    times = [f"{milliseconds_text(timing.median_ms)} ({timing.median_ms / total:.0%})" for timing in timings]
    rows = [
        Row((f"Segment {place}", RUNS_IN[segment.runs_on], f"{len(segment.nodes):,}", f"{segment.share:.1%}", time))
        for place, (segment, time) in enumerate(zip(segments, times or ["–"] * len(segments), strict=False), 1)
    ]
    table = Table("Segments", ("Part", "Runs in", "Layers", "Share of the work", "Usual time"), rows, wide=1)
    return card("It runs in parts", Text("The export runs them one after another, as one model.", "small"), table)


def _sweep(timings: Sequence[Timing]) -> QWidget:
    charts = (
        SweepChart("Samples a second, by batch size", timings, [timing.per_second for timing in timings], "good"),
        SweepChart("Milliseconds a run, by batch size", timings, [timing.median_ms for timing in timings], "accent"),
    )
    image = holder(row(*(grows(holder(column(Line(each.accessibleName(), "small"), each))) for each in charts), gap=20))
    image.setFixedHeight(200)
    return card(f"Batch sizes on the {timings[0].device}", image, tools=[save_button(image, "batch")])
