"""Which files the user has allowed to run code. It is kept in memory alone, and ends when one of them changes."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from trtstudio.core.author_code import CODE_SUFFIXES, with_imports
from trtstudio.core.options import Options
from trtstudio.runtime.data_kinds import kind_by_name

_Stamps: TypeAlias = dict[Path, tuple[int, ...]]


class Consent:
    def __init__(self) -> None:
        self._given: dict[tuple[Path, ...], _Stamps] = {}

    def give(self, files: Sequence[Path]) -> None:
        self._given[tuple(files)] = _stamps(files)

    def limit(self, files: Sequence[Path], options: Options) -> Options:
        """The options, less any leave to run code that was not given here for the files as they now are."""
        if options.trust_code and not self._holds(files):
            options = replace(options, trust_code=False)
        if options.custom_code and not self._holds([options.custom_code]):
            options = replace(options, custom_code=None)
        return options

    def _holds(self, files: Sequence[Path]) -> bool:
        return self._given.get(tuple(files)) == _stamps(files)


def _stamps(paths: Sequence[Path]) -> _Stamps:
    """A folder counts by the files directly in it, but for data. A Python file counts with those that it imports."""
    stamps: _Stamps = {}
    for path in paths:
        files = with_imports(path) if path.suffix.lower() in CODE_SUFFIXES else [path]
        for file in (it for it in path.glob("*") if not kind_by_name(it.name)) if path.is_dir() else files:
            with contextlib.suppress(OSError):
                if file.is_file():
                    status = file.stat()
                    stamps[file] = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return stamps
