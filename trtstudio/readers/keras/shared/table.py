"""The table of shared layers, and what a file must show before one of its layers is taken for one."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from trtstudio.core.graph import Role
from trtstudio.readers.keras.architecture import Layer, Origin
from trtstudio.readers.keras.hdf5 import Weight
from trtstudio.readers.keras.layers.table import LAYERS, F, layer

# Gives the weights in the order that the layer's function takes, or None if they are not this layer's.
Arrange: TypeAlias = Callable[[Layer], Sequence[Weight] | None]
_FOR_TRAINING = (
    r"name|trainable|dtype|batch_input_shape|batch_shape|input_dtype|seed|init|\w*(initializer|regularizer|constraint)"
)


@dataclass(frozen=True)
class SharedLayer:
    origin: Origin
    classes: str  # a pattern
    needed: frozenset[str]
    allowed: str  # a pattern
    arrange: Arrange

    def claims(self, layer: Layer) -> bool:
        """A setting that we do not know means that its author has changed the layer."""
        if not re.fullmatch(self.classes, layer.saved_as.rpartition(">")[2]) or not self.needed <= layer.config.keys():
            return False
        return all(re.fullmatch(self.allowed, key) for key in layer.config.keys() - self.needed)


SHARED: dict[str, SharedLayer] = {}  # by kind, in the order in which they are tried


def weightless(layer: Layer) -> Sequence[Weight] | None:
    return None if layer.weights else ()


def shared(
    origin: Origin,
    name: str,
    arrange: Arrange = weightless,
    *,
    classes: str = "",
    needs: str = "",
    idle: str = "",
    keeps_mask: bool = False,
    role: Role = "layer",
) -> Callable[[F], F]:
    """Besides its function's settings, the layer always has those of `needs`, and may have those of `idle`."""

    def enter(function: F) -> F:
        kind = kind_of(origin, name)
        layer(origin.title, kind, () if arrange is weightless else lambda _: None, keeps_mask, role)(function)
        settings = [it for it in LAYERS[kind].parameters if it.kind is it.KEYWORD_ONLY]
        needed = frozenset((*needs.split(), *(it.name for it in settings if it.default is it.empty)))
        allowed = "|".join((_FOR_TRAINING, *idle.split(), *(it.name for it in settings)))
        SHARED[kind] = SharedLayer(origin, classes or name, needed, allowed, arrange)
        return function

    return enter


def kind_of(origin: Origin, name: str) -> str:
    """No class has a dot in its name, so this is never a standard layer's."""
    return f"{origin.key}.{name}"


def have_shapes(weights: Sequence[Weight], pattern: str) -> bool:
    """As in "du u u1": a word for each array, with a letter or a digit for each size. A dot is a single number."""
    words, sizes = [word.strip(".") for word in pattern.split()], {digit: int(digit) for digit in "123456789"}
    return [len(word) for word in words] == [len(weight.shape) for weight in weights] and all(
        sizes.setdefault(letter, size) == size
        for word, weight in zip(words, weights, strict=True)
        for letter, size in zip(word, weight.shape, strict=True)
    )


def shaped(*patterns: str, names: str = r".*") -> Arrange:
    """The weights as they are saved, if they fit one of the patterns and, where the file has their names, `names`."""

    def arrange(layer: Layer) -> Sequence[Weight] | None:
        named = all(re.fullmatch(names, own_name(weight)) for weight in layer.weights if weight.name)
        return layer.weights if named and any(have_shapes(layer.weights, it) for it in patterns) else None

    return arrange


def own_name(weight: Weight) -> str:
    """Such as "kernel". Empty in a file that keeps no names."""
    return weight.name.rpartition("/")[2].partition(":")[0]


def switched(layer: Layer, *patterns: str | tuple[str, str]) -> Sequence[Weight] | None:
    """A pair is a pattern, and the setting that says whether its array is there."""
    words = [it if isinstance(it, str) else it[0] * bool(layer.config.get(it[1], True)) for it in patterns]
    return layer.weights if have_shapes(layer.weights, " ".join(words)) else None
