"""Settles the inputs' sizes, proposes those that stay open, and names a size that does not fit."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import onnx

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Question
from trtstudio.core.graph import shape_text
from trtstudio.ir.graph import attributes
from trtstudio.ir.lowered import InputHint
from trtstudio.ir.provenance import all_nodes
from trtstudio.ir.shapes import Shapes, Sizes, dtype_name
from trtstudio.ir.type_inference import read_type
from trtstudio.readers.inputs import is_open, known_sizes, require_within_limit, settle, shape_question
from trtstudio.runtime.spec import Size, TensorSpec

_NOT_A_BATCH = re.compile(r"seq|len|time|frame|sample|height|width|num_|token", re.IGNORECASE)
_SOUND = re.compile(r"wav|pcm|^audio$|^input_values$", re.IGNORECASE)
_IMAGE_SIDES = (224, 256, 32, 28, 64, 128, 299, 227, 416, 512, 640, 96, 112, 48)
_LENGTHS = (128, 64, 256, 100, 32, 16, 512, 1024, 16000, 8, 4, 1)
_NODES_TO_TRY = 100_000  # each guess walks the whole graph, so a large one gets fewer
# Operators through which indices pass unchanged on their way to a table.
_CARRY_INDICES = {"Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Transpose", "Expand"}


def declared_inputs(graph: onnx.GraphProto) -> list[TensorSpec]:
    """Some exporters write 0 or -1 for a size that is free."""
    kinds = {value.name: read_type(value.type) for value in graph.input}
    return [
        TensorSpec(name, dtype_name(kind.element), kind.shape and tuple(size or None for size in kind.shape))
        for name, kind in kinds.items()
    ]


def _size_names(graph: onnx.GraphProto) -> dict[str, list[str]]:
    """The names of each input's sizes. Sizes with one name are equal, but "?" and its like name nothing."""
    return {
        value.name: [size.dim_param if _is_name(size.dim_param) else "" for size in value.type.tensor_type.shape.dim]
        for value in graph.input
    }


def _is_name(text: str) -> bool:
    return isinstance(text, str) and text != "None" and any(letter.isalpha() for letter in text)


def settle_inputs(graph: onnx.GraphProto, given: Mapping[str, tuple[Size, ...]], batch: Size) -> list[TensorSpec]:
    names, declared = _size_names(graph), declared_inputs(graph)
    shared = {label: size for name in given for label, size in zip(names[name], given[name], strict=False) if label}
    specs = []
    for spec in declared:
        labels = names[spec.name]
        if spec.name not in given and spec.shape:
            spec = replace(spec, shape=tuple(s or shared.get(n) for s, n in zip(spec.shape, labels, strict=True)))
        is_length = bool(labels and _NOT_A_BATCH.search(labels[0]) and "batch" not in labels[0].lower())
        specs.append(spec if is_length and spec.name not in given else settle(spec, given.get(spec.name), batch))
    for spec in specs:
        require_within_limit(f"The input '{spec.name}' is", spec.shape)
    return specs


def _misfits(model: onnx.ModelProto, shapes: Shapes) -> dict[str, str]:
    """Only of the outermost graph, where an If stands for the branches that it may take."""
    return {node.name: shapes.misfits[node.name] for node in model.graph.node if node.name in shapes.misfits}


def _guesses(spec: TensorSpec) -> Iterator[tuple[Size, ...]]:
    """Shapes to try for an input, likeliest first."""
    forms: list[tuple[Size | None, ...]] = [(1, None, None, None), (1, None), (1, None, None)]
    for form in forms if spec.shape is None else [spec.shape]:
        channels = [axis for axis in (1, 3) if len(form) == 4 and form[axis] is None]
        if len(form) == 4 and any(form[axis] in (1, 3, 4) for axis in (1, 3)):
            channels = []
        choices = list(itertools.product(channels, (3, 1))) or [(-1, 0)]
        lengths = (16000, *_LENGTHS) if _SOUND.search(spec.name) else _LENGTHS
        for side, (axis, depth) in itertools.product(_IMAGE_SIDES if len(form) >= 4 else lengths, choices):
            yield tuple(size or (depth if place == axis else side) for place, size in enumerate(form))


def _with_states_batched(graph: onnx.GraphProto, specs: Sequence[TensorSpec]) -> list[TensorSpec]:
    """A recurrent state is layers x batch x units, so its one open size is the other inputs' batch."""
    declared = [spec.shape or () for spec in declared_inputs(graph)]
    batches = (spec.shape[0] for spec, own in zip(specs, declared, strict=True) if spec.shape and own[:1] == (None,))
    batch = next(batches, None)
    return [
        replace(spec, shape=(own[0], batch, own[2]))
        if batch and is_open(spec) and [size is None for size in own] == [False, True, False]
        else spec
        for spec, own in zip(specs, declared, strict=True)
    ]


def _as_silero(model: onnx.ModelProto, specs: Sequence[TensorSpec]) -> list[TensorSpec] | None:
    """Silero VAD runs on many lengths, but is meant for one at each rate: 32 ms, after 4 ms of the sound before."""
    shapes = {spec.name: spec.shape or () for spec in specs}
    if shapes.get("input", ())[1:] != (None,) or shapes.get("state", ())[::2] != (2, 128):
        return None
    for length in (576, 288):
        filled = [replace(it, shape=(shapes["input"][0], length)) if it.name == "input" else it for it in specs]
        if not any(map(is_open, filled)) and not _misfits(
            model, Shapes(model, {it.name: it.opt_shape for it in filled})
        ):
            return filled
    return None


def _fitting(model: onnx.ModelProto, specs: Sequence[TensorSpec]) -> list[TensorSpec] | None:
    """`specs` with their open sizes filled so that every node fits. The inputs try their guesses in step."""
    specs = _with_states_batched(model.graph, specs)
    if published := _as_silero(model, specs):
        return published
    guesses = [_guesses(spec) if is_open(spec) else itertools.repeat(spec.shape) for spec in specs]
    tries = max(2, _NODES_TO_TRY // max(len(model.graph.node), 1)) if any(map(is_open, specs)) else 1
    passable = None
    for shapes in itertools.islice(zip(*guesses, strict=False), tries):
        filled = [replace(spec, shape=shape) for spec, shape in zip(specs, shapes, strict=True)]
        found = Shapes(model, {spec.name: spec.opt_shape for spec in filled})
        if not found.misfits and all(found[value.name].elements != 0 for value in model.graph.output):
            return filled
        if not _misfits(model, found):  # it fits some branch
            passable = passable or filled
    return passable


def questions(model: onnx.ModelProto, specs: Sequence[TensorSpec]) -> list[Question]:
    if not any(map(is_open, specs)):
        return []
    proposals = _fitting(model, specs) or [replace(spec, shape=next(_guesses(spec))) for spec in specs]
    return [
        shape_question(spec.name, known_sizes(spec), [size for size in proposal.shape or () if size])
        for spec, proposal in zip(specs, proposals, strict=True)
        if is_open(spec)
    ]


def require_fit(model: onnx.ModelProto, specs: Sequence[TensorSpec], sizes: Sizes) -> None:
    """Blame the sizes that were chosen, where they make a node fail that the file's own sizes do not."""
    declared = declared_inputs(model.graph)
    chosen = [spec for spec, own in zip(specs, declared, strict=True) if spec != own]
    failed = [name for shapes in (sizes.opt, *sizes.ends) for name in _misfits(model, shapes)]
    if not (chosen and failed):
        return
    anyway = _misfits(model, Shapes(model, {spec.name: known_sizes(spec) for spec in declared}))
    if node := next((name for name in failed if name not in anyway), None):
        fitting = _fitting(model, settle_inputs(model.graph, {}, 1))
        remedy = f"{_listed(fitting)} would fit." if fitting else "Give the size that the model was trained on."
        raise UserError(f"The input {_listed(chosen)} does not fit the model: it fails at '{node}'. {remedy}")


def require_tensors_within_limit(model: onnx.ModelProto, sizes: Sizes) -> None:
    largest = sizes.ends[-1] if sizes.ends else sizes.opt
    for node in all_nodes(model.graph):
        for kind in map(largest.__getitem__, node.output):
            if kind.elements:
                require_within_limit(f"'{node.name}' gives", kind.shape)


def _listed(specs: Sequence[TensorSpec]) -> str:
    return " with ".join(f"{spec.name}={shape_text(spec.shape)}" for spec in specs)


def is_batched(model: onnx.ModelProto, specs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> bool:
    """Whether axis 0 is the same on every input and output and, where the file leaves it free, stays so."""
    firsts = {spec.shape[0] if spec.shape else None for spec in (*specs, *outputs)}
    if len(firsts) != 1 or None in firsts:
        return False
    if any(not spec.shape or spec.shape[0] for spec in declared_inputs(model.graph)):
        return all(len(spec.shape or ()) > 1 for spec in specs)
    other = specs[0].opt_shape[0] + 1
    shapes = Shapes(model, {spec.name: (other, *spec.opt_shape[1:]) for spec in specs})
    # A graph that only works at this batch size still works on one batch after another.
    return bool(_misfits(model, shapes)) or all((shapes[spec.name].shape or (0,))[0] == other for spec in outputs)


def input_hints(graph: onnx.GraphProto, specs: Sequence[TensorSpec]) -> dict[str, InputHint]:
    """An input that picks rows of a table must stay within it."""
    tables = {weight.name: weight.dims for weight in graph.initializer}
    origins = {spec.name: spec.name for spec in specs}
    rows: dict[str, int] = {}
    for node in all_nodes(graph):
        if node.op_type in _CARRY_INDICES and node.input[0] in origins:
            origins[node.output[0]] = origins[node.input[0]]
        elif node.op_type == "Gather" and tables.get(node.input[0]) and (name := origins.get(node.input[1])):
            size = tables[node.input[0]][attributes(node).get("axis", 0) % len(tables[node.input[0]])]
            rows[name] = min(size, rows.get(name, size))
    masks = {spec.name: 2 for spec in specs if "mask" in spec.name.lower() and spec.numpy_dtype.kind in "iu"}
    return {name: InputHint(0, size - 1, whole_numbers=True) for name, size in (masks | rows).items()}
