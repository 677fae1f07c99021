"""Rebuilds a classifier that the user put in the place of an architecture's own."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

from torch import nn

from trtstudio.readers.pytorch.checkpoint import StateDict
from trtstudio.readers.pytorch.child import zoo
from trtstudio.readers.pytorch.child.weights import misfits, shapes_of
from trtstudio.readers.pytorch.questions import chosen

_ACTIVATIONS = ("ReLU", "GELU", "SiLU", "LeakyReLU", "Hardswish", "ELU", "Tanh", "Sigmoid", "Identity")
_WHICH = (
    "The model's head has several linear layers, and the weights do not say what comes after each but the last. "
    "Which activation is it? For any other head, give the model's Python file."
)


def replace_head(module: Any, state: StateDict, answers: Mapping[str, str] | None) -> bool:
    """False where the saved head is no chain of linear layers. With no answers, only its shapes will be right."""
    saved, own = state.shapes, zoo.classifiers(module)[0].split(".")
    wrong = misfits(shapes_of(module), saved)
    places = (".".join(own[:depth]) for depth in range(len(own), 0, -1))
    place = next((it for it in places if all(key.startswith(f"{it}.") for key in wrong)), None)
    old = [shape for shape in shapes_of(module.get_submodule(place)).values() if len(shape) > 1] if place else []
    if not (place and old and len(old[0]) == 2):
        return False
    names = [
        key[len(place) + 1 : -len(".weight")]
        for key in saved
        if key.startswith(f"{place}.") and key.endswith(".weight")
    ]
    if all(map(str.isdecimal, names)):
        names.sort(key=int)
    shapes = [saved[f"{place}.{name}.weight"] if name else saved[f"{place}.weight"] for name in names]
    linear = [shape for shape in shapes if len(shape) == 2]
    chained = all(after[1] == before[0] for before, after in itertools.pairwise([old[0][::-1], *linear]))
    if not chained or any("." in name for name in names):
        return False
    head = nn.Sequential()
    for count, (name, shape) in enumerate(zip(names, shapes, strict=True)):
        prefix = f"{place}.{name}".rstrip(".")
        if len(shape) == 2:
            layer = nn.Linear(shape[1], shape[0], f"{prefix}.bias" in saved)
        elif f"{prefix}.running_mean" in saved and _is_plain_norm(names, count, shapes):
            layer = nn.BatchNorm1d(shape[0])
        else:
            return False
        if not name:
            head = layer
            break
        if len(shape) == 2 and any(len(earlier) == 2 for earlier in shapes[:count]) and answers is not None:
            choices = {it.lower(): "none" if it == "Identity" else it for it in _ACTIVATIONS}
            answer = chosen("head_activation", _WHICH, choices, answers)
            head.add_module(f"before_{name}", getattr(nn, _ACTIVATIONS[list(choices).index(answer)])())
        head.add_module(name, layer)
    module.set_submodule(place, head)
    return not misfits(shapes_of(module), saved)


def _is_plain_norm(names: list[str], place: int, shapes: list[tuple[int, ...]]) -> bool:
    """Whether no activation can lie before it: it comes first, or straight after a linear layer."""
    if place == 0:
        return True
    return names[place].isdecimal() and names[place - 1] == str(int(names[place]) - 1) and len(shapes[place - 1]) == 2
