"""JSON Lines, in which data sets of text are often kept, as a table with a column for each key."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import Any, TextIO

from ..errors import UserError
from .delimited import DelimitedText

HEADER = -1  # the line of the columns' names, which the file does not have


class JsonLines(DelimitedText):
    """Its columns are the keys of its first lines."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        super().__init__(path, encoding, None)
        self._keys = list(dict.fromkeys(key for line in self._first_lines for key in _record(line) or ()))

    def _parse(self, text: TextIO, before: int, rows: list[list[str]], numbers: list[int]) -> int:
        lines = self._lines(text, self._characters)
        if not before and self._keys:
            rows.append(self._keys.copy())
            numbers.append(HEADER)
        for number, line in enumerate(lines, before + 1):
            if (record := _record(line)) is not None:
                rows.append([_cell(record.get(key)) for key in self._keys])
                numbers.append(number)
            elif line.strip():
                raise UserError(
                    f'{self.title} cannot be read from line {number} on, which is no record such as {{"text": "..."}}. '
                    "Correct that line."
                )
        return before + len(lines)


def _record(line: str) -> dict[str, Any] | None:
    with contextlib.suppress(ValueError, RecursionError):
        return found if isinstance(found := json.loads(line), dict) else None
    return None


def _cell(value: Any) -> str:
    """Half of an emoji, as where a post was cut off, becomes a question mark."""
    text = "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="replace").decode()
