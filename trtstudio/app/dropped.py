"""What can be told of a drop from its names alone, on the window's own thread. A worker judges the rest."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from trtstudio.core.author_code import CODE_SUFFIXES
from trtstudio.core.formats import FORMATS, MODEL_SUFFIXES, NAMES
from trtstudio.runtime.data_kinds import kind_by_name
from trtstudio.runtime.wording import count

LINK = "That is a link, and not to Hugging Face. Save the file on this computer, and drop it from there."
_MAX_ENTRIES = 500  # that are looked at in a folder
_NOUNS = {
    "images": "picture",
    "stacks": "picture",
    "video": "video",
    "tables": "table",
    "sound": "recording",
    "arrays": "array file",
}


def hint(paths: Sequence[Path], model: str | None, labelled: bool = False) -> str:
    """What a drop will do, while it is still being dragged. `model` is the name of the one that takes data."""
    if not paths:
        return "That is a link, not a file"
    if labelled and all(
        path.suffix.lower() in (".json", ".txt") or path.suffix.lower() not in MODEL_SUFFIXES for path in paths
    ):
        return f"Drop labelled data, or its labels, for {model}"
    if model is None or any(path.suffix.lower() in MODEL_SUFFIXES for path in paths):
        return "Drop to open"
    if any(kind_by_name(path.name) or path.suffix.lower() in CODE_SUFFIXES for path in paths):
        return f"Drop to use with {model}"
    return f"Drop data for {model}, or another model"


def data_text(counts: Mapping[str, int]) -> str:
    """Such as "200 pictures and 1 video"."""
    nouns = {noun: sum(counts.get(kind, 0) for kind in _NOUNS if _NOUNS[kind] == noun) for noun in _NOUNS.values()}
    *others, last = [count(number, noun) for noun, number in nouns.items() if number] or ["files"]
    return f"{', '.join(others)} and {last}" if others else last.removeprefix("1 ")


def completes(path: Path, files: Sequence[Path], readable: bool) -> bool:
    """Whether a file that is dropped alone is what an open model lacks, and has no model of its own beside it."""
    suffix, held = path.suffix.lower(), {file.suffix.lower() for file in files}
    if suffix in NAMES.suffixes:
        takers = (kind for entry in FORMATS.values() if entry.takes_names(path) for kind in entry.kinds)
        return not readable and suffix not in held and any(held.intersection(kind.suffixes) for kind in takers)
    partners = _partners(suffix)
    return not readable and len(files) == 1 and held <= partners and partners.isdisjoint(_suffixes(path.parent))


def _partners(suffix: str) -> set[str]:
    """The suffixes of the other half, for a file that cannot be a whole model."""
    for entry in FORMATS.values():
        for half, other in itertools.permutations(entry.halves or (), 2):
            if suffix in half.suffixes and half not in entry.whole:
                return set(other.suffixes)
    return set()


def _suffixes(folder: Path) -> set[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return {Path(entry.name).suffix.lower() for entry in itertools.islice(entries, _MAX_ENTRIES)}
    return set()
