"""The main window: a rail of pages, which all follow one Session."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QByteArray, QMimeData, QSize, Qt, QTimer, Signal
from PySide6.QtGui import (
    QCloseEvent,
    QDragEnterEvent,
    QDragLeaveEvent,
    QDragMoveEvent,
    QDropEvent,
    QGuiApplication,
    QResizeEvent,
)
from PySide6.QtWidgets import QApplication, QMainWindow, QStackedWidget

from trtstudio.app import dropped, homecoming
from trtstudio.app.model import OpenModel
from trtstudio.app.observer import Notice
from trtstudio.app.session import Session
from trtstudio.core.model_names import is_hub_name
from trtstudio.store.settings import ThemeName
from trtstudio.ui import dialogs
from trtstudio.ui.commands import Commands
from trtstudio.ui.computers.switch import ComputerSwitch
from trtstudio.ui.drop_hint import DropHint
from trtstudio.ui.icons import APP_ICON, Glyph, icon
from trtstudio.ui.jobs import JobThreads
from trtstudio.ui.menus import Menus
from trtstudio.ui.navigation import Page
from trtstudio.ui.start_page import StartPage
from trtstudio.ui.theme import theme
from trtstudio.ui.toast import Toast
from trtstudio.ui.warm_up import Slices, WarmUp, load_qt_modules
from trtstudio.ui.widgets import STRETCH, IconButton, W, centred, column, frame, holder, row, styled

if TYPE_CHECKING:
    from trtstudio.ui.computers.login import Logins
    from trtstudio.ui.computers.page import ComputersPage
    from trtstudio.ui.doctor_page import DoctorPage
    from trtstudio.ui.history_page import HistoryPage
    from trtstudio.ui.workspace import Workspace

RAIL: dict[Page, tuple[str, str]] = {
    "start": ("home", "Open a model or an example"),
    "model": ("graph", "The model that is open"),
    "history": ("clock", "Past conversions"),
    "doctor": ("pulse", "Check this computer, and choose the GPU"),
    "computers": ("server", "The servers and clusters that you have added"),
}
FIRST_SIZE = QSize(1440, 860)


class MainWindow(QMainWindow):
    faulted = Signal(Notice)  # from any thread
    workspace: Workspace  # once `ready`

    def __init__(self, home: Path) -> None:
        super().__init__()
        self.threads = JobThreads(self)
        self.session = Session(home, self.threads.launch, self)
        self.commands = Commands(self.session, self)
        self.page: Page = "start"
        self.ready = False
        self._openings = 0
        self._warm_up = WarmUp(self, self.session.history.folder)
        self._slices = Slices(self, self._make_workspace())
        self._warm_up.finished.connect(self._warmed_up)
        # Many changes in one turn of the event loop cost one refresh.
        self._refresh_soon = QTimer(self, singleShot=True)
        self._refresh_soon.timeout.connect(self.refresh)
        self._follow_desktop()
        QGuiApplication.styleHints().colorSchemeChanged.connect(self._follow_desktop)

        self._pages = QStackedWidget()
        self.start = self._added(StartPage(self.commands))
        self.rail = {page: self._rail_button(page) for page in RAIL}
        logo = column(centred(Glyph(APP_ICON, size=34)), margin=(0, 6, 0, 10))
        rail = frame("rail", column(logo, *self.rail.values(), STRETCH, gap=4, margin=6))
        rail.setFixedWidth(68)
        self.setCentralWidget(holder(row(rail, self._pages, gap=0)))
        self._drop_hint = DropHint(self)
        self.toast = Toast(self)
        self._menus = Menus(self, self.commands, navigation=self)
        self.switch = ComputerSwitch(self.commands)
        self.menuBar().setNativeMenuBar(False)  # a desktop's own has no place for the switch
        self.menuBar().setCornerWidget(self.switch)
        self.commands.computers_wanted.connect(self._show_computers)
        self.faulted.connect(self.noticed)
        self.commands.doctor_wanted.connect(lambda: self.show_page("doctor"))
        self.setWindowIcon(icon(APP_ICON))
        self.setAcceptDrops(True)
        if not self.restoreGeometry(self._remembered("window")):
            self.resize(FIRST_SIZE.boundedTo(self.screen().availableSize() - QSize(0, 32)))
        self.refresh()
        self.start.open.setFocus()

    @cached_property
    def history(self) -> HistoryPage:
        from trtstudio.ui.history_page import HistoryPage

        return self._added(HistoryPage(self.session))

    @cached_property
    def doctor(self) -> DoctorPage:
        from trtstudio.ui.doctor_page import DoctorPage

        return self._added(DoctorPage(self.commands))

    @cached_property
    def computers(self) -> ComputersPage:
        from trtstudio.ui.computers.page import ComputersPage

        return self._added(ComputersPage(self.commands))

    @cached_property
    def _logins(self) -> Logins:
        from trtstudio.ui.computers.login import Logins

        return Logins(self, self.session.computers.questions)

    def prepare(self) -> None:
        """Make the model's page, in steps that are each too short to notice. A model opened meanwhile waits for it."""
        self._warm_up.start()

    def _warmed_up(self) -> None:
        if self.isVisible():
            self._slices.start()

    def _make_workspace(self) -> Iterator[object]:
        yield from load_qt_modules()
        from trtstudio.ui.graph.panel import GraphPanel
        from trtstudio.ui.monitor import MonitorPanel
        from trtstudio.ui.run.page import RunPage
        from trtstudio.ui.run.panel import RunPanel
        from trtstudio.ui.side.panel import SidePanel
        from trtstudio.ui.workspace import Workspace

        yield (monitor := MonitorPanel())
        yield (graph := GraphPanel())
        yield (side := SidePanel(self.commands))
        yield (run := RunPage(self.commands))
        yield (run_panel := RunPanel(self.commands))
        self.workspace = self._added(Workspace(self.commands, monitor, graph, side, run, run_panel))
        self.workspace.splitter.restoreState(self._remembered("splitter"))
        self.ready = True
        homecoming.bring_all_home(self.session)
        self._refresh_soon.start(5)

    def show_page(self, page: Page) -> None:
        self.page = page
        self.refresh()

    def show_tab(self, tab: int, model: OpenModel) -> None:
        self.show_page("model")
        self.workspace.tabs.setCurrentIndex(tab)

    def use_theme(self, name: ThemeName) -> None:
        self.session.settings.update(theme=name)
        self._follow_desktop()

    def refresh(self) -> None:
        model, openings = (self.session.current, self.session.openings) if self.ready else (None, 0)
        opened, self._openings = openings != self._openings, openings
        if opened or self.page == "model":
            self.page = "model" if model else "start"
        view = self._view()
        self._pages.setCurrentWidget(view)
        view.refresh()
        if opened and model:
            self.workspace.side.take_focus()
        for page, button in self.rail.items():
            button.setChecked(page == self.page)
        self.rail["model"].setEnabled(model is not None)
        self.rail["computers"].setVisible(bool(self.session.computers.known) or self.page == "computers")
        self.switch.refresh()
        self._menus.refresh(model)
        self.setWindowTitle(f"{model.name} – TRT Studio" if model else "TRT Studio")

    # What the session tells

    def state_changed(self) -> None:
        self._refresh_soon.start(0)

    def progressed(self, model: OpenModel) -> None:
        if model is self.session.current and self.page == "model" and not self._refresh_soon.isActive():
            self.workspace.follow(model)

    def connection_changed(self) -> None:
        self.switch.refresh()
        self._logins.refresh()
        if self.page == "computers":
            self.computers.refresh()

    def finished(self, model: OpenModel) -> None:
        QApplication.alert(self)

    def noticed(self, notice: Notice) -> None:
        self.toast.say(notice)

    # What the desktop tells

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if event.mimeData().hasUrls():
            _take_a_copy(event)
            model = self.session.current
            name = model.name if model and model.takes_data else None
            hint = dropped.hint(_paths(event.mimeData()), name, self._wants_labelled)
            self._drop_hint.say("Drop to get this model" if _hub_page(event.mimeData()) else hint, self.rect())

    def dragMoveEvent(self, event: QDragMoveEvent) -> None:
        _take_a_copy(event)

    def dragLeaveEvent(self, event: QDragLeaveEvent) -> None:
        self._drop_hint.hide()

    def dropEvent(self, event: QDropEvent) -> None:
        _take_a_copy(event)
        self._drop_hint.hide()
        self.toast.hide()
        if paths := _paths(event.mimeData()):
            self.page = self.page if self.session.current else "start"
            self.session.open_paths(paths, self._wants_labelled)
        elif address := _hub_page(event.mimeData()):
            self.show_page("start")
            self.start.by_name.offer(address)
        else:
            self.noticed(Notice(dropped.LINK, failed=True))

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.toast.place()

    def closeEvent(self, event: QCloseEvent) -> None:
        if there := self.session.computers.leavable:
            self._offer_to_leave(event, there[0].computer)
            return
        text = "Quitting cancels it. Your files, earlier exports and the history stay as they are."
        is_adding = self.session.health.is_adding or any(model.phase == "adding" for model in self.session.models)
        title = "An installation is still running" if is_adding else "A conversion is still running"
        if self.session.working and not dialogs.confirm(self, title, text, "Quit", "Keep going"):
            event.ignore()
            return
        text = "The results so far are kept, and the start screen will offer to go on from there."
        if any(model.run.job or model.run.saving for model in self.session.models) and not dialogs.confirm(
            self, "A run is still going", text, "Quit", "Keep going"
        ):
            event.ignore()
            return
        text = "Quitting cancels it, and it has to start from the beginning next time."
        if any(model.accuracy.job or model.accuracy.saving for model in self.session.models) and not dialogs.confirm(
            self, "The accuracy is still being measured", text, "Quit", "Keep going"
        ):
            event.ignore()
            return
        self.shutdown()

    def _offer_to_leave(self, event: QCloseEvent, computer: str) -> None:
        text = (
            "It can go on while this computer is off. The next time you start TRT Studio, it brings the results home."
        )
        if len(self.session.queue.pending) > len(self.session.computers.leavable):
            text += " Work that has not got there is cancelled."
        answers = ("Stop it and quit", "Leave it running")
        if answer := dialogs.choose(self, f"A job is still running on {computer}", text, answers, "Stay"):
            self.shutdown(leave_jobs=answer == answers[1])
        else:
            event.ignore()

    def shutdown(self, leave_jobs: bool = False) -> None:
        """Remember the layout, and leave no thread or process behind."""
        splitter = self.workspace.splitter.saveState() if self.ready else self._remembered("splitter")
        layout = {"window": self.saveGeometry(), "splitter": splitter}
        self.session.settings.update(
            layout={name: bytes(state.toBase64().data()).decode() for name, state in layout.items()}
        )
        self.session.queue.cancel_all(but=self.session.computers.leave() if leave_jobs else ())
        self.session.computers.close()
        self.threads.join()
        self._refresh_soon.stop()
        self._warm_up.wait()
        self._slices.stop()
        if self.ready:
            self.workspace.shutdown()

    @property
    def _wants_labelled(self) -> bool:
        return self.page == "model" and self.workspace.shows_accuracy

    def _view(self) -> StartPage | Workspace | HistoryPage | DoctorPage | ComputersPage:
        match self.page:
            case "model":
                return self.workspace
            case "history":
                return self.history
            case "doctor":
                return self.doctor
            case "computers":
                return self.computers
        return self.start

    def _show_computers(self, to_add: bool) -> None:
        self.show_page("computers")
        self.computers.show_form(to_add)

    def _added(self, page: W) -> W:
        self._pages.addWidget(page)
        return page

    def _rail_button(self, page: Page) -> IconButton:
        glyph, hint = RAIL[page]
        button = styled(IconButton(glyph, "Servers" if page == "computers" else page.title(), "rail_text"), "rail")
        button.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextUnderIcon)
        button.setIconSize(QSize(22, 22))
        button.setFixedWidth(56)
        button.setCheckable(True)
        button.setToolTip(hint)
        button.clicked.connect(lambda: self.show_page(page))
        return button

    def _remembered(self, name: str) -> QByteArray:
        return QByteArray.fromBase64(self.session.settings.current.layout.get(name, "").encode())

    def _follow_desktop(self) -> None:
        theme.apply(self.session.settings.current.theme)
        self.state_changed()


def _take_a_copy(event: QDropEvent) -> None:
    """Never a move, after which a file manager would delete the original."""
    event.setDropAction(Qt.DropAction.CopyAction)
    event.accept()


def _hub_page(data: QMimeData) -> str:
    return next(filter(is_hub_name, (url.toString() for url in data.urls())), "")


def _paths(data: QMimeData) -> list[Path]:
    return [Path(url.toLocalFile()) for url in data.urls() if url.isLocalFile()]
