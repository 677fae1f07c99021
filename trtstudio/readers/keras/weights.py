"""Gives each layer its own weights, in the order in which Keras makes them."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from trtstudio.core.errors import UserError
from trtstudio.readers.keras.architecture import Layer, holds_model
from trtstudio.readers.keras.failures import MALFORMED
from trtstudio.readers.keras.hdf5 import Contents, Weight
from trtstudio.readers.keras.layers import weight_counts

_CONTAINERS = ("layers", "_layer_checkpoint_dependencies", "_layers", "_pipeline_layers")
# The parts of a layer that hold weights, in order, under every name that they have had.
_PART_ORDER = ("forward_layer", "layer", "backward_layer", "query", "key", "gate", "value", "output")
_STATISTIC = re.compile(r"(moving_(mean|variance)|running_(mean|std))(_\d+)?(:0)?$")


class _WeightMismatch(Exception):
    """The weights are not those of these layers."""


def _root(contents: Contents) -> str:
    return "model_weights" if "model_weights" in contents.attributes else ""


def saved_by_name(contents: Contents) -> bool:
    """H5 files list their layers by name. A .keras or .weights.h5 file goes by class and position."""
    return bool({"layer_names", "layer_names0"} & contents.attributes[_root(contents)].keys())


def holds_weights(contents: Contents) -> bool:
    return saved_by_name(contents) or any(re.search(r"(^|[/\\])vars$", path) for path in contents.attributes)


def attach_weights(model: Layer, contents: Contents, file_name: str) -> None:
    try:
        if saved_by_name(contents):
            _attach_by_name(model, contents)
        else:
            _Tree(contents).attach(model, "")
    except (_WeightMismatch, *MALFORMED) as misfit:
        raise UserError(
            f"The weights in {file_name} do not fit the model's description: {misfit}. "
            "Check that both were saved from the same model."
        ) from None


def listed_layers(contents: Contents) -> dict[str, list[Weight]]:
    root = _root(contents)
    return {name: _listed(contents, f"{root}/{name}".strip("/")) for name in contents.names(root, "layer_names")}


def _attach_by_name(model: Layer, contents: Contents) -> None:
    filled = {name: weights for name, weights in listed_layers(contents).items() if weights}
    layers = [layer for layer in model.parts if layer.kind != "InputLayer"]
    names = {layer.name for layer in layers}
    weighted = [layer for layer in layers if any(any(weight_counts(leaf) or ()) for leaf, _ in _leaves(layer))]
    if filled.keys() <= names and all(layer.name in filled for layer in weighted):
        pairs = [(layer, filled.get(layer.name, [])) for layer in layers]
    else:  # the layers were numbered afresh, so go by their order, as Keras does
        unknown = [layer for layer in layers if any(weight_counts(leaf) is None for leaf, _ in _leaves(layer))]
        either = {*weighted, *unknown}
        takers = weighted if len(weighted) == len(filled) else [layer for layer in layers if layer in either]
        if len(takers) != len(filled):
            raise _WeightMismatch(f"they are for {len(filled)} layers, and it has {len(weighted)} that need weights")
        pairs = list(zip(takers, filled.values(), strict=True))
    for layer, weights in pairs:
        _share_out(layer, weights)


def _listed(contents: Contents, group: str) -> list[Weight]:
    names = contents.names(group, "weight_names")
    paths = [name.lstrip("/") if name.startswith("/") else f"{group}/{name}" for name in names]
    paths = [re.sub("/+", "/", path) for path in paths]
    if missing := [path for path in paths if path not in contents.datasets]:
        raise UserError(f"The array '{missing[0]}' is listed but missing. Download or copy the file again.")
    weights = (replace(contents.datasets[path], name=name) for path, name in zip(paths, names, strict=True))
    return [weight for weight in weights if not _is_random_state(weight)]


def _is_random_state(weight: Weight) -> bool:
    return weight.dtype in ("int64", "uint32", "int32") and weight.shape in ((2,), (3,))


def _leaves(layer: Layer, trainable: bool = True) -> Iterator[tuple[Layer, bool]]:
    """The layers that own weights, and whether each is being trained."""
    trainable = trainable and bool(layer.config.get("trainable", True))
    if holds_model(layer):
        for part in layer.parts:
            yield from _leaves(part, trainable)
    else:
        yield layer, trainable


def _share_out(layer: Layer, weights: list[Weight]) -> None:
    """A nested model's weights are one list: those being trained first, and then the rest."""
    if not holds_model(layer):
        layer.weights = weights
        return
    found = list(_leaves(layer))
    distinct = list({leaf.name: (leaf, trainable) for leaf, trainable in found}.values())
    wrapped = {part.name: leaf.name for leaf, _ in found if weight_counts(leaf) is None for part in leaf.parts}
    named = _by_own_names(wrapped | {leaf.name: leaf.name for leaf, _ in found}, weights)
    counts = {leaf: weight_counts(leaf) or (len(named[leaf.name]), 0) for leaf, _ in found}
    if sum(map(len, named.values())) == len(weights) and all(len(named[x.name]) == sum(counts[x]) for x, _ in found):
        for leaf, _ in found:
            leaf.weights = named[leaf.name]
        return
    # Layers of one name are separate copies, or else one layer that is shared.
    for owners in (found, distinct):
        if sum(sum(counts[leaf]) for leaf, _ in owners) == len(weights):
            _by_position(owners, counts, weights)
            shared = {leaf.name: leaf.weights for leaf, _ in owners}
            for leaf, _ in found:
                leaf.weights = leaf.weights or shared[leaf.name]
            return
    raise _WeightMismatch(f"the {len(weights)} arrays of '{layer.name}' cannot be matched to its layers")


def _by_own_names(layers: dict[str, str], weights: list[Weight]) -> dict[str, list[Weight]]:
    """Weights are called layer/kernel, with any scopes around, or layer_W in Keras 1. `layers` has their owners."""
    named = defaultdict(list)
    for weight in weights:
        parts = weight.name.split("/")[:-1] or [
            re.sub(r"_([WUbu](_\w)?|gamma|beta|running_\w+|alphas)(:0)?$", "", weight.name)
        ]
        spans = ("/".join(parts[start:end]) for start in range(len(parts)) for end in range(len(parts), start, -1))
        if owner := next((span for span in spans if span in layers), None):
            named[layers[owner]].append(weight)
    return named


def _by_position(owners: list[tuple[Layer, bool]], counts: dict[Layer, tuple[int, int]], weights: list[Weight]) -> None:
    slots = [(leaf, False) for leaf, trainable in owners if trainable for _ in range(counts[leaf][0])]
    for leaf, trainable in owners:
        slots += [(leaf, False)] * (0 if trainable else counts[leaf][0])
        slots += [(leaf, leaf.kind == "BatchNormalization")] * counts[leaf][1]
    # Old files do not record that a whole model was frozen, which moves the statistics; their names still tell.
    is_statistic = [bool(_STATISTIC.search(weight.name)) for weight in weights]
    if sum(is_statistic) == sum(statistic for _, statistic in slots):
        slots.sort(key=lambda slot: slot[1])
        weights = [weight for _, weight in sorted(zip(is_statistic, weights, strict=True), key=lambda pair: pair[0])]
    for (leaf, _), weight in zip(slots, weights, strict=True):
        leaf.weights.append(weight)


def _snake_case(name: str) -> str:
    name = re.sub(r"\W+", "", name.rpartition(">")[2])
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower()


def numbered(name: str) -> tuple[str, int]:
    stem, _, number = name.rpartition("_")
    return (stem, int(number)) if number.isdecimal() else (name, 0)


class _Tree:
    """The layout of .keras and .weights.h5 files: layers/dense_1/vars/0."""

    def __init__(self, contents: Contents) -> None:
        self._children: dict[str, dict[str, None]] = defaultdict(dict)
        self._datasets = {path.replace("\\", "/"): weight for path, weight in contents.datasets.items()}
        self._seen: dict[str, Layer] = {}
        for path in (*contents.attributes, *contents.datasets):
            parts = path.replace("\\", "/").split("/")  # Keras on Windows joins with backslashes
            for depth, part in enumerate(parts):
                self._children["".join(f"{name}/" for name in parts[:depth])][part] = None

    def attach(self, layer: Layer, group: str) -> None:
        if layer.wiring:
            container = next((name for name in _CONTAINERS if name in self._children[group]), _CONTAINERS[0])
            for part, name in self._placed(layer.parts, f"{group}{container}/"):
                self._attach_part(part, f"{group}{container}/{name}/")
        elif holds_model(layer):
            self.attach(layer.parts[0], f"{group}layer/")
        else:
            parts = ((it, it.path.replace("\\", "/").removeprefix(group)) for it in self._collect(layer, group))
            layer.weights = [replace(weight, part=path.rpartition("vars/")[0]) for weight, path in parts]

    def _attach_part(self, part: Layer, group: str) -> None:
        self.attach(part, group)
        if any(layer.weights for layer in part.walk()):
            self._seen.setdefault(part.name, part)
        elif first := self._seen.get(part.name):  # a shared layer is saved where it is first met
            for layer, original in zip(part.walk(), first.walk(), strict=False):
                layer.weights = original.weights

    def _placed(self, layers: list[Layer], container: str) -> Iterator[tuple[Layer, str]]:
        """Each layer with its group. Versions differ in whether a shared layer, met again, uses up a number."""
        groups = defaultdict(list)
        for name in sorted(self._children[container], key=numbered, reverse=True):
            groups[numbered(name)[0]].append(name)
        stems = [_snake_case(layer.saved_as) for layer in layers]
        remaining = Counter(stems)
        for layer, stem in zip(layers, stems, strict=True):
            short = len(groups[stem]) < remaining[stem]
            remaining[stem] -= 1
            met_before = short and layer.name in self._seen
            yield layer, groups[stem].pop() if groups[stem] and not met_before else "?"

    def _collect(self, layer: Layer, group: str) -> Iterator[Weight]:
        own = sorted(filter(str.isdecimal, self._children[f"{group}vars/"]), key=int)
        weights = [self._datasets[f"{group}vars/{number}"] for number in own]
        if layer.kind == "SpectralNormalization":  # its own are a copy of the kernel, and a vector for training
            yield from self._collect(layer.parts[0], f"{group}layer/")
            yield from weights[-1:]
            return
        yield from (weight for weight in weights if not _is_random_state(weight))
        if layer.kind == "StackedRNNCells":
            for cell, name in self._placed(layer.parts, f"{group}cells/"):
                yield from self._collect(cell, f"{group}cells/{name}/")
            return
        for name in sorted(self._children[group].keys() - {"vars", "seed_generator"}, key=_part_place):
            inner = layer.config.get(name)
            yield from self._collect(inner if isinstance(inner, Layer) else replace(layer, kind=""), f"{group}{name}/")


def _part_place(name: str) -> tuple[int, str]:
    stem = name.strip("_").removesuffix("_dense")
    return _PART_ORDER.index(stem) if stem in _PART_ORDER else len(_PART_ORDER), name
