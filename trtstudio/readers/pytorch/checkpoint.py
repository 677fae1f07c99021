"""Finds the weights, the whole models and the notes in what a training script saved."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trtstudio.readers.pytorch.pickles import Dummy, StoredTensor, look_into, stored_tensor

_TRAINING_STATE = re.compile(
    r"(?i)optim(?!al|i[sz]ed)|^opt(_|$)|sched|scaler|callbacks|loops|rng|criterion|^loss|^amp$"
)
_WRAPPERS = re.compile(r"(^|(?<=\.))(_orig_mod(\.|$))|^(module(\.|$))+")
_NOT_THE_MODELS = re.compile(r"(?i)\w*(loss|criterion|metric)\w*\.|n_averaged$|(.*\.)?total_(ops|params)$")
_SETTINGS = (
    "hyper_parameters",
    "hparams",
    "args",
    "config",
    "cfg",
    "opt",
    "model_args",
    "model_kwargs",
    "model_config",
)
_LABELS = (
    "class_to_idx",
    "idx_to_class",
    "label2id",
    "id2label",
    "classes",
    "class_names",
    "label_names",
    "labels",
    "names",
)
_DEPTH = 3


@dataclass(frozen=True)
class StateDict:
    tensors: dict[str, StoredTensor]
    modules: frozenset[str] = frozenset()  # all paths, of modules with no weights too, where the file kept them

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {key: tensor.shape for key, tensor in self.tensors.items()}

    def unwrappings(self) -> Iterator[tuple[str, StateDict]]:
        """As it is; then with pruning made final and no weights of a loss; then without each prefix that all share."""
        yield "", self
        tensors, prefix = {key: it for key, it in self.tensors.items() if not _NOT_THE_MODELS.match(key)}, ""
        for key in [key.removesuffix("_mask") for key in tensors if key.endswith("_mask")]:
            if f"{key}_orig" in tensors:
                tensors[key] = replace(tensors.pop(f"{key}_orig"), mask=tensors.pop(f"{key}_mask"))
        state = StateDict(tensors, frozenset(path for path in self.modules if not _NOT_THE_MODELS.match(f"{path}.")))
        if len(state.tensors) < len(self.tensors):
            yield "", state
        while len(firsts := {"".join(key.partition(".")[:2]) for key in state.tensors}) == 1:
            if not (first := firsts.pop()).endswith("."):
                return
            modules = frozenset(path.removeprefix(first) for path in state.modules if path.startswith(first))
            state = StateDict({key.removeprefix(first): tensor for key, tensor in state.tensors.items()}, modules)
            yield (prefix := prefix + first), state


@dataclass
class TrainingCheckpoint:
    """Each find goes by the keys that lead to it, joined with dots. "" is the whole file."""

    names: frozenset[str]
    states: dict[str, StateDict] = field(default_factory=dict)
    models: dict[str, tuple[Any, ...]] = field(default_factory=dict)  # whole ones, each with those keys
    settings: dict[str, Any] = field(default_factory=dict)  # plain values that the script noted
    groups: dict[str, dict[str, Any]] = field(default_factory=dict)  # of settings, with the groups within them
    labels: tuple[str, ...] = ()


def read_checkpoint(path: Path) -> TrainingCheckpoint:
    root, names = look_into(path)
    found, model_keys = TrainingCheckpoint(names), {}
    for keys, value in _entries(root, ()):
        place = ".".join(map(str, keys))
        if _is_module(value):
            if own := set(_weight_keys(value, "", set())):
                found.models[place], model_keys[place] = keys, {_WRAPPERS.sub("", key) for key in own}
        elif state := _state_dict(value):
            found.states[place] = state
    # A module beside a state dict of other keys is only a part, such as a classifier.
    if found.states and not any(
        own >= state.tensors.keys() for own in model_keys.values() for state in found.states.values()
    ):
        found.models.clear()
    if isinstance(root, dict) and "" not in found.states:
        for notes in (root, *(_fields(root.get(key)) for key in _SETTINGS)):
            found.settings |= {key: value for key, value in notes.items() if isinstance(key, str) and is_plain(value)}
            found.labels = found.labels or next(filter(None, (_labels(notes.get(key)) for key in _LABELS)), ())
        found.groups = dict(group for key in _SETTINGS for group in _groups(key, _nested(root.get(key), _DEPTH, set())))
    return found


def _nested(value: Any, depth: int, seen: set[int]) -> dict[str, Any]:
    """Each group once, since a small pickle can hold the same one any number of times."""
    if depth < 0 or id(fields := _fields(value)) in seen or not fields:
        return {}
    seen.add(id(fields))
    named = ((key, item) for key, item in fields.items() if isinstance(key, str))
    found = {key: item if is_plain(item) else _nested(item, depth - 1, seen) for key, item in named}
    return {key: item for key, item in found.items() if item != {}}


def _groups(place: str, settings: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    if settings:
        yield place, settings
    for key, item in settings.items():
        if isinstance(item, dict):
            yield from _groups(f"{place}.{key}", item)


def _entries(value: Any, keys: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(value, dict) and "param_groups" in value:  # an optimiser's, under any name
        return
    yield keys, value
    if len(keys) < _DEPTH and isinstance(value, dict | list | tuple) and len(value) <= 100:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not _TRAINING_STATE.search(str(key) if isinstance(key, str | int) else "optim"):
                yield from _entries(item, (*keys, key))


def _fields(value: Any) -> dict[Any, Any]:
    if isinstance(value, Dummy) and not value and isinstance(value.state, dict):
        return value.state
    return value if isinstance(value, dict) else {}


def _is_module(value: Any) -> bool:
    return isinstance(value, Dummy) and isinstance(_fields(value).get("_modules"), dict)


def _weight_keys(module: Any, prefix: str, around: set[int]) -> Iterator[str]:
    own = _fields(module)
    if id(module) not in around and len(around) < 64:
        yield from (f"{prefix}{name}" for kind in ("_parameters", "_buffers") for name in _fields(own.get(kind)))
        for name, child in _fields(own.get("_modules")).items():
            yield from _weight_keys(child, f"{prefix}{name}.", around | {id(module)})


def _state_dict(value: Any) -> StateDict | None:
    if not isinstance(value, dict):
        return None
    tensors = {key: tensor for key, item in value.items() if isinstance(key, str) and (tensor := stored_tensor(item))}
    if 2 * len(tensors) <= len(value) or not any(len(tensor.shape) > 1 for tensor in tensors.values()):
        return None
    notes = value.state if isinstance(value, Dummy) else None
    modules = frozenset(_WRAPPERS.sub("", str(path)).rstrip(".") for path in _fields(_fields(notes).get("_metadata")))
    return StateDict({_WRAPPERS.sub("", key): tensor for key, tensor in tensors.items()}, modules - {""})


def is_plain(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return all(item is None or isinstance(item, int | float | str) for item in items)


def _labels(value: Any) -> tuple[str, ...]:
    """From a list, or a table between names and numbers in either direction."""
    if isinstance(value, dict):
        if all(isinstance(name, str) and str(key).isdecimal() for key, name in value.items()):  # as from JSON
            value = {int(key): name for key, name in value.items()}
        by_number = (
            value
            if all(isinstance(key, int) for key in value)
            else {n: k for k, n in value.items() if isinstance(n, int)}
        )
        value = [by_number.get(number) for number in range(len(value))]
    return tuple(value) if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value) else ()
