"""One reading of a model under some options: its sizes, and what is in the way."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import h5py

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change, Problem, Question
from trtstudio.core.graph import Shape, shape_text
from trtstudio.core.options import Options
from trtstudio.readers.inputs import is_open, shape_question
from trtstudio.readers.keras import sizes
from trtstudio.readers.keras.choices import BACKEND, read_choices
from trtstudio.readers.keras.context import Context
from trtstudio.readers.keras.files import Saved
from trtstudio.readers.keras.interface import Interface, choose, with_types_of
from trtstudio.readers.keras.layers import functions
from trtstudio.readers.keras.obstacles import Explainer
from trtstudio.readers.keras.sizes import Form, Shapes
from trtstudio.readers.keras.tensors.nodes import from_size
from trtstudio.readers.keras.tensors.tensor import Tensor, agreed_shape, lift
from trtstudio.readers.keras.trace import Port, Trace
from trtstudio.runtime.spec import TensorSpec

_SIZED_PROBLEMS = 4  # each costs several traces of the whole model


class Reading:
    def __init__(self, saved: Saved, options: Options) -> None:
        self.options, self._choices = options, read_choices(options)
        if self._choices.backend:
            saved = replace(saved, dialect=replace(saved.dialect, backend=self._choices.backend), backend_guessed=False)
        self.saved, self.model = saved, saved.model(self._choices.treat)
        self.outline = Trace(self.model, self._context(), {})
        self.interface = self._interface()
        self.questions: list[Question] = []
        self.traces = self._at_sizes()  # two while a size is open

    def _context(self) -> Context:
        return Context(self.saved.dialect, self._choices.treat, self._choices.values)

    def trace(
        self, shapes: Sequence[Form | None], file: h5py.File | None = None, interface: Interface | None = None
    ) -> Trace:
        return Trace(self.model, self._context(), (interface or self.interface).feeds(shapes), file)

    @property
    def specs(self) -> tuple[TensorSpec, ...]:
        return tuple(item.spec for item in self.interface.inputs)

    def _interface(self) -> Interface:
        chosen = choose(self.outline, self.model, self.options, self._choices.values)
        self._whole: Trace | None = None
        if not any(item.is_cut for item in chosen.inputs):
            return chosen
        whole = choose(self.outline, self.model, Options(), {})
        forms = [self._form(item.spec.shape) for item in whole.inputs]
        found = sizes.working_sizes(forms, whole, lambda shapes: self.trace(shapes, interface=whole))
        self._whole = found[0][1] if found else None
        return with_types_of(chosen, self._whole) if self._whole else chosen

    def _form(self, shape: Form | None) -> Form:
        return sizes.form_of(shape, self.outline, self.options.batch)

    def _at_sizes(self) -> list[Trace]:
        inputs, specs = self.interface.inputs, self.specs
        if any(map(is_open, specs)):
            forms = [self._form(spec.shape) for spec in specs]
            found = sizes.working_sizes(forms, self.interface, self.trace)
            proposal = found[0][0] if found else sizes.filled(forms, 0)
            asked = zip(specs, proposal, strict=True)
            self.questions = [shape_question(spec.name, _known(spec), shape) for spec, shape in asked if is_open(spec)]
            return [trace for _, trace in found] or [self.outline]
        trace = self.trace([spec.shape for spec in specs])
        node = sizes.misfit(trace, self.interface)
        free = [item for item in inputs if not item.is_cut and None in (item.declared.shape or (1, None))[1:]]
        if node and free:
            forms = [self._form(item.declared.shape) if item in free else item.spec.shape or () for item in inputs]
            forms = [(*(spec.shape or ())[:1], *form[1:]) for spec, form in zip(specs, forms, strict=True)]
            if found := sizes.working_sizes(forms, self.interface, self.trace):
                self.questions = list(self._other_sizes(found[0][0], node, trace))
                return [found[0][1]]
        return [trace]

    def _other_sizes(self, proposal: Shapes, node: str, trace: Trace) -> Iterator[Question]:
        for item, shape in zip(self.interface.inputs, proposal, strict=True):
            if shape != item.spec.shape:
                why = (
                    f"The input '{item.spec.name}' cannot be {shape_text(item.spec.shape)}. "
                    f"At '{node}', {trace.steps[node].failure}."
                )
                yield shape_question(item.spec.name, _known(item.declared), shape, why)

    def problems(self, trace: Trace) -> list[Problem]:
        explainer = Explainer(trace.context)
        failed = [step for step in trace.steps.values() if step.failure and step.name in self.interface.needed]
        problems = [
            explainer.problem(step.name, step.layer, step.call, step.failure) for step in failed if step.failure
        ]
        advice = (
            "Start the graph after the layers that turn the text into numbers (--input), and do that part yourself."
        )
        texts = [item.port.node for item in self.interface.inputs if item.spec.dtype == "string"]
        return [
            *(
                Problem(node, "InputLayer", "It takes text, which TensorRT cannot.", advice, blocking=True)
                for node in texts
            ),
            *problems,
        ]

    def with_likely_results(self, problems: Sequence[Problem], trace: Trace) -> tuple[Problem, ...]:
        def retrace(cut: dict[Port, Tensor]) -> Trace:
            return Trace(self.model, self._context(), {**trace.feeds, **cut})

        failed = [step for problem in problems if (step := trace.steps[problem.node]).failure]
        found = {step.name: sizes.likely_result(step, trace, retrace) for step in failed[:_SIZED_PROBLEMS]}
        return tuple(replace(problem, likely_result=found.get(problem.node, ())) for problem in problems)

    def outputs(self, traces: Sequence[Trace]) -> tuple[TensorSpec, ...]:
        specs = []
        for name, port in self.interface.outputs.items():
            if (results := traces[0].steps[port.node].results) and port.output >= len(results) and self.options.outputs:
                raise UserError(f"'{port.node}' has no output {port.output}: its {len(results)} are numbered from 0.")
            found = [lift(value) for trace in traces if (value := trace.value(port)) is not None]
            specs.append(
                TensorSpec(name, found[0].dtype, agreed_shape(found)) if found else TensorSpec(name, "float32", None)
            )
        return tuple(specs)

    def batched(self, trace: Trace) -> bool:
        """Whether axis 0 of every output follows that of the inputs."""
        batches = {spec.shape[0] if spec.shape else None for spec in self.specs}
        if len(batches) > 1 or (batch := batches.pop()) is None:
            return False
        free = all(item.declared.shape is None or item.declared.shape[0] is None for item in self.interface.inputs)
        # Only a function can leave a size of 1 on axis 0 that is not the batch.
        if batch == 1 and free and any(step.layer.kind in functions.KINDS for step in trace.steps.values()):
            try:
                batch, trace = 2, self.trace([(2, *(spec.shape or ())[1:]) for spec in self.specs])
            except UserError:  # two would be too large
                batch = 1
        values = [trace.value(port) for port in self.interface.outputs.values()]
        return all(isinstance(x, Tensor) and x.shape[:1] == (from_size(batch),) for x in values)

    def changes(self, trace: Trace) -> Iterator[Change]:
        needed, context = self.interface.needed, trace.context
        yield from context.changes(needed)
        if self.saved.backend_guessed and any("Conv" in trace.steps[name].layer.kind for name in needed):
            other = "tensorflow" if context.dialect.theano else "theano"
            text = (
                f"The file does not say whether TensorFlow or Theano saved it, which decides how convolutions work. "
                f"It is read as {context.dialect.title}, going by its weights' names."
            )
            yield Change(
                f"{text} If the answers are wrong, name the other (--set {BACKEND}={other}).",
                warning=context.dialect.theano,
            )
        written = json.dumps(self.saved.description, ensure_ascii=False) if context.treat else ""
        for own, standard in context.treat.items():
            nodes = tuple(
                name
                for name, step in trace.steps.items()
                if any(own in (it.name, it.saved_as) for it in step.layer.walk())
            )
            if re.search(f'[">]{re.escape(own)}"', written):
                yield Change(
                    f"{own} is read as {standard}, as you chose. Nothing can show that they compute the same.",
                    nodes,
                    True,
                )
            else:
                yield Change(
                    f"The model has no layer or activation called {own}, so treating it as {standard} changes nothing.",
                    warning=True,
                )
        if self.interface.unused and not self.options.outputs and self._whole is None:
            yield Change("Inputs on which no output depends are left out.", self.interface.unused)
        for item in self.interface.inputs:
            if item.is_cut and self._whole and getattr(self._whole.value(item.port), "mask", None) is not None:
                yield Change(
                    "A cut loses the mask that marks a sequence's padding, so padded steps count as real ones.",
                    (item.port.node,),
                    True,
                )


def _known(spec: TensorSpec) -> Shape | None:
    return None if spec.shape is None else tuple(size if isinstance(size, int) else None for size in spec.shape)
