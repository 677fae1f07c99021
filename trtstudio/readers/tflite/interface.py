"""Chooses the signature, and applies the user's cuts, sizes and fixed values."""

from __future__ import annotations

import difflib
import json
from dataclasses import dataclass, field

import numpy as np

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change, Question, choice_question
from trtstudio.core.graph import shape_text
from trtstudio.core.options import InputShape, Options
from trtstudio.readers.base import answer_to
from trtstudio.readers.inputs import given_shapes
from trtstudio.readers.tensorflow.order import natural
from trtstudio.readers.tflite.detection import POST_PROCESS
from trtstudio.readers.tflite.file import LiteFile, LiteSignature, LiteSubgraph, LiteTensor, Operator
from trtstudio.readers.tflite.trace import needed
from trtstudio.runtime.spec import Array, Size

_SIGNATURE = "signature"


@dataclass
class LitePart:
    """The part of a file that is converted."""

    number: int
    graph: LiteSubgraph
    names: dict[LiteTensor, str]  # of the inputs, as they are drawn
    inputs: dict[str, LiteTensor] = field(default_factory=dict)
    outputs: dict[str, LiteTensor] = field(default_factory=dict)
    operators: list[Operator] = field(default_factory=list)
    given: dict[str, tuple[Size, ...]] = field(default_factory=dict)
    fixed: dict[str, Array] = field(default_factory=dict)
    post_process: Operator | None = None  # the outputs are its boxes and scores
    changes: list[Change] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)

    def node_of(self, tensor: LiteTensor) -> str:
        makers = (it.name for it in self.graph.operators if tensor in it.outputs)
        return self.names.get(tensor) or next(makers, tensor.name)


def choose_part(file: LiteFile, options: Options) -> LitePart:
    signature, questions, changes = _signature(file, options)
    graph = file.subgraphs[signature.subgraph]
    taken = {it.name for each in file.subgraphs for it in each.operators}
    keys = {tensor: key for key, tensor in signature.inputs.items() if key not in taken}
    part = LitePart(signature.subgraph, graph, {it: keys.get(it, it.name) for it in graph.inputs})
    part.questions, part.changes = questions, changes
    known = {it.name: it for it in graph.tensors if it.data is None} | signature.outputs | signature.inputs
    for operator in graph.operators:
        known |= {f"{operator.name}:{slot}" if slot else operator.name: it for slot, it in enumerate(operator.outputs)}
    known |= signature.outputs | {name: tensor for tensor, name in part.names.items()}

    def find(name: str) -> LiteTensor:
        if tensor := known.get(name) or known.get(name.removesuffix(":0")):
            return tensor
        if name in taken:
            raise UserError(f"'{name}' lies inside a loop or a branch, or gives no value. Pick another node.")
        close = difflib.get_close_matches(name, known, 1)
        hint = f"Did you mean '{close[0]}'?" if close else "Pick one from the picture of the graph."
        raise UserError(f"The model has no node named '{name}'. {hint}")

    outputs = {name: find(name) for name in options.outputs} or _own_outputs(part, signature)
    order = [signature.inputs[key] for key in natural(signature.inputs)]
    named = {find(item.name): item.name for item in options.inputs if item.name}
    entries = {
        it: part.names.get(it) or named[it]
        for it in (*(named if len(named) > 1 else ()), *order, *graph.inputs, *named)
    }
    part.operators = needed(graph, outputs.values(), {it.index for it in entries})
    used = {*outputs.values(), *(it for operator in part.operators for it in operator.inputs)}
    for tensor in named.keys() - used:
        raise UserError(f"The outputs do not depend on '{named[tensor]}', so it is not an input. Leave it out.")
    part.inputs = {name: tensor for tensor, name in entries.items() if tensor in used}
    part.outputs = {f"{name}_output" if name in part.inputs else name: tensor for name, tensor in outputs.items()}
    for name, text in options.values.items():
        if name != _SIGNATURE or len(file.signatures) < 2:
            if (tensor := find(name)) not in part.inputs.values():
                raise UserError(f"'{name}' is not an input, so it cannot be given a value. Leave it out.")
            part.fixed[entries[tensor]] = _value(tensor, name, text)
            part.changes.append(Change(f"The input '{name}' is fixed to {text}.", (part.node_of(tensor),)))
    if not (free := [name for name in part.inputs if name not in part.fixed]):
        raise UserError("No input has any effect on the outputs, so there is nothing to run. Choose other outputs.")
    shapes = given_shapes([InputShape(it.name and entries[find(it.name)], it.shape) for it in options.inputs], free)
    part.given = {name: shapes[name.removesuffix(":0")] for name in free if name.removesuffix(":0") in shapes}
    return part


def _signature(file: LiteFile, options: Options) -> tuple[LiteSignature, list[Question], list[Change]]:
    if len(file.signatures) < 2:
        return next(iter(file.signatures.values()), LiteSignature(0, {}, {})), [], []
    choices = {key: f"from {', '.join(it.inputs)} to {', '.join(it.outputs)}" for key, it in file.signatures.items()}
    question = choice_question(_SIGNATURE, "The file holds several functions. Which one gives the answers?", choices)
    if key := answer_to(question, options.values):
        return file.signatures[key], [], []
    if "serving_default" not in file.signatures:
        return next(iter(file.signatures.values())), [question], []
    others = ", ".join(key for key in choices if key != "serving_default")
    text = f"Used the signature 'serving_default'. The file also has: {others} (--set {_SIGNATURE}=NAME)."
    return file.signatures["serving_default"], [], [Change(text)]


def _own_outputs(part: LitePart, signature: LiteSignature) -> dict[str, LiteTensor]:
    """A signature is a map, so its outputs go by name."""
    for operator in part.graph.operators:
        if operator.op == POST_PROCESS and len(operator.inputs) == 3 and all(operator.inputs):
            part.post_process = operator
            return {
                name: it for name, it in zip(("box_encodings", "class_scores"), operator.inputs, strict=False) if it
            }
    outputs = {key: signature.outputs[key] for key in natural(signature.outputs)}
    return outputs or {part.node_of(it) if ";" in it.name or not it.name else it.name: it for it in part.graph.outputs}


def _value(tensor: LiteTensor, name: str, text: str) -> Array:
    dtype = "float32" if tensor.step else tensor.dtype
    try:
        written = np.array(json.loads(text))
        value = written.astype(dtype)
        if written.dtype.kind not in "biuf" or (value.dtype.kind != "f" and (value != written).any()):
            raise ValueError(text)
        return value if value.ndim and None in tensor.declared else np.broadcast_to(value, tensor.shape).copy()
    except (ValueError, TypeError, OverflowError):
        raise UserError(
            f"{text} is not a value for '{name}', which takes {dtype} of {shape_text(tensor.declared)}. "
            "Write one such as 0.5, false or [1, 2]."
        ) from None
