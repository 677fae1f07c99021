"""Texts for a text model: one for each row of a table, or for each line of a text file."""

from __future__ import annotations

import collections
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .. import batches
from ..data_kinds import TOKENS_CUT
from ..errors import UserError
from ..prediction import Answered, InputFile, Prediction, Skipped
from ..predictor import Predictor
from ..spec import Arrays
from ..tables.table import DataTable, RowBlock
from ..tokens import EncodedText
from . import table_columns
from .base import Part
from .samples import run_samples
from .text_columns import open_texts, text_columns

_GPU_ROWS, _CPU_ROWS = 2048, 64  # that are sorted by length together
_AT_ONCE = 3


def parts(file: InputFile, predictor: Predictor) -> list[Part]:
    assert predictor.export_spec.text
    table = open_texts(file.path, predictor.options)
    chosen = text_columns(table, predictor.options, predictor.export_spec.text)
    for note in table.notes:
        predictor.remark(note)
    if not (predictor.options.columns or table.is_lines):
        predictor.remark(f"The texts are taken from {table_columns.summary(table, chosen)}.")
    gate = threading.Semaphore(_AT_ONCE)
    return [_TextPart(file, table, chosen, number, gate) for number in range(table.blocks)]


@dataclass(frozen=True)
class _TextPart:
    """The texts of one block."""

    file: InputFile
    table: DataTable
    chosen: Sequence[int]
    number: int
    gate: threading.Semaphore

    def __call__(self, predictor: Predictor) -> Iterator[list[Answered]]:
        block, size = self.table.block(self.number), _GPU_ROWS if predictor.gpu else _CPU_ROWS
        for first in range(0, len(block.rows), size):
            yield list(self._answers(predictor, block, range(first, min(first + size, len(block.rows)))))
        if block.damage:
            raise block.damage

    def _answers(self, predictor: Predictor, block: RowBlock, rows: range) -> Iterator[Answered]:
        faults = {row: fault for row in rows if (fault := self._fault(block, row))}
        good = [row for row in rows if row not in faults]
        encoded = predictor.encode([[str(block.rows[row][column]) for column in self.chosen] for row in good])
        found = dict(zip(good, zip(encoded, _run(predictor, encoded), strict=True), strict=True))
        for row in rows:
            if row in faults:
                yield Skipped(self.file, faults[row])
                continue
            text, outputs = found[row]
            if isinstance(text, UserError) or isinstance(outputs, UserError):
                yield Skipped(self.file, UserError(f"{self.table.where(block, row)}: {outputs}"))
            else:
                yield from self._predictions(predictor, block, row, text, outputs)

    def _fault(self, block: RowBlock, row: int) -> UserError | None:
        if row in block.misshapen:
            return self.table.slipped(block, row)
        if empty := [self.table.names[column] for column in self.chosen if not block.rows[row][column]]:
            return UserError(
                f"{self.table.where(block, row)} has no text in '{empty[0]}'. Fill it in, or delete the row."
            )
        return None

    def _predictions(
        self, predictor: Predictor, block: RowBlock, row: int, text: EncodedText, outputs: Arrays
    ) -> Iterator[Prediction]:
        assert predictor.export_spec.text
        place, carried = {"row": block.first + row}, dict(zip(self.table.names, block.rows[row], strict=True))
        cut = {TOKENS_CUT: str(text.cut)} if text.cut else {}
        if cut:
            predictor.remark(
                f"The model reads at most {predictor.export_spec.text.limit:,} tokens, so the rest of a longer text is "
                f"left out. The column {TOKENS_CUT} says how many."
            )
        if not (predictor.export_spec.text.by_word and outputs):
            yield Prediction(self.file, outputs, place=place, carried=carried | cut)
            return
        whole = carried.pop(self.table.names[self.chosen[0]])  # or else the table would grow as its length squared
        carried = {"word_input" if name == "word" else name: cell for name, cell in carried.items()}
        for token, start, end in text.words:
            own = {name: array[:, token : token + 1] for name, array in outputs.items()}
            start = end - len(whole[start:end].lstrip())
            cells = carried | {"word": whole[start:end]} | cut
            yield Prediction(self.file, own, place=place | {"character": start}, carried=cells)


def _run(predictor: Predictor, texts: Sequence[EncodedText | UserError]) -> list[Arrays | UserError]:
    """Texts of one padded length share batches."""
    answers: dict[int, Arrays | UserError] = {}
    alike: dict[int, dict[int, Arrays]] = collections.defaultdict(dict)
    for at, text in enumerate(texts):
        if isinstance(text, UserError):
            answers[at] = text
        else:
            alike[at if predictor.runs_in_order else next(iter(text.inputs.values())).size][at] = text.inputs
    for group in alike.values():
        inputs = batches.join(list(group.values()))
        inputs = inputs if predictor.export_spec.batched else {name: array[:, None] for name, array in inputs.items()}
        answers.update(zip(group, run_samples(predictor, inputs), strict=True))
    return [answers[at] for at in range(len(texts))]
