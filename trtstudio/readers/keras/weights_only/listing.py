"""What a file of weights alone shows of its model's layers."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from trtstudio.readers.keras.hdf5 import Contents, Weight, text
from trtstudio.readers.keras.weights import listed_layers, numbered, saved_by_name

_NOT_THE_MODELS = re.compile(r"(^|/)(optimizer|_?metrics|_?compile\w*|seed_generator)/")


@dataclass(frozen=True)
class ListedLayer:
    key: str  # its name; or its class and a number, in a file that goes by those
    name: str  # empty where the file does not say
    weights: tuple[Weight, ...]  # with those of the layers inside it
    inside: tuple[ListedLayer, ...] = ()  # of a nested model, in a file that goes by class

    @property
    def stem(self) -> str:
        return numbered(self.key)[0]


def listing(contents: Contents) -> list[ListedLayer]:
    """In the model's order if the file goes by name, and otherwise only those of each class are."""
    if saved_by_name(contents):
        return [ListedLayer(name, name, tuple(weights)) for name, weights in listed_layers(contents).items()]
    return _by_class(contents, "")


def _by_class(contents: Contents, model: str) -> list[ListedLayer]:
    pattern = re.compile(re.escape(model) + r"(?:layers|_layer_checkpoint_dependencies)[/\\]([^/\\]+)[/\\]")
    groups: dict[tuple[str, str], list[Weight]] = {}
    for path in (*contents.attributes, *contents.datasets):
        if found := pattern.match(path):
            own = [contents.datasets[path]] if path in contents.datasets else []
            groups.setdefault((found[1], found[0]), []).extend(own)
    return [
        ListedLayer(
            key,
            text(contents.attributes.get(f"{group}vars", {}).get("name", "")),
            tuple(groups[key, group]),
            tuple(_by_class(contents, group)) if re.match("functional|sequential", key) else (),
        )
        for key, group in sorted(groups, key=lambda it: numbered(it[0]))
    ]


def by_owner(weights: Iterable[Weight]) -> list[list[Weight]]:
    """The arrays of each innermost layer."""
    owners = defaultdict(list)
    for weight in weights:
        owners[weight.path.rpartition("/")[0]].append(weight)
    return list(owners.values())


def tally(shapes: Iterable[tuple[int, ...]]) -> Counter[tuple[int, ...]]:
    """Without counters and flags, which versions differ on."""
    return Counter(shape for shape in shapes if shape)


def saved_shapes(contents: Contents) -> Counter[tuple[int, ...]]:
    if saved_by_name(contents):
        weights = [weight for own in listed_layers(contents).values() for weight in own]
    else:
        weights = [it for path, it in contents.datasets.items() if not _NOT_THE_MODELS.search(path.replace("\\", "/"))]
    return tally(weight.shape for weight in weights if "int" not in weight.dtype)
