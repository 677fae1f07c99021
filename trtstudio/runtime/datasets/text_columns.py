"""Opens a table or a text file for a text model, and decides which column holds the texts."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from ..data_kinds import RECORDS_SUFFIX, TEXT_SUFFIX
from ..data_options import DataOptions
from ..errors import UnsettledOption, UserError
from ..spec import TextPreprocessing
from ..tables.cells import name_key
from ..tables.json_lines import HEADER, JsonLines
from ..tables.lines import COLUMN, TextLines
from ..tables.table import DataTable, open_table
from ..wording import count
from . import table_columns

_TEXT = re.compile(
    r"(\w+[ _-])?(text|sentence|review|comment|abstract|content|body|message|tweet|post|document|response|answer"
    r"|feedback|note|description|paragraph|passage|utterance|headline|phrase)s?"
)
_PAIRS = (
    *(("text", "text_pair"), ("premise", "hypothesis"), ("sentence1", "sentence2"), ("question1", "question2")),
    *((first, second) for first in ("query", "question") for second in ("passage", "document", "answer", "text")),
)
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{1,2}|\S*[^\W\d_]\S*")  # some scripts have no spaces
_SENTENCE = 3  # words
_PROBED_ROWS, _PROBED_CHARACTERS = 200, 2000


def open_texts(path: Path, options: DataOptions) -> DataTable:
    """Every row under the names is a sample, even one that reads like a note or a total."""
    if path.suffix.lower() == RECORDS_SUFFIX:
        return DataTable(JsonLines(path, options.encoding), replace(options, header=HEADER), of_texts=True)
    if path.suffix.lower() == TEXT_SUFFIX and not (lines := TextLines(path, options.encoding)).has_columns:
        table = DataTable(lines, replace(options, header=options.header or 0), of_texts=True)
        if not table.has_header:
            table.names, table.is_lines = [COLUMN], True
        return table
    table = _open(path, options)
    if options.header is not None or not table.has_header or _has_real_names(table, options):
        return table
    if any(row[at] == name for row in table.head.rows for at, name in enumerate(table.names)):  # such as a label
        return _open(path, replace(options, header=0))
    line = str(table.header_line)
    raise UnsettledOption(
        f"In {table.title}, '{max(table.names, key=len)[:60]}' could be the name of a column, or the first text. "
        f"Give --header {line} if it is a name, or --header 0 if there are none.",
        "header",
        (line, "0"),
        "0",
    )


def text_columns(table: DataTable, options: DataOptions, text: TextPreprocessing) -> list[int]:
    """One column, or two for a pair."""
    wanted = (
        "The model takes two texts, such as a question and a passage" if text.takes_pairs else "The model takes text"
    )
    if table.is_lines and text.takes_pairs:
        raise UserError(f"{wanted}, and {table.title} has one in each line. Give a table with a column for each.")
    if table.is_lines:
        return [0]
    words = {at: _mean_words(table, at) for at in range(len(table.names))}
    wordy = sorted((at for at in words if words[at] and not table.columns[at].is_numeric), key=lambda at: -words[at])
    proposal = sorted(wordy[: 1 + text.takes_pairs])
    if options.columns:
        chosen = table_columns.listed_columns(table, options.columns)
        if len(chosen) == 2 and text.by_word:
            raise table_columns.which_columns(table, "The model takes one text, and you chose 2 columns", proposal)
        if not 1 + text.takes_pairs <= len(chosen) <= 2:
            raise table_columns.which_columns(
                table, f"{wanted}, and you chose {count(len(chosen), 'column')}", proposal
            )
        return chosen
    if len(wordy) <= text.takes_pairs:
        raise UserError(
            f"{wanted}, and {table.title} has {count(len(wordy), 'column')} of text among "
            f"{table_columns.summary(table, range(len(table.names)))}. Give a table with its texts."
        )
    pair = _plain_pair(table)
    if pair and not (text.takes_pairs or text.by_word):  # its files may not say that it compares them
        cause = f"The model takes one text or a pair, and {table.title} has what may be a pair"
        raise table_columns.which_columns(table, cause, proposal)
    if plain := pair if text.takes_pairs else _plain_column(table, wordy, words):
        return plain
    raise table_columns.which_columns(table, f"{wanted}, and {table.title} has more than one column of it", proposal)


def _open(path: Path, options: DataOptions) -> DataTable:
    def suits(table: DataTable) -> bool:
        if options.columns:
            return all(name_key(name) in map(name_key, table.names) or name.isdecimal() for name in options.columns)
        is_named = any(_TEXT.fullmatch(name_key(name)) for name in table.names)
        return is_named or any(_mean_words(table, at) >= _SENTENCE for at in range(len(table.names)))

    return open_table(path, options, options.columns, suits, of_texts=True)


def _words(cell: str) -> int:
    return len(_WORD.findall(cell[:_PROBED_CHARACTERS]))


def _mean_words(table: DataTable, column: int) -> float:
    counts = [_words(row[column]) for row in table.head.rows[:_PROBED_ROWS] if row[column]]
    return sum(counts) / max(len(counts), 1)


def _has_real_names(table: DataTable, options: DataOptions) -> bool:
    """A survey's columns are named by its questions."""
    given = set(map(name_key, options.columns))
    if any(own.is_numeric and own.is_named for own in table.columns) or given & set(map(name_key, table.names)):
        return True
    if any(_TEXT.fullmatch(name_key(name)) or name_key(name) in ("id", "label", "timestamp") for name in table.names):
        return True
    return all(_words(name) < _SENTENCE and not name.endswith((".", "!")) for name in table.names)


def _plain_column(table: DataTable, wordy: list[int], words: dict[int, float]) -> list[int]:
    """`wordy` has the longest first."""
    keys = {at: name_key(table.names[at]) for at in wordy}
    sentences = [at for at in wordy if words[at] >= _SENTENCE]
    named = [at for at in sentences or wordy if _TEXT.fullmatch(keys[at])]
    exact = [at for at in named if keys[at] in (COLUMN, "sentence")]
    options = (exact, named if named == wordy[:1] or not sentences else [], sentences, wordy)
    return next((own for own in options if len(own) == 1), [])


def _plain_pair(table: DataTable) -> list[int]:
    """Their order matters, so only their names can settle it."""
    keys = list(map(name_key, table.names))
    found = [pair for pair in _PAIRS if set(pair) <= set(keys)]
    return list(map(keys.index, found[0])) if len(found) == 1 else []
