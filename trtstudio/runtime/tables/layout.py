"""Finds the table among a file's rows: its header below any title, and its end above any totals and notes."""

from __future__ import annotations

import collections
import itertools
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ..errors import UnsettledOption, UserError
from .cells import DecimalMark, is_missing, name_key, readings, shown_marks
from .source import MAX_COLUMNS, RawBlock, RowSource

_SAMPLE_ROWS, _SAMPLE_CELLS = 400, 20_000
_UNIT = re.compile(r"|[-–]|[\[(].*[\])]|(?i:units?)")
_TOTAL = re.compile(
    r"(?i)(grand |column )?(totals?|totale|totaal|sum|summe|suma|somme|gesamt|mean|average|avg|mittelwert|moyenne"
    r"|median|sd|sem|std|st(andard|d|)\.? ?dev(iation)?|count|(?P<or_a_name>n|min|max|minimum|maximum)"
    r"|итого|合計|合计)[.:]?"
)
_NOTE = re.compile(r"[#*†`]|.*:|.*\.$|\S+ \S+ \S")


@dataclass(frozen=True)
class TableColumn:
    name: str  # no two are alike
    position: int  # in a row of the file
    is_named: bool
    is_numeric: bool  # most of its cells are numbers
    mark: DecimalMark | None  # as the user gave it or the first rows show it; `Table.mark` looks further


@dataclass(frozen=True)
class TableLayout:
    columns: tuple[TableColumn, ...]
    header_line: int | None
    first_row: int  # how many rows that are not empty lie above the data
    width: int  # cells in a whole row of the file
    notes: tuple[str, ...]  # on what is left out


def find_layout(
    source: RowSource,
    head: RawBlock,
    header: int | None,
    decimal: DecimalMark | None,
    known: Collection[str],
    of_texts: bool = False,
) -> TableLayout:
    """`header` is the user's word on its line, with 0 for none. A row with all the `known` names is the header."""
    rows, lines = head.rows, head.lines
    if max(map(len, rows)) > MAX_COLUMNS:
        raise UserError(f"There are over {MAX_COLUMNS:,} columns in {source.title}. Save it as a NumPy array instead.")
    top = _Top(rows[: _sample_size(rows)], lines)
    if header:
        if header not in lines:
            raise UserError(f"There are no names in {source.line_word} {header} of {source.title}. Correct --header.")
        at: int | None = lines.index(header)
    else:
        at = None if header == 0 else top.header(source, known)
    first = at + 1 if at is not None else 0 if of_texts else top.first_data()
    while (
        at is not None and not of_texts and first + 1 < len(rows) and first <= at + 2 and top.holds_units(rows[first])
    ):
        first += 1
    body = rows[first : first + _sample_size(rows)]
    names = [] if at is None else top.names(at) if at < len(top.rows) else rows[at]
    lengths = collections.Counter(map(len, body))
    usual = max(lengths, key=lambda length: (lengths[length] * length, length), default=0)
    is_wider = usual == len(names) + 1 and all(row[-1] for row in body if len(row) == usual) and lengths[usual] > 1
    if names and is_wider and (not of_texts or all(row[0].isdecimal() for row in body)):
        names = ["", *names]  # R gives its row names no cell in the header
    width = len(names) or usual
    cells = [[row[position] for row in body if position < len(row)] for position in range(width)]
    columns = _columns([*names, *[""] * (width - len(names))], cells, decimal)
    left_out = [line for index, line in enumerate(lines[:first]) if index != at]
    notes = [f"Left out above the data of {source.title}: {_listed(source, left_out)}."] if left_out else []
    return TableLayout(columns, None if at is None else lines[at], first, width, tuple(notes))


def footer_start(rows: Sequence[list[str]], lines: Sequence[int], layout: TableLayout, is_whole: bool) -> int:
    """Where the totals and notes under a table's last rows begin."""
    numeric = [column for column in layout.columns if column.is_numeric]
    start = len(rows)
    while (
        start > 1 and len(rows) - start < 50 and (_is_note(rows, lines, start - 1, layout) or _total(rows[start - 1]))
    ):
        start -= 1
    # A last row may be called Max, or be the last of many that are "average".
    totals = [(index, found) for index in range(start, len(rows)) if (found := _total(rows[index]))]
    for index, found in totals:
        position = rows[index].index(found[0])
        is_common = any(row[position : position + 1] == [found[0]] for row in rows[:start])
        if is_common or not numeric or all(other["or_a_name"] for _, other in totals):
            start = index + 1
    return start - 1 if is_whole and _is_sum(rows[:start], numeric) else start


def footer_note(source: RowSource, lines: Sequence[int]) -> str:
    return f"Left out under the data of {source.title}, as totals or notes: {_listed(source, lines)}."


def _listed(source: RowSource, lines: Sequence[int]) -> str:
    if len(lines) > 3:
        return f"{len(lines)} {source.line_word}s from {lines[0]} to {lines[-1]}"
    return f"{source.line_word}{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}"


def _sample_size(rows: Sequence[list[str]]) -> int:
    return max(min(_SAMPLE_ROWS, _SAMPLE_CELLS // max(map(len, rows))), 12)


def _filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _is_comment(row: Sequence[str]) -> bool:
    return row[0].startswith("#") and row[0] != "#" and not is_missing(row[0])


def _kind(cell: str) -> str:
    """A number, something missing, or a word."""
    return "n" if readings(cell) else "-" if is_missing(cell) else "w"


class _Top:
    """A file's first rows, and what most of them look like."""

    def __init__(self, rows: list[list[str]], lines: list[int]) -> None:
        self.rows, self._lines = rows, lines
        width = max(map(len, rows))
        self._kinds = ["".join(map(_kind, row)).ljust(width, "-") for row in rows]
        plain = [index for index, row in enumerate(rows) if not _is_comment(row)] or range(len(rows))
        counts = collections.Counter(_filled(rows[index]) for index in plain)
        typical = max(counts, key=lambda count: (count * counts[count], count))
        full = [index for index in plain if _filled(rows[index]) >= typical]
        used = collections.Counter(position for index in full for position, cell in enumerate(rows[index]) if cell)
        self._usual = sorted(position for position, count in used.items() if 2 * count >= len(full))
        self._usual = self._usual or sorted(used)
        below = [self._kinds[index] for index in plain if index > full[0] and _filled(rows[index]) > 1 - (typical < 2)]
        below = below or [self._kinds[full[0]]]
        columns = ["".join(kinds[position] for kinds in below) for position in range(width)]
        self._numeric = [at for at in self._usual if columns[at].count("n") >= max(columns[at].count("w"), 1)]

    def header(self, source: RowSource, known: Collection[str]) -> int | None:
        wanted = {name_key(name) for name in known}
        for index, row in enumerate(self.rows if wanted and not all(map(readings, wanted)) else ()):
            if wanted <= set(map(name_key, row)) and self._is_wide(index):
                return index
        start, data = 0, self.first_data()
        if not self._numeric:
            return data
        if len(self._usual) <= 2:  # settings such as "Gain,4" above the table look just like its rows
            later = (at for at in range(1, (len(self.rows) + 1) // 2) if self._lines[at] > self._lines[at - 1] + 1)
            start = next((at for at in later if self._is_heading(at) and self.rows[at] not in self.rows[:at]), 0)
            data = self.first_data(start)
        if not (headings := [index for index in range(start, data) if self._is_heading(index)]):
            return data if self._has_numbers_for_names(data, source) else self._partly_named(data)
        plain = [index for index in headings if not _is_comment(self.rows[index])]
        if not plain:  # NumPy writes its header as a comment
            return headings[-1] if len(self.rows[headings[-1]]) == len(self.rows[data]) > 1 else None
        plain = [index for index in plain if not self._is_bracketed(self.rows[index])] or plain
        # Titles stand apart from the data, groups repeat their names, and a bad first row comes second.
        most = max(_filled(self.rows[index]) for index in plain)
        plain = [index for index in plain if _filled(self.rows[index]) == most]
        distinct = [index for index in plain if len(set(filter(None, self.rows[index]))) == most]
        return max(distinct, key=lambda index: self._lines[index] - index, default=plain[-1])

    def first_data(self, start: int = 0) -> int:
        """With no column of numbers, the first row that is as wide as the table."""
        for index in range(start, len(self.rows)):
            if self._is_comment_above(index) or self._is_heading(index):
                continue
            numbers = sum(self._kinds[index][position] == "n" for position in self._numeric)
            is_long = len(self.rows[index]) > self._usual[-1]
            if (2 * numbers >= len(self._numeric) and is_long) if self._numeric else self._is_wide(index):
                return self._with_gaps_above(index, start)
        return start

    def holds_units(self, row: list[str]) -> bool:
        """A row that names a sample is data, even with words for its values."""
        if any(map(readings, row)) or not self._numeric:
            return False
        cells = [row[position] for position in self._numeric if position < len(row)]
        others = [cell for position, cell in enumerate(row) if position not in self._numeric]
        words = [cell for cell in cells if not is_missing(cell)]
        if self._is_bracketed(row):
            return len(self._usual) > 1 or bool(words)
        has_values = any(readings(piece) for word in words for piece in word.split())
        return bool(words) and len(words + others) > 1 and self._is_bracketed(others) and not has_values

    def names(self, at: int) -> list[str]:
        """Repeated names get that of the group above them, as in "nose x"."""
        names = list(self.rows[at])
        if _is_comment(names):
            names[0] = names[0].lstrip("# ")
        above = self.rows[at - 1] if at and self._lines[at - 1] + 1 == self._lines[at] else []
        counts = collections.Counter(filter(None, names))
        if _filled(above) > 1 and max(counts.values(), default=0) > 1:
            group = ""
            for position, name in enumerate(names):
                group = "".join(above[position : position + 1]) or group
                names[position] = f"{group} {name}".strip() if counts[name] > 1 else name
        return names

    def _with_gaps_above(self, index: int, start: int) -> int:
        """A first row with many cells missing is still data."""
        while (
            self._numeric
            and index > start
            and not self._is_heading(index - 1)
            and not _is_comment(self.rows[index - 1])
        ):
            kinds = [self._kinds[index - 1][position] for position in self._numeric]
            if "n" not in kinds or "w" in kinds or len(self.rows[index - 1]) != len(self.rows[index]):
                break
            index -= 1
        return index

    def _partly_named(self, data: int) -> int | None:
        """The last row above the data that names some columns, and is no title."""
        above = [index for index in range(data) if not _is_comment(self.rows[index]) and "w" in self._kinds[index]]
        return next((index for index in reversed(above) if 2 * _filled(self.rows[index]) > len(self._usual)), None)

    def _is_comment_above(self, index: int) -> bool:
        return _is_comment(self.rows[index]) and not self._has_the_shape_of_data(index)

    def _has_the_shape_of_data(self, index: int) -> bool:
        return bool(self._numeric) and all(self._kinds[index][position] == "n" for position in self._numeric)

    def _is_bracketed(self, row: list[str]) -> bool:
        return all(map(_UNIT.fullmatch, row))

    def _is_wide(self, index: int) -> bool:
        row = self.rows[index]
        used = [position for position in self._usual if position < len(row) and row[position]]
        return len(used) >= max(len(self._usual) - 1, 1) and (len(used) > 1 or len(self._usual) == 1)

    def _is_heading(self, index: int) -> bool:
        """Words stand over the numbers. The first column may be an index with no name."""
        kinds = [self._kinds[index][position] for position in self._numeric]
        row = self.rows[index]
        is_wide = self._is_wide(index) or (len(row) == 2 == len(self._usual) and not row[0])
        return is_wide and kinds.count("w") > kinds.count("n")

    def _has_numbers_for_names(self, index: int, source: RowSource) -> bool:
        """As the wavelengths over a table of spectra, or the 0, 1, 2 that pandas writes."""
        row, below = self.rows[index], self.rows[index + 1 : index + 9]
        values = self._values(row)
        if not below or len(values) < 2 or not _is_ordered(values):
            return self._asks_if_mixed(index, source)
        is_even = len({round(right - left, 6) for left, right in itertools.pairwise(values)}) == 1
        has_corner = any(self._kinds[index][position] != "n" for position in self._numeric) or not row[0]
        if has_corner and (is_even or len(values) >= 8) and (len(values) > 2 or values == [0, 1]):
            return True
        is_a_pair = values == [0, 1] or ("w" in self._kinds[index] and values[1] - values[0] == 1)  # such as two years
        is_regular = len(values) >= 8 or (is_even and (len(values) > 2 or is_a_pair))
        if not is_regular or all(_is_ordered(self._values(other)) for other in below):
            return self._asks_if_mixed(index, source)
        has_fractions = all(any(value % 1 for value in self._values(other)) for other in below)
        if has_fractions and [cell for cell in row if readings(cell)] == list(map(str, range(len(values)))):
            return True
        raise self._question(index, source)

    def _asks_if_mixed(self, index: int, source: RowSource) -> bool:
        """Words over some columns of numbers, and numbers over the others."""
        if len(self.rows) > index + 1 and sum(self._kinds[index][position] == "w" for position in self._numeric) > 0:
            raise self._question(index, source)
        return False

    def _question(self, index: int, source: RowSource) -> UnsettledOption:
        line = self._lines[index]
        return UnsettledOption(
            f"In {source.title}, {source.line_word} {line} ({', '.join(self.rows[index][:4])[:60]}...) could be the "
            f"names of the columns, or data. Give --header {line} if it is names, or --header 0 if there are none.",
            "header",
            (str(line), "0"),
            str(line),
        )

    def _values(self, row: list[str]) -> list[float]:
        return [min(found) for position in self._numeric if position < len(row) and (found := readings(row[position]))]


def _is_ordered(values: Sequence[float]) -> bool:
    steps = [right - left for left, right in itertools.pairwise(values)]
    return all(step > 0 for step in steps) or all(step < 0 for step in steps)


def _columns(names: list[str], cells: list[list[str]], decimal: DecimalMark | None) -> tuple[TableColumn, ...]:
    kinds = ["".join(map(_kind, own)) for own in cells]
    numeric = [own.count("n") >= max(own.count("w"), 1) for own in kinds]
    marks = [shown_marks(own) if is_numeric else set() for own, is_numeric in zip(cells, numeric, strict=True)]
    shared = set().union(*marks)
    columns: list[TableColumn] = []
    taken = set()
    for position, name in enumerate(names):
        if not (name or any(cells[position])):
            continue
        shown = marks[position] or shared
        mark = decimal or (next(iter(shown)) if len(shown) == 1 else None)
        plain = str(name) or f"column {len(columns) + 1}"
        spellings = itertools.chain([plain], (f"{plain} ({count})" for count in itertools.count(2)))
        unique = next(spelling for spelling in spellings if spelling not in taken)
        taken.add(unique)
        columns.append(TableColumn(unique, position, bool(name), numeric[position], mark))
    return tuple(columns)


def _total(row: list[str]) -> re.Match[str] | None:
    return _TOTAL.fullmatch(next(filter(None, row)))


def _is_note(rows: Sequence[list[str]], lines: Sequence[int], index: int, layout: TableLayout) -> bool:
    """A row with only a sample's name is data that is missing, and no note."""
    row = rows[index]
    words = [cell for cell in row if cell]
    if not any(column.is_numeric for column in layout.columns) or is_missing(words[0]):
        return False
    if any(map(readings, words)):  # a sentence may have been cut at a comma
        return len(row) < layout.width and (_is_comment(row) or ": " in row[0])
    is_alone = len(words) == 1 or (len(row) < layout.width and row[0] == words[0])
    is_apart = lines[index] > lines[index - 1] + 1
    is_marked = _is_comment(row) or bool(_NOTE.match(words[0]))
    return (is_alone and is_apart) or (is_marked and (is_alone or is_apart or words[0].endswith(":")))


def _is_sum(rows: Sequence[list[str]], numeric: Sequence[TableColumn]) -> bool:
    """Whether the last row is the sum of those above it, with no word to say so."""
    sums = 0
    for column in numeric if len(rows) > 3 else ():
        if not (last := readings("".join(rows[-1][column.position : column.position + 1]), column.mark)):
            continue
        cells = (row[column.position] for row in rows[:-1] if column.position < len(row))
        values = [value for cell in cells if (value := min(readings(cell, column.mark), default=0))]
        if not math.isclose(sum(values), min(last), rel_tol=1e-6):
            return False
        sums += len(values) > 2
    return sums > 1
