"""Puts the panel together: the steps, how things stand, the details, and the button."""

from __future__ import annotations

from collections.abc import Iterator

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QFrame, QWidget

from trtstudio.app import guidance
from trtstudio.app.model import OpenModel
from trtstudio.ui.commands import Commands
from trtstudio.ui.side import budget, findings, outcome, requests
from trtstudio.ui.side.footer import Footer, banner
from trtstudio.ui.side.next_step import next_step
from trtstudio.ui.side.options import OptionsForm
from trtstudio.ui.side.progress import ProgressView
from trtstudio.ui.side.questions import QuestionForm
from trtstudio.ui.side.steps import Steps
from trtstudio.ui.widgets import (
    STRETCH,
    Fold,
    Slot,
    Text,
    Watch,
    column,
    row,
    scrolled,
    styled,
)

WIDTH = 356


class SidePanel(QFrame):
    def __init__(self, commands: Commands) -> None:
        super().__init__()
        styled(self, "side").setFixedWidth(WIDTH)
        self._commands = commands
        self._watch = Watch()
        self.form: QuestionForm | None = None
        self.steps, self.status, self.details = Steps(), Slot(), Slot()
        self.progress, self.waiting = ProgressView(), Text(look="muted")
        self.options = OptionsForm(commands)
        self.more = Fold("More options", self.options)
        self._footer = Footer()
        self.main = self._footer.main

        parts = (self.status, self.progress, self.waiting, self.details, self.more, STRETCH)
        self._scroll = scrolled(column(*parts, gap=12, margin=(16, 4, 16, 12)), "About this model")
        self.more.toggle.clicked.connect(lambda: QTimer.singleShot(30, self, self._reveal_options))
        self.setLayout(column(row(self.steps, margin=(8, 14, 8, 8)), self._scroll, self._footer, gap=0))

    def show_model(self, model: OpenModel) -> None:
        self.steps.show_step(guidance.step(model), guidance.skipped_step(model))
        shown = (model, model.phase, model.inspection, model.questions, model.failure, model.export, model.options)
        chosen = self._commands.session.computers.chosen
        if self._watch.changed(*shown, model.exported_to, model.run.inputs, model.offered_code, chosen):
            asking = model.phase == "asking" or (model.questions and model.failure and model.failure.kind == "refused")
            if self.main.hasFocus() or self.details.isAncestorOf(self.focusWidget() or self):
                self.setFocus()
            self.form = QuestionForm(self._commands.session, model) if asking and not model.request else None
            self.status.fill([banner(guidance.status(model))])
            self.details.fill(self._details(model))
            if not self.options.isAncestorOf(self.focusWidget() or self):
                self._scroll.verticalScrollBar().setValue(0)
        self.waiting.setText(guidance.waiting_text(model))
        self.waiting.setVisible(bool(self.waiting.text()))
        self.options.show_model(model)
        self.more.setVisible(bool(model.inspection) and not model.locked)
        self.progress.setVisible(bool(model.pending) and model.phase != "queued")
        self._footer.offer(next_step(self._commands, model, self.form))
        if self.hasFocus():
            self.take_focus()
        self.follow(model)

    def take_focus(self) -> None:
        field = self.form.first_field if self.form else None
        (field or (self.main if self.main.isEnabled() else self)).setFocus()

    def follow(self, model: OpenModel) -> None:
        self.progress.follow(model.activity, running=model.pending is not None)

    def _details(self, model: OpenModel) -> Iterator[QWidget]:
        commands, inspection = self._commands, model.inspection
        if model.failure:
            yield from outcome.failure(commands, model, model.failure)
        if self.form:
            yield self.form
        if model.request and model.phase == "asking":
            yield from requests.request_card(commands, model, model.request)
        elif not (model.pending or model.request):
            yield from requests.offered_code(commands, model)
        results = model.export.manifest.results if model.export and model.phase == "done" else None
        if results:
            yield from outcome.results(commands, model, results)
        elif not model.pending:
            yield from findings.problems(commands, model)
        yield from findings.choices_made(commands, model)
        if inspection and model.phase in ("checking", "ready", "blocked"):
            yield from findings.interface(commands, model, inspection)
        if model.phase == "ready" or (model.phase == "done" and model.stale and model.options.samples):
            yield findings.samples(commands, model)
        if model.files and model.phase in ("ready", "done", "failed"):
            yield from budget.accuracy_to_keep(commands, model)
        if inspection and not model.pending:
            changes = dict.fromkeys((*inspection.changes, *(results.changes if results else ())))
            yield from findings.changes(commands, list(changes))

    def _reveal_options(self) -> None:
        self._scroll.ensureWidgetVisible(self.more, 0, 12)
