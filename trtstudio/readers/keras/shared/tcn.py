"""The temporal convolutional network of keras-tcn, from 2.9 on. Earlier releases saved plain layers."""

from __future__ import annotations

import functools
import operator
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from trtstudio.readers.keras.architecture import Layer, Origin
from trtstudio.readers.keras.hdf5 import Weight
from trtstudio.readers.keras.layers.activation import activation_of
from trtstudio.readers.keras.layers.stochastic import dropped
from trtstudio.readers.keras.layers.table import Use
from trtstudio.readers.keras.shared.addons import weight_normalised
from trtstudio.readers.keras.shared.table import own_name, shared
from trtstudio.readers.keras.tensors.shaping import flip, subscript
from trtstudio.readers.keras.tensors.tensor import Tensor

_NORM = ("gamma", "beta", "moving_mean", "moving_variance")


def _place(weight: Weight) -> tuple[int, bool, list[int]]:
    """For a file that keeps no names: the block, and within it the shortcut last."""
    block = re.search(r"residual_block(?:_(\d+))?/(.*)", weight.part)
    if block is None:
        return -1, False, []
    return int(block[1] or 0), "match" in block[2], [int(it) for it in re.findall(r"_(\d+)/", block[2])]


def _by_role(weights: Sequence[Weight]) -> dict[str, list[Weight]]:
    """Releases list the arrays in different orders, but those of one role always in the order of their use."""
    roles = defaultdict(list)

    for weight in sorted(weights, key=_place):
        if not weight.shape or re.search("data_dep_init|_naked_clone", weight.name + weight.part):
            continue
        position = int(weight.path[-1]) if weight.part else 0
        if weight.name:
            role = own_name(weight)
        elif re.search(r"weight_normalization[_\d]*/$", weight.part):
            role = ("g", "kernel")[position]
        elif re.search("(batch|layer)_norm", weight.part):
            role = _NORM[position]
        else:
            role = "kernel" if len(weight.shape) == 3 else "bias"
        roles[role].append(weight)
    return roles


def _blocks(config: Mapping[str, Any]) -> Iterator[tuple[int, int]]:
    """The dilation and the filters of each."""
    dilations, filters = config["dilations"], config["nb_filters"]
    for _ in range(config["nb_stacks"]):
        yield from zip(dilations, filters if isinstance(filters, list) else [filters] * len(dilations), strict=True)


def _plan(config: Mapping[str, Any], channels: int, early: bool) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Each array's role and shape, in the order of use."""
    norm = _NORM[: 4 if config.get("use_batch_norm") else 2 if config.get("use_layer_norm") else 0]
    last = config["nb_stacks"] * len(config["dilations"]) - 1
    if early:
        yield from (("kernel", (1, channels, config["nb_filters"])), ("bias", (config["nb_filters"],)))
        channels = config["nb_filters"]
    for number, (_, filters) in enumerate(_blocks(config)):
        for given in (channels, filters):
            yield "kernel", (config["kernel_size"], given, filters)
            yield from ((role, (filters,)) for role in ("bias", *["g"] * bool(config.get("use_weight_norm")), *norm))
        if not (number == last and config["use_skip_connections"]) if early else channels != filters:
            yield from (("kernel", (1, channels, filters)), ("bias", (filters,)))
        channels = filters


def _arranged(layer: Layer) -> Sequence[Weight] | None:
    """Before 3.1, a convolution leads in, and each block has one on its shortcut."""
    if layer.config["nb_stacks"] * len(layer.config["dilations"]) > len(layer.weights):
        return None
    for early in (False, True):
        roles = _by_role(layer.weights)
        plan = list(_plan(layer.config, roles["kernel"][0].shape[1], early))
        weights = [roles[role].pop(0) for role, _ in plan if roles[role]]
        if [it.shape for it in weights] == [shape for _, shape in plan] and not any(roles.values()):
            layer.config["_early"] = early
            return weights
    return None


@shared(
    Origin("tcn", "keras-tcn"),
    "TCN",
    _arranged,
    needs="nb_filters kernel_size nb_stacks dilations",
    idle="return_state",
)
def _tcn(
    use: Use,
    x: Tensor,
    training: Any = False,
    *,
    padding: str,
    use_skip_connections: bool,
    return_sequences: bool,
    activation: Any,
    dropout_rate: float = 0.0,
    use_batch_norm: bool = False,
    use_layer_norm: bool = False,
    use_weight_norm: bool | None = None,
    go_backwards: bool | None = None,
) -> Tensor:
    arrays, early = list(use.weights)[::-1], use.layer.config["_early"]
    outer = activation_of(activation, use.context)
    since_3_2 = use_weight_norm is not None or go_backwards is not None
    inner = outer if since_3_2 else activation_of("relu", use.context)

    def convolved(y: Tensor, dilation: int = 1, normalised: bool | None = False) -> Tensor:
        kernel, bias = arrays.pop(), arrays.pop()
        kernel = weight_normalised(kernel, arrays.pop()) if normalised else kernel
        return use.standard("Conv1D", [kernel, bias], y, padding=padding, dilation_rate=dilation)

    x = flip(x, 1) if go_backwards else x
    x, skips, blocks = convolved(x) if early else x, [], list(_blocks(use.layer.config))
    for dilation, filters in blocks:
        y = x
        for _ in range(2):
            y = convolved(y, dilation, use_weight_norm)
            if use_batch_norm:
                y = use.standard("BatchNormalization", [arrays.pop() for _ in _NORM], y, training)
            elif use_layer_norm:
                y = use.standard("LayerNormalization", [arrays.pop(), arrays.pop()], y)
            y = dropped(use, inner(y), training, rate=dropout_rate, noise_shape=[None, 1, None])
        skips.append(outer(y) if since_3_2 else y)
        projected = bool(arrays) if early else x.shape[-1] != filters
        x = outer((convolved(x) if projected else x) + skips[-1])
    x = functools.reduce(operator.add, skips) if use_skip_connections else x
    return x if return_sequences else subscript(x, (slice(None), x.shape[1] // 2 if padding == "same" else -1))
