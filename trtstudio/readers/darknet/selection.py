"""The part of a network that the options choose: its input sizes, and where it is cut."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trtstudio.core import limits
from trtstudio.core.errors import UserError
from trtstudio.core.graph import shape_text
from trtstudio.core.options import Options
from trtstudio.readers.darknet.cfg import Section
from trtstudio.readers.darknet.network import INPUT, INPUT_NAME, DarknetLayer, Network, declared_shape
from trtstudio.readers.darknet.plan import FeatureMap
from trtstudio.readers.inputs import given_shapes, settle
from trtstudio.runtime.spec import Size, SizeRange, TensorSpec


@dataclass(frozen=True)
class Selection:
    network: Network
    batch: Size
    cuts: tuple[int, ...]  # in the order given; INPUT may be among them
    ends: tuple[DarknetLayer, ...]

    @staticmethod
    def source_of(end: DarknetLayer) -> int:
        """The layer whose output an end gives: a head gives its input."""
        return end.inputs[0] if end.is_head else end.index

    @property
    def needed(self) -> set[int]:
        return self.network.ancestors(map(self.source_of, self.ends), self.cuts)

    @property
    def inputs(self) -> dict[int, TensorSpec]:
        needed, specs = self.needed, {}
        for index in dict.fromkeys((*self.cuts, INPUT)):
            if index in needed:
                shape = self.network.shapes.get(index) or declared_shape(self.network.sections[0])
                specs[index] = TensorSpec(self.network.name_of(index), "float32", (self.batch, *shape))
        return specs

    def output(self, end: DarknetLayer) -> TensorSpec:
        shape = self.network.shapes.get(self.source_of(end))
        if shape is None:
            return TensorSpec(end.name, "float32", None)
        return TensorSpec(end.name, "float32", (self.batch, *(shape[:1] if end.op == "softmax" else shape)))


def sized_network(sections: Sequence[Section], options: Options, tree: Callable[[str], list[int]]) -> Network:
    """The network at the cfg's size, or at the one that the options give. Its input's shape may be unknown."""
    declared = declared_shape(sections[0])
    given = given_shapes(options.inputs, [INPUT_NAME]).get(INPUT_NAME)
    if given is None and None in declared:
        return Network(sections, {}, tree)
    shape = _checked(INPUT_NAME, declared[0], given) if given is not None else FeatureMap(*filter(None, declared))
    if math.prod(shape) > limits.TENSOR_ELEMENTS:
        raise UserError(
            f"The cfg's input of {shape} is too large: TensorRT's limit is {limits.TENSOR_ELEMENTS:,} numbers. "
            "Correct width and height in [net]."
        )
    return Network(sections, {INPUT: shape}, tree)


def select(network: Network, options: Options) -> Selection:
    given = {_index(network, name): shape for name, shape in given_shapes(options.inputs, [INPUT_NAME]).items()}
    cuts = {}
    for index, shape in given.items():
        natural = network.shapes.get(index)
        cuts[index] = _checked(network.name_of(index), natural.channels if natural else None, shape)
    if cuts.keys() - {INPUT}:
        network = Network(network.sections, {**network.given, **cuts}, network.tree)
    batches = {shape[0] for shape in given.values()} or {options.first_size}
    if len(batches) > 1:
        raise UserError("The inputs have different batch sizes. Start every shape with the same size.")
    chosen = list(dict.fromkeys(_index(network, name) for name in options.outputs))
    ends = [network.layers[index] for index in chosen if index != INPUT] or network.heads or [network.last]
    if INPUT in chosen or any(end.index in cuts for end in ends):
        raise UserError("An output cannot also be an input. Choose a later layer as the output.")
    selection = Selection(network, batches.pop(), tuple(cuts), tuple(ends))
    if not selection.inputs:
        raise UserError("The chosen outputs depend on no input. Choose other layers as the outputs.")
    if unused := cuts.keys() - selection.needed - {INPUT}:
        raise UserError(f"No output depends on the input {network.name_of(min(unused))}. Leave it out.")
    _check_batch(selection)
    return selection


def _index(network: Network, name: str) -> int:
    """A layer goes by its name or by Darknet's number for it."""
    name = name.removesuffix(":0")
    if name == INPUT_NAME:
        return INPUT
    for layer in network.layers:
        if name in (layer.name, str(layer.index)):
            return layer.index
    raise UserError(
        f"The model has no layer called '{name}'. Its layers go from {network.layers[0].name} to "
        f"{network.layers[-1].name}; give such a name, or just the number."
    )


def _checked(name: str, channels: int | None, given: tuple[Size, ...]) -> FeatureMap:
    settle(TensorSpec(name, "float32", (None, channels, None, None)), given, 1)
    sizes = [size for size in given[1:] if isinstance(size, int)]
    if len(sizes) < 3:
        raise UserError(
            f"A Darknet model is built for one height and width, so in {shape_text(given)} only the batch can be a "
            "range. Give one size for each of the others."
        )
    return FeatureMap(*sizes)


def _check_batch(selection: Selection) -> None:
    batch, shapes = selection.batch, selection.network.shapes
    most = batch.max if isinstance(batch, SizeRange) else batch
    largest = max((math.prod(shapes[index]) for index in selection.needed if index in shapes), default=1)
    if most * largest > limits.TENSOR_ELEMENTS:
        raise UserError(
            f"At a batch of {most:,}, a layer's output is too large: TensorRT's limit is {limits.TENSOR_ELEMENTS:,} "
            f"numbers. Use a batch of at most {limits.TENSOR_ELEMENTS // largest:,}."
        )
