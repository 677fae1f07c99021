"""Reads the description of a model, from any Keras, into layers and the calls that join them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from trtstudio.core import limits
from trtstudio.core.errors import UserError
from trtstudio.readers.keras import keras1, operations
from trtstudio.readers.keras.dialect import Dialect
from trtstudio.readers.keras.failures import MALFORMED, damaged
from trtstudio.readers.keras.hdf5 import Weight
from trtstudio.readers.keras.releases import is_authors_own, lacks_its_settings
from trtstudio.readers.keras.serial import Link, decode, is_link, leaves, substitute, too_deep

_MODELS = ("Model", "Functional", "Sequential", "Pipeline")
_INNER_LAYERS = ("layer", "backward_layer", "cell", "cells", "layers")
OWN_MODULE = re.compile(r"(keras|tf_keras|tensorflow)(\.|$)")
_REGISTERED = {"Custom>CustomScaleLayer": "CustomScaleLayer"}  # as tf-keras saves InceptionResNetV2


@dataclass(frozen=True)
class Origin:
    """Where a layer comes from that is not Keras's own, but that many models share."""

    key: str
    title: str


COPIED = Origin("copied", "code that many authors copy")


@dataclass(eq=False)
class Layer:
    name: str
    saved_as: str  # its class in the file
    kind: str  # the class that it is read as; "Operation" for one of keras.ops; empty for the author's own
    config: dict[str, Any]  # a wrapper's holds Layers
    treated: bool = False
    wiring: Wiring | None = None  # of a model
    weights: list[Weight] = field(default_factory=list)
    module: str = ""  # of its class, where the file says
    origin: Origin | None = None  # of a shared layer, or of its activation

    @property
    def parts(self) -> list[Layer]:
        """The layers directly inside it."""
        if self.wiring:
            return list(self.wiring.layers.values())
        return list(leaves([self.config.get(key) for key in _INNER_LAYERS], Layer))

    def walk(self) -> Iterator[Layer]:
        yield self
        for part in self.parts:
            yield from part.walk()


@dataclass(frozen=True)
class Call:
    """One use of a layer. Its arguments hold Links."""

    args: list[Any]
    kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass
class Wiring:
    layers: dict[str, Layer] = field(default_factory=dict)
    calls: dict[str, list[Call]] = field(default_factory=lambda: defaultdict(list))
    inputs: Any = field(default_factory=list)  # Links, in lists or dictionaries
    outputs: Any = field(default_factory=list)

    def use(self, layer: Layer, *args: Any) -> Link:
        self.layers.setdefault(layer.name, layer)
        self.calls[layer.name].append(Call(list(args)))
        return Link(layer.name, len(self.calls[layer.name]) - 1, 0)


def holds_model(layer: Layer) -> bool:
    return layer.wiring is not None or (layer.kind == "TimeDistributed" and any(map(holds_model, layer.parts)))


def read_architecture(description: dict[str, Any], dialect: Dialect, treat: Mapping[str, str]) -> Layer:
    try:
        if "class_name" not in description and "layers" in description:  # what model.get_config() gives
            description = {
                "class_name": "Model" if "input_layers" in description else "Sequential",
                "config": description,
            }
        model = _Reader(dialect, treat).layer(description, 0)
        _share_channel_order(model)
        return model if model.wiring else _opaque(model, description)
    except MALFORMED as error:
        raise damaged(f"{type(error).__name__}: {error}") from None


def _share_channel_order(model: Layer) -> None:
    """Early versions leave it out of some layers' settings. Those had the order that the model's other layers state."""
    pictorial = [layer for layer in model.walk() if re.search("[23]D", layer.kind)]
    stated = next((layer.config["data_format"] for layer in pictorial if "data_format" in layer.config), None)
    for layer in pictorial:
        if stated and layer.kind.startswith(("UpSampling", "ZeroPadding", "Cropping", "SpatialDropout")):
            layer.config.setdefault("data_format", stated)


def _opaque(model: Layer, description: dict[str, Any]) -> Layer:
    """A subclass of Model keeps its layers in its author's code, so it is one unknown layer."""
    built = decode((description.get("build_config") or {}).get("input_shape"))
    wiring = Wiring()
    wiring.inputs.append(
        wiring.use(_input_for(model, built if all(isinstance(n, int | None) for n in built or ()) else None))
    )
    wiring.outputs.append(wiring.use(model, wiring.inputs[0]))
    return Layer(model.name, model.saved_as, "", {}, wiring=wiring)


class _Reader:
    def __init__(self, dialect: Dialect, treat: Mapping[str, str]) -> None:
        self._dialect = dialect
        self._treat = treat
        self._count = 0

    def layer(self, entry: dict[str, Any], depth: int) -> Layer:
        self._count += 1
        if self._count > limits.NODES:
            raise UserError(f"The model has more than {limits.NODES:,} layers, which is the limit.")
        if depth > limits.NESTING:
            raise too_deep()
        saved_as, config = str(entry["class_name"]), entry.get("config", {})
        config = {"layers": config} if isinstance(config, list) else dict(config)
        name = str(entry.get("name") or config.get("name") or f"{saved_as.lower()}_{self._count}")
        if "output_layers" in config or (saved_as in _MODELS and "layers" in config):
            wiring = (
                self._functional(config, depth)
                if "output_layers" in config
                else self._sequential(entry, config, name, depth)
            )
            return Layer(name, saved_as, "Model", {"trainable": config.get("trainable", True)}, wiring=wiring)
        treated = self._treat.get(name) or self._treat.get(saved_as) or self._treat.get(saved_as.rpartition(">")[2])
        kind = treated or self._kind(saved_as, entry, config)
        settings = {key: self._setting(key, value, depth) for key, value in config.items()}
        if self._dialect.major == 1:
            settings = keras1.modern_settings(kind, settings)
        if treated and treated.islower():
            kind, settings = "Activation", {**settings, "activation": treated}
        return Layer(name, saved_as, kind, settings, bool(treated), module=str(entry.get("module") or ""))

    def _kind(self, saved_as: str, entry: dict[str, Any], config: dict[str, Any]) -> str:
        module = entry.get("module", "keras")
        if not OWN_MODULE.match(module or "") or is_authors_own(saved_as, self._dialect):
            return ""
        # In an H5 file, only the lack of a layer's settings tells keras.ops.add from the layer Add.
        bare = "module" not in entry and "trainable" not in config and operations.exists("ops", saved_as)
        if self._dialect.major == 3 and (bare or ".ops" in module):
            return "Operation"
        if lacks_its_settings(saved_as, config, self._dialect):
            return ""
        return _REGISTERED.get(saved_as) or keras1.modern_kind(saved_as)

    def _setting(self, key: str, value: Any, depth: int) -> Any:
        entries = value if isinstance(value, list) else [value]
        if key in _INNER_LAYERS and all(isinstance(entry, dict) and "class_name" in entry for entry in entries):
            layers = [self.layer(entry, depth + 1) for entry in entries]
            return layers if isinstance(value, list) else layers[0]
        return decode(value)

    def _sequential(self, entry: dict[str, Any], config: dict[str, Any], name: str, depth: int) -> Wiring:
        wiring = Wiring()
        layers = [self.layer(item, depth + 1) for item in config["layers"]]
        first = layers[0]
        if first.kind == "Merge":
            last = wiring.use(first, [_graft(wiring, branch) for branch in first.config.pop("layers")])
        else:
            built = config.get("build_input_shape") or (entry.get("build_config") or {}).get("input_shape")
            start = first if first.kind == "InputLayer" else _input_for(first, decode(built))
            if built and declared_shape(start) == decode(built) and not any(map(_needs_its_batch, layers)):
                start.config["batch_shape"] = [None, *declared_shape(start)[1:]]  # it is the first batch that it met
            last = wiring.use(start)
            wiring.inputs.append(last)
            last = last if start is first else wiring.use(first, last)
        for layer in layers[1:]:
            while layer.name in wiring.layers and wiring.layers[layer.name].config != layer.config:
                layer.name += "_"
            last = wiring.use(layer, last)
        wiring.outputs = [last]
        return wiring

    def _functional(self, config: dict[str, Any], depth: int) -> Wiring:
        wiring = Wiring(inputs=decode(config["input_layers"], True), outputs=decode(config["output_layers"], True))
        for entry in config["layers"]:
            layer = self.layer(entry, depth + 1)
            layer.config = {**layer.config, "layers": None} if layer.kind == "Merge" else layer.config
            wiring.layers[layer.name] = layer
            calls = [_call(node, layer) for node in entry["inbound_nodes"]]
            wiring.calls[layer.name] = [Call([])] if layer.kind == "InputLayer" else calls
        if self._dialect.major == 3:  # it counts a nested model's own graph as a call, but only here
            nested = {name for name, layer in wiring.layers.items() if layer.wiring and layer.saved_as != "Sequential"}
            wiring.outputs = substitute(
                wiring.outputs, Link, lambda link: link._replace(call=max(link.call - (link.layer in nested), 0))
            )
        _renumber(wiring)
        return wiring


def _call(node: Any, layer: Layer) -> Call:
    if isinstance(node, dict) and "args" in node:
        return Call(decode(node["args"]), decode(node.get("kwargs", {})))
    first = node
    while isinstance(first, dict | list) and not is_link(first):
        first, *_ = first.values() if isinstance(first, dict) else first
    if not is_link(first):
        raise ValueError(f"'{layer.name}' is called on something that is not a tensor")
    argument = decode(node, True)
    if isinstance(argument, list) and len(argument) == 1 and not layer.kind.endswith("OpLambda"):
        argument = argument[0]
    return Call([argument], dict(decode(first[3], True) or {}) if len(first) == 4 else {})


def _renumber(wiring: Wiring) -> None:
    """Number each layer's calls from 0. Versions differ on whether a nested model's own graph takes a number."""
    used = defaultdict(set)
    arguments = [[call.args, call.kwargs] for calls in wiring.calls.values() for call in calls]
    for link in leaves([wiring.inputs, wiring.outputs, arguments], Link):
        used[link.layer].add(link.call)
    numbers = {
        (name, number): place if len(found) == len(wiring.calls[name]) else number
        for name, found in used.items()
        for place, number in enumerate(sorted(found))
    }

    def renumbered(link: Link) -> Link:
        number = numbers[link.layer, link.call]
        if not 0 <= number < len(wiring.calls[link.layer]) or not 0 <= link.output < limits.NODES:
            raise ValueError(f"it uses an output of '{link.layer}' that does not exist")
        return link._replace(call=number)

    wiring.inputs, wiring.outputs = substitute([wiring.inputs, wiring.outputs], Link, renumbered)
    for calls in wiring.calls.values():
        calls[:] = [Call(*substitute([call.args, call.kwargs], Link, renumbered)) for call in calls]
    if not any(leaves(wiring.outputs, Link)):
        raise ValueError("it has no outputs")


def _needs_its_batch(layer: Layer) -> bool:
    return any(part.config.get("stateful") or part.kind == "Lambda" for part in layer.walk())


def _input_for(first: Layer, built: Any) -> Layer:
    """The input that a Sequential leaves unsaid. Its shape is on the first layer, or on one inside that."""
    declared = next((layer for layer in first.walk() if declared_shape(layer)), None) if _holds_first(first) else first
    config = declared.config if declared else {}
    shape = (declared_shape(declared) if declared else None) or built
    dtype = config.get("dtype") if isinstance(config.get("dtype"), str) else None
    return Layer(f"{first.name}_input", "InputLayer", "InputLayer", {"batch_shape": shape, "dtype": dtype})


def _holds_first(layer: Layer) -> bool:
    """A model, or a wrapper that takes its layer's input as it is."""
    return layer.wiring is not None or layer.saved_as.startswith(("Quantize", "Prune", "ClusterWeights"))


def declared_shape(layer: Layer) -> Any:
    return layer.config.get("batch_shape") or layer.config.get("batch_input_shape")


def _graft(wiring: Wiring, branch: Layer) -> Link:
    """Keras 1 saves the branches of a Sequential's Merge as if their layers were the Sequential's own."""
    inner = branch.wiring
    if inner is None:
        raise ValueError(f"the branch '{branch.name}' is not a model")
    if inner.layers.keys() <= wiring.layers.keys():  # the same branch twice, which shares its input too
        return next(leaves(inner.outputs, Link))  # type: ignore[no-any-return]
    earlier = {name: len(wiring.calls[name]) for name in inner.layers}

    def shifted(value: Any) -> Any:
        return substitute(value, Link, lambda link: link._replace(call=link.call + earlier[link.layer]))

    for name, layer in inner.layers.items():
        wiring.layers.setdefault(name, layer)
        wiring.calls[name] += [Call(shifted(call.args), shifted(call.kwargs)) for call in inner.calls[name]]
    wiring.inputs += leaves(shifted(inner.inputs), Link)
    return next(leaves(shifted(inner.outputs), Link))  # type: ignore[no-any-return]
