"""The one thing to do next, and at most one alternative."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from trtstudio.app.guidance import component_text, retry_title
from trtstudio.app.model import OpenModel
from trtstudio.core.findings import Question
from trtstudio.ui import dialogs
from trtstudio.ui.commands import Commands
from trtstudio.ui.side.elsewhere import way_elsewhere
from trtstudio.ui.side.questions import QuestionForm
from trtstudio.ui.widgets import Action


@dataclass(frozen=True)
class Offer:
    title: str
    action: Action | None = None  # None shows it greyed
    urged: bool = True


@dataclass(frozen=True)
class NextStep:
    main: Offer
    other: Offer | None = None
    note: str = ""
    hint: str = ""  # the note in full
    onward: Offer | None = None  # the path's next step, which then outranks `main`


def next_step(commands: Commands, model: OpenModel, form: QuestionForm | None) -> NextStep:
    session = commands.session
    cancel = Offer("Cancel", lambda: session.conversions.cancel(model), urged=False)
    if model.pending and model.pending.cancelled:
        return NextStep(Offer("Cancelling…"))
    if model.request and not model.pending:
        return _for_request(commands, model, model.request)
    if form and model.asks_about_data:
        without = Offer("Do without this data", lambda: session.intake.give_up(model))
        return NextStep(Offer(form.submit_title, form.submit), without)
    if form:
        own = not model.questions[0].flag  # the window's own questions have none
        return NextStep(
            Offer(form.submit_title, form.submit),
            Offer("Never mind", lambda: session.ask(model, None)) if own else None,
        )
    if model.convert_when_ready and not model.pending:
        return NextStep(Offer("Converts once your data is read…"), Offer("Cancel", cancel.action))
    match model.phase:
        case "checking" if model.last_phase == "checking":
            waiting = Offer("Converts after the check…")
            return NextStep(
                waiting if model.convert_when_ready else Offer("Convert", lambda: session.conversions.convert(model)),
                Offer("Stop checking", cancel.action),
            )
        case "checking" | "queued" | "converting" | "measuring" | "adding":
            return NextStep(cancel)
        case "failed":
            return _after_failure(commands, model)
        case "done":
            step = _after_success(commands, model)
            onward = Offer("Run it on your data", lambda: session.runs.show(model))
            return step if model.stale or model.mismatch else replace(step, onward=onward)
        case "blocked":
            return NextStep(Offer("Convert"), note="First get round what is marked in red.")
    return NextStep(Offer("Convert", lambda: session.conversions.convert(model)))


def _for_request(commands: Commands, model: OpenModel, question: Question) -> NextStep:
    """Enter or a stray click never runs code."""
    if question.kind == "trust_code":
        return NextStep(Offer("Close it, and run nothing", lambda: commands.close(model)))
    if question.kind == "component":
        title = "Try again" if model.failure else f"Add {component_text(model)}"
        return NextStep(Offer(title, lambda: commands.session.conversions.add_missing(model)))
    pick = Offer("Choose the Python file…", lambda: commands.use_python_file(model))
    if file := model.offered_code:
        use = Offer(f"Use {file.name}…", lambda: commands.use_python_file(model, file))
        return NextStep(use, replace(pick, title="Choose another file…"))
    return NextStep(pick)


def _after_failure(commands: Commands, model: OpenModel) -> NextStep:
    session, failure = commands.session, model.failure
    assert failure
    again = Offer(retry_title(failure), lambda: session.retry(model))
    if model.needs_other_computer:
        return NextStep(Offer(*way_elsewhere(commands)), again)
    if model.export:
        return NextStep(Offer("Back to the results", lambda: session.conversions.dismiss_failure(model)), again)
    if failure.kind != "refused" or failure.retry or failure.machine:
        return NextStep(again)
    if model.earlier:
        return NextStep(Offer("Undo my last change", lambda: session.undo(model)), again)
    if model.last_phase == "converting":
        return NextStep(again)
    return NextStep(Offer("Open another model…", commands.open_files), again)


def _after_success(commands: Commands, model: OpenModel) -> NextStep:
    session, export = commands.session, model.export
    assert export
    if model.exporting:
        return NextStep(Offer("Exporting…"))
    if not model.files:
        show = Offer("Show the folder", lambda: dialogs.reveal(export.folder))
        again = model.last_phase == "measuring"
        title = (
            "Verify and time it again"
            if again
            else f"Verify and time it on {name}"
            if (name := session.computers.chosen)
            else "Verify and time it here"
        )
        return NextStep(Offer(title, lambda: session.conversions.measure(model), urged=not again), show)
    if model.stale:
        earlier = Offer("Export the earlier result", lambda: commands.export(model))
        return NextStep(Offer("Convert again", lambda: session.conversions.convert(model)), earlier)
    elsewhere = Offer("Export to another folder…", lambda: commands.export_to(model))
    if folder := model.exported_to:
        return NextStep(
            Offer("Show the export", lambda: dialogs.reveal(folder)), elsewhere, f"In {short_path(folder)}", str(folder)
        )
    title = "Export anyway…" if model.mismatch else "Export"
    offer = Offer(title, lambda: commands.export(model), urged=not model.mismatch)
    destination = session.exports.destination(model)
    return NextStep(offer, elsewhere, f"To {short_path(destination)}", str(destination))


def short_path(path: Path) -> Path:
    return path.relative_to(Path.home()) if path.is_relative_to(Path.home()) else Path("…", *path.parts[-2:])
