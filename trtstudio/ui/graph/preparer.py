"""Folds, lays out and marks a graph on a thread of its own."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from PySide6.QtCore import QCoreApplication, QEventLoop, QObject, QTimer, Signal

from trtstudio.core.findings import Inspection
from trtstudio.core.graph import SourceGraph
from trtstudio.core.results import Results
from trtstudio.layout.facts import Facts
from trtstudio.layout.geometry import Geometry
from trtstudio.layout.marks import Colouring, Marks
from trtstudio.layout.outline import Outline
from trtstudio.layout.scene import Scene

LARGE = 5_000  # nodes


@dataclass(frozen=True)
class Wish:
    """What the picture should show."""

    inspection: Inspection | None = None
    results: Results | None = None
    colouring: Colouring = "support"
    toggled: tuple[tuple[int, bool], ...] = ()  # groups to open or close, since the last scene
    reveal: str | None = None


@dataclass(frozen=True)
class Prepared:
    scene: Scene
    same_graph: bool  # blocks have the numbers that they had in the last scene
    reveal: str | None


class Preparer(QObject):
    """Works on one wish at a time; wishes that come meanwhile merge into the next."""

    ready = Signal(object)  # Prepared

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.wish = Wish()
        self._scene: Scene | None = None
        self._pool: ThreadPoolExecutor | None = None
        self._working: Future[Prepared] | None = None
        self._pending = False
        # A collection would stall the window while it walks a large scene. A scene holds no cycles, so none is needed.
        self._freezing = QTimer(self, interval=50)
        self._freezing.timeout.connect(gc.freeze)
        self._spent: list[object] = []
        self._freeing = QTimer(self, interval=10)
        self._freeing.timeout.connect(self._free_some)
        # The thread is asked, and sends no signal: PySide is safest when only one thread calls it.
        self._asking = QTimer(self, interval=5)
        self._asking.timeout.connect(self._deliver)

    @property
    def busy(self) -> bool:
        return self._working is not None

    def ask(self, **changes: Any) -> None:
        self.wish = replace(self.wish, **changes)
        self._pending = self.wish.inspection is not None
        if not self._pending:
            self._working = None
            self._replace_scene(None)
            self.wish = replace(self.wish, toggled=(), reveal=None)
        elif not self.busy:
            self._start()

    def newest_scene(self) -> Scene | None:
        """Wait for every wish so far, while the window goes on painting."""
        flags = QEventLoop.ProcessEventsFlag
        while self._working:
            QCoreApplication.processEvents(flags.ExcludeUserInputEvents | flags.WaitForMoreEvents)
        return self._scene

    def shutdown(self) -> None:
        self._working, self._pending = None, False
        if pool := self._pool:
            self._pool = None
            pool.shutdown(cancel_futures=True)

    def _start(self) -> None:
        if self.wish.inspection and len(self.wish.inspection.graph.nodes) >= LARGE:
            self._freezing.start()
        self._pool = self._pool or ThreadPoolExecutor(1, "graph layout")
        self._working, self._pending = self._pool.submit(prepare, self.wish, self._scene), False
        self._asking.start()
        self.wish = replace(self.wish, toggled=(), reveal=None)

    def _replace_scene(self, scene: Scene | None) -> None:
        """Freeing a large scene at one go would stall the window, so its parts are kept and let go a few at a time."""
        old, self._scene = self._scene, scene
        if old and len(old.geometry.rects) >= LARGE and not (scene and scene.geometry is old.geometry):
            geometry, outline = old.geometry, old.outline
            self._spent += [*geometry.wires, *geometry.rects.values(), *outline.blocks, *outline.consumers.values()]
            self._freeing.start()

    def _free_some(self) -> None:
        del self._spent[-LARGE:]
        if not self._spent:
            self._freeing.stop()

    def _deliver(self) -> None:
        if self._working and not self._working.done():
            return
        self._asking.stop()
        if self._freezing.isActive():
            self._freezing.stop()
            gc.freeze()
        if not self._working:
            return
        finished, self._working = self._working, None
        prepared = finished.result()
        self._replace_scene(prepared.scene)
        if not prepared.same_graph:
            self.wish = replace(self.wish, toggled=())
        if self._pending:
            self._start()
        self.ready.emit(prepared)


def prepare(wish: Wish, last: Scene | None) -> Prepared:
    """Make a scene, keeping whatever of the last one still holds."""
    assert wish.inspection
    graph = wish.inspection.graph
    with sharing_the_interpreter():
        if last and _same_structure(last.outline.graph, graph):
            same = last.outline.graph is graph or last.outline.graph == graph
            outline = last.outline if same else Outline(graph)
            toggled = dict.fromkeys(last.geometry.opened, True) | dict(wish.toggled)
            opened = frozenset(group for group, is_open in toggled.items() if is_open)
        else:
            last, outline = None, Outline(graph)
            opened = outline.opened_at_first()
        if wish.reveal in outline.home:
            opened |= frozenset(outline.above(outline.home[wish.reveal]))
        kept = last if last and last.outline is outline else None
        geometry = kept.geometry if kept and kept.geometry.opened == opened else Geometry(outline, opened)
        return Prepared(Scene(geometry, _marks(wish, outline, kept)), last is not None, wish.reveal)


def _marks(wish: Wish, outline: Outline, kept: Scene | None) -> Marks:
    assert wish.inspection
    if not (kept and kept.marks.facts.inspection is wish.inspection and kept.marks.facts.results is wish.results):
        return Marks(outline, Facts(wish.inspection, wish.results), wish.colouring)
    return kept.marks if kept.marks.colouring == wish.colouring else Marks(outline, kept.marks.facts, wish.colouring)


def _same_structure(old: SourceGraph, new: SourceGraph) -> bool:
    return len(old.nodes) == len(new.nodes) and all(
        (a.name, a.op, a.inputs, a.role, a.scope) == (b.name, b.op, b.inputs, b.role, b.scope)
        for a, b in zip(old.nodes, new.nodes, strict=True)
    )


@contextlib.contextmanager
def sharing_the_interpreter() -> Iterator[None]:
    """Hand the interpreter back to the window quickly."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(min(interval, 5e-4))
    try:
        yield
    finally:
        sys.setswitchinterval(interval)
