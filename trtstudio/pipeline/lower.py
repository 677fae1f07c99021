"""The reader's graph, with its noise seeded, and with axis 0 a batch only where that is proved."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import onnx

from trtstudio.core.errors import OpenQuestion, UserError
from trtstudio.core.findings import Change, Inspection, Question
from trtstudio.core.formats import FORMATS
from trtstudio.core.options import InputShape, Options
from trtstudio.diagnose.rows import RowFlow, RunSamples, rows_stay_apart
from trtstudio.ir.lowered import FOREIGN_DOMAIN, Lowered, Original
from trtstudio.ir.provenance import all_nodes, sources_of
from trtstudio.measure.bare_graph import BareGraphRunner
from trtstudio.measure.original import FrameworkRunner
from trtstudio.readers.base import SourceModel
from trtstudio.readers.inputs import shape_question
from trtstudio.readers.tensorflow import schema
from trtstudio.rewrite.heads import recognise_heads
from trtstudio.rewrite.noise import seed_noise
from trtstudio.runtime.spec import Arrays, Size, SizeRange, TensorSpec

_MAX_ROWS = 32  # enough to show a step that looks some way back
_TRIAL_ELEMENTS = 1 << 16
_LENGTHS = SizeRange(1, 32, 256)
_MEASURES = re.compile(r"^(Shape|Size)|Lambda|OpLayer|Call|shape")
_TENSORFLOWS_RANDOM = re.compile(
    r"Random.*|(Parameterized)?TruncatedNormal|Multinomial|Stateful.*(Uniform|Normal|Binomial).*|Rng.*"
)


def lower(source: SourceModel, scanned: Inspection, options: Options) -> Lowered:
    """Raises OpenQuestion where the file leaves axis 0 free, it is no batch, and the user gave no size for it."""
    lowered = _seeded(_read(source, options))
    if FORMATS[scanned.graph.format].always_batched or not lowered.inputs:
        return lowered
    flow = RowFlow(lowered)
    if lowered.batched:
        is_plain = flow.obstacle is None and not _may_count_rows(scanned, lowered)
        lowered.batched = is_plain or _is_a_batch(source, lowered, options)
        is_a_length = not lowered.batched
    else:
        is_a_length = flow.runs_along_rows()
    if is_a_length and (questions := _length_questions(source, lowered, options)):
        raise OpenQuestion(*questions)
    return lowered


def lower_with_rows(source: SourceModel, lowered: Lowered, options: Options, rows: SizeRange) -> Lowered | None:
    """The model of one sample, read again with a batch. None where its file fixes the batch."""
    if len(_free_inputs(source, lowered, _with_rows(options, 2))) < len(lowered.inputs):
        return None
    return _read(source, _with_rows(options, rows))


def _read(source: SourceModel, options: Options) -> Lowered:
    lowered = source.lower(options)
    recognise_heads(lowered, options)
    return lowered


def _may_count_rows(scanned: Inspection, lowered: Lowered) -> bool:
    """A reader writes known sizes as numbers, which hides a use of the length or of each step's place."""
    takes_images = all(len(spec.opt_shape) > 3 for spec in lowered.inputs)
    return not takes_images and any(_MEASURES.search(node.op) for node in scanned.graph.nodes)


def _unseeded_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """The TensorFlow parts that draw noise."""
    found = []
    for node in _foreign(model):
        written = next(attribute.s for attribute in node.attribute if attribute.name == "graph_def")
        graph = schema.message("GraphDef").FromString(written)
        inner = [*graph.node, *(item for function in graph.library.function for item in function.node_def)]
        if any(_TENSORFLOWS_RANDOM.fullmatch(item.op) for item in inner):
            found.append(node)
    return found


def _foreign(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for node in all_nodes(model.graph) if node.domain == FOREIGN_DOMAIN]


def _seeded(lowered: Lowered) -> Lowered:
    nodes, unseeded = seed_noise(lowered.model), _unseeded_nodes(lowered.model)
    lowered.seeded = nodes is not None
    # With a part in TensorFlow the framework is the only reference, and it draws noise of its own.
    lowered.unseeded_randomness = bool(unseeded or (lowered.seeded and _foreign(lowered.model)))
    if lowered.unseeded_randomness:
        text = "The model draws random numbers, and part of it runs in TensorFlow, so its answers cannot be compared."
        lowered.changes.append(Change(text, (*(nodes or ()), *sources_of(*unseeded)), warning=True))
    elif nodes is not None:
        text = "The model draws random numbers. Every run gets new ones, and the comparison gives both sides the same."
        lowered.changes.append(Change(text, nodes))
        if lowered.original:
            lowered.original, lowered.no_original = None, "Its framework would draw other random numbers."
    return lowered


def _first_size(lowered: Lowered) -> int:
    return lowered.inputs[0].opt_shape[0]


def _with_rows(options: Options, rows: Size) -> Options:
    inputs = tuple(InputShape(item.name, (rows, *item.shape[1:]) if item.shape else ()) for item in options.inputs)
    return replace(options, batch=rows, inputs=inputs)


def _is_a_batch(source: SourceModel, lowered: Lowered, options: Options) -> bool:
    """A model that takes only one row has no other reading than one row after another."""
    first = (lowered.inputs[0].shape or (1,))[0]
    least = first.min if isinstance(first, SizeRange) else first or 1
    elements = sum(math.prod(spec.opt_shape[1:]) for spec in lowered.inputs)
    many = min(_MAX_ROWS, 1 << max(1, (_TRIAL_ELEMENTS // max(elements, 1)).bit_length() - 1))
    for trial in _trial_graphs(source, lowered, options, many):
        with contextlib.suppress(UserError):  # it does not run at this size
            exact = not (trial.seeded or trial.states or _foreign(trial.model))
            rows = max(size for spec in trial.inputs for size in spec.opt_shape[:1])
            fewer = (_runner(lowered), least) if exact and least < rows else None
            return rows_stay_apart(_runner(trial), trial.inputs, trial.hints, rows, exact, fewer)
    return first == 1


def _trial_graphs(source: SourceModel, lowered: Lowered, options: Options, many: int) -> Iterator[Lowered]:
    """The model with more rows than one: read again where the file leaves their number free, then as it is."""
    if lowered.unseeded_randomness:  # no two runs agree, so no trial can tell
        return
    for rows in () if lowered.states else dict.fromkeys((many, 2)):
        wider = _with_rows(options, rows)
        with contextlib.suppress(UserError):
            if _first_size(lowered) < rows and _free_inputs(source, lowered, wider):
                yield _seeded(_read(source, wider))
    if _first_size(lowered) > 1:
        yield lowered


def _free_inputs(source: SourceModel, lowered: Lowered, wider: Options) -> list[TensorSpec]:
    """Those whose first size follows the options."""
    firsts = {spec.name: spec.opt_shape[:1] for spec in source.scan(wider).inputs}
    return [spec for spec in lowered.inputs if firsts.get(spec.name, spec.opt_shape[:1]) != spec.opt_shape[:1]]


def _runner(lowered: Lowered) -> RunSamples:
    """Each sample starts afresh, with the same noise."""
    if (original := lowered.original) and _foreign(lowered.model):
        return functools.partial(_run_original, original)
    runner = BareGraphRunner(lowered.model.SerializeToString())
    return lambda samples: [runner.run_from_start([sample])[0] for sample in samples]


def _run_original(original: Original, samples: Sequence[Arrays]) -> list[Arrays]:
    with FrameworkRunner(original) as runner:
        return runner.run_from_start(samples)


def _length_questions(source: SourceModel, lowered: Lowered, options: Options) -> Sequence[Question]:
    if options.first_size != 1:
        return []
    free: list[TensorSpec] = []
    with contextlib.suppress(UserError):
        free = _free_inputs(source, lowered, replace(options, batch=2))
    questions = []
    for spec in free:
        rest = (spec.shape or ())[1:]
        text = (
            f"The file leaves the first size of the input '{spec.name}' open, and the model does not treat it as a "
            "batch of separate samples. It may be time. How long is it?"
        )
        known = (None, *(size if isinstance(size, int) else None for size in rest))
        questions.append(shape_question(spec.name, known, [_LENGTHS, *filter(None, rest)], text))
    return questions
