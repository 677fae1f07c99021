"""What a section's function is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from trtstudio.core.findings import Head
from trtstudio.ir.builder import GraphBuilder
from trtstudio.readers.darknet.cfg import CfgError, Section
from trtstudio.readers.darknet.weights import Blocks, LayerWeights


class FeatureMap(NamedTuple):
    """The shape of one sample of a layer's output."""

    channels: int
    height: int
    width: int

    def __str__(self) -> str:
        return f"{self.channels}x{self.height}x{self.width}"


Emit: TypeAlias = Callable[[GraphBuilder, Sequence[str], LayerWeights], str]


def pass_on(_graph: GraphBuilder, tensors: Sequence[str], _stored: LayerWeights) -> str:
    return tensors[0]


@dataclass(frozen=True)
class LayerPlan:
    """A layer's shape and size, which cost nothing to know, and how to write it as ONNX later."""

    shape: FeatureMap
    emit: Emit = pass_on
    blocks: Blocks = field(default_factory=dict)
    owner: int | None = None  # the layer whose numbers it shares
    head: Head | None = None
    undecodable: CfgError | None = None  # why a head's input can only be given raw
    squashes: bool = False  # a head whose decoding starts with a sigmoid of everything


@dataclass(frozen=True)
class LayerContext:
    """A section in its place in the network."""

    name: str
    section: Section
    shapes: tuple[FeatureMap, ...]  # of its inputs
    image: FeatureMap | None  # the network's own input, where its size is known
    earlier: Callable[[str], tuple[int, Section, LayerPlan]]  # the layer that a key refers to
    tree: Callable[[str], list[int]]  # the sizes of the groups in a hierarchy file
    is_yolors: bool  # the cfg is for YOLOR's PyTorch code, which reads a few sections in its own way

    @property
    def shape(self) -> FeatureMap:
        return self.shapes[0]


def slice_of(graph: GraphBuilder, tensor: str, **ranges: range) -> str:
    """Cut an NCHW tensor along any of `channels`, `height` and `width`."""
    axes = [FeatureMap._fields.index(name) + 1 for name in ranges]
    starts, stops, steps = zip(*((part.start, part.stop, part.step) for part in ranges.values()), strict=True)
    return graph.op("Slice", tensor, *map(graph.integers, (starts, stops, axes, steps)))


def scaled(graph: GraphBuilder, tensor: str, factor: float) -> str:
    return tensor if factor == 1 else graph.op("Mul", tensor, graph.constant(factor))


def enlarged(graph: GraphBuilder, tensor: str, factor: int) -> str:
    scales = graph.constant([1, 1, factor, factor])
    return graph.op(
        "Resize", tensor, "", scales, mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )
