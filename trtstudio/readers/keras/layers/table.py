"""The table of layers, and how one is called.

A layer is a function of a Use and its inputs. Its keyword-only arguments are filled from the layer's settings and
from the call; one with no default is a setting that Keras's own layer of that name always has.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from trtstudio.core.graph import Role
from trtstudio.readers.keras.architecture import Layer
from trtstudio.readers.keras.context import Context
from trtstudio.readers.keras.dialect import Dialect
from trtstudio.readers.keras.failures import NotStandard, Unreadable
from trtstudio.readers.keras.serial import leaves
from trtstudio.readers.keras.tensors.tensor import Tensor
from trtstudio.runtime.spec import Array

F = TypeVar("F", bound=Callable[..., Any])
Counts: TypeAlias = tuple[int, int]  # the arrays that are trained, and the rest
# For each array in order, True or the setting that says whether it is there; or a function that counts them.
Slots: TypeAlias = tuple[bool | str, ...] | Callable[[Layer], Counts | None]
WITH_BIAS = (True, "use_bias")


@dataclass(frozen=True)
class Entry:
    group: str
    function: Callable[..., Any]
    parameters: tuple[inspect.Parameter, ...]  # after the Use
    slots: Slots
    keeps_mask: bool
    role: Role


LAYERS: dict[str, Entry] = {}


def layer(
    group: str, kinds: str, slots: Slots = (), keeps_mask: bool = False, role: Role = "layer"
) -> Callable[[F], F]:
    """`kinds` are class names with spaces between. A # in one stands for 1, 2 and 3."""

    def enter(function: F) -> F:
        parameters = tuple(inspect.signature(function).parameters.values())[1:]
        entry = Entry(group, function, parameters, slots, keeps_mask, role)
        LAYERS.update((kind.replace("#", rank), entry) for kind in kinds.split() for rank in "123")
        return function

    return enter


def weight_counts(layer: Layer) -> Counts | None:
    """None where the layer is not a standard one, so that only the file can tell."""
    if layer.treated or not is_standard(layer):
        return None
    entry = LAYERS[layer.kind]
    if callable(entry.slots):
        return entry.slots(layer)
    return sum(bool(layer.config.get(slot, True)) if isinstance(slot, str) else slot for slot in entry.slots), 0


def rank_of(layer: Layer) -> int:
    """The number in a name such as Conv2D."""
    return int(next(iter(re.findall(r"(\d)D", layer.kind)), 0))


def check_standard(layer: Layer) -> None:
    """Raise NotStandard unless the layer has the settings and the arrays of the standard one that it is read as."""
    if layer.kind not in LAYERS:
        raise NotStandard
    if missing := _missing_settings(layer):
        raise NotStandard(f"it has no setting '{missing[0]}'")


def is_standard(layer: Layer) -> bool:
    return layer.kind in LAYERS and not _missing_settings(layer)


def _missing_settings(layer: Layer) -> list[str]:
    settings = (it for it in LAYERS[layer.kind].parameters if it.kind is it.KEYWORD_ONLY and it.default is it.empty)
    return [it.name for it in settings if it.name not in layer.config]


@dataclass(frozen=True)
class Use:
    """One call of a layer."""

    layer: Layer
    context: Context
    weights: Sequence[Any]  # arrays, with None for one that the settings leave out

    @property
    def dialect(self) -> Dialect:
        return self.context.dialect

    @property
    def rank(self) -> int:
        return rank_of(self.layer)

    def confirm(self, setting: str, found: Any) -> None:
        """The weights must be of the size that the settings give."""
        stated = self.layer.config.get(setting)
        if stated is not None and np.ravel(stated).tolist() not in (np.ravel(found).tolist(), list({*np.ravel(found)})):
            raise Unreadable(
                f"Its weights are for {setting} = {found}, and the model's description says {stated}.",
                advice="Check that the description and the weights were saved from the same model.",
            )

    def inner(self, layer: Layer, weights: Sequence[Array]) -> Use:
        return Use(layer, self.context, weights)

    def standard(self, kind: str, weights: Sequence[Array], *args: Any, **settings: Any) -> Tensor:
        """Call a standard layer as a part of this one."""
        result: Tensor = self.inner(Layer(self.layer.name, kind, kind, settings), weights).call(*args)
        return result

    def slotted(self) -> Use:
        """With the arrays in the places that the layer's function expects."""
        check_standard(self.layer)
        slots, given = LAYERS[self.layer.kind].slots, len(self.weights)
        if callable(slots):
            counts = slots(self.layer)
            present = [True] * (sum(counts) if counts else given)
        else:
            present = [bool(self.layer.config.get(slot, True)) if isinstance(slot, str) else slot for slot in slots]
            unsaid = [
                place for place, slot in enumerate(slots) if isinstance(slot, str) and slot not in self.layer.config
            ]
            while unsaid and sum(present) > given:
                present[unsaid.pop()] = False
        if sum(present) != given:
            raise NotStandard(f"it has {given} arrays of weights, where the standard one has {sum(present)}")
        arrays = iter(self.weights)
        return replace(self, weights=[next(arrays) if there else None for there in present])

    def call(self, *args: Any, **kwargs: Any) -> Any:
        use, entry = self.slotted(), LAYERS[self.layer.kind]
        if entry.parameters[-1].kind is inspect.Parameter.VAR_KEYWORD:
            return entry.function(use, *args, **kwargs)
        if not args:  # layer(inputs=x), or attention(query=x, value=y)
            args = (kwargs.pop(next(name for name in ("inputs", "query", "sequences", "x") if name in kwargs)),)
        keywords = {it.name for it in entry.parameters if it.kind is it.KEYWORD_ONLY}
        from_call = {it.name for it in entry.parameters[len(args) :]}
        settings = {key: value for key, value in self.layer.config.items() if key in keywords and key != "mask"}
        settings |= {key: value for key, value in kwargs.items() if key in from_call and value is not None}
        result = entry.function(use, *args, **settings)
        if entry.keeps_mask:
            return result.masked(next(leaves(args, Tensor)).mask)
        return result
