"""CSV and its relatives."""

from __future__ import annotations

import collections
import contextlib
import csv
import io
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO, cast

from ..errors import UnsettledOption, UserError
from .cells import DecimalMark, readings
from .source import RawBlock

BLOCK_BYTES = 1 << 19
MAX_LINE = 1 << 23  # characters
_TAIL = 1 << 13  # fewer characters than these join the block before, so that a footer is never cut in two
_SNIFFED_CHARACTERS, _SNIFFED_LINES = 1 << 16, 200
_SEPARATORS, _NO_SEPARATOR = "\t;|,", "\x1f"  # a tie goes to the first, since commas are also in numbers
_MOST = 0.7  # of the rows
_FOR_EXCEL = re.compile(r'(?i)"?sep=([\t;|,: ])"?\s*')
_ENCODINGS = ("cp1252", "cp1250", "cp1251", "mac-roman", "gb18030", "big5", "cp932", "cp949")


class DelimitedText:
    line_word = "line"

    def __init__(self, path: Path, encoding: str | None, decimal: DecimalMark | None, of_texts: bool = False) -> None:
        self.title, self._path, self._of_texts = path.name, path, of_texts
        with path.open("rb") as stream:
            unicode = json.detect_encoding(stream.read(4))
        self._encoding = encoding if encoding and unicode == "utf-8" else unicode
        self._characters = BLOCK_BYTES // {"utf-16": 2, "utf-32": 4}.get(unicode[:6], 1)
        self.blocks = path.stat().st_size // BLOCK_BYTES + 1
        with self._open() as text:
            lines = self._lines(text, _SNIFFED_CHARACTERS)[:_SNIFFED_LINES]
            lines += [text.readline(MAX_LINE) for _ in range(4 - len(lines))]
        if lines[0].lstrip().lower().startswith(("<?xml", "<html", "<!doctype", "<table")):
            raise UserError(
                f"{self.title} is a web page or XML. Open it in a spreadsheet, and save it as .xlsx or CSV."
            )
        self._declared = _FOR_EXCEL.fullmatch(lines[0])
        self._first_lines = lines
        if self._declared:
            self._separator = self._declared[1]
        else:
            self._separator = _between_texts(lines) if of_texts else _separator(lines, decimal)
        self.usual_mark: DecimalMark | None = "." if self._separator == "," else None

    def read(self, start: object | None) -> RawBlock:
        position, before = cast(tuple[int, int], start or (0, 0))
        rows: list[list[str]] = []
        numbers: list[int] = []
        try:
            with self._open() as text:
                text.seek(position)
                if self._declared and not position:
                    before += bool(text.readline())
                while True:
                    before = self._parse(text, before, rows, numbers)
                    position = text.tell()
                    left = len(text.read(_TAIL))
                    if left in (0, _TAIL):
                        return RawBlock(rows, numbers, (position, before) if left else None)
                    text.seek(position)
        except UserError as error:
            return RawBlock(rows, numbers, None, error)

    def _parse(self, text: TextIO, before: int, rows: list[list[str]], numbers: list[int]) -> int:
        """Whole rows, so past the block's last line where a quoted cell goes on. Gives the lines read so far."""
        lines, ended = self._lines(text, self._characters), []

        def further() -> Iterator[str]:
            yield from iter(lambda: text.readline(MAX_LINE), "")
            ended.append(True)

        is_bare = (
            self._of_texts and self._separator in ("\t", _NO_SEPARATOR) and _has_bare_quotes(lines, self._separator)
        )
        reader = csv.reader(
            itertools.chain(lines, further()),
            delimiter=self._separator,
            skipinitialspace=True,
            quoting=csv.QUOTE_NONE if is_bare else csv.QUOTE_MINIMAL,
        )
        done, strip = 0, str.strip
        with contextlib.suppress(csv.Error):  # a cell past the reader's limit
            for cells in reader:
                if ended:
                    break
                if any(row := list(map(strip, cells))):
                    rows.append(row)
                    numbers.append(before + done + 1)
                if (done := reader.line_num) >= len(lines):
                    break
        if done < len(lines):
            raise UserError(
                f"{self.title} cannot be read from line {before + done + 1} on: a quotation mark is never closed, "
                f"or a cell has over {csv.field_size_limit():,} characters. Correct that line."
            )
        return before + done

    def _lines(self, text: TextIO, characters: int) -> list[str]:
        start, rest = text.read(characters), text.readline(MAX_LINE)
        if len(rest) == MAX_LINE:
            raise UserError(
                f"{self.title} has a line of over {MAX_LINE:,} characters. Save it as a NumPy array instead."
            )
        return io.StringIO(start + rest, newline="").readlines()

    @contextlib.contextmanager
    def _open(self) -> Iterator[TextIO]:
        try:
            text = self._path.open(encoding=self._encoding, newline="")
        except LookupError as error:
            raise UserError(f"'{self._encoding}' is no encoding. Give one such as --encoding cp1252.") from error
        try:
            with text:
                yield text
        except UnicodeError as error:
            raise UnsettledOption(
                f"{self.title} is not {self._encoding.removesuffix('-sig').upper()} text, and does not say what it is. "
                'Save it as "CSV UTF-8", or name its encoding: Excel in western countries writes --encoding cp1252.',
                "encoding",
                _ENCODINGS,
                _ENCODINGS[0],
            ) from error


def _separator(lines: list[str], decimal: DecimalMark | None) -> str:
    """The one that cuts the most rows into the same number of cells."""
    lines = [line for line in lines if line.strip()]
    lines = [line for line in lines if not line.startswith("#")] or lines
    if _is_one_column(lines, decimal):
        return _NO_SEPARATOR
    counts = {separator: _alike_rows(lines, separator) for separator in _SEPARATORS}
    best = max(counts, key=counts.__getitem__)
    if counts[best]:
        return best
    last = lines[-1].split() if lines else []
    return " " if len(last) > 1 and all(map(readings, last)) and not readings(lines[-1]) else _NO_SEPARATOR


def _between_texts(lines: list[str]) -> str:
    """Sentences hold commas of their own, so the first row counts most. Titles above it take a very regular table."""
    lines = [line for line in lines if line.strip()]
    shares = {}
    for separator in _SEPARATORS:
        widths = _widths(lines, separator, csv.QUOTE_MINIMAL)
        if separator == "\t" and _has_bare_quotes(lines, separator):
            widths = _widths(lines, separator, csv.QUOTE_NONE)
        if widths and widths[0] > 1 and (share := widths.count(widths[0]) / len(widths)) > _MOST:
            shares[separator] = 1 + share
        elif wide := list(itertools.dropwhile(lambda width: width == 1, widths)):
            names = next(csv.reader(lines[len(widths) - len(wide) :], delimiter=separator))
            is_plain = all(len(name.split()) <= 2 and not name.startswith(" ") for name in names)
            if is_plain and len(wide) > 1 and wide.count(wide[0]) > _MOST * len(wide) * (wide != widths):
                shares[separator] = wide.count(wide[0]) / len(wide)
    return max(shares, key=shares.__getitem__, default=_NO_SEPARATOR)


def _widths(lines: list[str], separator: str, quoting: int) -> list[int]:
    widths: list[int] = []
    with contextlib.suppress(csv.Error):
        widths.extend(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True, quoting=quoting)))  # type: ignore[arg-type]
    return widths


def _has_bare_quotes(lines: list[str], separator: str) -> bool:
    """Where cells are never quoted, as in many data sets of sentences, a quotation mark is part of its text."""
    try:
        collections.deque(csv.reader(lines, delimiter=separator, strict=True), 0)
    except csv.Error as error:
        return "expected after" in str(error)
    return False


def _is_one_column(lines: list[str], decimal: DecimalMark | None) -> bool:
    """Rows such as 1,5 are one number under a single name, or where the user said that the comma is decimal."""
    is_named = bool(lines) and "," not in lines[0] and not readings(lines[0])
    if any(separator in line for line in lines for separator in "\t;|") or not (is_named or decimal == ","):
        return False
    return 2 * sum(bool(readings(line, ",")) for line in lines[is_named:]) > len(lines) - is_named


def _alike_rows(lines: list[str], separator: str) -> int:
    widths = collections.Counter(_widths(lines, separator, csv.QUOTE_MINIMAL))
    width = max(widths, key=lambda width: (width * widths[width], width), default=0)
    return widths[width] if width > 1 else 0
