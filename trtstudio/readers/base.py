"""What a reader offers, and the rules that hold for every format.

A reader is a module with `open_model(files: Mapping[Path, FileKind]) -> Scanner`, which finds missing companions.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Protocol, TypeAlias

from trtstudio.core import limits
from trtstudio.core.errors import OpenQuestion, UserError
from trtstudio.core.findings import Inspection, Problem, Question, choice_question
from trtstudio.core.formats import FORMATS, Format
from trtstudio.core.options import Options
from trtstudio.ir.lowered import Lowered
from trtstudio.runtime.wording import count

DROPOUT = choice_question(
    "dropout",
    "The file has dropout switched on, so its answers are random. That may be on purpose, as in Monte Carlo dropout, "
    "or left on from training.",
    {"off": "the same answer on every run", "random": "a new random answer on every run"},
)
_HEAD_CHOICES = ("yolo", "detr")  # asked of any format's graph, by rewrite/heads


class Scan(Protocol):
    """A model read under some options: quickly, with no TensorFlow."""

    inspection: Inspection

    def lower(self) -> Lowered:
        """Called at most once, and only with no blocking problem and no open question about the graph."""


Scanner: TypeAlias = Callable[[Options], Scan]


class SourceModel:
    def __init__(self, entry: Format, scanner: Scanner) -> None:
        self._format, self._scanner = entry, scanner
        self._last: tuple[Options, Scan] | None = None  # kept for the lowering, so that the files are read once

    def scan(self, options: Options) -> Inspection:
        """The graph, its interface, open questions and blocking problems."""
        self._last = None
        self._last = options, self._scan(options)
        return self._last[1].inspection

    def lower(self, options: Options) -> Lowered:
        scan = self._last[1] if self._last and self._last[0] == options else None
        self._last = None
        scan = scan or self._scan(options)
        about_the_graph = tuple(question for question in scan.inspection.questions if question.kind != "values")
        require_convertible(replace(scan.inspection, questions=about_the_graph))
        lowered = scan.lower()
        return replace(lowered, no_original=lowered.no_original or self._format.no_reference)

    def _scan(self, options: Options) -> Scan:
        for name in (name for entry in FORMATS.values() for name in entry.options):
            if name not in self._format.options and getattr(options, name) != getattr(Options(), name):
                flag = f"--{name.replace('_', '-')}"
                raise UserError(f"{flag} does not apply to {self._format.title} models. Leave it out.")
        values = {name: value for name, value in options.values.items() if name not in _HEAD_CHOICES}
        return self._scanner(replace(options, values=values))


def require_convertible(inspection: Inspection) -> None:
    """Refuse a model that has a node which nothing can run, or an open question."""
    refuse_any([problem for problem in inspection.problems if problem.blocking])
    if inspection.questions:
        raise OpenQuestion(*inspection.questions)


def refuse_any(problems: Sequence[Problem]) -> None:
    if problems:
        first = problems[0]
        others = f" and {count(len(problems) - 1, 'other node')}" if len(problems) > 1 else ""
        raise UserError(f"'{first.node}' ({first.op}){others} cannot be converted. {first.reason} {first.advice}")


def answer_to(question: Question, values: Mapping[str, str]) -> str | None:
    answer = values.get(question.subject)
    if answer is not None and answer not in question.choices:
        raise UserError(f"'{answer}' is not an answer for '{question.subject}'. Give {question.flag}.")
    return answer


def require_weights_within_limit(owner: str, size: int, advice: str = "Use a smaller model, or a part of it.") -> None:
    if size > limits.WEIGHT_BYTES:
        raise UserError(f"{owner} is too large: the limit is {limits.WEIGHT_BYTES / 1e9:g} GB of weights. {advice}")


def damaged(title: str, cause: str) -> UserError:
    return UserError(f"{title} is damaged: {cause}. Download or export it again.")
