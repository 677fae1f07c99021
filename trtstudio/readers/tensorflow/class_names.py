"""Class names, from the file that was given with a graph, or the label map that lies near a detector."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change
from trtstudio.core.formats import NAMES
from trtstudio.core.options import Options
from trtstudio.ir.builder import tensor_spec
from trtstudio.ir.lowered import Lowered
from trtstudio.readers.grouping import listed
from trtstudio.readers.identify import files_in, kind_of, read_text
from trtstudio.readers.label_maps import LABEL_MAP
from trtstudio.readers.names import read_names
from trtstudio.readers.tensorflow.files import GraphSource


@dataclass(frozen=True)
class FoundNames:
    files: tuple[Path, ...] = ()  # one at most
    warnings: tuple[Change, ...] = ()


def names_file(source: GraphSource, given: Sequence[Path], is_detector: bool, options: Options) -> FoundNames:
    file = source.content if isinstance(source.content, Path) else source.checkpoint
    if options.names or not file:
        return FoundNames()
    folder = file.parent
    # The API's exporters put a SavedModel one folder down.
    folders = [folder, folder / "assets", *([folder.parent] if folder.name == "saved_model" else [])]
    found = given or [path for near in folders if is_detector for path in files_in(near) if _is_label_map(path)]
    if len({path.read_bytes() for path in found}) > 1:
        return FoundNames(warnings=(_numbered(f"{listed(found)} differ. Give the right one with --names FILE."),))
    return FoundNames(tuple(found[:1]))


def named(lowered: Lowered, names: FoundNames) -> Lowered:
    if not names.files:
        return lowered
    (path,), detector = names.files, lowered.detector
    shapes = (tensor_spec(value).opt_shape for value in lowered.model.graph.output)
    counts = [lowered.heads[0].classes] if detector else [shape[-1] for shape in shapes if shape]
    try:
        if len(labels := read_names(path, counts[0] if detector else None)) not in counts:
            raise UserError(f"{path.name} lists {len(labels):,} names, and no output has so many classes.")
    except UserError as error:
        return replace(lowered, changes=[*lowered.changes, _numbered(str(error))])
    return replace(lowered, labels=("background",) * (detector.classes - counts[0] if detector else 0) + labels)


def _is_label_map(path: Path) -> bool:
    if path.suffix.lower() in (".pbtxt", ".txt") and kind_of(path) is NAMES:
        with contextlib.suppress(OSError):
            return bool(LABEL_MAP.search(read_text(path, "replace")))
    return False


def _numbered(why: str) -> Change:
    return Change(f"Classes go by number. {why}", warning=True)
