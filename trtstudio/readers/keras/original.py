"""Says whether Keras itself can be the reference."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

from trtstudio.ir.lowered import FrameworkName, OriginalRunner
from trtstudio.readers.keras.architecture import OWN_MODULE
from trtstudio.readers.keras.reading import Reading
from trtstudio.readers.keras.recipe import KerasRecipe
from trtstudio.readers.keras.trace import Trace
from trtstudio.readers.keras.weights import saved_by_name


class KerasOriginal(KerasRecipe):
    framework: ClassVar[FrameworkName] = "tensorflow"

    def open(self) -> OriginalRunner:
        from trtstudio.readers.keras.runner import KerasRunner

        return KerasRunner(self)


def recipe(reading: Reading, code: Path | None = None) -> KerasOriginal:
    saved, outline, interface = reading.saved, reading.outline, reading.interface
    description = json.dumps(saved.description)
    if code and saved.dialect.major == 2:  # tf-keras writes an author's activation in a form that it cannot read
        description = json.dumps(json.loads(description, object_hook=_function_by_name))
    elif len(saved.files) == 1 and not saved.described_later:
        description = ""
    name = (
        "model.keras" if saved.store.archived else "model.h5" if saved_by_name(saved.contents) else "model.weights.h5"
    )
    names = {item.port: item.spec.name for item in interface.inputs}
    return KerasOriginal(
        saved.dialect.major,
        saved.store.path.resolve(),
        name,
        description,
        tuple(names.get(port) for port in outline.inputs),
        {
            name: outline.outputs.index(port) if port in outline.outputs else port
            for name, port in interface.outputs.items()
        },
        code,
        saved.builder if code else None,
    )


def _function_by_name(item: dict[str, Any]) -> Any:
    return item["config"] if item.get("class_name") == "function" else item


def original_of(reading: Reading, trace: Trace) -> tuple[KerasOriginal | None, str]:
    reason = next(_objections(reading, trace), "")
    return None if reason else recipe(reading), reason


def _objections(reading: Reading, trace: Trace) -> Iterator[str]:
    dialect, interface = reading.saved.dialect, reading.interface
    settings = list(_settings(reading.saved.description))
    if dialect.major == 1:
        yield "Today's Keras cannot open a file from Keras 1."
    if dialect.theano:
        yield "Today's Keras misreads a file that was saved by Theano."
    # Keras opens the whole file, so what the outputs do not need counts too.
    if any(key == "class_name" and value in ("Lambda", "__lambda__", "Merge") for key, value in settings):
        yield "Keras would run the code inside the model's Lambda to open it."
    foreign = any(key == "module" and value and not OWN_MODULE.match(str(value)) for key, value in settings)
    idle = ("AddLoss", "AddMetric")
    if (
        foreign
        or trace.context.treat
        or any(layer.origin for layer in reading.model.walk())
        or any(it.failure and it.layer.kind not in idle for it in reading.outline.steps.values())
    ):
        yield "Keras cannot open the model without its author's Python code."
    if departures := [how for node, how in trace.context.departures.items() if node in interface.needed]:
        yield f"Today's Keras would not give the model's own answers, because in this model {departures[0]}."
    if trace.context.left_random & interface.needed:
        yield "Keras gives a new random answer on every run of this model."
    if any(key in ("dtype", "name") and re.fullmatch("(mixed_)?b?float16", str(value)) for key, value in settings):
        yield "Keras runs this model in 16 bits, which is too coarse to compare with."
    if interface.constants or any(item.is_cut for item in interface.inputs):
        yield "Keras runs the model only from its own inputs."


def _settings(description: Any) -> Iterator[tuple[str, Any]]:
    """Every key and its value, but for those about training."""
    pending = [description]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            kept = {key: value for key, value in item.items() if key != "compile_config"}
            yield from ((key, value) for key, value in kept.items() if not isinstance(value, dict | list))
            pending += kept.values()
        elif isinstance(item, list):
            pending += item
