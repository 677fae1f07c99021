"""Turns what the user clicks or types into Options, and lists those choices so that each can be taken back."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from trtstudio.app import data_choices, label_choices
from trtstudio.core.anchors import parse_anchors
from trtstudio.core.errors import UserError
from trtstudio.core.findings import Cut, Inspection, Question
from trtstudio.core.graph import SourceGraph, shape_text
from trtstudio.core.options import InputShape, Options
from trtstudio.core.presets import image_layout
from trtstudio.core.scaling import Scaling
from trtstudio.core.summary import TASK_TITLES
from trtstudio.runtime.spec import Size

ABOUT_DATA = ("preset", "white_level", "data", "labels")  # the kinds of question that only data raises
REQUESTS = ("trust_code", "component", "custom_code")  # those that the window has a step for


@dataclass(frozen=True)
class UndoableChoice:
    text: str
    without: Options


def answered(options: Options, inspection: Inspection | None, question: Question, text: str) -> Options:
    """Raises UserError where the text does not answer the question."""
    text = text.strip()
    match question.kind:
        case "inputs":
            if "?" in text:
                raise UserError("Put a whole number in place of each ?, as in 1x224x224x3.")
            given = InputShape(question.subject or None, InputShape.parse(text).shape)
            if inspection and _node(given.name) in _inner_nodes(inspection.graph):
                return starting_at(options, inspection, given)
            return with_input(options, given)
        case "values":
            try:
                json.loads(text)
            except ValueError:
                raise UserError(f"'{question.subject}' needs a value such as 0.7, false or [0.6, 0.7, 0.7].") from None
            return replace(options, values={**options.values, question.subject: text})
        case "choice":
            return replace(options, values={**options.values, question.subject: text})
        case "white_level":
            try:
                return replace(options, white_level=float(text))
            except ValueError:
                raise UserError("Give a number, such as 4095 for a 12-bit camera.") from None
        case "data":
            return replace(options, data=data_choices.with_answer(options.data, question.subject, text))
        case "labels":
            labels, answers = label_choices.answered(options.labels, options.label_answers, question, text)
            return replace(options, labels=labels, label_answers=answers)
        case "classes":
            return replace(options, classes=int(text))
        case "preset":
            return Scaling(text).applied(options)
        case "anchors":
            return replace(options, anchors=parse_anchors(text))
        case "trust_code" | "component" | "custom_code":
            raise ValueError(f"No text answers a question of the kind {question.kind}")


def current_answer(options: Options, question: Question) -> str:
    """What the form opens with: the user's last try, or else the proposal."""
    if question.kind == "inputs":
        given = [item for item in options.inputs if _node(item.name) == _node(question.subject)]
        return shape_text(given[0].shape) if given else question.proposal
    if question.kind == "anchors" and options.anchors:
        return anchors_text(options.anchors)
    return options.values.get(question.subject, question.proposal) if question.kind == "values" else question.proposal


def anchors_text(anchors: Sequence[float]) -> str:
    return ", ".join(f"{width:g},{height:g}" for width, height in zip(anchors[::2], anchors[1::2], strict=True))


def source_shapes(inspection: Inspection) -> dict[str, tuple[Size | None, ...] | None]:
    """The inputs as the source lays them out. An engine that takes plain pictures has their channels last."""
    shapes = {spec.name: spec.shape for spec in inspection.inputs}
    image = inspection.image
    if (
        image
        and image.in_engine
        and image.channels_first
        and inspection.diagnosed
        and (shape := shapes.get(image.input))
    ):
        shapes[image.input] = tuple(shape[axis] for axis in (0, 3, 1, 2))
    return shapes


def with_input(options: Options, given: InputShape) -> Options:
    names = [_node(item.name) for item in options.inputs]
    place = names.index(_node(given.name)) if _node(given.name) in names else len(names)
    return replace(options, inputs=(*options.inputs[:place], given, *options.inputs[place + 1 :]))


def with_cut(options: Options, cut: Cut) -> Options:
    return replace(options, inputs=cut.inputs or options.inputs, outputs=cut.outputs or options.outputs)


def ending_at(options: Options, inspection: Inspection, node: str) -> Options:
    """An earlier end on the same path moves here; one on another branch stays."""
    graph = inspection.graph
    before = _upstream(graph, [node])
    kept = [end for end in options.outputs if _node(end) not in before and node not in _upstream(graph, [_node(end)])]
    return _without_unreached(replace(options, outputs=(*kept, node)), inspection)


def starting_at(options: Options, inspection: Inspection, given: InputShape) -> Options:
    """An earlier start further down the same path moves here."""
    graph = inspection.graph
    kept = [item for item in options.inputs if given.name not in _upstream(graph, [_node(item.name)]) - {item.name}]
    return _without_unreached(with_input(replace(options, inputs=tuple(kept)), given), inspection)


def start_question(options: Options, graph: SourceGraph, node: str) -> Question:
    """Asks for the size of a new input, proposing the node's own. The proposal has a ? where that is unknown."""
    known = next((each.shapes[0] for each in graph.nodes if each.name == node and each.shapes), None)
    proposal = "" if known is None else shape_text((options.first_size, *known[1:]) if known[:1] == (None,) else known)
    text = f"The engine will start after '{node}'. The file does not say how large that layer's result is."
    return Question("inputs", node, text, "", proposal, known)


def with_likely_size(question: Question, inspection: Inspection) -> Question:
    """The size after a layer that cannot be read is a guess, so the user is asked to confirm it."""
    size = next((each.likely_result for each in inspection.problems if each.node == question.subject), ())
    text = f"{question.text} The layers after it take the size proposed."
    return replace(question, text=text, proposal=shape_text(size)) if size else question


def could_take_images(options: Options, inspection: Inspection | None) -> bool:
    """Whether a preset applies: its one input has a picture's shape, and its files do not settle the scaling."""
    if inspection is None or options.raw:
        return False
    return bool(options.preset) or (inspection.image is None and image_layout(inspection.inputs) is not None)


def preset_question(converted: bool) -> Question:
    """What has to be known before a model can take pictures."""
    text = "How were the pictures' pixels scaled when the model was trained?"
    return Question("preset", "", f"{text} The model then needs converting again." if converted else text, "")


def for_conversion(question: Question) -> Question:
    """An input that the samples leave empty gets its value in the engine."""
    if (question.kind, question.subject) != ("data", "values"):
        return question
    name = next(iter(question.choices))
    return Question("values", name, f"Your data does not fill the input '{name}'. Which value is it to have?", "--set")


def class_counts(inspection: Inspection) -> set[int] | None:
    """How many names a list may have: empty where the outputs do not tell, and None where there are no classes."""
    task = inspection.task
    if task is None or task.kind not in ("classify", "detect", "segment"):
        return None
    if task.detector:
        return {task.detector.classes} - {0}
    shapes = {spec.name: spec.opt_shape for spec in inspection.outputs}
    sizes = {
        shapes[it.name][it.axis] if it.axis is not None and shapes.get(it.name) else 0 for it in task.class_outputs
    }
    return set() if 0 in sizes else sizes | ({1, 2} if sizes & {1, 2} else set())


def choices_made(options: Options, graph: SourceGraph | None) -> Iterator[UndoableChoice]:
    inner = _inner_nodes(graph) if graph else set()
    for item in options.inputs:
        size = shape_text(item.shape)
        text = (
            f"Starts after {item.name} ({size})" if _node(item.name) in inner else f"{item.name or 'Input'} is {size}"
        )
        yield UndoableChoice(text, replace(options, inputs=tuple(other for other in options.inputs if other != item)))
    for end in options.outputs:
        yield UndoableChoice(f"Ends at {end}", replace(options, outputs=tuple(o for o in options.outputs if o != end)))
    for name, value in options.values.items():
        yield UndoableChoice(f"{name}: {value}", replace(options, values=_less(options.values, name)))
    for name, standard in options.treat.items():
        yield UndoableChoice(f"{name} is read as {standard}", replace(options, treat=_less(options.treat, name)))
    if options.anchors:
        yield UndoableChoice(f"Anchors: {anchors_text(options.anchors)}", replace(options, anchors=()))
    if options.trust_code:
        yield UndoableChoice("Runs the code in its own files", replace(options, trust_code=False))
    if options.custom_code:
        yield UndoableChoice(f"Runs the code in {options.custom_code.name}", replace(options, custom_code=None))
    if options.names:
        yield UndoableChoice(f"Class names from {options.names.name}", replace(options, names=None))
    if options.task:
        yield UndoableChoice(f"It gives: {TASK_TITLES[options.task].lower()}", replace(options, task=None))
    if options.batch:
        yield UndoableChoice(f"Batch size: {options.batch}", replace(options, batch=None))
    if options.preset and (scaling := Scaling.of(options)).variation:
        yield UndoableChoice(scaling.title, Scaling(options.preset).applied(options))
    if options.white_level:
        yield UndoableChoice(f"White is {options.white_level:g}", replace(options, white_level=None))
    for text, data in data_choices.answers_given(options.data):
        yield UndoableChoice(text, replace(options, data=data))
    if options.classes:
        yield UndoableChoice(f"Number of classes: {options.classes}", replace(options, classes=None))


def _inner_nodes(graph: SourceGraph) -> set[str]:
    return {node.name for node in graph.nodes if node.role != "input"}


def _less(mapping: Mapping[str, str], key: str) -> dict[str, str]:
    return {name: value for name, value in mapping.items() if name != key}


def _node(tensor: str | None) -> str:
    return (tensor or "").removesuffix(":0")


def _without_unreached(options: Options, inspection: Inspection) -> Options:
    """Forget the sizes and values of inputs that a cut has left outside the model."""
    ends = [_node(end) for end in options.outputs or inspection.output_nodes]
    if not ends:
        return options
    graph = inspection.graph
    reached = _upstream(graph, ends, stop={_node(item.name) for item in options.inputs})
    outside = {node.name for node in graph.nodes} - reached
    newest = options.inputs[-1:]
    inputs = tuple(item for item in options.inputs if _node(item.name) not in outside) or newest
    values = {name: value for name, value in options.values.items() if _node(name) not in outside}
    return replace(options, inputs=inputs, values=values)


def _upstream(graph: SourceGraph, names: Iterable[str], stop: Collection[str] = ()) -> set[str]:
    """The nodes themselves and all that feed them."""
    feeds = {node.name: node.inputs for node in graph.nodes}
    pending = list(names)
    seen = set(pending)
    while pending:
        name = pending.pop()
        fresh = set() if name in stop else set(feeds.get(name, ())) - seen
        seen |= fresh
        pending += fresh
    return seen
