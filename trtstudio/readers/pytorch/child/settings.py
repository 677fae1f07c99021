"""The objects in which an author's code keeps a model's settings, as in `Net(cfg)`."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from trtstudio.readers.pytorch.child.reading import Code
from trtstudio.readers.pytorch.child.stand_ins import HyperParameters

HOLDS_SETTINGS = re.compile(r"(?i)(args|cfg|conf|configs?|params|hps|opts?|options|settings)(?![a-z])")


def offered_settings(argument: str, noted: Mapping[str, Any], code: Code) -> Iterator[dict[str, Any]]:
    """In groups by name, the surest first: the checkpoint's (""), the argument's namesake, other objects, classes."""
    yield {"": HyperParameters(noted)} if noted else {}
    named = {
        name: value
        for _, scope in code
        for name, value in scope.items()
        if HOLDS_SETTINGS.search(name) and not (inspect.isroutine(value) or isinstance(value, str | torch.nn.Module))
    }
    made = {name: value for name, value in named.items() if not inspect.isclass(value)}
    yield {argument: made.pop(argument)} if argument in made else {}
    yield made
    classes: dict[str, Any] = {name: value for name, value in named.items() if inspect.isclass(value)}
    for name, value in classes.items():
        if isinstance(value, type) and dataclasses.is_dataclass(value):
            with contextlib.suppress(TypeError):  # a field has no default
                classes[name] = value()
    yield classes
