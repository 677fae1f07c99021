"""A table's columns and rows."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..data_options import DataOptions
from ..errors import UnsettledOption, UserError
from ..wording import count
from .cells import DecimalMark, name_key, shown_marks
from .delimited import DelimitedText
from .layout import find_layout, footer_note, footer_start
from .source import RawBlock, RowSource
from .workbooks import Workbook, is_workbook


class RowBlock(NamedTuple):
    """Data rows, each with one cell of text for each of the table's columns."""

    first: int  # the first one's number among all data rows, from 0
    rows: list[list[str]]
    lines: list[int]  # in the file, from 1
    misshapen: dict[int, int]  # by index in `rows`: how many cells a row has, where they may have slipped sideways
    note: str = ""  # on totals and notes that were left out
    damage: UserError | None = None  # why nothing after these rows can be read


class DataTable:
    """Only its first block is read at once. Any thread may ask for any block; in order is quickest."""

    is_lines = False  # a plain text file, with no columns to choose among

    def __init__(
        self, source: RowSource, options: DataOptions, known: Collection[str] = (), of_texts: bool = False
    ) -> None:
        """In a table `of_texts`, no row is taken for a comment, for units, for a total or for a note."""
        self._source, self.title, self.blocks, self._of_texts = source, source.title, source.blocks, of_texts
        self._head = head = source.read(None)
        if not head.rows:
            raise head.damage or UserError(f"There is nothing in {source.title}. Save or export it again.")
        self._layout = layout = find_layout(source, head, options.header, options.decimal, known, of_texts)
        self.columns, self.notes = layout.columns, list(layout.notes)
        self.names = [column.name for column in self.columns]
        self.header_line, self.has_header = layout.header_line, layout.header_line is not None
        self._starts: list[tuple[object | None, int]] = [(None, 0)]  # of each block, with the data rows before it
        self._lock = threading.Lock()
        self.head = self._data(head, 0)
        if not self.head.rows and head.following is None:
            raise head.damage or UserError(f"There are names but no data in {source.title}. Save or export it again.")

    @property
    def is_short(self) -> bool:
        """Whether `head` has every row."""
        return self._head.following is None

    def block(self, number: int) -> RowBlock:
        """Those past the last are empty."""
        if number == 0:
            return self.head
        with self._lock:
            while True:
                known = min(number, len(self._starts) - 1)
                start, first = self._starts[known]
                if start is None:
                    return RowBlock(first, [], [], {})
                block = self._data(self._source.read(start), known)
                if known == number:
                    return block

    def rows(self) -> Iterator[list[str]]:
        """Every data row. One whose cells may have slipped is an error."""
        for number in range(self.blocks):
            block = self.block(number)
            if block.misshapen:
                raise self.slipped(block, min(block.misshapen))
            yield from block.rows
            if block.damage:
                raise block.damage

    def mark(self, index: int, cells: Sequence[str]) -> DecimalMark | None:
        """The decimal mark for some of a column's cells, if anything settles it."""
        if mark := self.columns[index].mark:
            return mark
        joined = "".join(cells)
        if "," not in joined and (self._source.usual_mark or "." not in joined):
            return "."
        return shown.pop() if len(shown := shown_marks(cells)) == 1 else None

    def where(self, block: RowBlock, index: int) -> str:
        """Starts a sentence."""
        word = "line" if self._source.line_word == "line" else "the spreadsheet's row"
        return f"Row {block.first + index} of {self.title} ({word} {block.lines[index]})"

    def slipped(self, block: RowBlock, index: int) -> UserError:
        return UserError(
            f"{self.where(block, index)} has {count(block.misshapen[index], 'cell')}, and the table "
            f"{self._layout.width}. Give it one for each column, with quotation marks around any that holds the "
            "separator."
        )

    def _data(self, raw: RawBlock, number: int) -> RowBlock:
        layout, first = self._layout, self._starts[number][1]
        above = 0 if number else layout.first_row
        rows, lines, note = raw.rows[above:], raw.lines[above:], ""
        if raw.following is None and not (raw.damage or self._of_texts):
            end = footer_start(rows, lines, layout, is_whole=number == 0)
            rows, lines, note = rows[:end], lines[:end], footer_note(self._source, lines[end:]) if lines[end:] else ""
        if number == len(self._starts) - 1:
            self._starts.append((raw.following, first + len(rows)))
        positions = [column.position for column in self.columns]
        needed = max((column.position + 1 for column in self.columns if column.is_numeric), default=0)
        misshapen, is_text = {}, self._source.line_word == "line"
        if len(positions) < layout.width or set(map(len, rows)) != {layout.width}:
            for index, row in enumerate(rows):
                if is_text and (len(row) < needed or any(row[positions[-1] + 1 :])):
                    misshapen[index] = len(row)
                rows[index] = [row[position] if position < len(row) else "" for position in positions]
        return RowBlock(first, rows, lines, misshapen, note, raw.damage)


def open_table(
    path: Path,
    options: DataOptions = DataOptions(),  # noqa: B008
    known: Collection[str] = (),
    suits: Callable[[DataTable], bool] = lambda table: True,
    of_texts: bool = False,
) -> DataTable:
    """`known` are names that the header may have. Of several sheets, the only one that `suits` is taken."""
    as_table = functools.partial(DataTable, options=options, known=known, of_texts=of_texts)
    if not is_workbook(path):
        return as_table(DelimitedText(path, options.encoding, options.decimal, of_texts))
    book = Workbook(path)
    if options.sheet is not None:
        named = [name for name in book.names if name_key(name) == name_key(options.sheet)]
        if not named:
            raise _which_sheet(f"{path.name} has no sheet '{options.sheet}'", book.names)
        return as_table(book.sheet(named[0]))
    found: dict[str, bool] = {}
    chosen: DataTable | UserError = UserError(f"There is nothing in {path.name}. Save or export it again.")
    best = -1
    for name in book.visible:
        outcome, rank = _tried(book.sheet(name), as_table, suits)
        if rank:
            found[name] = rank == 2
        if rank > best:
            chosen, best = outcome, rank
    meant = [name for name in found if found[name]] or list(found)
    if len(meant) > 1:
        raise _which_sheet(f"{path.name} has a table on more than one sheet", meant)
    if isinstance(chosen, UserError):
        raise chosen
    if len(found) > 1:
        chosen.notes.append(f"Of the sheets of {path.name}, only '{meant[0]}' has the columns that are needed.")
    return chosen


def _tried(
    rows: RowSource, as_table: Callable[[RowSource], DataTable], suits: Callable[[DataTable], bool]
) -> tuple[DataTable | UserError, int]:
    """0 for a sheet with no table, 1 for a table that does not suit, and 2 for one that may."""
    try:
        table = as_table(rows)
    except UserError as error:
        return error, 2 * isinstance(error, UnsettledOption)
    return table, 1 + suits(table)


def _which_sheet(cause: str, names: list[str]) -> UnsettledOption:
    listed = ", ".join(f"'{name}'" for name in names)
    return UnsettledOption(f"{cause}. Choose among {listed} with --sheet.", "sheet", tuple(names), "".join(names[:1]))
