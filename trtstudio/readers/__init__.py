"""One package a format, each loaded only when its files turn up."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from pathlib import Path

from trtstudio.core.errors import UserError
from trtstudio.core.formats import FORMATS, NAMES, FileKind, Format
from trtstudio.readers import unsupported_files
from trtstudio.readers.base import SourceModel
from trtstudio.readers.bundles import stand_ins
from trtstudio.readers.grouping import group_files
from trtstudio.readers.identify import identify, kind_of

__all__ = ["format_of", "group_files", "open_model"]


def open_model(paths: Sequence[Path]) -> SourceModel:
    """Open the files of one model, given in any order and under any names, or the folder that holds them."""
    entry, files = format_of(paths)
    return SourceModel(entry, importlib.import_module(entry.reader).open_model(files))


def format_of(paths: Sequence[Path]) -> tuple[Format, dict[Path, FileKind]]:
    """With the files that its reader gets. It loads no reader."""
    unique = {file.resolve(): file for path in stand_ins(paths) for file in _files_of(path)}
    files = {file: identify(file) for file in unique.values()}
    formats = {name: file for file, kind in files.items() for name, entry in FORMATS.items() if kind in entry.kinds}
    if len(formats) > 1:
        listed = " and ".join(f"{file.name} ({FORMATS[name].title})" for name, file in formats.items())
        raise UserError(f"{listed} belong to different models. Give the files of one model at a time.")
    for file, kind in files.items():
        if kind is NAMES and not any(FORMATS[name].takes_names(file) for name in formats):
            raise UserError(
                f"{file.name} is plain text, not a model. If it lists class names, give it with --names, or choose it "
                f"once the model is open. {'' if formats else unsupported_files.TAKEN}".rstrip()
            )
    if not formats:
        raise UserError(f"No file was given. {unsupported_files.TAKEN}")
    return FORMATS[next(iter(formats))], files


def _files_of(path: Path) -> tuple[Path, ...]:
    if not path.is_dir() or kind_of(path):
        return (path if path.name else path.absolute(),)  # "." would name no model
    groups = group_files([path])
    if len(groups) > 1:
        listed = ", ".join(group[-1].name for group in groups[:5])
        raise UserError(f"The folder {path} holds {len(groups)} models, such as {listed}. Give the files of one.")
    return groups[0]
