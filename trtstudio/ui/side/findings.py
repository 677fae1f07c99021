"""What the check found: problems by cause with the ways round them, the choices made, and the repairs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from trtstudio.app import choices, guidance
from trtstudio.app.model import OpenModel
from trtstudio.core.findings import Change, Inspection, Problem
from trtstudio.core.formats import FORMATS
from trtstudio.core.graph import shape_text
from trtstudio.core.presets import PRESETS
from trtstudio.core.scaling import FIT_WORDS
from trtstudio.core.summary import TASK_TITLES
from trtstudio.runtime.spec import TaskSpec, TensorSpec
from trtstudio.runtime.wording import count
from trtstudio.ui.commands import Commands
from trtstudio.ui.icons import Glyph
from trtstudio.ui.widgets import (
    STRETCH,
    Choice,
    Fold,
    Text,
    beside,
    button,
    column,
    frame,
    grows,
    holder,
    icon_button,
    row,
    tip,
    unset_choice,
)

# The graph marks every node; the panel lists this many of each kind.
LISTED = 12
LINKED_NODES = 3
LISTED_NAMES = 6
LISTED_IN_MENU = 500


def problems(commands: Commands, model: OpenModel) -> Iterator[QWidget]:
    inspection = model.inspection
    if inspection is None or not inspection.problems:
        return
    if (cut := inspection.proposed_cut) and not model.locked:
        use = button("Use this cut", lambda: commands.session.change(model, choices.with_cut(model.options, cut)))
        lines = (Text("A cut avoids this", "strong"), Text(cut.text), row(use, STRETCH))
        yield frame("accent", beside(Glyph("cut", "accent"), *lines, gap=6, margin=11))
    causes = model.problems_by_cause()
    yield Text("IN THE WAY", "section")
    advice = ""
    for group in causes[:LISTED]:
        yield _cause(commands, model, group, advised=group[0].advice == advice)
        advice = group[0].advice
    if len(causes) > LISTED:
        yield Text(f"The graph marks {count(len(causes) - LISTED, 'more cause')}.", "small")


def _cause(commands: Commands, model: OpenModel, group: Sequence[Problem], advised: bool) -> QWidget:
    """`advised`: the card above gives the same advice."""
    first = group[0]
    ops = list(dict.fromkeys(problem.op for problem in group))
    title = ", ".join(ops[:3]) + ("…" if len(ops) > 3 else "") + (f"  ×{len(group):,}" if len(group) > 1 else "")
    mark = Glyph("bad", "bad") if first.blocking else Glyph("warning", "warning")
    parts: list[QWidget] = [
        holder(beside(mark, Text(title, "strong"))),
        Text(first.reason),
        Text("The same advice holds." if advised else first.advice, "muted"),
    ]
    if first.classic_takes and "classic" not in first.advice.lower():
        parts.append(Text("Classic TensorRT would take it.", "muted"))
    parts += _node_links(commands, [problem.node for problem in group])
    if not model.locked:
        parts += _remedies(commands, model, group)
    if first.detail:
        words = Text(first.detail[:1500], "code")
        words.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        parts.append(Fold("Technical detail", words))
    return frame("plain", column(*parts, gap=5, margin=11))


def _node_links(commands: Commands, nodes: Sequence[str]) -> list[QWidget]:
    if len(nodes) <= LINKED_NODES:
        return [node_link(commands, node) for node in nodes]
    titles, prompt = {node: node for node in nodes[:LISTED_IN_MENU]}, f"Show one of the {len(nodes):,} nodes…"
    return [Choice("Nodes with this problem", titles, lambda node: commands.node_wanted.emit(node or nodes[0]), prompt)]


def node_link(commands: Commands, node: str) -> QWidget:
    short = node if len(node) <= 30 else f"…{node[-29:]}"
    return button(f"Show {short}", lambda: commands.node_wanted.emit(node), "link", f"Go to {node} on the graph")


def _remedies(commands: Commands, model: OpenModel, group: Sequence[Problem]) -> Iterator[QWidget]:
    unknown = {problem.treat_name: problem.treat_choices for problem in group if problem.treat_choices}
    for name, standards in list(unknown.items())[:LINKED_NODES]:
        yield unset_choice(f"Treat {name} as", standards, partial(commands.treat, model, name))
    first = group[0]
    if not first.blocking:
        hint = "A small ONNX file with the error and versions, to send to someone who can help"
        yield button("Save this part for an expert…", lambda: commands.save_problem(model, first.node), "link", hint)
    elif model.inspection and "custom_code" in FORMATS[model.inspection.graph.format].options:
        yield button("Use the author's Python file…", lambda: commands.use_python_file(model), "link")
    if first.blocking and len(group) == 1:
        hint = "Your own program then has to compute this step, and give its result to the engine"
        yield button("Start the model after it", lambda: commands.start_here(model, first.node), "link", hint)


def choices_made(commands: Commands, model: OpenModel) -> Iterator[QWidget]:
    made = list(choices.choices_made(model.options, model.inspection.graph if model.inspection else None))
    if made:
        yield Text("YOUR CHOICES", "section")
    for choice in made:
        undo = icon_button("close", f"Undo: {choice.text}", partial(commands.session.change, model, choice.without))
        undo.setEnabled(not model.locked)
        yield frame("plain", row(grows(Text(choice.text)), undo, margin=(11, 4, 4, 4)))


def changes(commands: Commands, every: Sequence[Change]) -> Iterator[QWidget]:
    for change in [change for change in every if change.warning][:LISTED]:
        lines = [Text(change.text), *(node_link(commands, node) for node in change.nodes[:1])]
        yield frame("warning", beside(Glyph("warning", "warning"), *lines, margin=11))
    if repairs := [change for change in every if not change.warning]:
        notes = (beside(Glyph("good", "good", 15), Text(change.text, "small")) for change in repairs[: 4 * LISTED])
        yield Fold(f"{count(len(repairs), 'change')} made for you", holder(column(*notes, gap=6, margin=(2, 2, 0, 2))))


def interface(commands: Commands, model: OpenModel, inspection: Inspection) -> Iterator[QWidget]:
    image, task = inspection.image, inspection.task
    takes, gives = _tensors(inspection.inputs), _tensors(inspection.outputs)
    if image and not model.options.raw:
        fit = FIT_WORDS[model.options.fit or image.fit]
        takes = [Text(f"A picture, {fit} to {image.width} × {image.height}")]
        if preset := PRESETS.get(model.options.preset or ""):
            takes.append(Text(preset.name, "small"))
    if inspection.text and not model.options.raw:
        what = (
            "A pair of texts, from two columns" if inspection.text.takes_pairs else "Text, from a table or a text file"
        )
        takes = [Text(what), Text("The model's own tokenizer reads it.", "small")]
    if task:
        gives = [*_task(commands, model, task), *([] if task.detector else gives)]
    for title, lines in (("IT TAKES", takes), ("IT GIVES", gives)):
        if lines:
            yield holder(column(Text(title, "section"), *lines, gap=4))


def _task(commands: Commands, model: OpenModel, task: TaskSpec) -> Iterator[QWidget]:
    kinds = Choice("What it gives", TASK_TITLES, lambda kind: commands.set_task(model, kind))
    kinds.pick(task.kind)
    kinds.setToolTip(tip("This decides how the answers are compared and shown."))
    yield kinds
    if detector := task.detector:
        extras = {
            "Each comes with a mask of its object.": detector.mask_coefficients,
            f"Each comes with {count(detector.points, 'point')} on its object.": detector.points,
            "Each is turned to fit its object.": detector.rotated,
        }
        yield from (Text(text) for text, has in extras.items() if has)
    if task.labels:
        more = f" and {len(task.labels) - LISTED_NAMES:,} more" if task.labels[LISTED_NAMES:] else ""
        yield Text(", ".join(task.labels[:LISTED_NAMES]) + more, "small")
    elif task.kind in ("classify", "detect", "segment"):
        hint = "From a text file with one name a line"
        yield button("Name the classes…", lambda: commands.name_classes(model), "link", hint)


def samples(commands: Commands, model: OpenModel) -> QWidget:
    given = model.options.samples
    text = guidance.samples_text(model) if given else "Made-up inputs. Drop your own data here to prove more."
    links = [
        button("Add files…", lambda: commands.pick_samples(model), "link"),
        button("Add a folder…", lambda: commands.pick_sample_folder(model), "link"),
    ]
    if given:
        links.append(button("Remove", lambda: commands.session.intake.remove_samples(model), "link"))
    return holder(column(Text("IT WILL BE COMPARED ON", "section"), Text(text), row(*links, STRETCH, gap=14), gap=4))


def _tensors(specs: Sequence[TensorSpec]) -> list[QWidget]:
    lines = [holder(column(Text(spec.name), _form(spec), gap=0)) for spec in specs[:LINKED_NODES]]
    return [*lines, Text(f"and {len(specs) - len(lines):,} more", "small")] if len(specs) > len(lines) else lines


def _form(spec: TensorSpec) -> Text:
    shape = "size not known yet" if spec.shape is None else shape_text(spec.shape).replace("x", " × ")
    return Text(f"{shape}, {spec.dtype}", "small")
