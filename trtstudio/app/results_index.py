"""Follows a results folder as it grows. It keeps a few numbers for each row, and leaves the text on the disk."""

from __future__ import annotations

import bisect
import csv
import functools
import io
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from trtstudio.core.errors import UserError
from trtstudio.core.run_record import (
    CANDIDATES,
    FILES,
    RESULTS,
    TABLES,
    TILE_COLUMNS,
    FileEntry,
    RunRecord,
    TableExtent,
    read_record,
)
from trtstudio.runtime.cells import plain_text
from trtstudio.runtime.spec import Array, TaskSpec

csv.field_size_limit(2**31 - 1)  # a cell may hold an object's mask
NO_CLASS = -1
MASK_CLASSES = 64  # that can be filtered by
# `in_mask` has a bit for each class with any pixels; `opens` marks the first row of a picture, frame, page or window.
ROW = np.dtype([("start", "i8"), ("file", "i4"), ("class", "i4"), ("score", "f4"), ("in_mask", "u8"), ("opens", "?")])
ENTRY = np.dtype([("start", "i8"), ("rows_end", "i8")])  # in files.jsonl, and in the table
BLOCK_BYTES = 2 << 20
SMALL_BYTES = 32 << 10  # parsed in a few milliseconds, so not worth a child process


class Cursor(NamedTuple):
    entries: int = 0  # bytes of files.jsonl
    claimed: int = 0  # bytes of the table that those entries account for
    rows: int = 0  # bytes of the table
    sample: tuple[str, ...] = ()  # the last row's file and place


class IndexBlock(NamedTuple):
    rows: Array
    entries: Array
    cursor: Cursor


def shown_table(record: RunRecord) -> str:
    return CANDIDATES if record.score_floor is not None and CANDIDATES in record.tables else RESULTS


def class_label(task: TaskSpec, index: int) -> str:
    return task.labels[index] if 0 <= index < len(task.labels) else f"Class {index}"


def area_columns(record: RunRecord) -> list[str]:
    """A segmenter's, in the order of its classes."""
    return [name for name in record.answer_columns if name.startswith("pixels_") and record.task.kind == "segment"]


def _length(record: RunRecord, name: str) -> int:
    return record.tables.get(name, TableExtent()).length


def _records(stream: IO[bytes], end: int) -> Iterator[tuple[int, list[str]]]:
    """Each row with the byte at which it starts. After each, the stream stands at the next."""
    start = stream.tell()
    for cells in csv.reader(line.decode(errors="replace") for line in stream):
        if start >= end:
            return
        yield start, cells
        start = stream.tell()


def read_block(folder: Path, record: RunRecord, cursor: Cursor) -> IndexBlock:
    """The next rows and files. It holds the GIL for a while, so a long one belongs in a child process."""
    try:
        block = _read_block(folder, record, cursor)
    except (OSError, ValueError, TypeError, IndexError, StopIteration, csv.Error):
        block = None
    if block is None or block.cursor == cursor:
        raise UserError(f"The tables in {folder.name} were changed by another program. Run the data again.")
    return block


def _read_block(folder: Path, record: RunRecord, cursor: Cursor) -> IndexBlock:
    table, listed = shown_table(record), _length(record, FILES)
    with (folder / table).open("rb") as stream:
        if not cursor.rows:
            next(_records(stream, 1))
            cursor = Cursor(0, stream.tell(), stream.tell())
        entries, position, claimed, sample = [], cursor.entries, cursor.claimed, cursor.sample
        if position < listed:
            with (folder / FILES).open("rb") as files:
                files.seek(position)
                while position < min(listed, cursor.entries + BLOCK_BYTES):
                    line = files.readline()
                    claimed += FileEntry(*json.loads(line)).lengths[TABLES.index(table)]
                    entries.append((position, claimed))
                    position += len(line)
        end = min(_length(record, table) if position >= listed else claimed, cursor.rows + BLOCK_BYTES)
        answers = {name: record.columns.index(name) for name in record.answer_columns}
        which, score = answers.get("class"), answers.get("score")
        areas = [answers[name] for name in area_columns(record)[:MASK_CLASSES]]
        places = [0, *(record.columns.index(name) for name in record.place_columns if name not in TILE_COLUMNS)]
        rows, reached = [], stream.seek(cursor.rows)
        for start, cells in _records(stream, end):
            key, before = tuple([cells[at] for at in places]), sample
            rows.append(
                (
                    start,
                    0,
                    int(cells[which]) if which and cells[which] else NO_CLASS,
                    float(cells[score]) if score and cells[score] else math.nan,
                    sum([1 << bit for bit, at in enumerate(areas) if cells[at] not in ("", "0")]) if areas else 0,
                    key != before,
                )
            )
            sample, reached = key, stream.tell()
    return IndexBlock(np.array(rows, ROW), np.array(entries, ENTRY), Cursor(position, claimed, reached, sample))


@dataclass(frozen=True, eq=False)
class ResultRows:
    """The results at one moment. Its arrays never change, so any thread may read them."""

    folder: Path
    record: RunRecord
    rows: Array
    entries: Array
    end: int = 0  # of the last row, in bytes
    complete: bool = True  # it has all that the record counts
    _cache: dict[int, list[str]] = field(default_factory=dict)

    def cells(self, row: int) -> list[str]:
        if row not in self._cache:
            if len(self._cache) > 4096:
                self._cache.clear()
            self._cache[row] = self.cells_between(row, row + 1)[0]
        return self._cache[row]

    def named(self, row: int) -> dict[str, str]:
        return dict(zip(self.record.columns, self.cells(row), strict=True))

    def offset(self, row: int) -> int:
        return int(self.rows["start"][row]) if row < len(self.rows) else self.end

    def label(self, index: int) -> str:
        return class_label(self.record.task, index)

    def cells_between(self, first: int, last: int) -> list[list[str]]:
        """Empty cells where the table has gone or was written anew, which the next reading finds out."""
        start, end = self.offset(first), self.offset(last)
        width = len(self.record.columns)
        try:
            with (self.folder / shown_table(self.record)).open("rb") as stream:
                stream.seek(start)
                found = list(csv.reader(io.StringIO(stream.read(end - start).decode(errors="replace"), newline="")))
        except (OSError, csv.Error):
            found = []
        if len(found) != last - first or any(len(cells) != width for cells in found):
            return [[""] * width] * (last - first)
        return [list(map(plain_text, cells)) for cells in found]

    def entry(self, file: int) -> FileEntry:
        if file == len(self.entries) and (last := self.record.open_file):
            return FileEntry(*(getattr(last, name) for name in FileEntry._fields))
        try:
            return _entry(self.folder, self.record.started, self.record.generation, int(self.entries["start"][file]))
        except (OSError, ValueError, TypeError, IndexError):
            return FileEntry("", "", 0, 0, 0, 0, 0, 0, [])

    def span(self, file: int) -> range:
        """A file's rows."""
        files = self.rows["file"]  # NumPy's own search would first copy this column
        return range(bisect.bisect_left(files, file), bisect.bisect_right(files, file))


@functools.lru_cache(maxsize=1024)
def _entry(folder: Path, started: str, generation: int, start: int) -> FileEntry:
    with (folder / FILES).open("rb") as stream:
        stream.seek(start)
        return FileEntry(*json.loads(stream.readline()))


class _Growing:
    """An array whose earlier views stay valid as it grows."""

    def __init__(self, kind: np.dtype[np.void]) -> None:
        self._room = self.view = np.empty(0, kind)

    def extend(self, more: Array) -> None:
        used, needed = len(self.view), len(self.view) + len(more)
        if needed > len(self._room):
            self._room = np.empty(2 * needed, more.dtype)
            self._room[:used].view(np.uint8)[:] = self.view.view(np.uint8)  # as bytes, which frees the GIL
        self._room[used:needed] = more
        self.view = self._room[:needed]


class ResultsIndex:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.latest: ResultRows | None = None
        self._cursor: Cursor
        self._forget()

    def advance(self, elsewhere: Callable[..., IndexBlock]) -> ResultRows | None:
        """Read on by one block. `elsewhere(function, *arguments)` calls a function in a child process."""
        record, latest = read_record(self.folder), self.latest
        if record.replacing or (latest and latest.complete and record == latest.record):
            return latest
        if latest and (record.generation, record.started) != (latest.record.generation, latest.record.started):
            self._forget()
        if left := self._left(record):
            arguments = (self.folder, record, self._cursor)
            block = read_block(*arguments) if left <= SMALL_BYTES else elsewhere(read_block, *arguments)
            after = read_record(self.folder)
            if after.replacing or after.generation != record.generation:
                return latest
            self._entries.extend(block.entries)
            block.rows["file"] = np.searchsorted(self._entries.view["rows_end"], block.rows["start"], "right")
            self._rows.extend(block.rows)
            self._cursor = block.cursor
        rows, entries = self._rows.view, self._entries.view
        self.latest = ResultRows(self.folder, record, rows, entries, self._cursor.rows, not self._left(record))
        return self.latest

    def _left(self, record: RunRecord) -> int:
        rows, entries = _length(record, shown_table(record)), _length(record, FILES)
        return rows and max(rows - self._cursor.rows, 0) + max(entries - self._cursor.entries, 0)

    def _forget(self) -> None:
        self._rows, self._entries, self._cursor = _Growing(ROW), _Growing(ENTRY), Cursor()
