"""What can wait until the start screen is up, and would stall the window if its own thread did it."""

from __future__ import annotations

import importlib
from pathlib import Path

from PySide6.QtCore import QObject, QThread

from trtstudio import scratch
from trtstudio.store.history import History

# None of them makes a Qt object as it loads, so any thread may import them.
SLOW_MODULES = ("trtstudio.worker.supervisor", "trtstudio.ui.workspace")


class WarmUp(QThread):
    def __init__(self, parent: QObject, history: Path) -> None:
        super().__init__(parent)
        self._history = history

    def run(self) -> None:
        for module in SLOW_MODULES:
            importlib.import_module(module)
        # Clear up after copies of the app that were killed.
        scratch.clear_abandoned()
        History(self._history).recover()
