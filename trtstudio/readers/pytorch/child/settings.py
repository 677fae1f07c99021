"""The objects in which an author's code keeps a model's settings, as in `Net(cfg)`."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from trtstudio.core.graph import shortened
from trtstudio.readers.pytorch.checkpoint import TrainingCheckpoint, is_plain
from trtstudio.readers.pytorch.child.guard import AUTHORS
from trtstudio.readers.pytorch.child.reading import Code
from trtstudio.readers.pytorch.child.stand_ins import HyperParameters
from trtstudio.readers.pytorch.child.statements import may_train

_NAMES_SETTINGS = re.compile(r"(?i)(args|cfg|conf|configs?|params|hps|opts?|options|settings)(?![a-z])")
_GETTER = re.compile(r"(get|parse|default)_")


def holds_settings(argument: inspect.Parameter) -> bool:
    is_named_so = _NAMES_SETTINGS.fullmatch(argument.name.rpartition("_")[2])
    is_open = argument.default is argument.empty or argument.default is None
    return bool(is_named_so) and is_open and argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)


def offered_settings(argument: str, checkpoint: TrainingCheckpoint, code: Code) -> Iterator[dict[str, Any]]:
    """In groups by name, the surest first. The checkpoint's own need no warning, and so have no name."""
    for place in sorted(checkpoint.groups, key=lambda place: place.rpartition(".")[2] != argument):
        yield {"": HyperParameters(checkpoint.groups[place])}
    named = {
        name: value
        for _, scope in code
        for name, value in scope.items()
        if _NAMES_SETTINGS.search(name) and not isinstance(value, str | torch.nn.Module)
    }
    made = {name: value for name, value in named.items() if not callable(value)}
    yield {argument: made.pop(argument)} if argument in made else {}
    yield made
    yield dict(_by_default(named))
    yield {"the checkpoint": HyperParameters(checkpoint.settings)} if checkpoint.settings else {}


def restore_settings(scope: Mapping[str, Any], checkpoint: TrainingCheckpoint, saved: Mapping[str, str]) -> None:
    """The file may have been edited since training. `saved` has the objects that it writes into a checkpoint.

    Of the others only one with a bare name counts, since `head_cfg` may be one part's alone.
    """
    for name in filter(_NAMES_SETTINGS.fullmatch, list(scope)):
        for place, noted in checkpoint.groups.items():
            if "." not in place or place.partition(".")[2] == name:  # Lightning notes an argument under its name
                _overwrite(scope[name], noted)
    for place, noted in checkpoint.groups.items():
        if saved.get(place) in scope:
            _overwrite(scope[saved[place]], noted)


def _overwrite(settings: Any, noted: Mapping[str, Any]) -> None:
    own = settings if isinstance(settings, dict) else getattr(settings, "__dict__", {})
    for key in own.keys() & noted.keys() - {"device"}:
        if isinstance(noted[key], dict):
            _overwrite(own[key], noted[key])
        elif not is_plain(own[key]):  # such as a layer's class, of which training noted only the name
            continue
        elif isinstance(settings, type):
            setattr(settings, key, noted[key])
        else:
            own[key] = noted[key]


def _by_default(named: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Classes, and what a function such as `get_args` gives."""
    for name, value in named.items():
        is_theirs = inspect.isfunction(value) and AUTHORS in value.__globals__
        if (is_theirs and _GETTER.match(name) and not may_train(value)) or dataclasses.is_dataclass(value):
            with contextlib.suppress(Exception, SystemExit):  # it may need arguments, or raise anything
                yield name, value()
        elif inspect.isclass(value):
            yield name, value


def told_apart(group: Mapping[str, Any]) -> dict[str, str]:
    """Each name, with the values in which its settings differ from the others'."""
    values = {
        name: {
            key: repr(value)
            for key, value in (own if isinstance(own, Mapping) else getattr(own, "__dict__", {})).items()
            if not str(key).startswith("_")
        }
        for name, own in group.items()
    }
    labels = {}
    for name, own in values.items():
        differing = [f"{key}={own[key]}" for key in own if any(it.get(key) != own[key] for it in values.values())]
        labels[name] = shortened(f"{name}, with {', '.join(differing)}", 80) if differing else name
    return labels
