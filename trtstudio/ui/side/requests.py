"""The questions that take a click and no typing: leave to run code, a missing component, the author's file."""

from __future__ import annotations

from collections.abc import Iterator

from PySide6.QtWidgets import QWidget

from trtstudio.app.model import OpenModel
from trtstudio.core.findings import Question
from trtstudio.core.formats import FORMATS
from trtstudio.ui.commands import Commands
from trtstudio.ui.widgets import STRETCH, Text, button, column, frame, row

_ABOUT_ULTRALYTICS = (
    "Under that licence, whoever shares software built on it, or offers it as a service, must publish its source code.",
    "It takes about 0.5 GB. PyTorch, about 6 GB, comes with it if it is not there yet.",
)
_HOW_LONG = "Your answer holds for these very files, until you close the model."


def request_card(commands: Commands, model: OpenModel, question: Question) -> Iterator[QWidget]:
    if question.kind == "trust_code":
        chosen = commands.session.computers.chosen
        trust = button("I trust it: run its code", lambda: commands.session.trust(model))
        meaning = Text(_HOW_LONG + f" The code may run both here and on {chosen}." * bool(chosen))
        yield frame("plain", column(meaning, row(trust, STRETCH), margin=11))
    elif question.kind == "component":
        yield from (Text(text, "muted") for text in _ABOUT_ULTRALYTICS if question.subject == "ultralytics")
        yield Text("It is downloaded and installed for you, and the model then opens by itself.", "muted")
    else:
        yield Text(
            "It is the .py file or notebook in which the network is built, often called model.py or train.py.", "muted"
        )


def offered_code(commands: Commands, model: OpenModel) -> Iterator[QWidget]:
    """A Python file that came along, for a model that has not asked for one."""
    file, found = model.offered_code, model.inspection
    if file and file != model.options.custom_code and found and "custom_code" in FORMATS[found.graph.format].options:
        use = button("Use it…", lambda: commands.use_python_file(model, file), "link")
        text = Text(f"{file.name} has not been run. Use it if it defines this model, or layers of its own.")
        yield frame("plain", column(text, use, gap=4, margin=11))
