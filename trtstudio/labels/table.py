"""A CSV file or workbook: of files and their labels, or with the samples themselves in its rows."""

from __future__ import annotations

import functools
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtstudio.core.errors import UserError
from trtstudio.labels.base import ByPlace, LabelReading, LabelSearch, LabelSource, Truth, choose_split, unusable
from trtstudio.labels.classes import whole_number
from trtstudio.labels.columns import chosen_columns, label_columns, named_as_labels, read_truths
from trtstudio.labels.pairing import FileIndex, is_other_split, stem_of
from trtstudio.labels.questions import ask
from trtstudio.labels.reading import read_text
from trtstudio.labels.words import split_of
from trtstudio.runtime.data_kinds import DATASETS, kind_by_name
from trtstudio.runtime.datasets import table_columns
from trtstudio.runtime.datasets.table_inputs import usual_widths
from trtstudio.runtime.datasets.text_columns import open_texts, text_columns
from trtstudio.runtime.errors import UnsettledOption
from trtstudio.runtime.prediction import InputFile
from trtstudio.runtime.tables.cells import DecimalMark, name_key
from trtstudio.runtime.tables.source import RawBlock
from trtstudio.runtime.tables.table import DataTable, open_table

_FILE = re.compile(r".*(file|path|image|img|photo|picture|recording|video).*|id|name")
_SPLIT = re.compile(r"split|set|subset|partition|usage|phase")
_PLACES = ("frame", "page", "row")
_RESULTS = {"file", "class", "label", "score"}  # the table of a run
_PROBED_ROWS, _MAX_TABLES = 2000, 50


def find(search: LabelSearch) -> list[LabelSource]:
    tables = [file for file in search.files if kind_by_name(file.name) == "tables"]
    tables = tables or [
        file
        for file in search.files
        if len(search.files) == 1 and kind_by_name(file.name, search.export_spec.text) == "tables"
    ]
    locations = [str(search.given)] if search.is_explicit else search.sides_ending(*DATASETS["tables"])
    if search.is_explicit and kind_by_name(locations[0]) == "arrays":
        return []
    is_lone = len(search.everything) == 1 and bool(tables)
    if is_lone and search.given in (None, tables[0].path):
        locations = []
    # Where the samples are tables too, a list of them lies above them.
    locations = sorted(locations, key=lambda location: len(Path(location).parts))[:_MAX_TABLES]
    found = [] if is_lone else [own for location in locations if (own := _list_of_files(search, location))]
    if found or not tables or (search.given and not is_lone and search.given not in (search.root, tables[0].path)):
        return found
    if len(tables) < len(search.files) and search.export_spec.image:
        return []
    apart = search.given if is_lone and search.is_explicit and locations else None
    read = functools.partial(_read_samples, search, tables, apart)
    return [LabelSource(apart or (tables[0].path if len(tables) == 1 else search.root), read, is_weak=not is_lone)]


def names_files(path: Path, search: LabelSearch) -> bool:
    """Whether a table that was given as the data is rather a list of the files around it."""
    if search.export_spec.text:
        return False
    table = _open_samples(search, path)
    if search.export_spec.image and len(table.names) < sum(_widths(search).values()):
        return True
    has_files = any("." in cell and kind_by_name(cell) for cell in table.head.rows[0])
    takes_text = any(spec.dtype == "string" for spec in search.export_spec.inputs)
    return has_files and not takes_text and not set(table_columns.numeric_columns(table)) - set(named_as_labels(table))


class _SpacedList:
    """Lines of a file's name, a space and its label, as Caffe and ImageNet have them."""

    line_word, blocks = "line", 1
    usual_mark: DecimalMark | None = "."

    def __init__(self, path: Path) -> None:
        self.title, self._path = path.name, path

    def read(self, start: object | None) -> RawBlock:
        lines = enumerate(read_text(str(self._path)).splitlines(), 1)
        rows = {number: line.strip().rsplit(None, 1) for number, line in lines if line.strip()}
        return RawBlock(list(rows.values()), list(rows), None)


def _open_list(search: LabelSearch, location: str) -> DataTable:
    index = _index(search)
    table = open_table(Path(location), search.options, (), lambda own: bool(_file_columns(index, own)))
    if len(table.names) == 1 and " " in table.head.rows[0][0]:
        return DataTable(_SpacedList(Path(location)), replace(search.options, header=search.options.header or 0))
    if search.options.header is None and table.has_header and not any(map(whole_number, table.names)):
        is_first_a_file = any(index.candidates(name) for name in table.names if not _FILE.fullmatch(name_key(name)))
        if is_first_a_file or any(kind_by_name(name) and "." in name for name in table.names):
            return open_table(Path(location), replace(search.options, header=0))
    return table


def _index(search: LabelSearch) -> FileIndex:
    if FileIndex not in search.cache:
        search.cache[FileIndex] = FileIndex(search, search.everything)
    index: FileIndex = search.cache[FileIndex]
    return index


def _file_columns(index: FileIndex, table: DataTable) -> list[int]:
    """Those that name the most files. Numbers name files only if they differ, or the column says that it does."""
    hits = {}
    for at, column in enumerate(table.columns[:200]):
        cells = [row[at] for row in table.head.rows[:_PROBED_ROWS] if row[at]]
        is_named = bool(_FILE.fullmatch(name_key(column.name)))
        if not column.is_numeric or is_named or len(set(cells)) == len(cells):
            count = sum(bool(index.candidates(cell)) for cell in set(cells))
            count = count or any("." in cell and kind_by_name(cell) is not None for cell in cells[:5])
            hits[at] = (count > 0, not column.is_numeric, is_named, count)
    return [at for at, fit in hits.items() if fit[0] and fit == max(hits.values())]


def _list_of_files(search: LabelSearch, location: str) -> LabelSource | None:
    if is_other_split(search, location):
        return None
    try:
        table = _open_list(search, location)
    except (UserError, OSError) as error:
        if search.is_explicit:
            raise
        is_open = isinstance(error, UnsettledOption)
        return unusable(Path(location), error) if is_open else None
    columns = _file_columns(_index(search), table)
    if search.answers.file_column and (search.is_explicit or search.answers.file_column in table.names):
        columns = chosen_columns(table, [search.answers.file_column], "file_column")
    if not columns or (not search.is_explicit and (set(table.names) >= _RESULTS or len(table.names) < 2)):
        return None
    names, split = {file.name for file in search.files}, split_of(stem_of(location)) * bool(search.split)
    cells = (row[columns[0]] for row in table.rows())
    if not any(file.name in names for cell in cells for file in _index(search).candidates(cell, split)):
        return None
    is_weak = not (search.is_explicit or named_as_labels(table)) and len(table.names) > 2
    return LabelSource(Path(location), functools.partial(_read_list, search, table, columns, split), is_weak)


def _read_list(search: LabelSearch, table: DataTable, columns: list[int], split: str) -> LabelReading:
    index, rows = _index(search), list(table.rows())
    if len({tuple(tuple(index.candidates(row[at])) for row in table.head.rows) for at in columns}) > 1:
        text = f"More than one column of {table.title} could name the files. Which does?"
        raise ask("file_column", text, [table.names[at] for at in columns])
    keys = list(map(name_key, table.names))
    place = next((keys.index(name) for name in _PLACES if name in keys and keys.index(name) not in columns), None)
    split_column = _split_column(table)
    chosen = label_columns(search, table, {*columns, place, split_column} - {None}, holds_samples=False)  # type: ignore[arg-type]
    own_split = ""
    if split_column is not None and not search.split:
        own_split = _chosen_split(search, {split_of(row[split_column]) for row in rows})
    found = [(row, index.find(row[columns[0]], table.title, split)) for row in rows if row[columns[0]]]
    others = {it.name for row, it in found if it and own_split and split_of(row[split_column or 0]) != own_split}
    found = [(row, file) for row, file in found if not own_split or split_of(row[split_column or 0]) == own_split]
    missing = [row[columns[0]] for row, file in found if file is None]
    names = {file.name for file in search.files}
    kept = [(row, file) for row, file in found if file and file.name in names]
    truths: dict[str, Any] = {}
    values = read_truths(search, table, chosen, [[row[at] for at in chosen] for row, _ in kept])
    for (row, file), truth in zip(kept, values, strict=True):
        if truth is None:
            continue
        holder, key = truths, file.name
        if place is not None and kind_by_name(file.name) != "images" and (at := whole_number(row[place])) is not None:
            holder, key = truths.setdefault(file.name, ByPlace(keys[place], {})).truths, at  # type: ignore[assignment]
        if holder.setdefault(key, truth) != truth:
            raise UserError(f"{table.title} gives {file.name} two different labels. Keep one row for it.")
    others |= {file.name for file in search.files if kind_by_name(file.name) == "tables"}
    return LabelReading(truths, missing, others, _value_names(search, table, chosen), split=own_split)


def _split_column(table: DataTable) -> int | None:
    named = (at for at, name in enumerate(table.names) if _SPLIT.fullmatch(name_key(name)))
    return next((at for at in named if split_of(table.head.rows[0][at])), None)


def _chosen_split(search: LabelSearch, splits: set[str]) -> str:
    known = sorted(splits - {""})
    return choose_split(known, search.answers.split, search.classes.remarks) if len(known) > 1 else ""


def _value_names(search: LabelSearch, table: DataTable, chosen: list[int]) -> tuple[str, ...]:
    return tuple(table.names[at] for at in chosen) if search.export_spec.task.kind == "regress" else ()


def _widths(search: LabelSearch) -> dict[str, int]:
    return {
        name: width for name, width in usual_widths(search.export_spec).items() if name not in search.options.values
    }


def _open_samples(search: LabelSearch, path: Path) -> DataTable:
    if search.export_spec.text:
        return open_texts(path, search.options)
    width, known = sum(_widths(search).values()), search.options.columns
    known = known or tuple(table_columns.input_key(name) for name in _widths(search))
    return open_table(path, search.options, known, lambda table: len(table.names) >= width)


def _read_samples(search: LabelSearch, files: list[InputFile], apart: Path | None) -> LabelReading:
    """`apart` has the labels, if they are not among the samples' own columns."""
    split = "" if search.split else _chosen_split(search, {split_of(stem_of(file.location)) for file in files})
    others = {file.name for file in files if split and split_of(stem_of(file.location)) != split}
    files = [file for file in files if file.name not in others]
    first = _open_samples(search, files[0].path)
    if text := search.export_spec.text:
        inputs = text_columns(first, search.options, text)
    else:
        given = table_columns.listed_columns(first, search.options.columns)
        inputs = given or table_columns.named_columns(first, _widths(search)) or []
    split_column, places, cells = _split_column(first), [], []
    if apart:
        labels = open_table(apart, search.options)
        shared = next((name for name in labels.names if name in first.names and labels.has_header), None)
        chosen = label_columns(search, labels, [labels.names.index(shared)] if shared else [], holds_samples=False)
        rows = _aligned(first, labels, shared)
        places, cells = [(files[0].name, row) for row in rows], [[row[at] for at in chosen] for row in rows.values()]
        not_inputs = [first.names.index(shared)] if shared else []
    else:
        labels = first
        chosen = not_inputs = label_columns(search, first, inputs, holds_samples=True)
        if set(chosen) & set(inputs):
            raise UserError("The labels are among the columns that the model is given. Correct --columns.")
        splits = []
        for file in files:
            table = first if file is files[0] else _open_samples(search, file.path)
            if table.names != first.names:
                raise UserError(f"{table.title} and {first.title} have different columns. Give one table at a time.")
            for block in map(table.block, range(table.blocks)):
                numbers = [at for at in range(len(block.rows)) if at not in block.misshapen]
                places += [(file.name, block.first + at) for at in numbers]
                cells += [[block.rows[at][column] for column in chosen] for at in numbers]
                splits += [] if split_column is None else [split_of(block.rows[at][split_column]) for at in numbers]
        if not (search.split or split) and (split := _chosen_split(search, set(splits))):
            cells = [row if own == split else [""] * len(row) for row, own in zip(cells, splits, strict=True)]
    truths: dict[str, dict[int, Truth]] = {}
    for (name, row), truth in zip(places, read_truths(search, labels, chosen, cells), strict=True):
        if truth is not None:
            truths.setdefault(name, {})[row] = truth
    return LabelReading(
        {name: ByPlace("row", own) for name, own in truths.items()},
        not_samples=others,
        names=_value_names(search, labels, chosen),
        columns=() if inputs else _input_columns(search, first, not_inputs),
        split=split,
    )


def _aligned(samples: DataTable, labels: DataTable, key: str | None) -> dict[int, list[str]]:
    """The row of labels for each row of samples: by the column that they share, or else in order."""
    rows = list(labels.rows())
    if key is None:
        if (count := sum(1 for _ in samples.rows())) != len(rows):
            raise UserError(
                f"{samples.title} has {count:,} rows, and {labels.title} has {len(rows):,}. "
                "Give a label for each row, or give both tables a column of ids with the same name."
            )
        return dict(enumerate(rows))
    here, there = samples.names.index(key), labels.names.index(key)
    if len(by_key := {row[there]: row for row in rows}) < len(rows):
        raise UserError(f"{labels.title} has the same '{key}' in two rows. Keep one row for each.")
    return {number: by_key[row[here]] for number, row in enumerate(samples.rows()) if row[here] in by_key}


def _input_columns(search: LabelSearch, table: DataTable, labels: list[int]) -> tuple[str, ...]:
    """Empty where the run has to ask in any case."""
    if len(_widths(search)) > 1 or any(spec.dtype == "string" for spec in search.export_spec.inputs):
        return ()
    if not (columns := [at for at in table_columns.measured_columns(table) if at not in labels]):
        raise table_columns.which_columns(table, f"{table.title} has no plain measurements beside its labels", [])
    search.remark(f"The model is given these columns, in this order: {table_columns.summary(table, columns)}.")
    return tuple(table.names[at] for at in columns)
