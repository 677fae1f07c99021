"""Checks the options that only a Keras model takes."""

from __future__ import annotations

import difflib
import json
from dataclasses import dataclass
from typing import Any

from trtstudio.core.errors import UserError
from trtstudio.core.options import Options
from trtstudio.readers.keras.layers import LAYERS, functions
from trtstudio.readers.keras.tensors import activations

BACKEND = "backend"
_BACKENDS = ("tensorflow", "theano")


@dataclass(frozen=True)
class Choices:
    treat: dict[str, str]
    values: dict[str, Any]  # of inputs, and of the names that Lambdas use
    backend: str | None


def read_choices(options: Options) -> Choices:
    if options.classes is not None:
        raise UserError("--classes does not apply to a Keras model. Leave it out.")
    backend = options.values.get(BACKEND, "").strip('"').lower() or None
    if backend not in (None, *_BACKENDS):
        raise UserError(f"'{backend}' is not a back end. Give --set {BACKEND}={' or '.join(_BACKENDS)}.")
    values = {name.removesuffix(":0"): _value(name, text) for name, text in options.values.items() if name != BACKEND}
    return Choices({own: _standard(name) for own, name in options.treat.items()}, values, backend)


def _standard(name: str) -> str:
    names = [*activations.NAMES, *(kind for kind in LAYERS if kind not in functions.KINDS)]
    spellings = {standard.lower(): standard for standard in names}
    if found := name if name in names else spellings.get(name.lower()):
        return found
    close = difflib.get_close_matches(name, names)
    hint = f"Did you mean {' or '.join(close)}?" if close else "Give a name such as Conv1D or relu."
    raise UserError(f"'{name}' is not a standard Keras layer or activation. {hint}")


def _value(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise UserError(f"The value of {name} cannot be read. Write it as JSON, such as 0.5 or [1, 2, 3].") from None
