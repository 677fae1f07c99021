"""The window's colours, by name, in light and dark."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from string import Template
from typing import Literal, TypeAlias

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QApplication

from trtstudio.core.resources import RESOURCES
from trtstudio.store.settings import ThemeName

Ink: TypeAlias = Literal[
    "text", "muted", "faint", "line", "surface", "sunken", "accent", "on_accent", "good", "warning", "bad", "rail_text"
]


@dataclass(frozen=True)
class Colours:
    page: str
    surface: str
    sunken: str
    line: str
    faint: str
    muted: str
    text: str
    accent: str
    accent_hover: str
    accent_wash: str
    on_accent: str
    good: str
    good_wash: str
    warning: str
    warning_wash: str
    bad: str
    bad_wash: str
    rail: str
    rail_raised: str = "#2b3550"
    rail_text: str = "#c3cbe0"


LIGHT = Colours(
    page="#f3f5f9",
    surface="#ffffff",
    sunken="#eceff5",
    line="#dbe0ea",
    faint="#9aa4b8",
    muted="#5a6479",
    text="#192033",
    accent="#315be8",
    accent_hover="#2649c4",
    accent_wash="#e9eeff",
    on_accent="#ffffff",
    good="#0f7f50",
    good_wash="#e4f6ed",
    warning="#9a5b00",
    warning_wash="#fff4dd",
    bad="#c42f3b",
    bad_wash="#fdebec",
    rail="#171e31",
)
DARK = Colours(
    page="#13161e",
    surface="#1c202b",
    sunken="#272c3a",
    line="#313748",
    faint="#667089",
    muted="#9fa8bd",
    text="#e8ebf3",
    accent="#7c9bff",
    accent_hover="#97afff",
    accent_wash="#232d4d",
    on_accent="#0c1226",
    good="#4cd397",
    good_wash="#17332a",
    warning="#f2b84f",
    warning_wash="#382d17",
    bad="#ff8189",
    bad_wash="#3d2026",
    rail="#0c0e14",
)
_ROLES = {
    QPalette.ColorRole.Window: "page",
    QPalette.ColorRole.Base: "surface",
    QPalette.ColorRole.AlternateBase: "page",
    QPalette.ColorRole.Button: "surface",
    QPalette.ColorRole.Mid: "line",
    QPalette.ColorRole.Highlight: "accent",
    QPalette.ColorRole.Accent: "accent",
    QPalette.ColorRole.HighlightedText: "on_accent",
    QPalette.ColorRole.Link: "accent",
    QPalette.ColorRole.PlaceholderText: "muted",
}
_TEXT_ROLES = (QPalette.ColorRole.WindowText, QPalette.ColorRole.Text, QPalette.ColorRole.ButtonText)


class Theme(QObject):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.colours = LIGHT

    @property
    def dark(self) -> bool:
        return self.colours is DARK

    def ink(self, name: Ink, alpha: int = 255) -> QColor:
        colour = QColor(getattr(self.colours, name))
        colour.setAlpha(alpha)
        return colour

    def apply(self, name: ThemeName) -> None:
        app = QApplication.instance()
        assert isinstance(app, QApplication)
        system_dark = app.styleHints().colorScheme() == Qt.ColorScheme.Dark
        self.colours = DARK if name == "dark" or (name == "system" and system_dark) else LIGHT
        template = Template((RESOURCES / "window.qss").read_text("utf-8"))
        sheet = template.substitute(asdict(self.colours), icons=(RESOURCES / "icons").as_posix())
        if not app.styleSheet():
            app.setStyle("Fusion")
        if sheet != app.styleSheet():
            app.setPalette(self._palette())
            app.setStyleSheet(sheet)
            self.changed.emit()

    def _palette(self) -> QPalette:
        palette = QPalette(QColor(self.colours.surface), QColor(self.colours.page))
        for role, name in _ROLES.items():
            palette.setColor(role, QColor(getattr(self.colours, name)))
        for role in _TEXT_ROLES:
            palette.setColor(role, self.ink("text"))
            palette.setColor(QPalette.ColorGroup.Disabled, role, self.ink("faint"))
        return palette


theme = Theme()
