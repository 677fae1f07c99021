"""Sorts dropped files and folders into models, exports, class names and data."""

from __future__ import annotations

import collections
import contextlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from trtstudio.core.anchors import parse_anchors
from trtstudio.core.author_code import CODE_SUFFIXES
from trtstudio.core.drops import NamesFile, SortedDrop, UnusablePath
from trtstudio.core.errors import UserError
from trtstudio.core.formats import FORMATS, KERAS_JSON, MODEL_SUFFIXES, NAMES, SHARED_SUFFIXES
from trtstudio.readers import unsupported_files
from trtstudio.readers.bundles import run_weights, stand_ins
from trtstudio.readers.grouping import entries_under, group_files, is_damaged
from trtstudio.readers.identify import LIST_SUFFIXES, examine, kind_of, read_text
from trtstudio.runtime.data_kinds import TEXT_SUFFIXES, kind_by_name
from trtstudio.runtime.datasets.listing import list_files
from trtstudio.runtime.manifest import MANIFEST
from trtstudio.runtime.prediction import InputFile

MAX_CHARTS = 2  # pictures that training itself leaves beside a model
_BY_CONTENT = {unsupported_files.PICTURE: "images", unsupported_files.ARRAYS: "arrays"}
_OTHER_MODELS = (".caffemodel", ".engine", ".zip", ".pkl")
_MODEL_NAMES = {*MODEL_SUFFIXES} - {*SHARED_SUFFIXES} | {".cfg", ".pbtxt"}
NEITHER = (
    "is neither a model nor data that TRT Studio reads. It takes pictures, video, microscopy stacks and slides, "
    "CSV and Excel tables, text, sound and NumPy arrays."
)


def sort_drop(paths: Sequence[Path]) -> SortedDrop:
    sorter = _Sorter()
    for path in stand_ins(paths):
        if folder := export_folder(path):
            sorter.exports.append(folder)
        elif path.is_dir() and not kind_of(path):
            sorter.add_folder(path)
        else:
            sorter.add_file(path)
    return sorter.sorted()


def export_folder(path: Path) -> Path | None:
    """The export that a folder is, or that a manifest or an engine belongs to. Data sets have manifests too."""
    folder = path.parent if path.name == MANIFEST or path.suffix == ".engine" else path
    if (folder / MANIFEST).is_file() and ((folder / "graph.json").exists() or any(folder.glob("*.engine"))):
        return folder
    return None


def count_kinds(files: Iterable[InputFile], for_text: object = False) -> collections.Counter[str]:
    return collections.Counter(filter(None, (kind_by_name(file.location, for_text) for file in files)))


class _Sorter:
    def __init__(self) -> None:
        self.exports: list[Path] = []
        self._sources: list[Path] = []
        self._damaged: list[Path] = []
        self._lists: list[Path] = []
        self._code: list[Path] = []
        self._anchors: tuple[float, ...] = ()
        self._data: list[Path] = []
        self._with_data: list[Path] = []
        self._counts: collections.Counter[str] = collections.Counter()
        self._unusable: list[UnusablePath] = []

    def add_file(self, path: Path) -> None:
        suffix, kind = path.suffix.lower(), kind_by_name(path.name)
        found = None if kind and path.is_file() else examine(path)
        if suffix in CODE_SUFFIXES and found in (NAMES, unsupported_files.PYTHON, KERAS_JSON):  # as a cell may print
            self._code.append(path)
        elif found is NAMES and not self._anchors and (anchors := _anchors_in(path)):
            self._anchors = anchors
        elif found is NAMES and (suffix in ("", *LIST_SUFFIXES) or _is_label_map(path)):
            self._lists.append(path)
        elif found and found is not NAMES and not isinstance(found, str):
            self._sources.append(path)
        elif suffix in _MODEL_NAMES or suffix in NAMES.suffixes:
            self._damaged.append(path)
        elif kind := _BY_CONTENT.get(str(found)) if found else kind:
            self._data.append(path)
            self._counts[kind] += 1
        else:
            self._refuse(path, _cause(path))

    def add_folder(self, folder: Path) -> None:
        entries = list(entries_under(folder))
        exports = [*filter(None, (export_folder(entry) for entry in entries if entry.name == MANIFEST))]
        entries = [entry for entry in entries if not any(map(entry.is_relative_to, exports))]
        has_models = any(map(_is_of_a_model, entries))
        damaged = [entry for entry in entries if is_damaged(entry)]
        self.exports += exports
        self._damaged += damaged
        self._sources += [folder] if has_models else []
        try:
            files = list_files([folder])
        except UserError as error:
            files, cause = [], str(error)
        else:
            cause = files[0].problem
        runs = [entry.parent.parent for entry in entries if run_weights(entry.parent.parent) == entry]
        counts = count_kinds(file for file in files if not (runs and any(map(file.path.is_relative_to, runs))))
        if has_models or exports or damaged:
            if counts.total() > min(counts["images"], MAX_CHARTS):
                self._with_data.append(folder)
                self._counts += counts
        elif counts or (files and examine(files[0].path) == unsupported_files.PICTURE):
            self._data.append(folder)
            self._counts += counts or collections.Counter(images=len(files))
        elif other := next((entry for entry in entries if entry.suffix.lower() in _OTHER_MODELS), None):
            self._refuse(folder, f"In the folder {folder.name}, {_cause(other)}")
        elif files:
            self._refuse(folder, cause or f"In the folder {folder.name}, {_cause(files[0].path)}")
        else:
            is_empty = not any(not entry.name.startswith(".") for entry in folder.iterdir())
            self._refuse(folder, f"The folder {folder.name} is empty. Drop a model, or data." if is_empty else cause)

    def sorted(self) -> SortedDrop:
        groups = group_files([*self._sources, *self._lists]) if self._sources else ()
        models = [
            group
            for group in groups
            if group[0] not in self._lists and not any(map(group[0].is_relative_to, self.exports))
        ]
        # A description whose weights are damaged is the same model as they are.
        stems = {path.with_suffix("") for path in self._damaged}
        damaged = [path for path in self._damaged if not any(path in group for group in models)]
        models = [
            group for group in models if group[1:] or group[0].with_suffix("") not in stems or _is_whole(group[0])
        ]
        lists = [path for path in self._lists if not any(path in group for group in models)]
        for path in lists if lists[1:] else ():
            self._refuse(path, f"{path.name} is one of several text files. If it lists class names, drop it alone.")
        for path in self._code if self._code[1:] else ():
            self._refuse(path, f"{path.name} is one of several Python files. If it defines the model, drop it alone.")
        return SortedDrop(
            tuple(models),
            tuple(damaged),
            tuple(dict.fromkeys(self.exports)),
            _names_file(lists[0]) if len(lists) == 1 else None,
            self._anchors,
            self._code[0] if len(self._code) == 1 else None,
            tuple(self._data),
            tuple(self._with_data),
            dict(self._counts),
            tuple(self._unusable),
        )

    def _refuse(self, path: Path, cause: str) -> None:
        is_text = any(it.suffix.lower() in TEXT_SUFFIXES for it in (path.rglob("*") if path.is_dir() else [path]))
        self._unusable.append(UnusablePath(path, cause, is_text))


def _cause(path: Path) -> str:
    found = examine(path)
    is_known = isinstance(found, str) and not found.endswith(unsupported_files.TAKEN)
    return f"{path.name} {found if is_known else NEITHER}"


def _anchors_in(path: Path) -> tuple[float, ...]:
    """Classes may be named by numbers too, but not with commas between them."""
    with contextlib.suppress(UserError):
        anchors = parse_anchors(str(path))
        if "anchor" in path.name.lower() or "," in read_text(path, "replace"):
            return anchors
    return ()


def _is_label_map(path: Path) -> bool:
    return path.suffix.lower() == ".pbtxt" and bool(re.search(r"\bitem\s*:?\s*\{", read_text(path, "replace")))


def _is_of_a_model(path: Path) -> bool:
    """Much raw data starts as a file of bare weights does, so that needs its usual ending too."""
    kind = kind_of(path)
    return bool(kind and kind.signatures and ("numbers" not in kind.signatures or path.suffix.lower() in kind.suffixes))


def _is_whole(path: Path) -> bool:
    return any(kind_of(path) in entry.whole for entry in FORMATS.values())


def _names_file(path: Path) -> NamesFile:
    lines = read_text(path, "replace").rstrip().split("\n")
    return NamesFile(path, sum(bool(line.strip()) for line in lines), len(lines))
