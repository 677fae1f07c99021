"""The layers that rearrange or squash one input, with no weights."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from trtstudio.ir.builder import GraphBuilder
from trtstudio.readers.darknet.activations import activation_of
from trtstudio.readers.darknet.cfg import CfgError
from trtstudio.readers.darknet.plan import FeatureMap, LayerContext, LayerPlan, enlarged, scaled, slice_of
from trtstudio.readers.darknet.pooling import LARGER_INPUT
from trtstudio.readers.darknet.weights import LayerWeights

_NEVER_CHOSEN = -60000.0  # a logit that FP16 still holds


def passing(site: LayerContext) -> LayerPlan:
    return LayerPlan(site.shape)


def activation(site: LayerContext) -> LayerPlan:
    activate = activation_of(site.section, "linear")
    return LayerPlan(site.shape, lambda graph, tensors, _: activate(graph, tensors[0]))


def logistic(site: LayerContext) -> LayerPlan:
    return LayerPlan(site.shape, lambda graph, tensors, _: graph.op("Sigmoid", tensors[0]))


def crop(site: LayerContext) -> LayerPlan:
    section = site.section
    height, width = (section.integer(key, 1, least=1) for key in ("crop_height", "crop_width"))
    top, left = (site.shape.height - height) // 2, (site.shape.width - width) // 2
    if min(top, left) < 0:
        raise CfgError(f"A crop of {height}x{width} is larger than its input, {site.shape}.", LARGER_INPUT)
    adjusted = not section.flag("noadjust")

    def emit(graph: GraphBuilder, tensors: Sequence[str], _: LayerWeights) -> str:
        x = slice_of(graph, tensors[0], height=range(top, top + height), width=range(left, left + width))
        return graph.op("Sub", scaled(graph, x, 2), graph.constant(1)) if adjusted else x

    return LayerPlan(FeatureMap(site.shape.channels, height, width), emit)


def upsample(site: LayerContext) -> LayerPlan:
    channels, height, width = site.shape
    stride, scale = site.section.integer("stride", 2), site.section.number("scale", 1)
    if stride > 0:
        shape = FeatureMap(channels, height * stride, width * stride)
        return LayerPlan(shape, lambda graph, tensors, _: scaled(graph, enlarged(graph, tensors[0], stride), scale))
    block = [-stride] * 2

    def sum_blocks(graph: GraphBuilder, tensors: Sequence[str], _: LayerWeights) -> str:
        return scaled(graph, graph.op("AveragePool", tensors[0], kernel_shape=block, strides=block), scale * stride**2)

    return LayerPlan(_folded(site.shape, -stride)._replace(channels=channels), sum_blocks)


def reorg3d(site: LayerContext) -> LayerPlan:
    return _reorg(site, scrambled=site.section.flag("reverse"))


def reorg(site: LayerContext) -> LayerPlan:
    if site.is_yolors:
        return LayerPlan(_folded(site.shape, 2), functools.partial(_by_columns, site.shape))
    return _reorg(site, scrambled=not site.section.flag("reverse"))


def _by_columns(shape: FeatureMap, graph: GraphBuilder, tensors: Sequence[str], _: LayerWeights) -> str:
    starts = ((0, 0), (1, 0), (0, 1), (1, 1))
    parts = (
        slice_of(graph, tensors[0], height=range(y, shape.height, 2), width=range(x, shape.width, 2)) for y, x in starts
    )
    return graph.op("Concat", *parts, axis=1)


def _reorg(site: LayerContext, scrambled: bool) -> LayerPlan:
    """Darknet has one routine for all four cases. In two it is given the wrong shape, and weights learn the result."""
    stride, reverse = site.section.integer("stride", 1, least=1), site.section.flag("reverse")
    move = _unfolded if reverse else _folded
    shape = move(site.shape, stride)
    seen_as = _unfolded(site.shape, stride) if scrambled else site.shape
    move(seen_as, stride)

    def emit(graph: GraphBuilder, tensors: Sequence[str], _: LayerWeights) -> str:
        x = graph.reshape(tensors[0], *seen_as) if scrambled else tensors[0]
        x = graph.op("DepthToSpace" if reverse else "SpaceToDepth", x, blocksize=stride)
        return graph.reshape(x, *shape) if scrambled else x

    return LayerPlan(shape, emit)


def _folded(shape: FeatureMap, stride: int) -> FeatureMap:
    if stride == 0 or shape.height % stride or shape.width % stride:
        raise CfgError(
            f"A map of {shape.height}x{shape.width} cannot be cut into blocks of {stride}x{stride}.",
            "Give an input size that is a multiple of 32, or correct the stride.",
        )
    return FeatureMap(shape.channels * stride**2, shape.height // stride, shape.width // stride)


def _unfolded(shape: FeatureMap, stride: int) -> FeatureMap:
    if shape.channels % stride**2:
        raise CfgError(f"{shape.channels} channels cannot be spread over blocks of {stride}x{stride}.")
    return FeatureMap(shape.channels // stride**2, shape.height * stride, shape.width * stride)


def softmax(site: LayerContext) -> LayerPlan:
    section, count = site.section, math.prod(site.shape)
    groups, temperature = section.integer("groups", 1, least=1), section.number("temperature", 1)
    if temperature < 1e-30:
        raise section.fault("temperature", "The temperature must be above 0.")
    if count % groups:
        raise section.fault("groups", f"{count} values cannot be cut into {groups} equal groups.")
    runs = site.tree(section.options["tree"].value) if "tree" in section.options else None
    if runs and sum(runs) != count:
        raise section.fault("tree", f"The hierarchy file lists {sum(runs)} classes, and the network gives {count}.")

    def emit(graph: GraphBuilder, tensors: Sequence[str], _: LayerWeights) -> str:
        x = scaled(graph, tensors[0], 1 / temperature)
        if runs:
            x = _softmax_of_runs(graph, graph.reshape(x, count), runs)
        else:
            x = graph.op("Softmax", graph.reshape(x, *([groups] if groups > 1 else []), count // groups), axis=-1)
        return graph.reshape(x, count, 1, 1)

    return LayerPlan(FeatureMap(count, 1, 1), emit)


def _softmax_of_runs(graph: GraphBuilder, x: str, runs: Sequence[int]) -> str:
    """Runs of unequal length become the rows of one matrix, whose spare places can never win."""
    used = np.arange(max(runs)) < np.array(runs)[:, None]
    places = np.where(used, np.cumsum(used).reshape(used.shape) - 1, sum(runs))
    padded = graph.op("Pad", x, graph.integers([0, 0, 0, 1]), graph.constant(_NEVER_CHOSEN))
    rows = graph.op("Softmax", graph.op("Gather", padded, graph.integers(places), axis=1), axis=-1)
    return graph.op("Gather", graph.reshape(rows, used.size), graph.integers(np.flatnonzero(used)), axis=1)
