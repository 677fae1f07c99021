"""The graph that the user sees."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtstudio.core.graph import Role, Shape, SourceGraph, SourceNode, shortened
from trtstudio.readers.keras.architecture import Layer
from trtstudio.readers.keras.failures import MALFORMED
from trtstudio.readers.keras.lambdas import function_text
from trtstudio.readers.keras.layers import LAYERS
from trtstudio.readers.keras.serial import substitute
from trtstudio.readers.keras.tensors.tensor import agreed_shape, lift
from trtstudio.readers.keras.trace import LayerOutput, Trace

_FOR_TRAINING = re.compile(
    r"_.*|name|trainable|dtype|init|module|seed|node_def|.*(_type|_module|initializer|regularizer|constraint|_init)"
)
_LONGEST = 160


def source_graph(traces: Sequence[Trace]) -> SourceGraph:
    """A size on which the traces differ is shown as open."""
    seen: set[Layer] = set()
    nodes = []
    for step in traces[0].steps.values():
        layer, first_use = step.layer, step.layer not in seen
        seen.add(layer)
        nodes.append(
            SourceNode(
                step.name,
                _title(layer),
                tuple(dict.fromkeys(port.node for port in step.reads)),
                _role(layer),
                step.scope,
                tuple(_shape(traces, LayerOutput(step.name, output)) for output in range(len(step.results) or 1)),
                _attributes(layer),
                sum(math.prod(weight.shape) for weight in layer.weights) * first_use,
            )
        )
    return SourceGraph("keras", tuple(nodes), traces[0].context.dialect.title)


def _shape(traces: Sequence[Trace], port: LayerOutput) -> Shape | None:
    values = [trace.value(port) for trace in traces]
    if any(value is None for value in values):
        return None
    if isinstance(values[0], np.ndarray) and not values[0].size:  # such as the shape of a single number
        return tuple(values[0].shape)
    return tuple(size if isinstance(size, int) else None for size in agreed_shape([lift(value) for value in values]))


def _title(layer: Layer) -> str:
    config = layer.config
    if layer.kind in ("TFOpLambda", "SlicingOpLambda"):
        return str(config.get("function")).rpartition(".")[2]
    if layer.kind == "TensorFlowOpLayer" and isinstance(config.get("node_def"), dict):
        return str(config["node_def"].get("op"))
    return layer.saved_as


def _role(layer: Layer) -> Role:
    return "input" if layer.kind == "InputLayer" else LAYERS[layer.kind].role if layer.kind in LAYERS else "layer"


def _attributes(layer: Layer) -> dict[str, str]:
    shown: dict[str, Any] = {"read as": layer.kind} if layer.treated else {}
    shown |= {"read as in": layer.origin.title} if layer.origin else {}
    for part in layer.walk() if not any(inner.wiring for inner in layer.parts) else ():
        for key, value in part.config.items():
            if value not in (None, {}, []) and not _FOR_TRAINING.fullmatch(key):
                shown.setdefault(key, substitute(value, Layer, lambda inner: inner.saved_as))
        if part.saved_as == "Lambda":
            with contextlib.suppress(*MALFORMED):
                shown["function"] = function_text(part.config["function"], part.config.get("function_type"))
    texts = (str(value.get("class_name", value) if isinstance(value, dict) else value) for value in shown.values())
    return {key[:_LONGEST]: shortened(text, _LONGEST) for key, text in zip(shown, texts, strict=True)}
