"""A classifier's table: a row for each sample, or for each step of a sequence."""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ...cells import text_cell
from ...prediction import Prediction
from ...spec import Array, ClassOutput
from .base import MAX_COLUMNS, SampleRows, Tabulator, class_key

PRESENT = 0.5  # the score from which a class that stands alone counts as present


class _HeadCells(NamedTuple):
    """For every step of every sample in turn."""

    cells: list[str]
    keys: list[tuple[str, ...]]  # of the classes that count


class ClassTabulator(Tabulator):
    def prepare(self) -> Iterable[str]:
        outputs = [output for output in self.task.class_outputs if not output.spatial] or self.task.class_outputs
        # Beside a softmax, a plain linear output is more likely a measurement than a second choice.
        self._heads = [output for output in outputs if output.form != "logits" or outputs[0].form == "logits"]
        if not self._heads:
            return super().prepare()
        self._others = self.narrow_outputs(but_for=[head.name for head in self._heads])
        self._has_steps = any(map(self._is_sequence, self._heads)) and not self.export_spec.text
        self._class_cells = functools.cache(self._cells_of_class)
        columns = ["step"] * self._has_steps
        for output in self._heads:
            head, own = self._head(output), ["class", "label", "score"]
            if self._is_multi_label(output):
                own += ["labels", *(f"score_{self.label(at, head)}" for at in range(self._score_columns(output)))]
            columns += [f"{head}_{name}" if head else name for name in own]
        return columns + self.value_columns(self._others)

    def rows(self, samples: Sequence[Prediction]) -> list[SampleRows]:
        if not self._heads:
            return super().rows(samples)
        if self._has_steps:  # their lengths may differ
            return [self._sequence(sample) for sample in samples]
        heads = [self._read(samples, output) for output in self._heads]
        parts = [head.cells for head in heads] + ([self.value_cells(samples, self._others)] if self._others else [])
        keys = heads[0].keys if len(heads) == 1 else [sum(own, ()) for own in zip(*(it.keys for it in heads))]  # noqa: B905
        return [
            SampleRows(self.columns, (line,), dict.fromkeys(own, 1))
            for line, own in zip(map(",".join, zip(*parts, strict=True)), keys, strict=True)
        ]

    def _sequence(self, sample: Prediction) -> SampleRows:
        """An output with one answer has it in every row."""
        heads = [self._read([sample], output) for output in self._heads]
        steps = max(1, *(len(head.cells) for head in heads))
        parts = [list(map(str, range(steps)))]
        for output, (cells, _) in zip(self._heads, heads, strict=True):
            blank = "," * (3 + self._score_columns(output) if self._is_multi_label(output) else 2)
            parts.append(cells * steps if len(cells) == 1 else cells + [blank] * (steps - len(cells)))
        if self._others:
            parts.append(self.value_cells([sample], self._others) * steps)
        counts = collections.Counter(itertools.chain.from_iterable(keys for head in heads for keys in head.keys))
        return SampleRows(self.columns, list(map(",".join, zip(*parts, strict=True))), counts)

    def _read(self, samples: Sequence[Prediction], output: ClassOutput) -> _HeadCells:
        head, array = self._head(output), np.array([sample.outputs[output.name] for sample in samples])
        array = array[..., None] if output.axis is None else array.swapaxes(output.axis + 1, -1)
        array = array.reshape(-1, array.shape[-1])
        if output.form == "indices":
            found = [self._class_cells(index, head) for index in array[:, 0].astype(np.int64).tolist()]
            return _HeadCells([cells for cells, _ in found], [keys for _, keys in found])
        cells, keys = [], []
        for index, score in zip(*_top(array, output), strict=True):
            own = self._class_cells(index, head) if score == score else (",,", ("",))  # NaN chooses no class
            cells.append(f"{own[0]}{score:.6g}")
            keys.append(own[1])
        if self._is_multi_label(output):
            count = self._score_columns(output)
            for row, scores in enumerate(array):
                present = np.flatnonzero(scores >= PRESENT).tolist()
                labels = text_cell("; ".join(self.label(index, head) for index in present))
                cells[row] += f",{labels}" + ",%.6g" * count % tuple(scores[:count].tolist())
                keys[row] = tuple(class_key(index, head) for index in present) or ("",)
        return _HeadCells(cells, keys)

    def _cells_of_class(self, index: int, head: str) -> tuple[str, tuple[str, ...]]:
        return f"{index},{text_cell(self.label(index, head))},", (class_key(index, head),)

    def is_labelled(self, head: str) -> bool:
        """With several outputs, the names belong to those that have as many classes."""
        fitting = [it.name for it in self._heads if self.class_count(it.name) == len(self.task.labels)]
        return (head or self._heads[0].name) in fitting if fitting else not head

    def _head(self, output: ClassOutput) -> str:
        return "" if output is self._heads[0] else output.name

    def _is_multi_label(self, output: ClassOutput) -> bool:
        shape = self._outputs[output.name].shape
        return output.form == "independent" and output.axis is not None and bool(shape and shape[output.axis] != 1)

    def _score_columns(self, output: ClassOutput) -> int:
        count = self.class_count(output.name)
        return count if count <= MAX_COLUMNS else 0

    def _is_sequence(self, output: ClassOutput) -> bool:
        shape = self._outputs[output.name].shape or ()
        sizes = [size for axis, size in enumerate(shape) if axis != output.axis and axis >= self.export_spec.batched]
        return math.prod(size if isinstance(size, int) else 2 for size in sizes) != 1


def _top(scores: Array, output: ClassOutput) -> tuple[list[int], list[float]]:
    """Each row's class, and its score from 0 to 1."""
    scores = scores.astype(np.float32, copy=False)
    if scores.shape[1] == 1:
        scores = np.hstack([np.zeros_like(scores) if output.form == "logits" else 1 - scores, scores])
    classes = scores.argmax(1)
    best = scores[np.arange(len(scores)), classes]
    if output.form == "logits":
        with np.errstate(invalid="ignore"):
            best = 1 / np.exp(scores - best[:, None]).sum(1)
    return classes.tolist(), best.tolist()
