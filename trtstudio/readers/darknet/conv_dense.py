"""The layers that are mostly weights: convolutions, dense layers and batch norm."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from trtstudio.ir.builder import GraphBuilder
from trtstudio.readers.darknet.activations import IN_CONVOLUTIONS, activation_of
from trtstudio.readers.darknet.cfg import Section
from trtstudio.readers.darknet.plan import FeatureMap, LayerContext, LayerPlan
from trtstudio.readers.darknet.pooling import Blur, slid, strides_of
from trtstudio.readers.darknet.weights import Blocks, LayerWeights
from trtstudio.runtime.spec import Array

_BATCH_NORM_EPSILON, _YOLORS_EPSILON = 0.00001, 0.0001
_STATISTICS = ("scales", "means", "variances")


def convolutional(site: LayerContext) -> LayerPlan:
    section = site.section
    filters, size, groups = (section.integer(key, 1, least=1) for key in ("filters", "size", "groups"))
    if site.shape.channels % groups or filters % groups:
        raise section.fault(
            "groups", f"{groups} groups do not divide both {site.shape.channels} channels and {filters} filters."
        )
    padding, dilation = _padding_and_dilation(section, size)
    blur = Blur.of(section)
    strides = (1, 1) if blur else strides_of(section)
    shape = slid(site.shape._replace(channels=filters), size, strides, 2 * padding)
    is_silu = site.is_yolors and "activation" in section.options and section.options["activation"].value == "silu"
    activate = IN_CONVOLUTIONS["swish"] if is_silu else activation_of(section, "logistic", IN_CONVOLUTIONS)
    epsilon = _YOLORS_EPSILON if site.is_yolors else _BATCH_NORM_EPSILON
    kernel_shape = (filters, site.shape.channels // groups, size, size)
    owner, source = _kernel_source(site, kernel_shape)
    normalised = source.flag("batch_normalize") or source.flag("cbn")
    flipped, xnor = source.flag("flipped"), section.flag("xnor")
    binary = section.flag("binary") or xnor
    statistics = _statistics(source, filters) if normalised else {}

    def kernel(stored: LayerWeights) -> Array:
        values = stored["kernel"]
        values = values.reshape(-1, filters).T.reshape(kernel_shape) if flipped else values
        return np.where(values > 0, 1, -1) * np.abs(values).mean((1, 2, 3), keepdims=True) if binary else values

    def emit(graph: GraphBuilder, tensors: Sequence[str], stored: LayerWeights) -> str:
        x = graph.op(
            "Conv",
            _signs(graph, tensors[0]) if xnor else tensors[0],
            stored.constant("binary_kernel" if binary else "kernel", lambda: kernel(stored)),
            *([] if normalised else [stored.constant("biases")]),
            kernel_shape=[size, size],
            strides=strides,
            pads=[padding * dilation] * 4,
            dilations=[dilation] * 2,
            group=groups,
        )
        x = activate(graph, _batch_norm(graph, x, stored, bool(statistics), epsilon) if normalised else x)
        return blur.emit(graph, x, filters) if blur else x

    blocks = {"biases": (filters,), **statistics, "kernel": kernel_shape} if owner is None else {}
    return LayerPlan(blur.shape(shape) if blur else shape, emit, blocks, owner)


def deconvolutional(site: LayerContext) -> LayerPlan:
    section = site.section
    filters, size, stride = (section.integer(key, 1, least=1) for key in ("filters", "size", "stride"))
    padding = size // 2 if section.flag("pad") else section.integer("padding", 0, least=0)
    shape = FeatureMap(filters, *((side - 1) * stride + size - 2 * padding for side in site.shape[1:]))
    if min(shape) < 1:
        raise section.fault("padding", f"A padding of {padding} leaves nothing of this layer's output.")
    activate, normalised = activation_of(section, "logistic"), section.flag("batch_normalize")
    statistics = _statistics(section, filters) if normalised else {}

    def emit(graph: GraphBuilder, tensors: Sequence[str], stored: LayerWeights) -> str:
        weights = map(stored.constant, ["kernel"] if normalised else ["kernel", "biases"])
        x = graph.op(
            "ConvTranspose", tensors[0], *weights, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[padding] * 4
        )
        return activate(graph, _batch_norm(graph, x, stored, bool(statistics)) if normalised else x)

    return LayerPlan(
        shape, emit, {"biases": (filters,), **statistics, "kernel": (site.shape.channels, filters, size, size)}
    )


def local(site: LayerContext) -> LayerPlan:
    """A convolution with a kernel and biases of its own at each place."""
    section, (channels, height, width) = site.section, site.shape
    filters, size, stride = (section.integer(key, 1, least=1) for key in ("filters", "size", "stride"))
    if (pad := section.integer("pad", 0, least=0)) and size != 2 * pad + 1:
        raise section.fault(
            "pad", "Darknet sizes a padded [local] layer wrongly unless its size is twice its pad and 1."
        )
    shape = slid(site.shape._replace(channels=filters), size, (stride, stride), 2 * pad)
    places, activate = shape.height * shape.width, activation_of(section, "logistic")

    def emit(graph: GraphBuilder, tensors: Sequence[str], stored: LayerWeights) -> str:
        cells = np.arange((height + 2 * pad) * (width + 2 * pad)).reshape(height + 2 * pad, -1)
        windows = np.lib.stride_tricks.sliding_window_view(cells, (size, size))[::stride, ::stride]
        x = graph.op("Pad", tensors[0], graph.integers([0, 0, pad, pad] * 2))
        x = graph.op(
            "Gather", graph.reshape(x, channels, cells.size), graph.integers(windows.reshape(places, -1)), axis=2
        )
        x = graph.op(
            "Reshape", graph.op("Transpose", x, perm=[2, 0, 1, 3]), graph.integers([places, -1, channels * size**2])
        )
        x = graph.op("MatMul", x, graph.constant(stored["kernels"].transpose(0, 2, 1)))
        x = graph.reshape(graph.op("Transpose", x, perm=[1, 2, 0]), *shape)
        return activate(graph, graph.op("Add", x, stored.constant("biases")))

    return LayerPlan(shape, emit, {"biases": (1, *shape), "kernels": (places, filters, channels * size**2)})


def connected(site: LayerContext) -> LayerPlan:
    section = site.section
    inputs, outputs = math.prod(site.shape), section.integer("output", 1, least=1)
    activate = activation_of(section, "logistic")
    normalised = section.flag("batch_normalize")
    statistics = _statistics(section, outputs) if normalised else {}

    def emit(graph: GraphBuilder, tensors: Sequence[str], stored: LayerWeights) -> str:
        matrix = stored["matrix"].reshape(inputs, outputs).T if stored.file.transposed else stored["matrix"]
        biases = [] if normalised else [stored.constant("biases")]
        x = graph.op("Gemm", graph.reshape(tensors[0], inputs), graph.constant(matrix), *biases, transB=1)
        x = graph.reshape(x, outputs, 1, 1)
        return activate(graph, _batch_norm(graph, x, stored, bool(statistics)) if normalised else x)

    return LayerPlan(FeatureMap(outputs, 1, 1), emit, {"biases": (outputs,), "matrix": (outputs, inputs), **statistics})


def batchnorm(site: LayerContext) -> LayerPlan:
    blocks: Blocks = dict.fromkeys(("biases", *_STATISTICS), (site.shape.channels,))
    return LayerPlan(site.shape, lambda graph, tensors, stored: _batch_norm(graph, tensors[0], stored, True), blocks)


def _padding_and_dilation(section: Section, size: int) -> tuple[int, int]:
    pad, padding = section.integer("pad", 0), section.integer("padding", 0, least=0)
    if pad not in (0, 1, size // 2) or (pad and "padding" in section.options and padding != size // 2):
        section.note(
            "pad", f"Darknet pads by {size // 2} here: any pad but 0 means half the size, whatever padding is."
        )
    padding = size // 2 if pad else padding
    dilation = 1 if size == 1 else section.integer("dilation", 1, least=1)
    if dilation > 1 and 2 * padding != size - 1:
        raise section.fault(
            "dilation",
            "Darknet sizes a dilated convolution wrongly unless its size is odd and it has pad=1, "
            "so this layer has no one meaning.",
        )
    return padding, dilation


def _kernel_source(site: LayerContext, kernel_shape: tuple[int, ...]) -> tuple[int | None, Section]:
    """The layer that stores the kernel, if it is another one, and the section that says how it is stored."""
    if "share_index" not in site.section.options:
        return None, site.section
    index, section, plan = site.earlier("share_index")
    if plan.blocks.get("kernel") != kernel_shape:
        raise site.section.fault("share_index", "share_index does not name a convolution with a kernel of this shape.")
    return index, section


def _statistics(section: Section, channels: int) -> Blocks:
    if section.flag("dontloadscales"):
        section.note("dontloadscales", "Darknet does not load this batch norm: it runs with mean 0 and variance 0.")
        return {}
    return dict.fromkeys(_STATISTICS, (channels,))


def _batch_norm(
    graph: GraphBuilder, x: str, stored: LayerWeights, loaded: bool, epsilon: float = _BATCH_NORM_EPSILON
) -> str:
    def statistic(block: str) -> Array:
        return stored[block] if loaded else np.full_like(stored["biases"], block == "scales")

    scales, means, variances = (stored.constant(block, functools.partial(statistic, block)) for block in _STATISTICS)
    biases = stored.constant("biases")
    return graph.op("BatchNormalization", x, scales, biases, means, variances, epsilon=epsilon)


def _signs(graph: GraphBuilder, x: str) -> str:
    return graph.op("Where", graph.op("Greater", x, graph.constant(0)), graph.constant(1), graph.constant(-1))
