"""A plain text file, as a table with one column."""

from __future__ import annotations

from pathlib import Path
from typing import TextIO

from .delimited import DelimitedText

COLUMN = "text"


class TextLines(DelimitedText):
    """Commas and quotation marks are part of a line."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        super().__init__(path, encoding, None)
        tabs = {line.count("\t") for line in self._first_lines if line.strip()}
        self.has_columns = len(tabs) == 1 and all("\t" in line.strip() for line in self._first_lines if line.strip())

    def _parse(self, text: TextIO, before: int, rows: list[list[str]], numbers: list[int]) -> int:
        lines = self._lines(text, self._characters)
        for number, line in enumerate(map(str.strip, lines), before + 1):
            if line:
                rows.append([line])
                numbers.append(number)
        return before + len(lines)
