"""Why a layer cannot be read, and what could be read in its place."""

from __future__ import annotations

import difflib
import shlex
from dataclasses import replace
from typing import Any

from trtstudio.core.findings import Problem
from trtstudio.readers.keras import hdf5
from trtstudio.readers.keras.architecture import Call, Layer
from trtstudio.readers.keras.context import Context
from trtstudio.readers.keras.failures import FAILURES, MALFORMED, DoesNotFit, NotStandard, Unreadable
from trtstudio.readers.keras.lambdas import mentions
from trtstudio.readers.keras.layers import LAYERS, Use, functions
from trtstudio.readers.keras.layers.activation import activation_of
from trtstudio.readers.keras.layers.table import check_standard
from trtstudio.readers.keras.serial import leaves
from trtstudio.readers.keras.tensors import activations
from trtstudio.readers.keras.tensors.tensor import Tensor
from trtstudio.readers.keras_names import AUGMENTATIONS

CUT = "cut the graph before or after it (--output, --input)"
_CODE = "choose its author's Python file (--custom-code)"
_MAX_CHOICES = 40
_ON_TEXT = "works on text, which TensorRT cannot"
_HASHES = "hashes its input in a way that TensorRT cannot"
_FOREIGN = "holds a model of another framework"
NOT_READ = {
    "TextVectorization": _ON_TEXT,
    "StringLookup": _ON_TEXT,
    "Hashing": _HASHES,
    "HashedCrossing": _HASHES,
    "DenseFeatures": "prepares a table's columns outside the model's arithmetic",
    "ContrastLimitedAdaptiveHistogramEqualization": "counts pixels into histograms, which TensorRT cannot",
    "MaxNumBoundingBoxes": "prepares the labels for training",
    "TFSMLayer": "holds a SavedModel that is kept outside the file",
    "TorchModuleWrapper": _FOREIGN,
    "JaxLayer": _FOREIGN,
    "FlaxLayer": _FOREIGN,
}


def stand_ins() -> list[str]:
    """The layers that the user may name in the place of another. A shared layer's kind has a dot."""
    return [kind for kind in LAYERS if kind not in functions.KINDS and "." not in kind]


def find_obstacle(layer: Layer, context: Context) -> Exception | None:
    """What stands in the way of a layer whatever its inputs."""
    try:
        for part in layer.walk():
            _check(part, context)
        _shapes_only(layer, context).slotted()
    except FAILURES as failure:
        return failure
    return None


def _check(layer: Layer, context: Context) -> None:
    if layer.kind in NOT_READ:
        raise Unreadable(f"{layer.kind} {NOT_READ[layer.kind]}.")
    check_standard(layer)
    if "_from_" in str(layer.config.get("dtype")):
        raise Unreadable(
            "Keras has quantised its weights.",
            advice="Open the model as it was before quantize(), and choose INT8 here.",
        )
    if is_ctc_loss(layer):
        raise Unreadable("TensorRT has no CTC loss.")
    if layer.kind in functions.KINDS:
        functions.function_of(layer, context)
    for key in ("activation", "recurrent_activation"):
        activation_of(layer.config.get(key), context)


def is_ctc_loss(layer: Layer) -> bool:
    saved, form = layer.config.get("function"), layer.config.get("function_type")
    return layer.kind == "Lambda" and mentions(saved, form, (b"ctc_batch_cost", b"ctc_loss"))


def _shapes_only(layer: Layer, context: Context) -> Use:
    return Use(layer, context, [hdf5.read(None, weight) for weight in layer.weights])


class Explainer:
    """Turns failures into marks. What fits in a layer's place is tried once for each class."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._choices: dict[str, tuple[str, ...]] = {}

    def problem(self, node: str, layer: Layer, call: Call | None, failure: Exception) -> Problem:
        mark = Problem(node, layer.saved_as, "", f"{CUT.capitalize()}, or {_CODE}.", blocking=True)
        if isinstance(failure, Unreadable):
            advice = f"Treat it as a standard one ({_treat_flag(failure.treat_name)}), {CUT}, or {_CODE}."
            advice = f"{failure.advice} {advice}".strip() if failure.treat_name else failure.advice or mark.advice
            choices = _likeliest(failure.treat_name, failure.choices)
            return replace(
                mark, reason=str(failure), advice=advice, treat_name=failure.treat_name, treat_choices=choices
            )
        own = next((part for part in layer.walk() if part.kind not in LAYERS or part.treated), None)
        if isinstance(failure, NotStandard) or own:
            clause = _mismatch(call) if isinstance(failure, MALFORMED) else str(failure)
            return self._of_own_layer(mark, layer, own or [*layer.walk()][-1], call, clause)
        if isinstance(failure, DoesNotFit):
            advice = (
                "Use a smaller input or batch."
                if failure.too_large
                else "Check the input's size, and that the weights belong to this model."
            )
            return replace(mark, reason=f"It cannot take its input: {failure}.", advice=advice)
        reason = "Its settings or its weights are damaged, or are not of a form that Keras writes."
        return replace(mark, reason=reason, detail=f"{type(failure).__name__}: {failure}")

    def _of_own_layer(self, mark: Problem, layer: Layer, own: Layer, call: Call | None, clause: str) -> Problem:
        name = own.name if own.saved_as == "Lambda" else own.saved_as
        if own.treated:
            reason = f"{own.saved_as} cannot be read as {own.kind}: {clause}."
        elif own.kind in LAYERS and "." not in own.kind and clause:
            reason = f"It is called {own.saved_as}, but is not Keras's own layer of that name: {clause}."
        else:
            reason = f"{own.saved_as} is a layer from its author's own Python code, which the file does not hold."
        if name not in self._choices:
            self._choices[name] = _likeliest(name, self._fitting(layer, own, call))
        if not (choices := self._choices[name]):
            return replace(mark, reason=reason)
        example = choices[0] if choices[0].lower() in name.lower() else "NAME"
        advice = (
            f"If it computes the same as a standard layer, treat it as that ({_treat_flag(name, example)}). "
            f"Otherwise {CUT}, or {_CODE}."
        )
        return replace(mark, reason=reason, advice=advice, treat_name=name, treat_choices=choices)

    def _fitting(self, layer: Layer, own: Layer, call: Call | None) -> tuple[str, ...]:
        """The standard layers that take its weights and, where they are known, its inputs."""
        fitting, as_it_was = [], (own.kind, own.treated)
        for kind in [kind for kind in stand_ins() if kind not in (*AUGMENTATIONS.split(), "RNN")]:
            own.kind, own.treated = kind, True
            try:
                use = _shapes_only(layer, Context(self._context.dialect, self._context.treat))
                _ = use.call(*call.args, **call.kwargs) if call else use.slotted()
                fitting.append(kind)
            except FAILURES:
                continue
            finally:
                own.kind, own.treated = as_it_was
        return (*fitting, *(activations.NAMES if "Identity" in fitting else ()))


def _treat_flag(name: str, standard: str = "NAME") -> str:
    return f"--treat {shlex.quote(f'{name}={standard}')}"


def _mismatch(call: Call | None) -> str:
    """In place of Python's own words, for a stand-in that could not be called as the author's layer was."""
    given = len([*leaves(call.args, Tensor)]) if call else 1
    return f"it is given {given} inputs" if given > 1 else "its input or its settings are of another form"


def _likeliest(name: str, choices: tuple[str, ...]) -> tuple[str, ...]:
    spelt = name.lower().replace("_", "")

    def likeness(choice: str) -> tuple[Any, ...]:
        plain = choice.lower().replace("_", "")
        ratio = difflib.SequenceMatcher(None, spelt[:100], plain).ratio()
        return len(plain) * (plain in spelt), ratio if ratio > 0.6 else 0, choice == "Identity"

    return tuple(sorted(choices, key=likeness, reverse=True)[:_MAX_CHOICES])
