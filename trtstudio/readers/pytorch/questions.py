"""What is asked before a PyTorch file can be opened, or said instead."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path

from trtstudio.core.errors import OpenQuestion, UserError
from trtstudio.core.findings import Question, choice_question
from trtstudio.core.graph import shortened
from trtstudio.readers.base import answer_to

_USUAL = ("torch.", "torchvision.", "timm.", "ultralytics.", "collections.", "numpy.", "__torch__.", "_codecs.encode")
_PLAIN = {f"{module}.{name}" for module in ("builtins", "__builtin__") for name in ("set", "slice", "range", "object")}


def trust_question(path: Path, kind: str, names: Collection[str] = ()) -> Question:
    others = sorted(name for name in names if not name.startswith(_USUAL) and name not in _PLAIN)
    listed = f" It would call {shortened(', '.join(map(ascii, others)), 200)}." if others else ""
    text = (
        f"{path.name} is {kind}. Opening it can run any code that its author put in it, with access to all your "
        f"files.{listed} Open it only if you trust where it came from."
    )
    return Question("trust_code", "", text, "--trust-code")


def code_question(why: str) -> Question:
    text = f"{why} Give the Python file that defines the model. Its code will be run, so give only one that you trust."
    return Question("custom_code", "", text, "--custom-code FILE.py")


def quantised(title: str) -> UserError:
    return UserError(f"{title} was quantised in PyTorch. Give the model from before that, and choose INT8 here.")


def chosen(subject: str, text: str, choices: dict[str, str], values: Mapping[str, str]) -> str:
    """The only choice, or the user's. Raises OpenQuestion until she has made it."""
    question = choice_question(subject, text, choices)
    if answer := answer_to(question, values):
        return answer
    if len(choices) > 1:
        raise OpenQuestion(question)
    return next(iter(choices))
