"""Puts the panel together: the steps, how things stand, the details, and the button."""

from __future__ import annotations

from collections.abc import Iterator

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QFrame, QProgressBar, QWidget

from trtstudio.app import guidance
from trtstudio.app.model import OpenModel
from trtstudio.core import jobs
from trtstudio.ui.commands import Commands
from trtstudio.ui.icons import Glyph
from trtstudio.ui.side import findings, outcome
from trtstudio.ui.side.next_step import NextStep, Offer, next_step
from trtstudio.ui.side.options import OptionsForm
from trtstudio.ui.side.questions import QuestionForm
from trtstudio.ui.side.steps import Steps
from trtstudio.ui.widgets import (
    STRETCH,
    Fold,
    Line,
    Slot,
    Text,
    Watch,
    beside,
    button,
    centred,
    column,
    frame,
    grows,
    holder,
    named,
    row,
    scrolled,
    styled,
    tip,
)

WIDTH = 356
PROGRESS_STEPS = 1000


class SidePanel(QFrame):
    def __init__(self, commands: Commands) -> None:
        super().__init__()
        styled(self, "side").setFixedWidth(WIDTH)
        self._commands = commands
        self._watch = Watch()
        self._next = NextStep(Offer(""))
        self.form: QuestionForm | None = None
        self.steps, self.status, self.details = Steps(), Slot(), Slot()
        self.stage, self.elapsed, self.progress_text = Line(look="strong"), Line(look="small"), Line(look="small")
        self.progress = named(QProgressBar(textVisible=False), "Progress of this stage")
        self._working = holder(column(row(grows(self.stage), self.elapsed), self.progress, self.progress_text, gap=6))
        self.options = OptionsForm(commands)
        self.more = Fold("More options", self.options)
        self.main = button("", lambda: self._take(self._next.main), "primary")
        self.other = button("", lambda: self._take(self._next.other), "link")
        self.note = Line(look="small")

        parts = (self.status, self._working, self.details, self.more, STRETCH)
        self._scroll = scrolled(column(*parts, gap=12, margin=(16, 4, 16, 12)), "About this model")
        self.more.toggle.clicked.connect(lambda: QTimer.singleShot(30, self, self._reveal_options))
        footer = frame(
            "footer", column(self.main, centred(self.note), centred(self.other), gap=4, margin=(16, 12, 16, 10))
        )
        self.setLayout(column(row(self.steps, margin=(8, 14, 8, 8)), self._scroll, footer, gap=0))

    def show_model(self, model: OpenModel) -> None:
        self.steps.show_step(guidance.step(model))
        shown = (model, model.phase, model.inspection, model.questions, model.failure, model.export, model.options)
        if self._watch.changed(*shown):
            asking = model.phase == "asking" or (model.questions and model.failure and model.failure.kind == "refused")
            self.form = QuestionForm(self._commands.session, model) if asking else None
            self.status.fill([_banner(guidance.status(model))])
            self.details.fill(self._details(model))
            if not self.options.isAncestorOf(self.focusWidget() or self):
                self._scroll.verticalScrollBar().setValue(0)
        self.options.show_model(model)
        self.options.setEnabled(not model.locked)
        self.more.setVisible(bool(model.files and model.inspection))
        self._working.setVisible(bool(model.task) and model.phase != "queued")
        self._offer(next_step(self._commands, model, self.form))
        self.follow(model)

    def follow(self, model: OpenModel) -> None:
        activity = model.activity
        fraction = activity.progress.fraction
        self.stage.setText(activity.title)
        self.elapsed.setText("{}:{:02}".format(*divmod(int(activity.seconds), 60)))
        self.progress_text.setText(activity.progress.text)
        self.progress.setMaximum(0 if fraction is None and model.task else PROGRESS_STEPS)
        self.progress.setValue(round((fraction or 0) * PROGRESS_STEPS))

    def _details(self, model: OpenModel) -> Iterator[QWidget]:
        commands, inspection = self._commands, model.inspection
        if model.failure:
            yield from outcome.failure(commands, model, model.failure)
        if self.form:
            yield self.form
        results = model.export.manifest.results if model.export and model.phase == "done" else None
        if results:
            yield from outcome.results(commands, model, results)
        elif not model.task:
            yield from findings.problems(commands, model)
        yield from findings.choices_made(commands, model)
        if inspection and not (results or self.form or model.failure):
            yield from findings.interface(model, inspection)
        if inspection and not (model.task and isinstance(model.task.job, jobs.Check)):
            changes = dict.fromkeys((*inspection.changes, *(results.changes if results else ())))
            yield from findings.changes(commands, list(changes))

    def _offer(self, step: NextStep) -> None:
        self._next = step
        styled(self.main, "primary" if step.main.urged else "large").setText(step.main.title)
        self.main.setEnabled(step.main.action is not None)
        self.other.setText(step.other.title if step.other else "")
        self.other.setVisible(step.other is not None)
        self.note.setText(step.note)
        self.note.setToolTip(tip(step.note))
        self.note.setVisible(bool(step.note))

    def _take(self, offer: Offer | None) -> None:
        if offer and offer.action:
            offer.action()

    def _reveal_options(self) -> None:
        self._scroll.ensureWidgetVisible(self.more, 0, 12)


def _banner(status: guidance.Status) -> QWidget:
    title = beside(Glyph(status.glyph, status.tone, 20), Text(status.title, "title"))
    return frame(status.tone, column(title, *([Text(status.text)] if status.text else []), gap=6, margin=12))
