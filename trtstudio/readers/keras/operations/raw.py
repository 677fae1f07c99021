"""One node of a TensorFlow graph, as a TensorFlowOpLayer holds it."""

from __future__ import annotations

import base64
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from trtstudio.readers.keras.context import Context
from trtstudio.readers.keras.operations.borrowed import BorrowedFunction
from trtstudio.readers.keras.operations.static_values import from_numpy, whole
from trtstudio.readers.keras.operations.table import exists, find, with_fallback
from trtstudio.readers.tensorflow import schema
from trtstudio.readers.tensorflow.calls import LibraryCall
from trtstudio.readers.tensorflow.graph import Node
from trtstudio.readers.tensorflow.obstacles import is_safe
from trtstudio.sidecar import has_tensorflow

# The nodes whose inputs are not the function's arguments in order: from the inputs and the attributes, the arguments.
_ARGUMENTS: dict[str, tuple[str, Callable[[list[Any], dict[str, Any]], list[Any]]]] = {
    "ConcatV2": ("concat", lambda inputs, _: [inputs[:-1], inputs[-1]]),
    "Pack": ("stack", lambda inputs, _: [inputs]),
    "AddN": ("add_n", lambda inputs, _: [inputs]),
    "Split": ("split", lambda inputs, attributes: [inputs[1], attributes.pop("num_split"), inputs[0]]),
    "SplitV": (
        "split",
        lambda inputs, attributes: [inputs[0], whole(inputs[1])[: attributes.pop("num_split")], inputs[2]],
    ),
    "GatherV2": ("gather", lambda inputs, _: [*inputs[:2], None, inputs[2]]),
    "PadV2": ("pad", lambda inputs, _: [*inputs[:2], "constant", inputs[2]]),
    "Einsum": ("einsum", lambda inputs, attributes: [attributes.pop("equation"), *inputs]),
}
_IDLE = {"Index", "index_type", "incompatible_shape_error", "explicit_paddings"}


def _attribute(value: Mapping[str, Any]) -> Any:
    """Protocol buffers write 64-bit numbers and bytes as text."""
    ((kind, item),) = value.items()
    if kind == "list":
        return [_attribute({inner: each}) for inner, items in item.items() for each in items]
    return int(item) if kind == "i" else base64.b64decode(item).decode() if kind == "s" else item


def node_function(node: Mapping[str, Any], constants: Mapping[str, Any], context: Context) -> Callable[..., Any]:
    name, arrange = _ARGUMENTS.get(node["op"], (node["op"], lambda inputs, _: inputs))
    borrowed = BorrowedFunction(LibraryCall("", node=dict(node))) if _tensorflow_takes(node["op"]) else None
    kept = {
        key: value
        for key, value in node.get("attr", {}).items()
        if key == "DstT" or (key[0].islower() and key not in _IDLE)
    }

    def own(*inputs: Any) -> Any:
        attributes = {key: _attribute(value) for key, value in kept.items()}
        return find("raw", name, context)(*arrange(list(inputs), attributes), **attributes)

    if not borrowed:
        find("raw", name, context)
    is_ours = exists("raw", name) and "COMPLEX" not in str(kept.get("DstT"))
    function = borrowed if borrowed and not is_ours else with_fallback(name, own, lambda: borrowed)

    def call(given: Any) -> Any:
        inputs = list(given) if isinstance(given, list) else [given]
        for place in sorted(constants, key=int):
            inputs.insert(int(place), from_numpy(np.asarray(constants[place], int if constants[place] == [] else None)))
        return function(*inputs)

    return call


def _tensorflow_takes(op: str) -> bool:
    """Noise is left to the table, which asks about it."""
    return has_tensorflow() and is_safe(Node(op, op)) and not schema.operators()[op].is_stateful
