"""Finds the shared layers in a model, by their class, their settings and their weights."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection
from dataclasses import replace

from trtstudio.readers.keras.architecture import Layer, holds_model
from trtstudio.readers.keras.dialect import Dialect
from trtstudio.readers.keras.failures import MALFORMED
from trtstudio.readers.keras.layers.activation import saved_name
from trtstudio.readers.keras.layers.table import is_standard
from trtstudio.readers.keras.shared.addons import ADDONS, addons_activation
from trtstudio.readers.keras.shared.attention import settle_results
from trtstudio.readers.keras.shared.normalisation import settle_grouping
from trtstudio.readers.keras.shared.sampling import draws_noise
from trtstudio.readers.keras.shared.small import EFFICIENTNET
from trtstudio.readers.keras.shared.table import SHARED, kind_of


def recognise(model: Layer, dialect: Dialect, left: Collection[str]) -> None:
    """Change the layers in place. `left` are the classes and activations that the user has spoken for."""
    _recognise(model, left)
    layers = list(model.walk())
    of_efficientnet = any(layer.origin is EFFICIENTNET for layer in layers)
    for layer in layers:
        settle_grouping(layer, dialect)
        if layer.wiring:
            settle_results(layer.wiring)
        name = saved_name(layer.config.get("activation"))
        if name in left:
            continue
        if kind := addons_activation(name):
            layer.config["activation"], layer.origin = {"class_name": kind, "config": {}}, layer.origin or ADDONS
        elif of_efficientnet and re.fullmatch(r"_?swish(_\w+)?", name):  # its packages define it, and all alike
            layer.config["activation"] = {"class_name": kind_of(EFFICIENTNET, "Swish"), "config": {}}


def _recognise(layer: Layer, left: Collection[str]) -> None:
    if holds_model(layer):
        for part in layer.parts:
            _recognise(part, left)
    elif layer.kind == "TimeDistributed" and layer.parts:
        inner = layer.parts[0]
        inner.weights = [replace(it, part=it.part.removeprefix("layer/")) for it in layer.weights]
        _recognise(inner, left)
        layer.weights, inner.weights = inner.weights, []
    elif layer.kind in ("RNN", "StackedRNNCells"):
        for part in layer.parts:
            _recognise(part, left)
    elif layer.kind == "Bidirectional" and layer.parts:
        _recognise_both_ways(layer, left)
    elif not layer.treated and layer.saved_as not in left and (not is_standard(layer) or draws_noise(layer)):
        for kind, entry in SHARED.items():
            with contextlib.suppress(*MALFORMED):
                if entry.claims(layer) and (weights := entry.arrange(layer)) is not None:
                    layer.kind, layer.origin, layer.weights = kind, entry.origin, list(weights)
                    return


def _recognise_both_ways(layer: Layer, left: Collection[str]) -> None:
    """Keras 2 describes only the forward layer, unless the other is not its mirror image."""
    if is_standard(layer.parts[0]):
        for part in layer.parts:
            _recognise(part, left)
        return
    backward = [it for it in layer.weights if re.search("(^|/)backward_", it.name + it.part)]
    forward = [it for it in layer.weights if it not in backward]
    ways = (layer.parts[0], forward), (layer.parts[-1], backward)
    sides = [replace(part, config=dict(part.config), weights=weights) for part, weights in ways]
    for side in sides:
        _recognise(side, left)
    if all(side.origin for side in sides):
        layer.weights = [*sides[0].weights, *sides[1].weights]
        for part, side in zip(layer.parts, sides, strict=False):
            part.kind, part.origin, part.config = side.kind, side.origin, side.config
