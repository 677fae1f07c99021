"""Turns the values in Keras's JSON back into Python's."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from trtstudio.core import limits
from trtstudio.core.errors import UserError


class Link(NamedTuple):
    """A tensor, as a model's description names it."""

    layer: str
    call: int
    output: int


def too_deep() -> UserError:
    return UserError(f"The model's description is nested more than {limits.NESTING} deep, which is the limit.")


def is_link(value: Any) -> bool:
    return (
        isinstance(value, list | tuple)
        and len(value) in (3, 4)
        and isinstance(value[0], str)
        and isinstance(value[1], int)
        and (isinstance(value[2], int) or value[0] == "_CONSTANT_VALUE")
    )


def decode(value: Any, links: bool = False, depth: int = 0) -> Any:
    """With `links`, a list of the form [layer, call, output] is a tensor."""
    if depth > limits.NESTING:
        raise too_deep()
    if links and is_link(value):
        return decode(value[2], False, depth + 1) if value[0] == "_CONSTANT_VALUE" else Link(*value[:3])
    if isinstance(value, list):
        return [decode(item, links, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    body: Any = value.get("config", value.get("items"))
    match value.get("class_name"):
        case "__keras_tensor__":
            return Link(*body["keras_history"])
        case "__tuple__" | "TensorShape" | "__tensor_shape__":
            return decode(body["value"] if isinstance(body, dict) else body, links, depth + 1)
        case "__numpy__" | "__tensor__":
            return np.asarray(body["value"]).tolist()
        case "__ellipsis__":
            return ...
        case "__slice__":
            value = body
    if value.keys() == {"type", "value"} and value["type"] == "ndarray":
        return value["value"]
    items = {key: decode(item, links, depth + 1) for key, item in value.items()}
    return slice(items["start"], items["stop"], items["step"]) if items.keys() == {"start", "stop", "step"} else items


def leaves(value: Any, kind: type[Any]) -> Iterator[Any]:
    """Every `kind` in nested lists, slices and dictionaries, the last by sorted key, as Keras orders them."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, dict):
        yield from leaves([value[key] for key in sorted(value)], kind)
    elif isinstance(value, slice):
        yield from leaves([value.start, value.stop, value.step], kind)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item, kind)


def substitute(value: Any, kind: type[Any], function: Callable[[Any], Any]) -> Any:
    """The same structure, with `function` applied to every `kind`."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, dict):
        return {key: substitute(item, kind, function) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(*substitute([value.start, value.stop, value.step], kind, function))
    return [substitute(item, kind, function) for item in value] if isinstance(value, list | tuple) else value
