"""What a worker finds in the files and folders that were dropped on the window."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class UnusablePath:
    path: Path
    cause: str
    is_text: bool = False  # a text model can take it after all


@dataclass(frozen=True)
class NamesFile:
    path: Path
    names: int
    lines: int  # blank ones may hold the places of classes


@dataclass(frozen=True)
class SortedDrop:
    models: tuple[tuple[Path, ...], ...] = ()
    damaged: tuple[Path, ...] = ()  # named like models, for Check to explain
    exports: tuple[Path, ...] = ()
    names: NamesFile | None = None
    anchors: tuple[float, ...] = ()
    code: Path | None = None  # a Python file. Dropping it is no consent to run it.
    data: tuple[Path, ...] = ()
    with_data: tuple[Path, ...] = ()  # folders of models that also hold what may be data
    counts: dict[str, int] = field(default_factory=dict)  # of the data's files, by `data_kinds.kind_by_name`
    unusable: tuple[UnusablePath, ...] = ()


@dataclass(frozen=True)
class DataSurvey:
    """What one model can take of some data."""

    usable: tuple[Path, ...]
    unusable: tuple[UnusablePath, ...]
    counts: dict[str, int]  # as in SortedDrop
