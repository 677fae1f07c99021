"""Opens the window."""

from __future__ import annotations

import gc
import itertools
import signal
from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import QCoreApplication, Qt, QTimer
from PySide6.QtWidgets import QApplication

from trtstudio.store.files import APP, home
from trtstudio.ui.window import MainWindow

# Long enough for the desktop to put the start screen up.
FIRST_PAINT_MS = 50
COLLECT_MS = 500
FULL_COLLECTION_EVERY = 20


def main(files: Sequence[Path]) -> int:
    QCoreApplication.setAttribute(Qt.ApplicationAttribute.AA_ShareOpenGLContexts)  # for Netron's tab, which loads later
    app = QApplication([APP])
    app.setDesktopFileName(APP)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # as after any kill, the worker ends with its pipe
    window = MainWindow(home())
    window.show()
    QTimer.singleShot(FIRST_PAINT_MS, window, lambda: finish_starting(window, files))
    return app.exec()


def finish_starting(window: MainWindow, files: Sequence[Path]) -> None:
    window.session.open_paths(files)
    window.prepare()
    collect_garbage_here(window)


def collect_garbage_here(window: MainWindow) -> None:
    """Python collects cycles in whichever thread allocates, but Qt's objects must be freed in this one."""
    gc.freeze()  # so that a full collection skips the libraries
    gc.disable()
    ticks = itertools.count(1)
    timer = QTimer(window, interval=COLLECT_MS)
    timer.timeout.connect(lambda: gc.collect(2 if next(ticks) % FULL_COLLECTION_EVERY == 0 else 0))
    timer.start()
