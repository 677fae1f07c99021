"""One reading of a model under some options: its sizes, and what is in the way."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import h5py

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change, Problem, Question
from trtstudio.core.graph import shape_text
from trtstudio.core.options import Options
from trtstudio.readers.inputs import is_open, known_sizes, shape_question
from trtstudio.readers.keras import sizes
from trtstudio.readers.keras.architecture import COPIED, Layer
from trtstudio.readers.keras.choices import read_choices
from trtstudio.readers.keras.context import Context
from trtstudio.readers.keras.files import Saved
from trtstudio.readers.keras.interface import KerasInterface, choose, with_types_of
from trtstudio.readers.keras.layers import functions
from trtstudio.readers.keras.layers.activation import saved_name
from trtstudio.readers.keras.obstacles import Explainer
from trtstudio.readers.keras.questions import DROPOUT, QUESTIONS, own_name_question
from trtstudio.readers.keras.serial import leaves
from trtstudio.readers.keras.shared import SHARED, recognise
from trtstudio.readers.keras.sizes import Form, Shapes
from trtstudio.readers.keras.tensors.dims import from_size
from trtstudio.readers.keras.tensors.nodes import ancestors
from trtstudio.readers.keras.tensors.tensor import Tensor, agreed_shape, lift, placeholder
from trtstudio.readers.keras.trace import LayerOutput, Step, Trace
from trtstudio.runtime.spec import TensorSpec

_SIZED_PROBLEMS = 4  # each costs several traces of the whole model


class Reading:
    def __init__(self, saved: Saved, options: Options) -> None:
        self.options, self._choices = options, read_choices(options, saved.dialect)
        if self._choices.backend:
            saved = replace(saved, dialect=replace(saved.dialect, backend=self._choices.backend), backend_guessed=False)
        self.saved, self.model = saved, saved.model(self._choices.treat)
        if not options.custom_code:  # the author's own code is surer than any likeness
            recognise(self.model, saved.dialect, {*self._choices.treat, *self._choices.answers})
        self._used: set[str] = set()
        self.outline = Trace(self.model, self._context(), {})
        self.interface = self._interface()
        self.questions: list[Question] = []
        self.traces = self._at_sizes()  # two while a size is open
        self.questions[:0] = self._choices_left_open()
        self._check_flags()
        self._check_cuts()

    def _context(self) -> Context:
        return Context(self.saved.dialect, self._choices.treat, self._choices.values, self._choices.answers, self._used)

    def trace(
        self, shapes: Sequence[Form | None], file: h5py.File | None = None, interface: KerasInterface | None = None
    ) -> Trace:
        return Trace(self.model, self._context(), (interface or self.interface).feeds(shapes), file)

    @property
    def specs(self) -> tuple[TensorSpec, ...]:
        return tuple(item.spec for item in self.interface.inputs)

    def _interface(self) -> KerasInterface:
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
        return sizes.form_of(shape, self.outline, self.options.first_size)

    def _at_sizes(self) -> list[Trace]:
        inputs, specs = self.interface.inputs, self.specs
        if any(map(is_open, specs)):
            forms = [self._form(spec.shape) for spec in specs]
            found = sizes.working_sizes(forms, self.interface, self.trace)
            proposal = found[0][0] if found else sizes.filled(forms, 0)
            asked = zip(specs, proposal, strict=True)
            self.questions = [
                shape_question(spec.name, known_sizes(spec), shape) for spec, shape in asked if is_open(spec)
            ]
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
                yield shape_question(item.spec.name, known_sizes(item.declared), shape, why)

    def _choices_left_open(self) -> list[Question]:
        trace = self.traces[0]
        asked = [QUESTIONS[subject] for subject, nodes in trace.context.asked.items() if nodes & self.interface.needed]
        if self.options.custom_code:  # Keras then runs the model, which settles all the rest
            return [question for question in asked if question.subject == DROPOUT]
        names = dict.fromkeys(problem.treat_name for problem in self._obstacles if self._is_asked(problem))
        return [*(own_name_question(name) for name in names), *asked]

    def _is_asked(self, problem: Problem) -> bool:
        """Whether the author's own code has the name of a standard one, which would fit."""
        name = problem.treat_name
        unanswered = name not in self._choices.answers and name not in self._choices.treat
        return unanswered and name in problem.treat_choices and problem.op != "Lambda"

    def _check_flags(self) -> None:
        for own in self._choices.treat:
            if not any(_is_called(layer, own) for layer in self.model.walk()):
                flag = "--set" if own in self._choices.answers else "--treat"
                raise UserError(f"The model has no layer or activation called {own}. Correct {flag}, or leave it out.")
        stopped = [step.layer for step in self.traces[0].steps.values() if step.failure]
        # A function is not read past its first obstacle, nor is a model followed past one.
        in_lambdas = any(part.saved_as == "Lambda" for layer in stopped for part in layer.walk())
        inputs = {str(port) for port in self.outline.inputs} | {
            spec.name for spec, _ in self.interface.constants.values()
        }
        idle = [name for name in self._choices.values if name not in inputs and not in_lambdas]
        if not self._obstacles and not self.questions:
            idle += [
                name for name in self._choices.answers if not any(_is_called(it, name) for it in self.model.walk())
            ]
        if name := next((name for name in idle if name not in self._used), None):
            raise UserError(
                f"The model has no input, Lambda variable or open choice called {name}. Correct --set, or leave it out."
            )

    def _check_cuts(self) -> None:
        """A cut cannot bring the mask that marks a sequence's padding, so nothing after it may need one."""
        for item in self.interface.inputs:
            fed, whole = self.traces[0].feeds.get(item.port), self._whole and self._whole.value(item.port)
            if item.is_cut and fed is not None and isinstance(whole, Tensor) and whole.mask is not None:
                mask = placeholder(fed.shape[: whole.mask.rank], "bool")
                tried = Trace(self.model, self._context(), {**self.traces[0].feeds, item.port: fed.masked(mask)})
                results = leaves([tried.value(port) for port in self.interface.outputs.values()], Tensor)
                if mask.value.node in ancestors(x.value for x in results):
                    raise UserError(
                        f"A cut at '{item.port}' would lose the mask that marks a sequence's padding, which later "
                        "layers need. Cut before the layer that makes the mask, or after the last one that uses it."
                    )

    @functools.cached_property
    def _obstacles(self) -> list[Problem]:
        return self.problems(self.traces[0])

    def marks(self) -> list[Problem]:
        """The problems, but for those that are asked about."""
        return [problem for problem in self._obstacles if self.options.custom_code or not self._is_asked(problem)]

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
        def retrace(cut: dict[LayerOutput, Tensor]) -> Trace:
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
            yield Change(f"The names of its weights show that the file is from {context.dialect.title}.")
        for own, standard in context.treat.items():
            steps = trace.steps.values()
            nodes = tuple(step.name for step in steps if any(_is_called(it, own) for it in step.layer.walk()))
            text = f"{own} is read as {standard}, as you chose. Nothing can show that they compute the same."
            yield Change(text, nodes, True)
        yield from _likenesses([step for name, step in trace.steps.items() if name in needed])
        if self.interface.unused and not self.options.outputs and self._whole is None:
            yield Change("Inputs on which no output depends are left out.", self.interface.unused)


def _likenesses(steps: Sequence[Step]) -> Iterator[Change]:
    found = [(step.name, part) for step in steps for part in step.layer.walk() if part.origin]
    for origin in dict.fromkeys(part.origin for _, part in found if part.saved_as not in functions.KINDS):
        assert origin
        own = [(node, part) for node, part in found if part.origin is origin]
        names = (it.saved_as if it.kind in SHARED else saved_name(it.config["activation"]) for _, it in own)
        listed = ", ".join(dict.fromkeys(re.split("[>.]", name)[-1] for name in names))
        text = f"Read as in {origin.title}, by name, settings and weights: {listed}."
        doubt = (
            " If the author changed that code, the file would not show it: choose their Python file (--custom-code)."
        )
        yield Change(text + doubt * (origin is COPIED), tuple(dict.fromkeys(node for node, _ in own)), origin is COPIED)


def _is_called(layer: Layer, name: str) -> bool:
    """Whether --treat NAME means the layer or its activation."""
    settings = [layer.config[key] for key in ("activation", "recurrent_activation") if key in layer.config]
    own = (layer.name, layer.saved_as, layer.saved_as.rpartition(">")[2])
    return layer.kind != "Model" and name in (*own, *map(saved_name, settings))
