"""Netron's view of the source file or the built ONNX graph, to look at weights."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

import shiboken6
from PySide6.QtCore import QProcess, QTimer, QUrl
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QStackedWidget, QWidget

from trtstudio.ui import dialogs
from trtstudio.ui.netron.server import NetronServer, netron_folder
from trtstudio.ui.theme import theme
from trtstudio.ui.widgets import Choice, Line, Slot, button, column, empty_state, frame, grows, holder, row

if TYPE_CHECKING:
    from PySide6.QtWebEngineCore import QWebEngineDownloadRequest

    from trtstudio.ui.netron.browser import Browser

State: TypeAlias = Literal["empty", "starting", "shown", "no netron", "no browser", "stopped"]
TRIAL = (sys.executable, "-P", str(Path(__file__).parent / "netron" / "browser.py"))
OPENED_ALONE = (".json", ".h5", ".hdf5")  # Netron does not join a Keras architecture to its weights
TRIAL_MS = 60_000
MESSAGES: dict[State, tuple[str, str, str]] = {
    "empty": ("file", "No file to show", "Open a model, and its weights can be looked at here."),
    "starting": ("graph", "Starting Netron…", "It runs on this computer, and sends nothing anywhere."),
    "no netron": ("info", "Netron is not installed", "Install TRT Studio again to get it. All else works without it."),
    "no browser": (
        "info",
        "Netron cannot be shown inside this window",
        "Its web view, QtWebEngine, is missing or does not start on this computer. All else works without it. "
        "Your own browser can show the model, which still stays on this computer.",
    ),
    "stopped": ("warning", "Netron stopped", "The model may be too large for it. Your work is not affected."),
}


class NetronTab(QWidget):
    """Starts nothing until it has a file to show."""

    def __init__(self, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.browser: Browser | None = None
        self.state: State = "empty"
        self._server: NetronServer | None = None
        self._trial: QProcess | None = None
        self._browser_works: bool | None = None
        self._offered: dict[tuple[Path, ...], str] = {}
        self._shown: object = None
        self.choice = Choice("File to show", {}, lambda _: self._show())
        self.choice.setMinimumContentsLength(26)
        self._message, self._pages = Slot(), QStackedWidget()
        self._pages.addWidget(self._message)
        hint = grows(Line("Click a layer to see its settings and weights.", "small"))
        self._tools = holder(row(self.choice, hint, gap=12, margin=(8, 6, 8, 6)))
        self.setLayout(column(self._tools, frame("footer", column(self._pages)), gap=0))
        self._enter("empty")
        theme.changed.connect(self._show)

    def show_files(self, source: Sequence[Path], built: Path | None) -> None:
        """`source` is every file of the model, the one that names it first."""
        if source and source[0].name == "config.json":  # a hub folder's settings, in which there is nothing to see
            source = [path for path in source if path.suffix in (".safetensors", ".bin")][:1] or source
        offered = {tuple(source): f"Source: {source[0].name}"} if source else {}
        offered |= {(path,): f"Source: {path.name}" for path in source[1:] if path.suffix.lower() in OPENED_ALONE}
        if built:
            offered[(built,)] = f"As built: {built.name}"
        chosen = self.choice.value if self._offered else None
        self._offered = offered
        self.choice.offer(offered)
        self.choice.pick(chosen)
        self._show()

    def shutdown(self) -> None:
        self._offered = {}
        if trial := self._trial:
            trial.finished.disconnect()
            trial.kill()
            trial.waitForFinished()
        if self.browser:
            shiboken6.delete(self.browser)
        if self._server:
            self._server.stop()
        self._trial = self.browser = self._server = None

    def _show(self) -> None:
        if not self._offered:
            self._enter("empty")
        elif netron_folder() is None:
            self._enter("no netron")
        elif self._browser_works is None:
            self._enter("starting")
            self._try_browser()
        elif not self._browser_works:
            self._enter("no browser")
        else:
            self._load()

    def _try_browser(self) -> None:
        if self._trial:
            return
        self._trial = trial = QProcess(self)
        trial.setStandardErrorFile(QProcess.nullDevice())
        trial.finished.connect(lambda code, status: self._tried(code == 0 and status == QProcess.ExitStatus.NormalExit))
        QTimer.singleShot(TRIAL_MS, trial, trial.kill)
        trial.start(TRIAL[0], TRIAL[1:])

    def _tried(self, works: bool) -> None:
        self._browser_works = works
        self._show()

    def _load(self) -> None:
        if self.browser is None:
            from trtstudio.ui.netron.browser import Browser

            self.browser = Browser(self._serving().origin)
            self.browser.renderProcessTerminated.connect(lambda: self._enter("stopped"))
            self.browser.profile.downloadRequested.connect(self._save)
            self._pages.addWidget(self.browser)
        if self.state != "shown" or self._shown != (self.choice.value, theme.dark):
            self._shown = self.choice.value, theme.dark
            self.browser.page().setBackgroundColor(theme.ink("surface"))
            self.browser.load(self._address())
            self._enter("shown")

    def _serving(self) -> NetronServer:
        folder = netron_folder()
        assert folder
        self._server = self._server or NetronServer(folder)
        return self._server

    def _address(self) -> QUrl:
        return QUrl(self._serving().offer(self.choice.value, theme.dark))

    def _enter(self, state: State) -> None:
        self.state = state
        self._tools.setVisible(state not in ("empty", "no netron"))
        if state == "shown" and self.browser:
            self._pages.setCurrentWidget(self.browser)
            return
        remedies = {
            "no browser": ("Open in my browser", lambda: QDesktopServices.openUrl(self._address())),
            "stopped": ("Try again", self._show),
        }
        buttons = [button(*remedies[state])] if state in remedies else []
        self._message.fill([empty_state(*MESSAGES[state], *buttons, size=48)])
        self._pages.setCurrentWidget(self._message)

    def _save(self, download: QWebEngineDownloadRequest) -> None:
        """Netron offers a weight as a NumPy file, and its graph as a picture."""
        name = Path(download.suggestedFileName())
        if path := dialogs.pick_new_file(self, "Save from Netron", name.name, f"File (*{name.suffix})"):
            download.setDownloadDirectory(str(path.parent))
            download.setDownloadFileName(path.name)
            download.accept()
