"""The reader as the pipeline sees it."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from trtstudio.core.findings import Inspection
from trtstudio.core.formats import FileKind
from trtstudio.core.options import Options
from trtstudio.ir.builder import GraphBuilder, empty_model
from trtstudio.ir.lowered import Lowered
from trtstudio.readers.base import Scanner, refuse_any
from trtstudio.readers.keras import custom, files, whole_graph
from trtstudio.readers.keras.cuts import offer_cut
from trtstudio.readers.keras.describe import source_graph
from trtstudio.readers.keras.files import Saved
from trtstudio.readers.keras.original import original_of
from trtstudio.readers.keras.reading import Reading
from trtstudio.readers.keras.states import declare
from trtstudio.readers.keras.tensors.emit import claim, emit
from trtstudio.readers.keras.tensors.tensor import lift
from trtstudio.readers.keras.weights_only.describing import describe


def open_model(given: Mapping[Path, FileKind]) -> Scanner:
    saved = files.find(given, _fits)
    return partial(KerasScan if saved.description else _scan_weights, saved)


def _scan_weights(alone: Saved, options: Options) -> KerasScan:
    found = describe(alone, options)
    options = found.options
    if options.custom_code and not Reading(found.saved, options).marks():  # the description is all that was missing
        options = replace(options, custom_code=None)
    scan = KerasScan(found.saved, options)
    own = scan.inspection
    scan.inspection = replace(own, questions=found.questions + own.questions, changes=found.changes + own.changes)
    return scan


def _fits(saved: Saved) -> bool:
    """Whether weights go with a description. A layer that fails with any weights does not count against them."""
    reading = Reading(saved, Options())
    trace, outline = reading.traces[0], reading.outline
    return trace is not outline and not any(
        step.failure and not outline.steps[name].failure for name, step in trace.steps.items()
    )


class KerasScan:
    def __init__(self, saved: Saved, options: Options) -> None:
        reading = self._reading = Reading(saved, options)
        trace = reading.traces[0]
        problems, changes = reading.marks(), list(reading.changes(trace))
        if options.custom_code:
            changes.append(custom.announce(reading, problems))
        self._is_frozen_whole = bool(options.custom_code) or whole_graph.is_needed(reading)
        problems = [] if self._is_frozen_whole else problems
        outputs = reading.interface.outputs.values()
        marks, cut = offer_cut(
            trace, [*outputs], reading.interface.needed, reading.with_likely_results(problems, trace)
        )
        self.inspection = Inspection(
            saved.files,
            source_graph(reading.traces),
            reading.specs,
            reading.outputs(reading.traces),
            tuple(port.node for port in outputs),
            tuple(reading.questions),
            marks,
            tuple(changes),
            proposed_cut=cut,
        )

    def lower(self) -> Lowered:
        reading = self._reading
        if self._is_frozen_whole:
            return custom.lower(reading, reading.options.custom_code)
        with reading.saved.store.open() as file:
            trace = reading.trace([spec.shape for spec in reading.specs], file)
        refuse_any(reading.problems(trace))  # some show only with the weights
        model, interface = empty_model("keras"), reading.interface
        builder = GraphBuilder(model.graph)
        for spec in reading.specs:
            builder.input(spec)
        outputs = []
        for port, spec in zip(interface.outputs.values(), reading.outputs([trace]), strict=True):
            outputs.append((lift(trace.value(port)).laid(), spec))
            claim([outputs[-1][0]], port.node)
        memories = itertools.chain.from_iterable(trace.context.memories.values())
        states = declare(memories, [value for value, _ in outputs])
        for state, after in states:
            builder.input(state.input)
            outputs.append((after, replace(state.input, name=state.output)))
        statistics = emit(builder, outputs)
        original, no_original = original_of(reading, trace)
        used = interface.needed | {port.node for port in trace.feeds}
        return Lowered(
            model,
            reading.specs,
            reading.batched(trace),
            unneeded=trace.steps.keys() - used,
            original=original,
            no_original=no_original,
            hints=trace.context.hints,
            statistics=statistics,
            states=tuple(state for state, _ in states),
        )
