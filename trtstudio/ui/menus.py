"""The menu bar, with every shortcut."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from PySide6.QtGui import QAction, QActionGroup, QKeySequence
from PySide6.QtWidgets import QMainWindow, QMenu

from trtstudio import __version__
from trtstudio.app.model import OpenModel
from trtstudio.store.settings import ThemeName
from trtstudio.ui import dialogs
from trtstudio.ui.commands import Commands
from trtstudio.ui.icons import APP_ICON
from trtstudio.ui.navigation import Navigation
from trtstudio.ui.widgets import Action

THEMES: dict[ThemeName, str] = {"system": "Like the desktop", "light": "Light", "dark": "Dark"}
VIEWS = ("&Graph", "&Results", "R&un", "&Accuracy", "&Netron")
WORDS = {
    "Engine": "Your model, rebuilt by NVIDIA's TensorRT to run fast on a GPU.",
    "Built": "TensorRT made the engine. Nothing has run it.",
    "Checked": "The converted model gives the same answers on the CPU. The engine itself has not run.",
    "Verified": "The engine itself gives the same answers on a GPU.",
    "Accuracy": "How often a model is right, by your own labels.",
    "Point": "One hundredth of accuracy: from 95% to 94% is one point.",
    "95% interval": "The range in which the true difference very likely lies. More samples make it narrower.",
    "Off by": "The largest difference from the original's numbers, as a share of its largest number.",
    "FP32, FP16, INT8": "How many bits a number has. Fewer are faster, and less exact.",
    "Batch": "How many samples the engine takes at once.",
}
ABOUT = (
    "Turns a model into a TensorRT engine, shows that it gives the same answers, and times it. "
    "Nothing leaves this computer, except to one that you add."
)


class Menus:
    def __init__(self, window: QMainWindow, commands: Commands, navigation: Navigation) -> None:
        self._window, self._commands, self._session, self._navigation = window, commands, commands.session, navigation
        self._conditions: dict[QAction, Callable[[OpenModel], object]] = {}
        bar = window.menuBar()
        self._file(bar.addMenu("&File"))
        self._model(bar.addMenu("&Model"))
        self._view(bar.addMenu("&View"))
        self._help(bar.addMenu("&Help"))

    def refresh(self, model: OpenModel | None) -> None:
        for action, condition in self._conditions.items():
            action.setEnabled(model is not None and bool(condition(model)))

    def _file(self, menu: QMenu) -> None:
        navigation, commands = self._navigation, self._commands
        self._add(menu, "&Open a model…", "Ctrl+O", commands.open_files)
        self._add(menu, "Open a &folder…", "Ctrl+Shift+O", commands.open_folder)
        self._for_model(menu, "&Close this model", "Ctrl+W", commands.close)
        self._for_model(menu, "Close &all models", "Ctrl+Shift+W", lambda _: commands.close_all())
        menu.addSeparator()
        self._for_model(menu, "&Export", "Ctrl+E", commands.export, _converted)
        self._for_model(menu, "Export &to…", "Ctrl+Shift+E", commands.export_to, _converted)
        self._for_model(menu, "Export for a T&riton server…", "", partial(commands.export_to, triton=True), _converted)
        menu.addSeparator()
        self._for_model(menu, "Open the re&port", "", commands.open_report, _converted)
        self._for_model(menu, "Save the t&imings as CSV…", "", commands.save_timings, _converted)
        self._for_model(
            menu, "Save the &graph as a picture…", "", lambda model: navigation.workspace.save_graph(model), _drawn
        )
        menu.addSeparator()
        self._add(menu, "&Quit", "Ctrl+Q", self._window.close)

    def _model(self, menu: QMenu) -> None:
        session, commands = self._session, self._commands
        self._for_model(
            menu,
            "&Convert",
            "Ctrl+Return",
            session.conversions.convert,
            lambda model: model.convertible or (model.files and model.phase == "done"),
        )
        self._for_model(menu, "Convert &all", "Ctrl+Shift+Return", lambda _: session.convert_all())
        self._for_model(menu, "Ca&ncel", "Ctrl+.", session.conversions.cancel, lambda model: model.pending)
        menu.addSeparator()
        self._for_model(
            menu, "&Undo my last change", "Ctrl+Z", session.undo, lambda model: model.earlier and not model.locked
        )
        self._for_model(menu, "&Read the files again", "F5", session.conversions.check, lambda model: not model.locked)
        self._for_model(menu, "Add &samples…", "", commands.pick_samples, _drawn)
        self._for_model(menu, "&Verify and time", "", session.conversions.measure, _converted)

    def _view(self, menu: QMenu) -> None:
        navigation = self._navigation
        for place, title in enumerate(VIEWS):
            condition = _converted if title in ("&Results", "&Accuracy") else _drawn
            self._for_model(menu, title, f"Ctrl+{place + 1}", partial(navigation.show_tab, place), condition)
        menu.addSeparator()
        for title, keys, method in (
            ("&Find a layer", "Ctrl+F", "focus_search"),
            ("Next &problem", "F8", "next_problem"),
            ("Fit the graph to the &window", "Ctrl+0", "fit"),
        ):
            self._for_model(menu, title, keys, partial(self._on_graph, method), _drawn)
        self._for_model(menu, "Show or hide the &log and memory", "Ctrl+L", self._toggle_monitor)
        menu.addSeparator()
        self._add(menu, "&Start screen", "Alt+Home", lambda: navigation.show_page("start"))
        self._add(menu, "&History", "Ctrl+H", lambda: navigation.show_page("history"))
        self._add(menu, "Ser&vers", "", lambda: navigation.show_page("computers"))
        menu.addSeparator()
        themes = menu.addMenu("Th&eme")
        group = QActionGroup(themes)
        for name, title in THEMES.items():
            action = group.addAction(self._add(themes, title, "", partial(navigation.use_theme, name)))
            action.setCheckable(True)
            action.setChecked(name == self._session.settings.current.theme)

    def _help(self, menu: QMenu) -> None:
        window = self._window
        self._add(menu, "The &guide", "F1", self._open_guide)
        self._add(
            menu, "&What the words mean", "Shift+F1", lambda: dialogs.define(window, "What the words mean", WORDS)
        )
        self._add(menu, "&Doctor: check this computer", "Ctrl+D", lambda: self._navigation.show_page("doctor"))
        self._add(
            menu, "&About TRT Studio", "", lambda: dialogs.inform(window, f"TRT Studio {__version__}", ABOUT, APP_ICON)
        )

    def _open_guide(self) -> None:
        from trtstudio.ui.guide import GuideWindow

        guide = self._window.findChild(GuideWindow) or GuideWindow(self._window)
        guide.show()
        guide.raise_()

    def _toggle_monitor(self, model: OpenModel) -> None:
        self._navigation.show_tab(0, model)
        self._navigation.workspace.show_monitor(not self._navigation.workspace.monitor_shown)

    def _on_graph(self, method: str, model: OpenModel) -> None:
        self._navigation.show_tab(0, model)
        getattr(self._navigation.workspace.graph, method)()

    def _add(self, menu: QMenu, title: str, keys: str, act: Action) -> QAction:
        action = menu.addAction(title)
        action.setShortcut(QKeySequence(keys))
        action.triggered.connect(lambda: act())
        return action

    def _for_model(
        self,
        menu: QMenu,
        title: str,
        keys: str,
        act: Callable[[OpenModel], object],
        condition: Callable[[OpenModel], object] = lambda model: True,
    ) -> None:
        session = self._session
        self._conditions[self._add(menu, title, keys, lambda: session.current and act(session.current))] = condition


def _converted(model: OpenModel) -> bool:
    return model.export is not None and not model.pending


def _drawn(model: OpenModel) -> bool:
    return model.inspection is not None
