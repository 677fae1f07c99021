"""Checks the options that only a Keras model takes."""

from __future__ import annotations

import difflib
import json
from dataclasses import dataclass
from typing import Any

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Question
from trtstudio.core.options import Options
from trtstudio.readers.keras.dialect import Dialect
from trtstudio.readers.keras.layers import LAYERS
from trtstudio.readers.keras.obstacles import stand_ins
from trtstudio.readers.keras.questions import OWN, QUESTIONS, own_name_question
from trtstudio.readers.keras.tensors import activations

BACKEND = "backend"
_BACKENDS = ("tensorflow", "theano")


@dataclass(frozen=True)
class KerasOptions:
    treat: dict[str, str]
    values: dict[str, Any]  # of inputs, and of the names that Lambdas use
    backend: str | None
    answers: dict[str, str]


def read_choices(options: Options, dialect: Dialect) -> KerasOptions:
    backend = options.values.get(BACKEND, "").strip('"').lower() or None
    if backend not in (None, *_BACKENDS):
        raise UserError(f"'{backend}' is not a back end. Give --set {BACKEND}={' or '.join(_BACKENDS)}.")
    if backend and not dialect.standalone:
        raise UserError(f"--set {BACKEND} does not apply to a model from {dialect.title}. Leave it out.")
    treat, values, answers = {own: _standard(name) for own, name in options.treat.items()}, {}, {}
    for name, text in options.values.items():
        own_name = name in LAYERS or name in activations.NAMES
        question = own_name_question(name) if own_name else QUESTIONS.get(name.partition(":")[0])
        if question and text in question.choices:
            answers[name] = text
            treat |= {name: text} if own_name and text != OWN else {}
        elif name != BACKEND:
            values[name.removesuffix(":0")] = _value(name, text, question)
    return KerasOptions(treat, values, backend, answers)


def _standard(name: str) -> str:
    names = [*activations.NAMES, *stand_ins()]
    spellings = {standard.lower(): standard for standard in names}
    if found := name if name in names else spellings.get(name.lower()):
        return found
    close = difflib.get_close_matches(name, names)
    hint = f"Did you mean {' or '.join(close)}?" if close else "Give a name such as Conv1D or relu."
    raise UserError(f"'{name}' is not a standard Keras layer or activation. {hint}")


def _value(name: str, text: str, question: Question | None) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        if question:
            raise UserError(f"'{text}' is not an answer for {name}. Give {question.flag}.") from None
        raise UserError(f"The value of {name} cannot be read. Write it as JSON, such as 0.5 or [1, 2, 3].") from None
