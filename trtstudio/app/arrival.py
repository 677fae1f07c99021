"""Something that was dropped for a model, and waits until it is known whether the model can take it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from trtstudio.app.queue import QueuedJob
from trtstudio.core.drops import NamesFile, UnusablePath
from trtstudio.core.findings import Question


@dataclass(eq=False)
class Arrival:
    paths: tuple[Path, ...] = ()
    names: NamesFile | None = None  # in place of data
    anchors: tuple[float, ...] = ()  # likewise
    unless_text: tuple[UnusablePath, ...] = ()  # why any but a text model refuses the paths
    as_samples: bool = False  # even after the conversion
    incidental: bool = False  # it only lay in the model's folder, and need not be data at all
    survey: QueuedJob | None = None
    question: Question | None = None  # that it waits for
