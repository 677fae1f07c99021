"""Puts the pieces together: from a model and the user's choices to ONNX, with all that was found on the way."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change, Problem
from trtstudio.core.graph import Shape, reach, shape_text
from trtstudio.ir.lowered import Lowered
from trtstudio.readers.tensorflow import schema
from trtstudio.readers.tensorflow.convert import regions
from trtstudio.readers.tensorflow.convert.hints import input_hints
from trtstudio.readers.tensorflow.convert.size_search import Fitter
from trtstudio.readers.tensorflow.convert.values import Misfit, Value
from trtstudio.readers.tensorflow.convert.walk import Walk
from trtstudio.readers.tensorflow.graph import RELAYS, descendants
from trtstudio.readers.tensorflow.plan import Feed, LoweringPlan
from trtstudio.readers.tensorflow.sizes import Shapes
from trtstudio.runtime.spec import SizeRange

_ADVICE = (
    "Convert runs this part on the CPU, in TensorFlow, and the rest in TensorRT. "
    "For one engine with no TensorFlow, start the model after this node or end it before."
)


def lower(own: LoweringPlan) -> Lowered:
    plan = own.with_states()
    fitter = Fitter(plan)
    for shapes in _range_ends(plan.inputs):
        if misfit := fitter.misfit(shapes):
            raise _does_not_fit(fitter, shapes, misfit)
    try:
        walk, outputs = fitter.walk({item.node: _free_where_ranged(item) for item in plan.inputs}, writes=True)
    except Misfit as misfit:
        raise _does_not_fit(fitter, {item.node: item.spec.opt_shape for item in plan.inputs}, misfit) from misfit
    _write_interface(plan, walk, outputs)
    model = walk.emitter.model
    regions.complete(model, walk, fitter.runnable)
    changes = [Change(text, tuple(nodes)) for text, nodes in walk.emitter.notes.items()]
    if fitter.dilated:
        text = "Wrote a dilated convolution as one layer, where TensorFlow folds the picture into the batch."
        changes.append(Change(text, tuple(node.source for node in fitter.dilated)))
    lowered = Lowered(
        model,
        tuple(item.spec for item in own.inputs),
        _is_batched(own.inputs, outputs[: len(own.outputs)]),
        changes,
        _problems(plan, walk),
        _unneeded(plan, walk),
        {name: shapes for name, shapes in walk.shapes.items() if name in plan.model.graph},
        hints=input_hints(own, fitter.frozen),
        states=tuple(item.state for item in plan.states),
        half_precision=_computes_in_16_bits(plan),
    )
    if (found := own.detector) and (shape := walk.values([found.scores])[0].shape) and shape[-1]:
        head, lowered.detector = found.with_classes(shape[-1])
        lowered.heads, lowered.image = (head,), found.image
    return lowered


def _computes_in_16_bits(plan: LoweringPlan) -> bool:
    """Weights that are only stored in 16 bits, or an input that is widened at once, lose nothing."""
    inputs = {item.node for item in plan.inputs}
    computed = (plan.graph[name] for name in descendants(plan.graph, inputs) - inputs)
    return any({schema.HALF, schema.BFLOAT16} & {*node.output_types} for node in computed if node.op not in RELAYS)


def _free_where_ranged(item: Feed) -> Shape:
    return tuple(None if isinstance(size, SizeRange) else size for size in item.spec.shape or ())


def _range_ends(inputs: Sequence[Feed]) -> list[Shapes]:
    if all(None not in _free_where_ranged(item) for item in inputs):
        return []
    return [
        {
            item.node: tuple(getattr(it, end) if isinstance(it, SizeRange) else it or 1 for it in item.spec.shape or ())
            for item in inputs
        }
        for end in ("opt", "min", "max")
    ]


def _does_not_fit(fitter: Fitter, shapes: Shapes, misfit: Misfit) -> UserError:
    """Blame the input that the user can change, not the inner node at which the sizes clash."""
    plan, graph = fitter.plan, fitter.plan.graph
    upstream = reach((it.name for it in graph.values() if it.source == misfit.node), lambda name: graph[name].producers)
    feeding = [item for item in plan.inputs if item.node in upstream]
    clash = f"'{misfit.node}' cannot take what reaches it. {str(misfit).rstrip('.')}."
    if not feeding:
        return UserError(f"{plan.model.source.title} is damaged: {clash} Download or export it again.")
    suspects = [item for item in feeding if item.given] or feeding
    blamed = " and ".join(f"'{item.spec.name}' at {shape_text(shapes[item.node])}" for item in suspects)
    advice = "Give the size that the model was trained at (--input NAME=SHAPE)."
    if fitting := fitter.propose(suspects):
        sizes = [shape_text(fitting[item.node]) for item in suspects]
        flags = (f"--input {shlex.quote(f'{it.spec.name}={size}')}" for it, size in zip(suspects, sizes, strict=True))
        advice = f"{' and '.join(sizes)} would fit ({' '.join(flags)})."
    return UserError(f"The input {blamed} does not fit the model: {clash} {advice}")


def _write_interface(plan: LoweringPlan, walk: Walk, outputs: Sequence[Value]) -> None:
    e = walk.emitter
    for item in plan.inputs:
        e.builder.input(item.spec)
    for (name, port), value in zip(plan.outputs.items(), outputs, strict=True):
        if not value.is_plain:
            raise UserError(f"'{name}' is not a tensor that a program can be handed. End the model at another node.")
        with e.at(plan.graph[port.node].source):
            e.builder.output(e.name(value), value.spec(name))


def _is_batched(inputs: Sequence[Feed], outputs: Sequence[Value]) -> bool:
    firsts = {
        shape[:1] if shape else None for shape in (*map(_free_where_ranged, inputs), *(it.shape for it in outputs))
    }
    sizes = {item.spec.shape[:1] for item in inputs if item.spec.shape}
    return all(item.has_batch for item in inputs) and None not in firsts and len(firsts) == len(sizes) == 1


def _problems(plan: LoweringPlan, walk: Walk) -> list[Problem]:
    problems = []
    for name, failure in walk.outermost.failures.items():
        if failure:
            node = plan.model.graph[walk.graph[name].source]
            problems.append(Problem(node.name, node.written_op or node.op, failure.reason, _ADVICE, failure.detail))
    return problems


def _unneeded(plan: LoweringPlan, walk: Walk) -> set[str]:
    def before(name: str) -> list[str]:
        node = walk.graph[name]
        if len(sides := walk.taken.get(name, ())) == 1:
            node = replace(node, inputs=(walk.flow.choices[name].results[min(sides)],))
        return [*node.producers, *node.controls]

    needed = {walk.graph[name].source for name in reach((port.node for port in plan.outputs.values()), before)}
    return {node.source for node in plan.model.graph.values()} - needed
