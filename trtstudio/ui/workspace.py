"""The page of an open model: its graph and other views, with the panel that guides."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QSplitter, QStackedWidget, QTabBar, QWidget

from trtstudio.app import guidance, records
from trtstudio.app.model import OpenModel
from trtstudio.layout.marks import Colouring
from trtstudio.ui import dialogs
from trtstudio.ui.accuracy.page import AccuracyPage
from trtstudio.ui.accuracy.panel import AccuracyPanel
from trtstudio.ui.commands import Commands
from trtstudio.ui.graph.panel import GraphPanel
from trtstudio.ui.model_list import ModelList
from trtstudio.ui.monitor import MonitorPanel
from trtstudio.ui.results_page import ResultsPage
from trtstudio.ui.run.page import RunPage
from trtstudio.ui.run.panel import RunPanel
from trtstudio.ui.side.panel import SidePanel
from trtstudio.ui.theme import theme
from trtstudio.ui.widgets import (
    Line,
    Slot,
    Watch,
    column,
    empty_state,
    frame,
    grows,
    holder,
    icon_button,
    named,
    row,
    tip,
)

if TYPE_CHECKING:
    from trtstudio.ui.netron_tab import NetronTab

GRAPH, RESULTS, RUN, ACCURACY, NETRON = range(5)
MONITOR_HEIGHT = 216
TABS = {
    "Graph": "Your model's own graph, with the log, speed and memory",
    "Results": "Every figure of the conversion",
    "Run": "Run the engine on all your data, and look through the results",
    "Accuracy": "How often the original and the engine are right on your labelled data",
    "Netron": "Look at the weights, in your own file or the converted one",
}


class Workspace(QWidget):
    def __init__(
        self,
        commands: Commands,
        monitor: MonitorPanel,
        graph: GraphPanel,
        side: SidePanel,
        run: RunPage,
        run_panel: RunPanel,
    ) -> None:
        super().__init__()
        self._commands, self._session = commands, commands.session
        self._graph_watch, self._results_watch, self._netron_watch, self._blank_watch = (Watch() for _ in range(4))
        self.graph, self.monitor = graph, monitor
        self.results, self.run, self.run_panel = ResultsPage(commands), run, run_panel
        self.accuracy, self.accuracy_panel = AccuracyPage(commands), AccuracyPanel(commands)
        self._wanted: WeakKeyDictionary[OpenModel, int] = WeakKeyDictionary()
        self.models, self.side = ModelList(self._session), side
        self.netron: NetronTab | None = None
        self.title, self.description = Line(look="title"), Line(look="small")

        self._blank, self._canvas = Slot(), QStackedWidget()
        self._canvas.addWidget(self._blank)
        self._canvas.addWidget(self.graph)
        self.splitter = QSplitter(Qt.Orientation.Vertical, handleWidth=10, childrenCollapsible=False)
        self.splitter.addWidget(frame("card", column(self._canvas, margin=3)))
        self.splitter.addWidget(self.monitor)
        self.splitter.setStretchFactor(0, 1)
        self.splitter.setCollapsible(1, True)
        self.show_monitor(True)
        self._netron_place = column(margin=3)
        self.tabs = named(QTabBar(usesScrollButtons=False, expanding=False), "Views of the model")
        self._pages = QStackedWidget()
        pages = (self.splitter, self.results, self.run, self.accuracy, frame("card", self._netron_place))
        for (title, hint), page in zip(TABS.items(), pages, strict=True):
            self.tabs.setTabToolTip(self.tabs.addTab(title), hint)
            self._pages.addWidget(page)

        self.models.hide()  # or it would widen a small window before its first refresh
        self._panels = QStackedWidget()
        self._panels.setFixedWidth(side.width())
        self._panels.addWidget(side)
        self._panels.addWidget(run_panel)
        self._panels.addWidget(self.accuracy_panel)

        close = icon_button("close", "Close this model", self._with_model(commands.close))
        header = row(grows(holder(column(self.title, self.description, gap=0, margin=(4, 0, 0, 0)))), self.tabs, close)
        self.setLayout(
            row(
                self.models,
                grows(holder(column(header, self._pages, margin=(12, 9, 12, 12)))),
                self._panels,
                gap=0,
            )
        )
        self._connect()

    def _connect(self) -> None:
        commands = self._commands
        self.tabs.currentChanged.connect(self.refresh)
        self.graph.start_here.connect(self._with_model(commands.start_here))
        self.graph.end_here.connect(self._with_model(commands.end_here))
        self.graph.treat_as.connect(self._with_model(commands.treat))
        self.graph.save_problem.connect(self._with_model(commands.save_problem))
        commands.node_wanted.connect(self._go_to)
        commands.colouring_wanted.connect(self._colour_by)
        commands.log_wanted.connect(self._show_log)
        commands.results_wanted.connect(lambda: self.tabs.setCurrentIndex(RESULTS))
        commands.accuracy_wanted.connect(lambda: self.tabs.setCurrentIndex(ACCURACY))
        commands.trial_wanted.connect(self._with_model(self._show_trials))
        self.run.follower.changed.connect(self.refresh)
        theme.changed.connect(self._follow_theme)
        self._follow_theme()

    def refresh(self) -> None:
        self.models.refresh()
        if (model := self._session.current) is None:
            return
        self.title.setText(model.name)
        self.description.setText(guidance.description(model))
        self.title.setToolTip(tip("\n".join(map(str, model.files))))
        self.side.show_model(model)
        only_results = model.run.record is not None and not (model.inspection or model.pending)
        available = {
            GRAPH: not only_results,
            RESULTS: model.export is not None,
            RUN: model.inspection is not None or model.run.record is not None,
            ACCURACY: model.export is not None,
            NETRON: model.inspection is not None,
        }
        front = self.tabs.currentIndex()
        if available[RUN] and model.run.wanted != self._wanted.get(model, 0):
            front, self._wanted[model] = RUN, model.run.wanted
            self.run.show_trials(None)
        with QSignalBlocker(self.tabs):
            for tab, enabled in available.items():
                self.tabs.setTabEnabled(tab, enabled)
            self.tabs.setCurrentIndex(front if available[front] else RUN if only_results else GRAPH)
        self._pages.setCurrentIndex(self.tabs.currentIndex())
        # Only the view in front is brought up to date.
        views = (
            self._show_graph,
            self.results.show_model,
            self.run.show_model,
            self.accuracy.show_model,
            self._show_netron,
        )
        views[self.tabs.currentIndex()](model)
        self._show_panel(model)

    def follow(self, model: OpenModel) -> None:
        self.side.follow(model)
        if self.run_panel.isVisible():
            self.run.follow(model)
            self.run_panel.follow(model)
        if self.shows_accuracy:
            self.accuracy_panel.follow(model)
        if self.tabs.currentIndex() == GRAPH:
            self.monitor.follow(model)

    @property
    def shows_accuracy(self) -> bool:
        return self.tabs.currentIndex() == ACCURACY

    @property
    def monitor_shown(self) -> bool:
        return self.splitter.sizes()[1] > 0

    def show_monitor(self, shown: bool) -> None:
        self.splitter.setSizes([440, MONITOR_HEIGHT * shown])

    def on_graph(self, action: Callable[[GraphPanel], object]) -> None:
        self.tabs.setCurrentIndex(GRAPH)
        action(self.graph)

    def save_graph(self, model: OpenModel) -> None:
        self.tabs.setCurrentIndex(GRAPH)
        kinds = "PNG picture (*.png);;SVG drawing (*.svg)"
        dialogs.save(self, "Save the graph", f"{records.folder_name(model.name)}.png", kinds, self.graph.export_image)

    def shutdown(self) -> None:
        self.graph.shutdown()
        self.run.shutdown()
        self.accuracy.shutdown()
        if self.netron:
            self.netron.shutdown()

    def _show_panel(self, model: OpenModel) -> None:
        """On the Run page too, whatever the model still needs comes first."""
        is_settled = model.phase == "done" or (model.run.folder and not (model.pending or model.questions))
        running = self.tabs.currentIndex() == RUN and bool(is_settled) and not self.run.shows_trials
        measuring = self.shows_accuracy and model.phase == "done"
        panel = self.run_panel if running else self.accuracy_panel if measuring else self.side
        had_focus = panel is not self._panels.currentWidget() and self._panels.isAncestorOf(self.focusWidget() or self)
        self._panels.setCurrentWidget(panel)
        if had_focus and panel is not self.side:
            panel.setFocus()
        if running:
            self.run_panel.show_model(model, self.run.follower.selection)
        if measuring:
            self.accuracy_panel.show_model(model)

    def _show_trials(self, model: OpenModel) -> None:
        self.run.show_trials(model)
        self.tabs.setCurrentIndex(RUN)

    def _show_graph(self, model: OpenModel) -> None:
        self.monitor.show_model(model)
        self._canvas.setCurrentWidget(self.graph if model.inspection else self._blank)
        if model.inspection is None:
            if self._blank_watch.changed(model.phase, model.questions):
                reading = ("graph", "Reading the model…", "Its graph appears here as soon as it is read.")
                unread = ("drop", "No graph to show", "Drop a model anywhere on this window.")
                waiting = ("graph", "Not opened yet", "Its graph appears here once it has what it needs.")
                words = waiting if model.questions else reading if model.pending else unread
                self._blank.fill([empty_state(*words, size=48)])
            return
        if self._graph_watch.changed(model.inspection):
            self.graph.show_inspection(model.inspection)
        if self._results_watch.changed(model.inspection, model.export):
            if model.export is None and self.graph.colouring.value not in ("support", "segment"):
                self.graph.set_colouring("support")  # the others would leave the graph grey
            self.graph.show_results(model.export.manifest.results if model.export else None)

    def _show_netron(self, model: OpenModel) -> None:
        if self.netron is None:
            from trtstudio.ui.netron_tab import NetronTab

            self.netron = NetronTab()
            self._netron_place.addWidget(self.netron)
        if self._netron_watch.changed(model, model.export):
            export = model.export
            graphs = [each.graph for each in export.manifest.export_spec.segments if each.engine] if export else []
            source = model.inspection.files if model.files and model.inspection else ()
            self.netron.show_files(source, export.folder / graphs[0] if export and graphs else None)

    def _with_model(self, command: Callable[..., object]) -> Callable[..., object]:
        return lambda *values: self._session.current and command(self._session.current, *values)

    def _go_to(self, node: str) -> None:
        self.on_graph(lambda graph: graph.go_to(node))

    def _colour_by(self, colouring: Colouring) -> None:
        self.on_graph(lambda graph: graph.set_colouring(colouring))

    def _show_log(self) -> None:
        self.tabs.setCurrentIndex(GRAPH)
        if not self.monitor_shown:
            self.show_monitor(True)
        self.monitor.show_full_log()

    def _follow_theme(self) -> None:
        self.graph.set_dark(theme.dark)
