"""Asks for the inputs that choose a branch, and takes the branches that are settled."""

from __future__ import annotations

import math
import shlex
from collections.abc import Sequence

import onnx

from trtstudio.core.findings import Question
from trtstudio.core.graph import reach
from trtstudio.ir.evaluate import MOVES
from trtstudio.ir.graph import Editor, reads
from trtstudio.ir.provenance import all_nodes, sources_of
from trtstudio.ir.shapes import Shapes
from trtstudio.readers.inputs import known_sizes
from trtstudio.rewrite.fold import inline_settled_branches
from trtstudio.rewrite.prune import prune
from trtstudio.runtime.spec import TensorSpec


def questions(model: onnx.ModelProto, inputs: Sequence[TensorSpec]) -> list[Question]:
    """About each number, such as a sample rate, that an If turns on. No made-up value would do for it."""
    editor, names = Editor(model), {value.name for value in model.graph.input}

    def operands(name: str) -> list[str]:
        node = editor.producers.get(name)
        return reads(node) if node and node.op_type not in ("Shape", "Size") else []

    def is_setting(spec: TensorSpec) -> bool:
        kind = spec.numpy_dtype.kind
        return _holds_one(spec) and (kind in "iu" or (kind == "f" and bool(_compared_with(editor, spec.name))))

    numbers = {it.name: it for it in inputs if len(names) > 1 and is_setting(it)}
    causes = (names.intersection(reach([node.input[0]], operands)) for _, node in editor.nodes("If") if numbers)
    steering = {name for cause in causes if cause <= numbers.keys() for name in cause}
    return [_question(editor, spec) for name, spec in numbers.items() if name in steering]


def _holds_one(spec: TensorSpec) -> bool:
    sizes = known_sizes(spec)
    return sizes is not None and math.prod(size or 0 for size in sizes) == 1


def _compared_with(editor: Editor, name: str) -> list[str]:
    """The numbers that an input is tested for, however it is reshaped or cast on the way."""

    def copies(name: str) -> list[str]:
        readers = editor.readers.get(name, ())
        return [node.output[0] for node in readers if node.op_type in (*MOVES, "Cast") and node.input[0] == name]

    tests = (
        node for it in sorted(reach([name], copies)) for node in editor.readers.get(it, ()) if node.op_type == "Equal"
    )
    values = (editor.value(operand) for node in tests for operand in node.input)
    return [str(value.item()) for value in values if value is not None and value.size == 1]


def _question(editor: Editor, spec: TensorSpec) -> Question:
    named = _compared_with(editor, spec.name)
    text = f"The model needs a value for '{spec.name}', which decides which part of it runs."
    text += f" The file has a part for {' and one for '.join(dict.fromkeys(named))}." if named else ""
    proposal = named[0] if named else ""
    flag = "--set " + shlex.quote(f"{spec.name}={proposal or 'VALUE'}")
    return Question("values", spec.name, text, flag, proposal, known_sizes(spec))


def inline_settled(model: onnx.ModelProto) -> set[str]:
    """ONNX Runtime can crash where it does so itself. Returns the source nodes of the branches that are not taken."""
    editor = Editor(model)
    if not (conditions := [node for _, node in editor.nodes("If")]):
        return set()
    shapes = Shapes(model)
    idle = {
        name
        for node in conditions
        for side in node.attribute
        if (value := shapes.values.get(node.input[0])) is not None and (side.name == "then_branch") != value.all()
        for name in sources_of(*all_nodes(side.g))
    }
    inline_settled_branches(editor, shapes)
    editor.finish()
    prune(model)
    return idle - {*sources_of(*all_nodes(model.graph))}
