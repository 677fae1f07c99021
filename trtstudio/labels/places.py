"""Where the samples are, and where their labels may be."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from trtstudio.core.errors import UserError
from trtstudio.labels.words import is_for_pictures, names_labels, split_of
from trtstudio.runtime.data_kinds import kind_by_name
from trtstudio.runtime.datasets.listing import MAX_FILES, RUN_RECORD, list_files
from trtstudio.runtime.files import takes_any_file
from trtstudio.runtime.prediction import InputFile
from trtstudio.runtime.spec import ExportSpec

_LEVELS = 3  # above the data, as from set/images/val/site to set
_INDEXES = (".json", ".yaml", ".yml")


def data_files(data: Path, given: Path | None, export_spec: ExportSpec) -> tuple[Path, list[InputFile], Path | None]:
    """The data's folder, its files and the labels' path. A COCO or YOLO index stands for the folder that it is in."""
    data = Path(os.path.abspath(data))  # noqa: PTH100, since a link's own neighbours are the ones that count
    if data.is_file() and data.suffix.lower() in _INDEXES and export_spec.task.detector:
        given = given or data
        data = data.parent.parent if names_labels(data.parent.name) else data.parent
    files = list_files([data])
    if data.is_dir():
        files = [file for file in files if kind_by_name(file.name, export_spec.text) or takes_any_file(export_spec)]
    if not files:
        raise UserError(f"{data} holds no data files. Choose a folder that does.")
    return data if data.is_dir() else data.parent, files, given


def homes_of(root: Path) -> tuple[Path, ...]:
    """It, its parent, and further up only through folders with such names as images and val."""
    homes = [root]
    for parent in root.parents[:_LEVELS]:
        if len(homes) > 1 and not (split_of(homes[-1].name) or is_for_pictures(homes[-1].name)):
            break
        homes.append(parent)
    return tuple(homes)


def side_files(homes: Sequence[Path], given: Path | None, is_deep: bool, has_masks: bool) -> list[str]:
    """All under what is given. Otherwise, all under the data, what lies above it, and what is in folders of labels."""
    if given:
        is_index = given.is_file() and given.suffix.lower() in _INDEXES[1:]
        if not is_index:
            return list(itertools.islice(_under(str(given)), MAX_FILES)) if given.is_dir() else [str(given)]
    found = [_under(str(homes[0]))] if is_deep else []
    for home in homes[1:] if is_deep else homes[:1]:
        for entry in _entries(str(home)):
            if os.path.isfile(entry):  # noqa: PTH113
                found.append(iter([entry.path]))
            elif names_labels(entry.name) and Path(entry) not in homes and not _is_a_data_set(entry.path, has_masks):
                found.append(_under(entry.path))
    return list(itertools.islice(itertools.chain(*found), MAX_FILES))


def _is_a_data_set(folder: str, has_masks: bool) -> bool:
    """A neighbour with pictures of its own has labels for those, whatever it is called."""
    if has_masks:
        return any(is_for_pictures(entry.name) for entry in _entries(folder))
    return any(kind_by_name(location) == "images" for location in _under(folder))


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            shown = [entry for entry in entries if not entry.name.startswith((".", "~$", "__MACOSX", "@eaDir"))]
    except OSError:
        return []
    return sorted(shown, key=lambda entry: entry.name)


def _under(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """But for the results of a run, whose tables and masks look just like labels, unless that is what was named."""
    entries, real = _entries(folder), os.path.realpath(folder)
    if real in above or (above and any(entry.name in (RUN_RECORD, "graph.json") for entry in entries)):
        return
    for entry in entries:
        if entry.is_symlink() and not os.path.exists(entry):  # noqa: PTH110
            continue
        if entry.is_dir():
            yield from _under(entry.path, above | {real})
        elif entry.is_file():
            yield entry.path
