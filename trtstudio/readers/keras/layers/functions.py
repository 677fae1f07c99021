"""Layers that stand for a function: a Lambda, or an operation applied straight to a tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from trtstudio.readers.keras import operations
from trtstudio.readers.keras.architecture import Layer
from trtstudio.readers.keras.context import Context
from trtstudio.readers.keras.failures import Unreadable
from trtstudio.readers.keras.lambdas import read_function
from trtstudio.readers.keras.layers.table import Use, layer
from trtstudio.readers.keras.operations.raw import node_function
from trtstudio.readers.keras.serial import substitute
from trtstudio.readers.keras.tensors import activations
from trtstudio.readers.keras.tensors.tensor import Tensor

KINDS = (
    "Lambda",
    "TFOpLambda",
    "SlicingOpLambda",
    "TensorFlowOpLayer",
    "InstanceMethod",
    "InstanceProperty",
    "Operation",
)
_STAND_INS = ("Identity", *activations.NAMES, "Add", "Subtract", "Multiply", "Average", "Maximum", "Concatenate")


def function_of(layer: Layer, context: Context) -> Callable[..., Any]:
    """Raises Unreadable for one that cannot be read, whatever its inputs."""
    config = layer.config
    match layer.kind:
        case "Lambda":
            if config.get("mask") is not None:
                raise Unreadable("It works out its own mask.", layer.name, _STAND_INS)
            function = read_function(config["function"], context, layer.name, _STAND_INS, config.get("function_type"))
            return lambda inputs, **_: function(inputs, **config.get("arguments") or {})
        case "TensorFlowOpLayer":
            return node_function(config["node_def"], config.get("constants") or {}, context)
        case "InstanceProperty":
            return lambda x: operations.attribute(x, config["attr_name"], context)
        case "InstanceMethod":
            return lambda x, args=(), kwargs=None: operations.attribute(x, config["attr_name"], context)(
                *args, **kwargs or {}
            )
        case "Operation":
            operation = operations.find("ops", layer.saved_as, context)
            settings = {key: value for key, value in config.items() if key != "name"}
            if "subscripts" in settings:
                return lambda *operands: operation(settings["subscripts"], *operands)
            return lambda *args, **kwargs: operation(*args, **settings | kwargs)
    return operations.global_value(f"tf.{config['function']}", context)  # type: ignore[no-any-return]


@layer("Functions", " ".join(KINDS))
def _function(use: Use, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = substitute([args, kwargs], Tensor, lambda x: x.masked(None))
    return function_of(use.layer, use.context)(*args, **kwargs)
