"""What passes between us and Keras, in its own process: all that it needs to open or to describe a model."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trtstudio.readers.keras.trace import LayerOutput

INPUT = "input"  # of a model that we have Keras build


@dataclass(frozen=True)
class Script:
    """An author's Python file, and what is known of the model to look for in it."""

    code: Path
    major: int
    shapes: Counter[tuple[int, ...]]  # of the weights
    shape: tuple[int | None, ...]  # of one sample, where the user gave it
    classes: int | None  # the width of the last layer
    values: dict[str, Any]  # for the arguments of its functions
    defaults: dict[str, dict[str, object]]  # by class of layer, those that Keras has changed since


@dataclass(frozen=True)
class Built:
    description: str
    layers: tuple[tuple[str, tuple[tuple[int, ...], ...]], ...]  # each with the shapes of its weights
    shape: tuple[int | None, ...] = ()  # of one sample of the first input

    @classmethod
    def of(cls, model: Any) -> Built:
        layers = tuple((layer.name, tuple(tuple(it.shape) for it in layer.weights)) for layer in model.layers)
        return cls(model.to_json(), layers, tuple(model.inputs[0].shape[1:]))


@dataclass(frozen=True)
class ScriptResult:
    fitting: dict[str, Built]  # by the variable or the call that gives the model
    errors: tuple[str, ...]
    wants_shape: bool
    arguments: frozenset[str]  # the names among Script.values that a function takes


@dataclass(frozen=True)
class KerasRecipe:
    major: int
    file: Path
    name: str  # the one under which Keras takes such a file; it goes by extensions
    description: str  # empty where Keras is to use the file's own
    inputs: tuple[str | None, ...]  # the model's own, in its order; None for one that is left out
    outputs: dict[str, int | LayerOutput]  # the place among the model's own, or a layer's output
    code: Path | None = None
    builder: tuple[Script, str] | None = None  # where the code is to build the model too
