"""Finds the architectures of torchvision and timm that have a state dict's keys and shapes, without building any."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple, TypeAlias

from trtstudio.core.resources import RESOURCES
from trtstudio.readers.pytorch.checkpoint import StateDict

WeightShapes: TypeAlias = Mapping[str, tuple[int, ...]]
INDEX = RESOURCES / "pytorch" / "architectures.json"
# Buffers that some releases save and others compute, and heads that serve only training.
COMPUTED = re.compile(r"(num_batches_tracked|relative_position_index|relative_coords_table|attn_mask|bias_idxs)$")
AUXILIARY = re.compile(r"(aux\d|AuxLogits|aux_classifier)\.")
_EARLY_DENSENET = re.compile(r"(denselayer\d+\.(?:norm|relu|conv))\.([12])")


class Architecture(NamedTuple):
    name: str  # such as "timm/resnet18"
    stem: str  # the first convolution, which has the user's number of channels
    heads: tuple[str, ...]  # the outermost modules that hold the classifier, which she may have replaced


def fingerprint(shapes: WeightShapes, stem: str, heads: Collection[str]) -> str:
    """Of all that stays as it is when a model is adapted to other pictures and classes."""
    kept = {}
    for key, shape in shapes.items():
        if not (
            key.partition(".")[0] in heads or key == f"{stem}.bias" or COMPUTED.search(key) or AUXILIARY.match(key)
        ):
            is_free = key in (f"{stem}.weight", "pos_embed", "encoder.pos_embedding")
            kept[key] = (shape[:1], shape[2:]) if is_free else shape
    return hashlib.sha256(json.dumps(kept, sort_keys=True).encode()).hexdigest()[:12]


class Recognised(NamedTuple):
    architectures: list[Architecture]
    state: StateDict  # with their keys
    prefix: str  # that was taken off


def recognise(whole: StateDict) -> Recognised | None:
    for prefix, state in whole.unwrappings():
        tensors = {
            _EARLY_DENSENET.sub(r"\1\2", key): it for key, it in state.tensors.items() if not AUXILIARY.match(key)
        }
        state = StateDict(tensors, frozenset(path for path in state.modules if not AUXILIARY.match(f"{path}.")))
        if found := _matching(state.shapes):
            return Recognised(found, state, prefix)
    return None


def _matching(shapes: WeightShapes) -> list[Architecture]:
    """torchvision's come first, and then the shorter names."""
    found = []
    for group in json.loads(INDEX.read_bytes()):
        stem, heads = group["stem"], tuple(group["heads"])
        if f"{stem}.weight" in shapes:
            names = group["models"].get(fingerprint(shapes, stem, heads), ())
            found += [Architecture(name, stem, heads) for name in names]
    return sorted(found, key=lambda it: (it.name.startswith("timm"), len(it.name), it.name))
