"""A detector's class names, from the file that was given with it or the label map that lies near it."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change
from trtstudio.core.formats import NAMES
from trtstudio.core.options import Options
from trtstudio.ir.lowered import Lowered
from trtstudio.readers.grouping import listed
from trtstudio.readers.identify import files_in, kind_of, read_text
from trtstudio.readers.label_maps import LABEL_MAP
from trtstudio.readers.names import read_names
from trtstudio.readers.tensorflow.files import GraphSource


@dataclass(frozen=True)
class NamesFile:
    files: tuple[Path, ...] = ()  # one at most
    warnings: tuple[Change, ...] = ()


def names_file(source: GraphSource, given: Sequence[Path], is_detector: bool, options: Options) -> NamesFile:
    if given and not (is_detector or options.raw):
        raise UserError(
            f"{given[0].name} is plain text, not a model. If it lists class names, give it with --names, or choose it "
            "once the model is open."
        )
    if options.names or not is_detector or not isinstance(source.content, Path):
        return NamesFile()
    folder = source.content.parent
    # The API's exporters put a SavedModel one folder down.
    folders = [folder, folder / "assets", *([folder.parent] if folder.name == "saved_model" else [])]
    found = given or [path for near in folders for path in files_in(near) if _is_label_map(path)]
    if len({path.read_bytes() for path in found}) > 1:
        return NamesFile(warnings=(_numbered(f"{listed(found)} differ. Give the right one with --names FILE."),))
    return NamesFile(tuple(found[:1]))


def named(lowered: Lowered, names: NamesFile) -> Lowered:
    if not (names.files and lowered.detector):
        return lowered
    classes = lowered.heads[0].classes
    try:
        if len(labels := read_names(names.files[0], classes)) != classes:
            raise UserError(f"{names.files[0].name} lists {len(labels):,} names, and the model has {classes:,} classes.")
    except UserError as error:
        return replace(lowered, changes=[*lowered.changes, _numbered(str(error))])
    return replace(lowered, labels=("background",) * (lowered.detector.classes - classes) + labels)


def _is_label_map(path: Path) -> bool:
    if path.suffix.lower() in (".pbtxt", ".txt") and kind_of(path) is NAMES:
        with contextlib.suppress(OSError):
            return bool(LABEL_MAP.search(read_text(path, "replace")))
    return False


def _numbered(why: str) -> Change:
    return Change(f"Classes go by number. {why}", warning=True)
