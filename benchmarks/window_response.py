"""How soon the window shows, and how long its event loop ever stalls: python -m benchmarks.window_response

Needs Linux and a display; without one, put xvfb-run in front. Exits with 1 where a target is missed.
"""

import contextlib
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QApplication

from tests import models
from tests.ui.driving import User, pause
from trtstudio.app.examples import examples
from trtstudio.runtime.spec import TensorSpec
from trtstudio.ui.main import FIRST_PAINT_MS, collect_garbage_here

STARTS, START_TARGET = 9, 3.0
STALL_TARGET_MS = 100
NODES, LINES_A_SECOND, FLOOD_SECONDS = 5_000, 10_000, 8

EXIT_ONCE_PAINTED = """
import os
from PySide6.QtCore import QEvent, QObject, QTimer
from PySide6.QtWidgets import QApplication, QMainWindow
class Painted(QObject):
    def eventFilter(self, target, event):
        if event.type() == QEvent.Type.Paint:
            QTimer.singleShot(0, lambda: os._exit(0))
        return False
run = QApplication.exec
def watched(*_):
    for window in QApplication.topLevelWidgets():
        window.installEventFilter(Painted(window))
    run()
QApplication.exec = watched
"""
EMPTY = "app = QApplication([]); window = QMainWindow(); window.resize(1366, 768); window.show(); app.exec()"
OURS = "from trtstudio.cli import main; main()"
FLOOD = f"""
import time
began = time.monotonic()
for tick in range({FLOOD_SECONDS * 100}):
    lines = (f"[TRT] Tactic {{tick}}.{{n}} of layer conv_{{n}} took 0.{{n}} ms" for n in range({LINES_A_SECOND // 100}))
    print("\\n".join(lines), flush=True)
    time.sleep(max(0, began + (tick + 1) / 100 - time.monotonic()))
"""


def start_ratio(home: Path) -> float:
    """The first pair of starts writes the bytecode that an install has, and is not counted."""
    environment = models.environment(
        TRTSTUDIO_HOME=str(home), PYTHONPYCACHEPREFIX=str(home / "bytecode"), PYTHONDONTWRITEBYTECODE=""
    )

    def seconds(code: str) -> float:
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", EXIT_ONCE_PAINTED + code], env=environment, check=True)
        return time.perf_counter() - began

    pairs = [(seconds(EMPTY), seconds(OURS)) for _ in range(STARTS + 1)][1:]
    empty, ours = map(statistics.median, zip(*pairs, strict=True))
    print(f"First paint: {ours * 1000:.0f} ms, {ours / empty:.2f} times an empty window's {empty * 1000:.0f} ms")
    return ours / empty


def waited_for_a_core() -> float:
    return int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9


@contextlib.contextmanager
def watching(title: str, longest: list[float]) -> Iterator[None]:
    """A stall is the time between two beats of a fast timer, less what other programs kept this thread from a core."""
    beats = [(time.perf_counter(), waited_for_a_core())]
    timer = QTimer(interval=2, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(lambda: beats.append((time.perf_counter(), waited_for_a_core())))
    timer.start()
    yield
    pause(300)
    timer.stop()
    gaps, waits = np.diff(beats, axis=0).T * 1000
    longest.append((gaps - waits).max())
    print(f"{title}: longest stall {longest[-1]:.0f} ms ({gaps.max():.0f} ms with the waits for a core)")


def long_chain(folder: Path) -> Path:
    def make(add, weight, x):
        for number in range(NODES // 2):
            x = add(f"squash{number}", "Tanh", add(f"shift{number}", "Add", x, weight(1, 8)))
        return {"y": x}

    return models.saved(models.graph_of([TensorSpec("x", "float32", (1, 8))], make), folder, "chain.onnx")


def flood(user: User, longest: list[float]) -> None:
    """The lines go into a real worker's standard error, and so take the way of a library's own."""
    user.choose("What the log shows", "Full log")
    user.menu("Convert")
    worker = user.worker()
    worker.suspend()
    last = f"Tactic {FLOOD_SECONDS * 100 - 1}.{LINES_A_SECOND // 100 - 1} "
    lines = user.model.activity.log.lines
    with (
        Path(f"/proc/{worker.pid}/fd/2").open("w") as pipe,
        subprocess.Popen([sys.executable, "-c", FLOOD], stdout=pipe),
    ):
        began = time.monotonic()
        with watching(f"Taking {LINES_A_SECOND:,} log lines a second", longest):
            user.wait(lambda: lines[-1].level == logging.INFO and last in lines[-1].text)
            lag = time.monotonic() - began - FLOOD_SECONDS
    print(f"  The last of {FLOOD_SECONDS * LINES_A_SECOND:,} lines showed {lag:.1f} s after it was due")
    user.click("Cancel")
    user.settle()


def stalls(folder: Path) -> list[float]:
    longest: list[float] = []
    chain, example = long_chain(folder), next(each for each in examples() if each.key == "detector")
    user = User(folder, wait=False)
    collect_garbage_here(user.window)
    pause(FIRST_PAINT_MS)
    with watching("Opening the detector example as soon as the window shows", longest):
        user.click(example.title)
        user.settle()
    with watching("Converting it", longest):
        user.convert()
    flood(user, longest)
    with watching(f"Opening {NODES:,} nodes", longest):
        user.open(chain)
    with watching("Converting them", longest):
        user.convert()
    user.leave()
    return longest


def main() -> int:
    app = QApplication([])  # first, because a bare X server restarts whenever its last client leaves
    print(f"Qt platform {app.platformName()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as folder:
        ratio = start_ratio(Path(folder, "home"))
        return int(max(stalls(Path(folder))) >= STALL_TARGET_MS or ratio > START_TARGET)


if __name__ == "__main__":
    sys.exit(main())
