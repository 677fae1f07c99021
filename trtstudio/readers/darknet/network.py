"""A cfg's sections as a network of layers with shapes and sizes. Nothing here allocates a tensor."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from trtstudio.core import limits
from trtstudio.core.graph import reach
from trtstudio.readers.darknet import sections as tables
from trtstudio.readers.darknet.cfg import CfgError, Section
from trtstudio.readers.darknet.implicit import APPLIERS, YOLORS
from trtstudio.readers.darknet.plan import FeatureMap, LayerContext, LayerPlan

INPUT = -1  # stands where a layer's index would
INPUT_NAME = "input"
_NO_OUTPUT = (
    "region",
    "detection",
    "cost",
    "contrastive",
)  # Darknet leaves nothing in these that a later layer could use
_WEIGHTED = ("convolutional", "deconvolutional", "local", "implicit", "connected", "batchnorm")
_IS_IT_DAMAGED = "Check the cfg for a mistyped number."


@dataclass
class DarknetLayer:
    """Has a plan, or a fault, or neither where the shape of one of its inputs is unknown."""

    index: int
    section: Section
    kind: tables.SectionKind | None
    inputs: tuple[int, ...] = ()
    plan: LayerPlan | None = None
    fault: CfgError | None = None

    @property
    def op(self) -> str:
        return self.kind.name if self.kind else self.section.name

    @functools.cached_property
    def name(self) -> str:
        stem = "conv" if self.op == "convolutional" else re.sub(r"\W", "", self.op, flags=re.ASCII)
        return f"{stem or 'layer'}_{self.index}"

    @property
    def is_head(self) -> bool:
        return bool(self.kind and self.kind.is_head)

    @property
    def stored(self) -> int | None:
        """How many numbers it takes from the weights file, where that is known."""
        if self.plan:
            return 0 if self.section.flag("dontload") else sum(map(math.prod, self.plan.blocks.values()))
        if self.kind is None:
            return 0 if self.op.lower() in tables.UNSUPPORTED_WITHOUT_WEIGHTS else None
        return None if self.op in _WEIGHTED or "weights_type" in self.section.options else 0


class Network:
    """`shapes` gives the input's shape, and that of every layer whose output is replaced by an input."""

    def __init__(
        self, sections: Sequence[Section], shapes: Mapping[int, FeatureMap], tree: Callable[[str], list[int]]
    ) -> None:
        self.sections = sections
        self.given = shapes
        self.tree = tree
        self.shapes = dict(shapes)
        self.is_yolors = any(section.name.lower() in YOLORS for section in sections)
        self.layers: list[DarknetLayer] = []
        for index, section in enumerate(sections[1:]):
            layer = DarknetLayer(index, section, tables.BY_NAME.get(section.name.lower()), (index - 1,))
            try:
                self._place(layer)
            except CfgError as fault:
                layer.fault = fault
            self.layers.append(layer)

    @property
    def stored(self) -> int | None:
        counts = [layer.stored for layer in self.layers]
        return None if None in counts else sum(filter(None, counts))

    @property
    def heads(self) -> list[DarknetLayer]:
        return [layer for layer in self.layers if layer.is_head]

    @property
    def last(self) -> DarknetLayer:
        return next(
            (layer for layer in reversed(self.layers) if layer.op not in ("cost", "contrastive")), self.layers[0]
        )

    def name_of(self, index: int) -> str:
        return INPUT_NAME if index == INPUT else self.layers[index].name

    def ancestors(self, wanted: Iterable[int], cuts: Iterable[int]) -> set[int]:
        """The wanted layers and all that they are computed from, going back no further than the cuts."""
        stops = {INPUT, *cuts}
        return reach(wanted, lambda index: () if index in stops else self.layers[index].inputs)

    def _place(self, layer: DarknetLayer) -> None:
        section, kind = layer.section, layer.kind
        if kind is None:
            raise _unknown(section)
        refused = kind.refused_keys.split()
        section.note_unread_keys(
            [*kind.keys.split(), *refused, "dontload"], [*kind.training_keys.split(), *tables.LAYER_TRAINING_KEYS]
        )
        layer.inputs = _inputs(layer)
        for key in refused:
            if section.flag(key):
                raise section.fault(key, f"{key} is not supported: Darknet's own CPU and GPU code disagree on it.")
        if not all(index in self.shapes for index in layer.inputs):
            return
        for index in layer.inputs:
            if index != INPUT and self.layers[index].op in _NO_OUTPUT and not kind.passes_on:
                raise CfgError(f"It reads a [{self.layers[index].op}] layer, which gives no map to go on with.")
        shapes = tuple(self.shapes[index] for index in layer.inputs)
        earlier = functools.partial(self._earlier, layer)
        is_implicit = any(index != INPUT and self.layers[index].op == "implicit" for index in layer.inputs)
        if layer.op == "shortcut" and is_implicit and len({shape[1:] for shape in shapes}) > 1:
            raise section.fault(
                "from", "Darknet does not spread an [implicit] layer over a larger map in a [shortcut]."
            )
        image = self.shapes.get(INPUT)
        plan = kind.plan(LayerContext(layer.name, section, shapes, image, earlier, self.tree, self.is_yolors))
        _check_size(plan)
        layer.plan = plan
        self.shapes.setdefault(layer.index, plan.shape)
        if plan.blocks and section.flag("dontload"):
            raise section.fault(
                "dontload",
                "With dontload=1 Darknet gives this layer random weights, which cannot be reproduced.",
                "Remove dontload once the model is trained.",
            )

    def _earlier(self, layer: DarknetLayer, key: str) -> tuple[int, Section, LayerPlan]:
        other = self.layers[_referred(layer, key, layer.section.integer(key, 0))]
        if other.plan and other.plan.owner is not None:
            other = self.layers[other.plan.owner]
        if other.plan is None:
            raise layer.section.fault(key, f"{key} names a layer that cannot be read itself.")
        return other.index, other.section, other.plan


def declared_shape(net: Section) -> tuple[int | None, int | None, int | None]:
    """Channels, height and width, with None for each that [net] leaves out."""
    net.note_unread_keys(tables.NET_KEYS, tables.NET_TRAINING_KEYS)
    channels, height, width = (max(net.integer(key, 0), 0) or None for key in ("channels", "height", "width"))
    if not (channels or height or width) and net.integer("inputs", 0) > 0:
        return net.integer("inputs", 0), 1, 1
    return channels, height, width


def _inputs(layer: DarknetLayer) -> tuple[int, ...]:
    section = layer.section
    if layer.op == "implicit":
        return ()
    if layer.op not in ("route", "shortcut", "scale_channels", "sam", *APPLIERS):
        return layer.inputs
    key = "layers" if layer.op == "route" else "from"
    if key not in section.options:
        raise CfgError(f"A [{layer.op}] section needs '{key}', to say which layers it reads.")
    numbers = section.integers(key) if layer.op in ("route", "shortcut") else [section.integer(key, 0)]
    listed = tuple(_referred(layer, key, number) for number in numbers)
    return listed if layer.op == "route" else layer.inputs + listed


def _referred(layer: DarknetLayer, key: str, number: int) -> int:
    index = layer.index + number if number < 0 else number
    if not 0 <= index < layer.index:
        raise layer.section.fault(key, f"{key} names layer {index}, which is not one of the layers before it.")
    return index


def _check_size(plan: LayerPlan) -> None:
    if math.prod(plan.shape) > limits.TENSOR_ELEMENTS:
        raise CfgError(
            f"Its output of {plan.shape} is too large: TensorRT's limit is {limits.TENSOR_ELEMENTS:,} numbers.",
            _IS_IT_DAMAGED,
        )
    if 4 * sum(map(math.prod, plan.blocks.values())) > limits.WEIGHT_BYTES:
        raise CfgError(f"Its weights are too large: the limit is {limits.WEIGHT_BYTES / 1e9:g} GB.", _IS_IT_DAMAGED)


def _unknown(section: Section) -> CfgError:
    cut = "cut the graph before it (--output), or export the model to ONNX from the program that trained it."
    if section.name.lower() in tables.UNSUPPORTED_WITH_WEIGHTS + tables.UNSUPPORTED_WITHOUT_WEIGHTS:
        return CfgError(f"Darknet's [{section.name}] layer is not supported.", f"Either {cut}")
    if section.name.lower() in ("net", "network"):
        return CfgError("A second [net] section: two cfgs may have been pasted into one file.", "Keep one of them.")
    return CfgError(f"[{section.name}] is not a section that Darknet knows.", f"Correct its spelling, {cut}")
