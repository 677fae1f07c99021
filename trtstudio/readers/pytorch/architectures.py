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
# Buffers that some releases save and others compute, and heads that serve only training or are not converted.
COMPUTED = re.compile(r"(num_batches_tracked|relative_position_index|relative_coords_table|attn_mask|bias_idxs)$")
AUXILIARY = re.compile(r"(aux\d|AuxLogits|aux_classifier|roi_heads\.(mask|keypoint)_\w+)\.")
# The keys of earlier releases of torchvision, which its published files still have.
_RENAMED = {
    r"(denselayer\d+\.(?:norm|relu|conv))\.([12])": r"\1\2",
    r"(fpn\.(?:inner|layer)_blocks\.\d)\.(weight|bias)$": r"\1.0.\2",
    r"^(rpn\.head\.conv)\.(weight|bias)$": r"\1.0.0.\2",
}
_EARLY_RETINANET = re.compile(r"(_head\.conv)\.([0246])\.(?=weight|bias)")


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
    for prefix, state in reversed(list(whole.unwrappings())):
        state = _in_todays_form(state)
        if found := _matching(state.shapes):
            return Recognised(found, state, prefix)
    return None


def _in_todays_form(state: StateDict) -> StateDict:
    tensors = kept = {key: it for key, it in state.tensors.items() if not AUXILIARY.match(key)}
    for old, new in _RENAMED.items():
        tensors = {re.sub(old, new, key): it for key, it in tensors.items()}
    if "head.regression_head.bbox_ctrness.weight" not in tensors:  # an FCOS has such keys to this day
        tensors = {
            _EARLY_RETINANET.sub(lambda old: f"{old[1]}.{int(old[2]) // 2}.0.", key): it for key, it in tensors.items()
        }
    modules = state.modules if tensors.keys() == kept.keys() else ()
    return StateDict(tensors, frozenset(path for path in modules if not AUXILIARY.match(f"{path}.")))


def _matching(shapes: WeightShapes) -> list[Architecture]:
    """torchvision's come first, and then the shorter names."""
    found = []
    for group in json.loads(INDEX.read_bytes()):
        stem, heads = group["stem"], tuple(group["heads"])
        if f"{stem}.weight" in shapes:
            names = group["models"].get(fingerprint(shapes, stem, heads), ())
            found += [Architecture(name, stem, heads) for name in names]
    return sorted(found, key=lambda it: (it.name.startswith("timm"), len(it.name), it.name))
