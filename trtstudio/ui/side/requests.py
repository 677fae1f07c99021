"""The questions that take a click and no typing: leave to run code, a missing component, the author's file."""

from __future__ import annotations

from collections.abc import Iterator

from PySide6.QtWidgets import QWidget

from trtstudio.app.model import OpenModel
from trtstudio.core.findings import Question
from trtstudio.core.formats import FORMATS
from trtstudio.ui.commands import Commands
from trtstudio.ui.widgets import STRETCH, Text, button, column, frame, row

_WHAT_IT_MEANS = (
    "That code could do anything that you can do on {}, such as read, change or delete your files. "
    "Go on only if you made it yourself, or trust where it came from."
)
_HOW_LONG = "Your answer holds for these very files, until you close the model."


def request_card(commands: Commands, model: OpenModel, question: Question) -> Iterator[QWidget]:
    if question.kind == "trust_code":
        chosen = commands.session.computers.chosen
        trust = button("I trust it: run its code", lambda: commands.session.trust(model))
        meaning = Text(_WHAT_IT_MEANS.format(f"this computer and on {chosen}" if chosen else "this computer"))
        yield frame("plain", column(meaning, Text(_HOW_LONG, "small"), row(trust, STRETCH), margin=11))
    elif question.kind == "component":
        yield Text("It is downloaded and installed for you, and the model then opens by itself.", "muted")
    else:
        yield Text("It is the .py file in which the network is built, often called model.py or train.py.", "muted")


def offered_code(commands: Commands, model: OpenModel) -> Iterator[QWidget]:
    """A Python file that came along, for a model that has not asked for one."""
    file, found = model.offered_code, model.inspection
    if file and file != model.options.custom_code and found and "custom_code" in FORMATS[found.graph.format].options:
        use = button("Use it…", lambda: commands.use_python_file(model, file), "link")
        text = Text(f"{file.name} has not been run. Use it if it defines this model, or layers of its own.")
        yield frame("plain", column(text, use, gap=4, margin=11))
