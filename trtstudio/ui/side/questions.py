"""The small form for what the files leave open."""

from __future__ import annotations

from functools import partial

from PySide6.QtWidgets import QLineEdit, QWidget

from trtstudio.app import choices, data_choices
from trtstudio.app.model import OpenModel
from trtstudio.app.session import Session
from trtstudio.core.anchors import parse_anchors
from trtstudio.core.errors import UserError
from trtstudio.core.findings import Question
from trtstudio.core.presets import PRESETS
from trtstudio.ui import dialogs
from trtstudio.ui.label_question import LabelField
from trtstudio.ui.side.scaling import ScalingTools
from trtstudio.ui.widgets import Choice, Text, button, column, frame, named

PRESET_TITLES = {key: preset.title for key, preset in PRESETS.items()}
PLACEHOLDERS = {
    "inputs": "1x224x224x3",
    "values": "A number, or a list such as [0.6, 0.7]",
    "white_level": "4095",
    "anchors": "10,13, 16,30, 33,23, …",
}
TYPED = (*data_choices.LISTS, "sample_rate", "hop")  # fields of DataOptions whose choices are not the only answers
HINTS = {
    "inputs": "Write an x between the sizes. A range such as 100:200:400 (least, usual, most) keeps one free.",
    "values": "The engine keeps this value. The author's own code or notes usually give it.",
    "white_level": "A 12-bit camera's is 4095, and a 16-bit one's 65535. The training code divides by it.",
    "anchors": "A width and a height in pixels for each.",
    "preset": "Look in the training code, or ask the model's author.",
}


class QuestionForm(QWidget):
    def __init__(self, session: Session, model: OpenModel) -> None:
        super().__init__()
        self._session, self._model = session, model
        self.fields: list[tuple[Question, QLineEdit | Choice | LabelField | None]] = []
        self._values = [question for question in model.questions if question.kind == "values"]
        self.complaint = Text(look="error")
        self.complaint.hide()
        self._scaling: ScalingTools | None = None
        cards = []
        hints = dict(HINTS)
        for question in model.questions:
            field = self._field(question)
            self.fields.append((question, field))
            parts: list[QWidget] = [Text(data_choices.asked(question)), *([field] if field else [])]
            if isinstance(field, QLineEdit) and question.kind == "data" and question.subject in data_choices.LISTS:
                parts += _list_tools(question, field)
            if hint := hints.pop(question.kind, ""):
                parts.append(Text(hint, "small"))
            if question.kind == "anchors" and isinstance(field, QLineEdit):
                parts.append(button("Read them from a file…", partial(self._pick_anchors, field), "link"))
            if question.kind == "preset":
                self._scaling = ScalingTools(session, "I don't know: show me each")
                parts.append(self._scaling)
            cards.append(frame("plain", column(*parts, gap=6, margin=11)))
        self.setLayout(column(self.complaint, *cards))

    @property
    def first_field(self) -> QWidget | None:
        return next((field for _, field in self.fields if field), None)

    @property
    def submit_title(self) -> str:
        classes = [question.proposal for question, _ in self.fields if question.kind == "classes"]
        return f"Go on with {classes[0]} class{'' if classes[0] == '1' else 'es'}" if classes else "Continue"

    def submit(self) -> None:
        model, options = self._model, self._model.options
        if self._scaling and self._scaling.has_numbers and getattr(self.first_field, "value", None) is None:
            self._scaling.submit()
            return
        for question, field in self.fields:
            try:
                text = (
                    question.proposal if field is None else field.value if isinstance(field, Choice) else field.text()
                )
                if question.kind == "values" and not text.strip() and len(model.questions) > len(self._values):
                    continue  # the check needs only sizes, and may find a cut that needs no value
                if text is None:
                    raise UserError("Choose one from the list.")
                options = choices.answered(options, model.inspection, question, text)
            except UserError as error:
                self._complain(error)
                (field or self).setFocus()
                return
        if options == model.options:
            self._session.conversions.check(model)
        else:
            self._session.change(model, options)

    def _complain(self, error: UserError) -> None:
        self.complaint.setText(str(error))
        self.complaint.show()

    def _pick_anchors(self, field: QLineEdit) -> None:
        kinds, beside = "Text files (*.txt);;All files (*)", self._model.files[0].parent
        if file := dialogs.pick_file(self.window(), "Choose the file with the anchors", kinds, beside):
            try:
                field.setText(choices.anchors_text(parse_anchors(str(file))))
            except UserError as error:
                self._complain(error)

    def _field(self, question: Question) -> QLineEdit | Choice | LabelField | None:
        if question.kind == "classes":
            return None
        if question.kind == "labels":
            return LabelField(question)
        if question.kind == "preset":
            return Choice(question.text, PRESET_TITLES, unset="Choose…")
        if question.choices and not (question.kind == "data" and question.subject in TYPED):
            return Choice(question.text, question.choices, unset="Choose…")
        field = named(QLineEdit(choices.current_answer(self._model.options, question)), question.text)
        field.setPlaceholderText(PLACEHOLDERS.get(question.kind, ""))
        field.setCursorPosition(0 if question.kind == "anchors" else len(field.text()))
        field.returnPressed.connect(self.submit)
        return field


def _list_tools(question: Question, field: QLineEdit) -> list[QWidget]:
    def add(choice: str | None) -> None:
        if choice is not None:
            field.setText(data_choices.with_entry(field.text(), question, choice))
        more.pick(None)

    title = f"Add one of the {question.subject}"
    more = Choice(title, question.choices, add, f"{title}…")
    return [more, Text("List them in the order used in training.", "small")]
