"""Brings whatever is dropped to its place: models, exports, results, class names and data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol, TypeAlias

from trtstudio.app import dropped
from trtstudio.app.arrival import Arrival
from trtstudio.app.intake import Intake, refuse
from trtstudio.app.model import OpenModel
from trtstudio.app.observer import Notice, report
from trtstudio.app.queue import QueuedJob
from trtstudio.app.runs import results_folder
from trtstudio.core import jobs
from trtstudio.core.drops import SortedDrop
from trtstudio.core.jobs import Failure

Taker: TypeAlias = Callable[[OpenModel, Sequence[Path]], None]


class Places(Protocol):
    """The session, as far as a drop needs it."""

    models: list[OpenModel]
    current: OpenModel | None

    def open_model(self, files: tuple[Path, ...]) -> OpenModel: ...

    def open_export(self, folder: Path) -> OpenModel: ...

    def open_results(self, folder: Path) -> None: ...

    def bring_forward(self, model: OpenModel) -> None: ...


class Router:
    def __init__(self, places: Places, intake: Intake) -> None:
        self._places, self._intake, self._observer = places, intake, intake.observer
        self.sorting = 0  # drops that a worker is still looking through
        self.kept = SortedDrop()  # data that came before any model

    def take(self, paths: Sequence[Path], taker: Taker | None = None) -> None:
        """`taker` gets a drop that brings no model, in place of the intake."""
        model, paths = self._places.current, [path.absolute() for path in paths]
        if model and len(paths) == 1 and model.lacks(paths[0]):
            self.hand_over(self._places.open_model((*model.files, paths[0])))
            return
        results = {path: results_folder(path) for path in paths}
        for folder in dict.fromkeys(filter(None, results.values())):
            self._places.open_results(folder)
        if others := tuple(path for path, folder in results.items() if not folder):
            self.sorting += 1
            if model:
                model.sorting += 1
            sorted_out = partial(self._sorted, model, others, taker)
            self._intake.queue.submit(QueuedJob(jobs.SortDrop(others), sorted_out))
        self._observer.state_changed()

    def hand_over(self, model: OpenModel) -> None:
        """Give it the data that was kept."""
        self._hand_out(SortedDrop(), [model])

    def forget(self) -> None:
        self.kept = SortedDrop()
        self._observer.state_changed()

    def _sorted(
        self, front: OpenModel | None, paths: Sequence[Path], taker: Taker | None, drop: SortedDrop | Failure
    ) -> None:
        """`front` was the current model when the drop was made."""
        self.sorting -= 1
        if isinstance(drop, SortedDrop) and taker and front and front in self._places.models and _is_data(drop, front):
            taker(front, paths)
        elif isinstance(drop, SortedDrop):
            self._route(drop, front if front and front.takes_data and front in self._places.models else None)
        else:
            report(self._observer, drop)
        if front:
            front.sorting -= 1
            front.convert_when_ready &= isinstance(drop, SortedDrop)
            self._intake.proceed(front)

    def _route(self, drop: SortedDrop, front: OpenModel | None) -> None:
        places, has_data = self._places, bool(drop.data or drop.with_data)
        # An open model that only came along with data keeps its results.
        known = {model.files[:1]: model for model in places.models if has_data and model.inspection}
        opened = [known.get(files[:1]) or places.open_model(files) for files in drop.models]
        opened += map(places.open_export, drop.exports)
        damaged = [places.open_model((path,)) for path in drop.damaged]
        if front and front.takes_any_file and not opened:
            files = [each.path for each in drop.unusable if each.path.exists()]
            unusable = tuple(each for each in drop.unusable if each.path not in files)
            drop = replace(drop, data=(*drop.data, *files), unusable=unusable)
        is_for_one = drop.data or drop.names or drop.anchors or drop.code or any(it.is_text for it in drop.unusable)
        takers = opened or ([front] if front and is_for_one else [])
        if takers or damaged:
            places.bring_forward((takers or damaged)[0])
        if takers:
            self._hand_out(drop, takers)
        elif has_data:
            self._keep(drop)
        elif drop.names:
            text = f"{drop.names.path.name} is plain text. If it lists class names, drop it once the model is open."
            self._observer.noticed(Notice(text, failed=True))
        elif drop.anchors or drop.code:
            what = f"{drop.code.name} is Python code, and was not run" if drop.code else "That file holds anchors"
            self._observer.noticed(Notice(f"{what}. Drop it together with the trained model.", failed=True))
        refuse(self._observer, [each for each in drop.unusable if not (takers and each.is_text)])

    def _keep(self, drop: SortedDrop) -> None:
        data = tuple(dict.fromkeys((*self.kept.data, *drop.data, *drop.with_data)))
        if data != self.kept.data:
            self.kept = SortedDrop(data=data, counts=Counter(self.kept.counts) + Counter(drop.counts))
        if self._places.current:  # else the start page says it
            self._observer.noticed(Notice(f"Now drop the model for your {dropped.data_text(self.kept.counts)}."))

    def _hand_out(self, drop: SortedDrop, models: Sequence[OpenModel]) -> None:
        data, self.kept = tuple(dict.fromkeys((*self.kept.data, *drop.data))), SortedDrop()
        beside = tuple(path for path in drop.with_data if path not in data)
        texts = tuple(each for each in drop.unusable if each.is_text)
        for model in models:
            model.offered_code = drop.code or model.offered_code
            if drop.anchors:
                self._intake.offer(model, Arrival(anchors=drop.anchors))
            if drop.names:
                self._intake.offer(model, Arrival(names=drop.names))
            if data:
                self._intake.offer(model, Arrival(data))
            if texts:
                self._intake.offer(model, Arrival(tuple(each.path for each in texts), unless_text=texts))
            if beside:
                self._intake.offer(model, Arrival(beside, incidental=True))


def _is_data(drop: SortedDrop, front: OpenModel) -> bool:
    """A folder of data may hold the model that is open too."""
    is_along = bool(drop.with_data) and all(files[:1] == front.files[:1] for files in drop.models)
    return not (drop.exports or drop.damaged) and (not drop.models or is_along)
