"""One sample through the original and the engine, side by side, and a list of the conversion's samples."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from PySide6.QtWidgets import QListWidgetItem, QProgressBar, QSizePolicy, QWidget

from trtstudio.app.model import OpenModel
from trtstudio.app.previews import previews
from trtstudio.core.results import Answer, SampleComparison
from trtstudio.core.summary import judged_text, tolerance_text
from trtstudio.runtime.spec import TaskSpec
from trtstudio.runtime.tasks import task_for
from trtstudio.runtime.wording import count
from trtstudio.ui.commands import Commands
from trtstudio.ui.icons import Glyph, icon
from trtstudio.ui.run.preview_views import ImageView, view_of
from trtstudio.ui.theme import Ink, theme
from trtstudio.ui.widgets import (
    STRETCH,
    Choice,
    Line,
    Slot,
    Text,
    Watch,
    beside,
    button,
    column,
    empty_state,
    frame,
    grows,
    holder,
    listing,
    named,
    row,
    tip,
)

LISTED_BOXES = 6
OUTCOMES: dict[str, tuple[Ink, str]] = {
    "passed": ("good", "The same answer"),
    "failed": ("bad", "The answers differ"),
    "inconclusive": ("warning", "This sample cannot show whether the answers are the same"),
}


class TryPage(QWidget):
    def __init__(self, commands: Commands) -> None:
        super().__init__()
        self._commands = commands
        self._watch = Watch()
        self._content = Slot()
        self.setLayout(column(self._content))

    def show_model(self, model: OpenModel) -> None:
        self._commands.session.conversions.try_out(model)
        shown = (model, model.export, model.options.samples, model.trials, model.trial_failure, model.phase)
        if self._watch.changed(*shown, theme.colours):
            self._content.fill([self._view(model)])

    def _view(self, model: OpenModel) -> QWidget:
        commands = self._commands
        if model.trials and model.export:
            task = model.export.manifest.export_spec.task
            hint = "From a text file with one name a line. The model is converted again with them."
            naming = task_for(task).shows_classes and not task.labels and model.files
            more = [button("Name the classes…", lambda: commands.name_classes(model), hint=hint)] if naming else []
            return TrialsView(model.trials, task, more)
        if model.trial_failure:
            state = ("bad", "These samples could not be tried", model.trial_failure.message)
        elif model.questions:
            state = ("question", "One answer is missing", "The panel on the right asks for it.")
        else:
            state = ("clock", "Running your samples…", "They go through your own model, and through the engine.")
        busy = [named(QProgressBar(maximum=0, textVisible=False), "Running your samples")] if model.trying else []
        return frame("card", column(empty_state(*state, *busy, size=48)))


class TrialsView(QWidget):
    def __init__(self, trials: tuple[SampleComparison, ...], task: TaskSpec, tools: Sequence[QWidget]) -> None:
        super().__init__()
        self.samples, self._view = listing("Your samples"), ComparisonView(trials[0], task)
        for result in trials:
            ink, verdict = OUTCOMES[result.comparison.outcome]
            item = QListWidgetItem(icon(ink, ink), result.file.name, self.samples)
            item.setToolTip(tip(f"{result.file.name}\n{verdict}"))
        same = sum(result.comparison.outcome == "passed" for result in trials)
        title = Line(f"Same on {same:,} of {len(trials):,}", "strong")
        left = frame("card", column(title, self.samples, *tools, gap=5, margin=10))
        left.setFixedWidth(184)
        self.setLayout(row(left, grows(self._view), gap=10))
        self.samples.setCurrentRow(0)
        self.samples.currentRowChanged.connect(lambda place: self._view.show_result(trials[place]))


class ComparisonView(QWidget):
    def __init__(self, result: SampleComparison, task: TaskSpec) -> None:
        super().__init__()
        self._result, self._task = result, task
        names = {name: f"Output: {name}" for name in result.original.outputs if name in result.converted.outputs}
        self.output = Choice("Output to show", names, lambda _: self.show_result(self._result))
        self.output.setMinimumWidth(240)
        self._verdict, self._panes = Slot(), Slot()
        layout = column(row(grows(self._verdict), self.output), gap=10)
        layout.addWidget(self._panes, 1)
        self.setLayout(layout)
        self.output.setVisible(len(names) > 1 and result.original.detections is None)
        self.show_result(result)

    def show_result(self, result: SampleComparison) -> None:
        self._result = result
        ink, title = OUTCOMES[result.comparison.outcome]
        judged, numbers = judged_text(result.comparison), tolerance_text(result.comparison)
        is_enough = judged and result.comparison.outcome == "passed"
        detail = (f"{judged[0].upper()}{judged[1:]}. " if judged else "") + ("" if is_enough else numbers)
        self._verdict.fill(
            [frame(ink, beside(Glyph(ink, ink), Text(title, "strong"), Text(detail, "small"), gap=1, margin=10))]
        )
        self._panes.fill(row(*panes, gap=10) for panes in self._rows(result) if panes)

    def _rows(self, result: SampleComparison) -> Iterator[list[QWidget]]:
        """The two answers side by side, with the sample and their difference."""
        answers = (("Original", result.original), ("Converted", result.converted))
        if result.original.detections is not None and result.image is not None:
            yield [_pane(title, answer.label, _boxes(result, answer)) for title, answer in answers]
        elif self.output.count():
            outputs = (answer.outputs[self.output.value] for _, answer in answers)
            shown = previews(next(outputs), next(outputs), self._task, self.output.value)
            pair = zip(answers, (shown.original, shown.converted), strict=True)
            both = [_pane(title, answer.label, view_of(preview)) for (title, answer), preview in pair]
            sample = [] if result.image is None else [_pane("Your picture", result.file.name, ImageView(result.image))]
            if shown.difference:
                yield from (both, [*sample, _pane("Difference", "Converted minus original", view_of(shown.difference))])
            else:
                yield from (sample, both)


def _boxes(result: SampleComparison, answer: Answer) -> QWidget:
    assert result.image is not None
    found = answer.detections or ()
    lines = [
        row(grows(Line(each.label)), Line(f"{each.score:.1%}", "muted"))
        for each in sorted(found, key=lambda each: -each.score)[:LISTED_BOXES]
    ]
    listed = holder(column(Line(f"{count(len(found), 'object')} found", "strong"), *lines, STRETCH, gap=3))
    listed.setFixedHeight(20 * (LISTED_BOXES + 1))
    return holder(column(ImageView(result.image, found), listed))


def _pane(title: str, label: str, view: QWidget) -> QWidget:
    layout = column(Line(title, "strong"), Line(label, "small"), gap=2, margin=12)
    layout.addSpacing(6)
    layout.addWidget(view, 1)
    pane = frame("card", layout)
    pane.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
    return pane
