"""The pruning and clustering of TensorFlow Model Optimization. Both change only the weights."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trtstudio.readers.keras.architecture import Layer, Origin
from trtstudio.readers.keras.hdf5 import Weight
from trtstudio.readers.keras.layers.table import Use
from trtstudio.readers.keras.serial import substitute
from trtstudio.readers.keras.shared.table import own_name, shared
from trtstudio.readers.keras.tensors.tensor import Tensor
from trtstudio.runtime.spec import Array

OPTIMIZATION = Origin("tfmot", "TensorFlow Model Optimization")


def call_wrapped(
    use: Use, weights: Sequence[Array], args: Sequence[Any], kwargs: Mapping[str, Any], inner: Layer | None = None
) -> Any:
    """None of these wrappers hands a mask on."""
    result = use.inner(inner or use.layer.parts[0], weights).call(*args, **kwargs)
    return substitute(result, Tensor, lambda y: y.masked(None))


def own_and_inner(layer: Layer) -> tuple[list[Weight], list[Weight]]:
    """A wrapper's arrays and its layer's, in a file that keeps no names."""
    own = [weight for weight in layer.weights if not weight.part]
    return own, [weight for weight in layer.weights if weight.part.startswith("layer/")]


def put_back(inner: Layer, kernels: Sequence[Weight], rest: Sequence[Weight]) -> list[Weight]:
    """A layer's weights in Keras's order, after a wrapper has taken its kernels for its own."""
    if not kernels:
        return list(rest)
    if inner.kind.startswith("Separable") and len(kernels) == 1:
        return sorted(
            (*rest[:1], *kernels, *rest[1:]), key=lambda it: (len(it.shape) == 1, math.prod(it.shape[:-2]) == 1)
        )
    size = 2 if any(name in part.kind for part in inner.walk() for name in ("LSTM", "GRU", "RNN")) else 1
    groups = [kernels[start : start + size] for start in range(0, len(kernels), size)]
    if len(groups) != len(rest):
        return [*kernels, *rest]
    return [weight for group, bias in zip(groups, rest, strict=True) for weight in (*group, bias)]


def _pruned_weights(layer: Layer) -> Sequence[Weight] | None:
    """The layer's arrays, and then the masks."""
    if layer.weights[0].name:
        masks = [weight for weight in layer.weights if own_name(weight).startswith("mask")]
        inner = [it for it in layer.weights if not own_name(it).startswith(("mask", "threshold", "pruning_step"))]
    else:  # copies of the kernels, a mask and a threshold for each, and the step
        own, inner = own_and_inner(layer)
        masks = own[len(own) // 3 : -1 : 2]
    unmasked = list(range(len(inner)))
    places = []
    for mask in reversed(masks):
        while inner[place := unmasked.pop()].shape != mask.shape:
            continue
        places.append(place)
    layer.config["_places"] = places[::-1]
    return [*inner, *masks]


@shared(
    OPTIMIZATION,
    "PruneLowMagnitude",
    _pruned_weights,
    needs="layer pruning_schedule",
    idle="block_size block_pooling_type sparsity_m_by_n",
)
def _pruned(use: Use, *args: Any, **kwargs: Any) -> Any:
    """The saved weights have had one more step of training since they were last masked."""
    places = use.layer.config["_places"]
    weights = list(use.weights[: len(use.weights) - len(places)])
    for place, mask in zip(places, use.weights[len(weights) :], strict=True):
        weights[place] = weights[place] * mask
    return call_wrapped(use, weights, args, kwargs)


def _clustered_weights(layer: Layer) -> Sequence[Weight] | None:
    """The layer's arrays, and then the centroids and the last assignment of each kernel."""
    own = [it for it in layer.weights if not it.part]
    indices = [it for it in own if it.dtype == "int64"]
    if layer.weights and layer.weights[0].name:
        at = [place for place, it in enumerate(own) if "cluster_centroids" in it.name]
    else:
        at = list(range(1, 2 * len(indices), 2))
    kernels, centroids = [own[place - 1] for place in at], [own[place] for place in at]
    if [it.shape for it in kernels] != [it.shape for it in indices]:
        return None
    rest = [it for it in layer.weights if it not in (*kernels, *centroids, *indices)]
    inner = put_back(layer.parts[0], kernels, rest)
    layer.config["_places"] = [inner.index(kernel) for kernel in kernels]
    return [*inner, *centroids, *indices]


def _nearest(kernel: Array, centroids: Array, assigned: Array, sparse: bool) -> Array:
    if sparse:  # the centroid nearest to 0 is 0, and keeps its weights
        zero = np.abs(centroids).argmin()
        centroids, kernel = np.where(np.arange(len(centroids)) == zero, 0, centroids), kernel * (assigned != zero)
    levels = np.sort(centroids)
    nearest: Array = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, kernel)]
    return nearest


@shared(
    OPTIMIZATION,
    "ClusterWeights",
    _clustered_weights,
    classes="ClusterWeights(RNN|MHA)?",
    needs="layer number_of_clusters",
    idle=r"cluster_\w+ preserve_sparsity",
)
def _clustered(use: Use, *args: Any, **kwargs: Any) -> Any:
    config, inner = use.layer.config, use.layer.parts[0]
    count, sparse = len(config["_places"]), bool(config.get("preserve_sparsity"))
    weights = list(use.weights[: len(use.weights) - 2 * count])
    extras = use.weights[len(weights) :]
    for place, centroids, assigned in zip(config["_places"], extras[:count], extras[count:], strict=True):
        if centroids.ndim == 1:
            weights[place] = _nearest(weights[place], centroids, assigned, sparse)
            continue
        axis = 1 if inner.config.get("data_format") == "channels_first" else -1
        channels = zip(np.moveaxis(weights[place], axis, 0), centroids, np.moveaxis(assigned, axis, 0), strict=True)
        weights[place] = np.stack([_nearest(*each, sparse) for each in channels], axis)
    return call_wrapped(use, weights, args, kwargs)
