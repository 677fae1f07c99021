"""Tries other ways to build the candidate that was kept, for as long as the user allows, and keeps the fastest."""

from __future__ import annotations

import logging
import shutil
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from trtstudio.core.errors import UserError
from trtstudio.core.events import StageStarted, emit
from trtstudio.core.results import SearchTrial, SpeedSearch
from trtstudio.runtime.outcome import engine_tolerance
from trtstudio.runtime.spec import ExportSpec
from trtstudio.sidecar import Sidecar
from trtstudio.tune.race import Race
from trtstudio.tune.tuner import BuiltCandidate, Tuner
from trtstudio.tune.variants import Variant, VariantStep, changes, input_sizes

log = logging.getLogger(__name__)
T = TypeVar("T")
NEEDS_GPU = (
    "No search for a faster engine was made: it has to time engines, and no GPU here can run them. "
    "Convert on a computer with an NVIDIA GPU for that."
)
_SPARE = 1.25  # times what comparing the candidate took is kept back, to compare a winner


def find_faster(tuner: Tuner, kept: BuiltCandidate, seconds: float) -> tuple[BuiltCandidate, ExportSpec, SpeedSearch]:
    """The fastest that was found, the specification that builds it, and what was tried."""
    started = time.monotonic()
    with Sidecar("TensorRT") as child:
        search = _Climb(tuner, kept, child, started + seconds - _SPARE * kept.seconds)
        trials = tuple(filter(None, map(search.trial, changes(search.variant))))
    assert search.best.folder
    for unfinished in search.best.folder.glob("*.partial"):  # the child was ended while it saved its kernels
        unfinished.unlink()
    sizes = tuple(map(str, input_sizes(tuner.export_spec)))
    record = SpeedSearch(tuner.settings.card, time.monotonic() - started, seconds, sizes, trials)
    return search.best, search.variant.export_spec, record


class _Climb:
    """Each change is made to the best variant so far."""

    def __init__(self, tuner: Tuner, kept: BuiltCandidate, child: Sidecar, deadline: float) -> None:
        self._tuner, self._child, self._deadline = tuner, child, deadline
        self.best, self.variant = kept, Variant(kept.recipe, tuner.export_spec)
        tolerance = engine_tolerance(kept.candidate.precision)
        self._race = Race(tuner.folder, tuner.settings, tuner.machine, tuner.samples[0], tolerance)

    def trial(self, change: VariantStep) -> SearchTrial | None:
        """None for a rewrite that does not apply to this model, or that there was no time to look at."""
        is_known = not change.rewrite or change.rewrite in self.best.candidate.rewrites
        if not is_known and change.rewrite in self.variant.recipe.rewrites:
            return None
        folder = self._tuner.new_folder()
        try:
            return self._trial(change, folder)
        except TimeoutError:
            return SearchTrial(change.title, "out_of_time") if is_known or any(folder.glob("*.onnx")) else None
        except UserError as error:
            log.info("%s: %s", change.title, error)
            self._child.close()  # a fault on the GPU spoils all that the process does there later
            return SearchTrial(change.title, "refused")
        finally:
            if folder != self.best.folder:
                shutil.rmtree(folder, ignore_errors=True)

    def _trial(self, change: VariantStep, folder: Path) -> SearchTrial | None:
        variant, best = change.of(self.variant), self.best
        rewrites = call_by(self._deadline, self._child, self._race.write, variant, folder)
        if change.rewrite and rewrites == best.candidate.rewrites:
            return None
        emit(StageStarted("time", f"searching: {change.title[0].lower()}{change.title[1:]}"))
        lap = call_by(self._deadline, self._child, self._race.run, best.folder, folder, variant.export_spec)
        if lap.outcome != "kept":
            return SearchTrial(change.title, lap.outcome, lap.speed_ups)
        candidate = replace(best.candidate, engine_bytes=lap.engine_bytes, rewrites=rewrites)
        tuner = replace(self._tuner, export_spec=variant.export_spec, remarks=[])
        rival = tuner.measure(BuiltCandidate(candidate, folder, best.runs, recipe=variant.recipe))
        if not (rival.folder and tuner.has_gpu):
            return SearchTrial(change.title, "refused")
        if not _is_as_sound(rival, best):
            return SearchTrial(change.title, "different")
        self.best, self.variant = rival, variant
        return SearchTrial(change.title, "kept", lap.speed_ups)


def call_by(deadline: float, child: Sidecar, function: Callable[..., T], *arguments: Any) -> T:
    """Raises TimeoutError. TensorRT's builder and compiler do not stop when asked, so the child is ended."""
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    timer = threading.Timer(min(left, threading.TIMEOUT_MAX), child.start().kill)
    timer.start()
    try:
        return child.call(function, *arguments)
    except UserError:
        if time.monotonic() >= deadline:
            raise TimeoutError from None
        raise
    finally:
        timer.cancel()


def _is_as_sound(rival: BuiltCandidate, best: BuiltCandidate) -> bool:
    """The verdict never falls: an engine that gave the same answers is not replaced by one that is only excused."""
    new, old = rival.candidate.comparison, best.candidate.comparison
    assert new and old
    return rival.acceptable and new.outcome in ("passed", old.outcome)
