"""Learned vectors that depend on no input, and YOLOR's layers that apply them to a map."""

from __future__ import annotations

from collections.abc import Sequence

from trtstudio.ir.builder import GraphBuilder
from trtstudio.readers.darknet.plan import FeatureMap, LayerContext, LayerPlan
from trtstudio.readers.darknet.weights import LayerWeights

# Only YOLOR's PyTorch code has these sections, so a cfg with one of them means what that code makes of it.
YOLORS = tuple(f"implicit_{use}{form}" for use in ("add", "mul", "cat") for form in ("", "_2d"))
_APPLIED = {"shift": "Add", "control": "Mul", "select": "Mul", "alternate": "Concat"}
APPLIERS = tuple(f"{use}_channels" for use in _APPLIED)


def implicit(site: LayerContext) -> LayerPlan:
    filters, atoms = site.section.integer("filters", 128, least=1), site.section.integer("atoms", 1, least=1)
    is_2d = site.section.name.lower().endswith("_2d")
    shape = FeatureMap(atoms, filters, 1) if is_2d else FeatureMap(filters, atoms, 1)

    def emit(graph: GraphBuilder, _: Sequence[str], stored: LayerWeights) -> str:
        batch = graph.op("Shape", graph.graph.input[0].name, end=1)
        return graph.op("Expand", stored.constant("values"), graph.op("Concat", batch, graph.integers(shape), axis=0))

    return LayerPlan(shape, emit, {"values": (1, *shape)})


def apply_to_channels(site: LayerContext) -> LayerPlan:
    (shape, given), use = site.shapes, site.section.name.lower().partition("_")[0]
    is_2d = site.section.name.lower().endswith("_2d")
    vector = FeatureMap(given.channels * given.height * given.width, 1, 1) if is_2d else given
    if any(own not in (1, size) for own, size in zip(vector, shape, strict=True)):
        raise site.section.fault("from", f"A map of {vector} cannot be spread over one of {shape}.")

    def emit(graph: GraphBuilder, tensors: Sequence[str], _: LayerWeights) -> str:
        x, other = tensors[0], graph.reshape(tensors[1], *vector) if is_2d else tensors[1]
        if use == "alternate":
            return graph.op("Concat", graph.op("Expand", other, graph.integers(shape)), x, axis=1)
        return graph.op(_APPLIED[use], x, graph.op("Sigmoid", other) if use == "select" else other)

    return LayerPlan(shape._replace(channels=2 * shape.channels) if use == "alternate" else shape, emit)
