"""With its author's Python file, a model goes through Keras and the TensorFlow reader."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change, Problem
from trtstudio.ir.lowered import Lowered
from trtstudio.ir.provenance import all_nodes, sources_of, tag
from trtstudio.readers.base import answer_to
from trtstudio.readers.keras.lambdas import mentions
from trtstudio.readers.keras.layers.reshaping import upsampling_has_changed
from trtstudio.readers.keras.original import KerasOriginal, recipe
from trtstudio.readers.keras.questions import DROPOUT, OWN, QUESTIONS
from trtstudio.readers.keras.reading import Reading
from trtstudio.runtime.spec import TensorSpec
from trtstudio.sidecar import TENSORFLOW_ON_CPU, Sidecar, tensorflow_sidecar

_REDEFINED = (b"resize", b"batch_dot", b"dropout")  # by TensorFlow 2


def announce(reading: Reading, problems: Sequence[Problem]) -> Change:
    code, interface = reading.options.custom_code, reading.interface
    if code is None or not code.is_file():
        raise UserError(f"{code} is not a file. Give the Python file that defines the model's own layers.")
    if not problems:
        raise UserError(f"Every layer is read without {code.name}, so --custom-code does not apply. Leave it out.")
    if reason := next(_misreadings(reading), ""):
        raise UserError(
            f"An author's code runs in today's Keras, and {reason}. "
            "Leave out the Python file (--custom-code), and treat the layer as a standard one or cut the graph there."
        )
    changed = any(
        key != DROPOUT and it not in (OWN, "random", "tensorflow") for key, it in reading.options.values.items()
    )
    if changed or any(item.is_cut for item in interface.inputs) or reading.options.treat:
        raise UserError(
            "With its author's code, Keras runs the model as it was saved. "
            "Undo any stand-in (--treat), value or answer (--set) and cut at an input (--input)."
        )
    text = f"{code.name} and any Lambda in the model are run as Python programs, and the model goes through TensorFlow."
    return Change(text, tuple(problem.node for problem in problems), warning=True)


def _misreadings(reading: Reading) -> Iterator[str]:
    """Tensors are not followed past the author's layers, so the layers' settings have to tell too."""
    trace, dialect = reading.traces[0], reading.saved.dialect
    if dialect.major == 1 or dialect.theano:
        yield f"that cannot read a model from {dialect.title}"
    for name, step in trace.steps.items():
        if name not in reading.interface.needed:
            continue
        for layer in step.layer.walk():
            if layer.config.get("stateful"):
                yield f"the state of '{name}' would not be carried from run to run"
            upsamples = layer.kind == "UpSampling2D" and upsampling_has_changed(layer, dialect)
            saved = layer.config.get("function"), layer.config.get("function_type")
            if upsamples or (layer.kind == "Lambda" and dialect.tensorflow != 2 and mentions(*saved, _REDEFINED)):
                yield f"'{name}' would not compute there as in {dialect.title}"
        if name in trace.context.departures:
            yield f"'{name}' would not compute there as in {dialect.title}"


def lower(reading: Reading, code: Path | None) -> Lowered:
    from trtstudio.readers.tensorflow.model import lower_graph_def

    trace, specs = reading.traces[0], reading.specs
    if code:
        announce(reading, reading.problems(trace))
    tensorflow_sidecar()  # says so if TensorFlow is missing
    # The author's code may change anything in its process, so it does not share one.
    with Sidecar("TensorFlow", TENSORFLOW_ON_CPU) as sidecar:
        graph_def, tensors = sidecar.call(_freeze, recipe(reading, code and code.resolve()), specs)
    dropout = answer_to(QUESTIONS[DROPOUT], reading.options.values)
    lowered = lower_graph_def(graph_def, specs, dict(zip(reading.interface.outputs, tensors, strict=True)), dropout)
    first_output = next(iter(reading.interface.outputs.values())).node
    owner_of = partial(_owner, trace.steps, first_output, reading.saved.dialect.major == 3)
    for node in all_nodes(lowered.model.graph):
        tag(node, map(owner_of, sources_of(node)))
        if dropout == "off" and "Random" in node.op_type and trace.context.left_random.intersection(sources_of(node)):
            raise UserError(
                f"With its author's code, the noise of '{sources_of(node)[0]}' cannot be switched off. "
                "Keep it (--set dropout=random), or save the model without training=True there."
            )
    used = reading.interface.needed | {item.port.node for item in reading.interface.inputs}
    return replace(
        lowered,
        changes=[
            replace(change, nodes=tuple(dict.fromkeys(map(owner_of, change.nodes)))) for change in lowered.changes
        ],
        problems=[replace(problem, node=owner_of(problem.node)) for problem in lowered.problems],
        unneeded=trace.steps.keys() - used,
        shapes={},
        hints=lowered.hints | trace.context.hints,
    )


def _freeze(original: KerasOriginal, specs: Sequence[TensorSpec]) -> tuple[bytes, list[str]]:
    from trtstudio.readers.keras.runner import KerasRunner

    return KerasRunner(original).frozen(specs)


def _owner(nodes: Collection[str], otherwise: str, numbered: bool, name: str) -> str:
    """The layer that a TensorFlow node came from. Its name scopes are the layers' names, which Keras 3 numbers."""
    scopes = name.split("/")[1:]
    for parts in (scopes, [re.sub(r"_\d+$", "", scope) for scope in scopes])[:: -1 if numbered else 1]:
        for count in range(len(parts), 0, -1):
            if (path := "/".join(parts[:count])) in nodes:
                return path
    return name if name in nodes else otherwise
