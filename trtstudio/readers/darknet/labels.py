"""Class names, from the names file that was given or that lies beside the model."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change
from trtstudio.readers.base import Kind
from trtstudio.readers.darknet.cfg import read_text
from trtstudio.readers.identify import files_in, kind_of

_LOOKS_LIKE_NAMES = re.compile(r"\.(names|labels)$|(class|label|names)[^.]*\.(txt|list)$")
_NUMBERED = "so classes go by number. Give the right names file with the model."


@dataclass(frozen=True)
class Labels:
    names: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()
    warnings: tuple[Change, ...] = ()


def find_labels(given: Sequence[Path], model_files: Sequence[Path], classes: int) -> Labels:
    if len(given) > 1:
        raise UserError(f"{given[0].name} and {given[1].name} are both lists of names. Give only one.")
    if given:
        return _labels(given[0], classes)
    stems = {path.stem.lower() for path in model_files}
    lists = {path: _read_names(path, classes) for path in _names_beside(model_files, stems)}
    fitting = [path for path, names in lists.items() if len(names) == classes]
    fitting = [path for path in fitting if path.stem.lower() in stems] or fitting
    if len({lists[path] for path in fitting}) > 1:
        listed = ", ".join(path.name for path in fitting[:6])
        return Labels(warnings=_warned(f"Several files list {classes} names ({listed}), {_NUMBERED}"))
    if fitting:
        return _labels(fitting[0], classes)
    wrong = [
        f"{path.name} lists {len(names)} names for {classes} classes, {_NUMBERED}" for path, names in lists.items()
    ]
    return Labels(warnings=_warned(*wrong[:1]))


def _labels(path: Path, classes: int) -> Labels:
    names, warnings = _read_names(path, classes), []
    if len(names) != classes:
        warnings.append(f"{path.name} lists {len(names)} names for {classes} classes. Check that it is the right file.")
    if any("\ufffd" in name for name in names):
        warnings.append(f"{path.name} is not UTF-8, so some letters of its names are lost. Save it as UTF-8.")
    return Labels(names[:classes], (path,), _warned(*warnings))


def _warned(*texts: str) -> tuple[Change, ...]:
    return tuple(Change(text, warning=True) for text in texts)


def _names_beside(model_files: Sequence[Path], stems: set[str]) -> list[Path]:
    """Any text file could be a list of names, so here the file's own name must say so too."""
    return [
        path
        for folder in dict.fromkeys(path.parent for path in model_files)
        for path in files_in(folder)
        if _LOOKS_LIKE_NAMES.search(path.name.lower()) or (path.stem.lower() in stems and path.suffix.lower() == ".txt")
        if kind_of(path) is Kind.NAMES
    ]


def _read_names(path: Path, classes: int) -> tuple[str, ...]:
    """A blank line holds a class's place, as in Darknet, unless the count is exactly right without them."""
    lines = tuple(line.strip() for line in read_text(path).rstrip().split("\n"))
    named = tuple(filter(None, lines))
    return named if len(named) == classes else lines
