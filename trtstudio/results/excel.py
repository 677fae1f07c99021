"""Results as an Excel workbook, in memory that does not grow with the rows."""

from __future__ import annotations

import collections
import json
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import xlsxwriter

from trtstudio.core.errors import UserError
from trtstudio.core.run_record import SKIPPED
from trtstudio.results.reading import ResultsReader
from trtstudio.runtime.cells import plain_text

MAX_ROWS, MAX_COLUMNS, MAX_LETTERS = 1_048_576, 16_384, 32_767
# Only what Excel gives back as it stands: 007 and an id of 18 digits stay text.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")


def write_workbook(reader: ResultsReader, file: Path) -> None:
    record = reader.record
    if len(record.columns) > MAX_COLUMNS:
        raise UserError(f"These results have more than Excel's {MAX_COLUMNS:,} columns. Save them as .csv.")
    totals: collections.Counter[tuple[str, str]] = collections.Counter()
    files: collections.Counter[tuple[str, str]] = collections.Counter()

    def summary() -> Iterator[list[str]]:
        for row in reader.summary():
            totals[row[1], row[2]] += int(row[3])
            files[row[1], row[2]] += 1
            yield row

    with tempfile.TemporaryDirectory(dir=file.parent) as work:
        book = xlsxwriter.Workbook(file, {"constant_memory": True, "tmpdir": work, "use_zip64": True})
        width = len(record.columns) - bool(record.task.detector and record.task.detector.mask_coefficients)
        # The last column of a table of masks can be longer than Excel's cells.
        _add_sheets(book, "Results", record.columns[:width], (row[:width] for row in reader.rows()))
        _add_sheets(book, "Summary", ("file", "class", "label", "count"), summary())
        keys = sorted((key for key in totals if key[0]), key=lambda key: (int(key[0]), key[1]))
        if keys:
            rows = ([*key, str(totals[key]), str(files[key])] for key in keys)
            _add_sheets(book, "Classes", ("class", "label", "count", "files"), rows)
        if record.skipped:
            _add_sheets(book, "Skipped", ("file", "reason"), reader.whole(SKIPPED))
        _add_sheets(book, "Run", ("setting", "value"), _settings(reader))
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from error


def _settings(reader: ResultsReader) -> Iterator[list[str]]:
    record = reader.record
    own = ("export_name", "export_hash", "precision", "devices", "software", "started", "state", "inputs", "live")
    given = {name: value for name, value in vars(reader.filter).items() if value is not None}
    settings = {name: getattr(record, name) for name in (*own, "files", "samples", "skipped", "remarks")}
    for name, value in (settings | vars(record.options) | given).items():
        if value not in (None, "", (), {}):
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield [name, text.encode(errors="backslashreplace").decode()]


def _add_sheets(book: Any, title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    is_text = [name in ("file", "reason") or name.endswith(("label", "labels")) for name in columns]
    sheet, sheets, at = _new_sheet(book, title, columns), 1, 0
    for row in rows:
        if (at := at + 1) == MAX_ROWS:
            sheets, at = sheets + 1, 1
            sheet = _new_sheet(book, f"{title} {sheets}", columns)
        for column, cell in enumerate(row):
            if not is_text[column] and _NUMBER.fullmatch(cell):
                sheet.write_number(at, column, float(cell))
            elif cell:
                _write_text(sheet, at, column, plain_text(cell))


def _new_sheet(book: Any, title: str, columns: Sequence[str]) -> Any:
    sheet = book.add_worksheet(title)
    sheet.freeze_panes(1, 0)
    sheet.set_row(0, None, book.add_format({"bold": True}))
    sheet.set_column(0, 0, 32)
    for column, name in enumerate(columns):
        _write_text(sheet, 0, column, name.encode(errors="backslashreplace").decode())
    return sheet


def _write_text(sheet: Any, row: int, column: int, text: str) -> None:
    text = text[:MAX_LETTERS]
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for its own XML
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, column, text)
