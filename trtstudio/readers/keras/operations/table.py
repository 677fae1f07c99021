"""The table of operations, and how one is called.

The libraries name most operations alike, and their arguments a little differently. An entry such as "K.repeat" is
for the one library that means something else by the name: tf, K (Keras's back end), ops, np, image or raw.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from trtstudio.readers.keras.context import Context
from trtstudio.readers.keras.failures import FAILURES, Unreadable
from trtstudio.readers.keras.operations.borrowed import BorrowedFunction, NeedsWholeGraph, holds_complex, look_up
from trtstudio.readers.keras.operations.static_values import as_tensor, from_numpy, is_plain

F = TypeVar("F", bound=Callable[..., Any])
_ALIASES = {
    "x": "x1 a input inputs input_tensor tensor value t features logits images image array params reference indices",
    "value": "x tensor",
    "y": "x2 b bias other",
    "xs": "x values tensors inputs",
    "axis": "axes dim dimension reduction_indices squeeze_dims",
    "keepdims": "keep_dims",
    "shape": "newshape dims",
    "dtype": "DstT",
    "alpha": "negative_slope",
    "low": "clip_value_min min_value x_min",
    "high": "clip_value_max max_value x_max",
    "order": "perm axes pattern",
    "repeats": "multiples n rep",
    "sections": "num_or_size_splits indices_or_sections",
    "paddings": "pad_width",
    "begin": "start_indices start",
    "size": "shape ksize pool_size",
    "kernel": "filters filter",
    "strides": "stride",
    "dilation_rate": "dilations",
    "key": "slice_spec",
    "depth": "num_classes",
    "method": "interpolation",
    "threshold": "threshold_value",
}
# Arguments that change nothing in the values.
_IDLE = {
    "name",
    "out_type",
    "output_type",
    "num",
    "validate_indices",
    "sparse",
    "ragged",
    "synchronized",
    "sorted",
    "is_stable",
    "use_cudnn_on_gpu",
}
_LARGEST_PLAIN = 1 << 20
_ON_ANY_TYPE = {"getitem", "shape", "intshape", "rank", "ndim", "size", "dtype", "len"}  # complex ones too


@dataclass(frozen=True)
class Operation:
    name: str
    group: str
    function: Callable[..., Any]
    on_numbers: Callable[..., Any] | None  # the same for arguments that are all known, such as sizes


OPERATIONS: dict[str, Operation] = {}


def _key(name: str) -> str:
    return name.replace("_", "").lower()


def enter(
    group: str, functions: Mapping[str, Callable[..., Any] | tuple[Callable[..., Any], Callable[..., Any]]]
) -> None:
    """A key holds names with spaces between. An argument for a parameter called x is made a tensor."""
    for names, entry in functions.items():
        function, on_numbers = entry if isinstance(entry, tuple) else (entry, None)
        OPERATIONS.update((_key(name), Operation(name, group, function, on_numbers)) for name in names.split())


def operation(group: str, names: str, on_numbers: Callable[..., Any] | None = None) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        enter(group, {names: (function, on_numbers) if on_numbers else function})
        return function

    return decorate


def _entry(library: str, name: str) -> Operation | None:
    own = OPERATIONS.get(_key(f"{library}.{name}"))
    return own if own or library in ("image", "builtins") else OPERATIONS.get(_key(name))


def exists(library: str, name: str) -> bool:
    return _entry(library, name) is not None


def find(library: str, name: str, context: Context, title: str = "", path: str | None = None) -> Callable[..., Any]:
    """Our own function, which needs no TensorFlow. What it does not do is left to the library's own at `path`."""
    entry, title = _entry(library, name), title or name
    path = f"{library}.{name}" if path is None else path
    if entry is None:
        if function := look_up(path, context):
            return function
        raise Unreadable(f"It uses the operation {title}, which is not supported.")
    return with_fallback(name, _own(entry, context, title), lambda: look_up(path, context))


def with_fallback(
    name: str, own: Callable[..., Any], other: Callable[[], BorrowedFunction | None]
) -> Callable[..., Any]:
    """Where both fail, our own function's reason is given."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if _key(name) not in _ON_ANY_TYPE and holds_complex([args, list(kwargs.values())]):
            if function := other():
                return function(*args, **kwargs)
            raise Unreadable("It works on complex numbers in a way that is not supported.")
        try:
            return own(*args, **kwargs)
        except (Unreadable, TypeError, ValueError):
            try:
                if function := other():
                    return function(*args, **kwargs)
            except FAILURES as failure:
                if isinstance(failure, NeedsWholeGraph):
                    raise
            raise

    return call


def _own(entry: Operation, context: Context, title: str) -> Callable[..., Any]:
    signature = inspect.signature(entry.function)

    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **_renamed(kwargs, list(signature.parameters)[len(args) :], context, title))
        if (
            entry.on_numbers
            and is_plain(bound.arguments)
            and (result := _worked_out(entry.on_numbers, bound)) is not None
        ):
            return result
        if "x" in bound.arguments:
            bound.arguments["x"] = as_tensor(bound.arguments["x"])
        return entry.function(*bound.args, **bound.kwargs)

    return call


def _renamed(given: dict[str, Any], parameters: list[str], context: Context, title: str) -> dict[str, Any]:
    given, found = dict(given), {}
    for name in parameters:
        spellings = [it for it in (name, *_ALIASES.get(name, "").split()) if it == name or it not in parameters]
        values = [given.pop(spelling) for spelling in spellings if spelling in given]
        if values:
            found[name] = next((value for value in values if value is not None), None)
    if unknown := [
        name for name, value in given.items() if name not in _IDLE and value is not None and value is not False
    ]:
        raise Unreadable(f"It uses {title} with the argument '{unknown[0]}', which is not supported.")
    return found | ({"context": context} if "context" in parameters else {})


def _worked_out(function: Callable[..., Any], bound: inspect.BoundArguments) -> Any:
    """None where it needs a free size's value, or would be large."""
    bound.apply_defaults()
    sizes = [sum(map(np.size, it)) if isinstance(it, list | tuple) else np.size(it) for it in bound.args]
    if np.prod(sizes, dtype=float) > _LARGEST_PLAIN:
        return None
    try:
        with np.errstate(all="ignore"):
            result = function(*bound.args)
            return list(map(from_numpy, result)) if isinstance(result, list) else from_numpy(result)
    except TypeError:
        return None
