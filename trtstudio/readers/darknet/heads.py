"""The detection heads. Their decoding is added later, by rewrite/heads/."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, get_args

import numpy as np

from trtstudio.core.findings import BoxPoint, Head
from trtstudio.ir.builder import GraphBuilder
from trtstudio.readers.darknet.cfg import CfgError, Section
from trtstudio.readers.darknet.plan import LayerContext, LayerPlan
from trtstudio.readers.darknet.weights import LayerWeights

RAW_ADVICE = "Keep the model's own inputs and outputs (--raw), and decode what goes into the heads yourself."
_MAX_ANCHORS = 10_000
_POINTS: dict[str, BoxPoint] = {point: point for point in get_args(BoxPoint)}
_NO_SOFTMAX = "A [region] has no softmax=1, so its class scores differ between the two Darknets."


def classes_of(section: Section) -> int:
    return section.integer("classes", 1 if section.name.lower() == "detection" else 20, least=1)


def channels_needed(section: Section, classes: int) -> int:
    kind = section.name.lower()
    if kind == "detection":
        side, boxes, coords = (
            section.integer(key, usual, least=1) for key, usual in (("side", 7), ("num", 1), ("coords", 1))
        )
        return side * side * (classes + boxes * (1 + coords))
    box = section.integer("coords", 4, least=4) if kind == "region" else 4 if kind == "yolo" else 8
    return len(_mask(section)) * (box + 1 + classes)


def distance_exponent(section: Section) -> float | None:
    if section.name.lower() in ("region", "detection"):
        return None
    exponents = {"default": None, "cornersnms": None, "greedynms": 0.6, "diounms": section.number("beta_nms", 0.6)}
    return exponents[section.word("nms_kind", "default", exponents, otherwise="default")]


def yolo(site: LayerContext) -> LayerPlan:
    if site.is_yolors:  # whatever the section says
        return LayerPlan(site.shape, head=replace(_head(site, "yolo"), scale_xy=2, new_coords=True), squashes=True)
    head = replace(
        _head(site, "yolo"), scale_xy=site.section.number("scale_x_y", 1), new_coords=site.section.flag("new_coords")
    )
    return _passing_on(site, head, centre=[0, 1], unsquashed=slice(None) if head.new_coords else slice(2, 4))


def gaussian_yolo(site: LayerContext) -> LayerPlan:
    point = _POINTS[site.section.word("yolo_point", "center", _POINTS, otherwise="center")]
    head = replace(_head(site, "gaussian"), scale_xy=site.section.number("scale_x_y", 1), point=point)
    return _passing_on(site, head, centre=[0, 2], unsquashed=slice(4, 7, 2))


def region(site: LayerContext) -> LayerPlan:
    section = site.section
    head = replace(_head(site, "region"), softmax=section.flag("softmax"))
    undecodable = None
    if "tree" in section.options:
        undecodable = section.fault("tree", "Boxes are not decoded for a hierarchy of classes (YOLO9000).", RAW_ADVICE)
    elif section.integer("coords", 4) != 4:
        undecodable = section.fault("coords", "Boxes are decoded only from 4 coordinates.", RAW_ADVICE)
    elif not head.softmax and site.image and section.is_pjreddies(_NO_SOFTMAX, "leaves them raw", "applies a sigmoid"):
        # That makes it a [yolo] head, whose anchors are in pixels and not in cells.
        across, down = site.image.width / site.shape.width, site.image.height / site.shape.height
        head = replace(head, kind="yolo", anchors=tuple((w * across, h * down) for w, h in head.anchors))
    return LayerPlan(site.shape, head=head, undecodable=undecodable)


def detection(site: LayerContext) -> LayerPlan:
    section, classes = site.section, classes_of(site.section)
    if (needed := channels_needed(section, classes)) != math.prod(site.shape):
        raise CfgError(
            f"With {classes} classes, this head takes {needed} values, and the layer before it gives {site.shape}.",
            "Set classes here, and output there, to what the model was trained with.",
        )
    layout = section.integer("side", 7), section.integer("num", 1), 2 if section.flag("sqrt") else 1
    head = Head(site.name, site.name, "yolov1", classes, softmax=section.flag("softmax"), numbers={"layout": layout})
    fault = section.fault("coords", "Boxes are decoded only from 4 coordinates.", RAW_ADVICE)
    return LayerPlan(site.shape, head=head, undecodable=None if section.integer("coords", 1) == 4 else fault)


def _mask(section: Section) -> Sequence[int]:
    count = section.integer("num", 1, least=1)
    if count > _MAX_ANCHORS:
        raise section.fault("num", f"num is {count:,}, and a head can have at most {_MAX_ANCHORS:,} anchors.")
    mask = section.integers("mask", stop_at_comment=True) if section.name.lower() != "region" else []
    if not all(0 <= index < count for index in mask):
        raise section.fault("mask", f"The mask names an anchor that is not among the {count} that num gives.")
    return mask or range(count)


def _head(site: LayerContext, kind: Literal["yolo", "gaussian", "region"]) -> Head:
    section = site.section
    classes, mask = classes_of(section), _mask(section)
    if (needed := channels_needed(section, classes)) != site.shape.channels:
        raise CfgError(
            f"With {classes} classes and {len(mask)} anchors, this head takes {needed} channels, and the layer "
            f"before it gives {site.shape.channels}.",
            "Set classes here, and filters there, to what the model was trained with.",
        )
    wanted = 2 * max(mask) + 2
    sizes = section.numbers("anchors", wanted)
    if len(sizes) < wanted:
        section.note(
            "anchors", f"The head needs {wanted} anchor sizes and has {len(sizes)}; Darknet takes 0.5 for the rest."
        )
        sizes += [0.5] * (wanted - len(sizes))
    distance_exponent(section)
    return Head(site.name, site.name, kind, classes, tuple((sizes[2 * index], sizes[2 * index + 1]) for index in mask))


def _passing_on(site: LayerContext, head: Head, centre: list[int], unsquashed: slice) -> LayerPlan:
    """A later layer that reads a head gets its input with the sigmoids and scale_x_y applied."""

    def emit(graph: GraphBuilder, tensors: Sequence[str], _: LayerWeights) -> str:
        squashed, scale = np.ones((2, len(head.anchors), site.shape.channels // len(head.anchors)))
        squashed[:, unsquashed] = 0
        scale[:, centre] = head.scale_xy
        of_sigmoid, of_input, offset = (
            graph.constant(values.reshape(1, -1, 1, 1))
            for values in (squashed * scale, (1 - squashed) * scale, (1 - scale) / 2)
        )
        terms = graph.op("Mul", graph.op("Sigmoid", tensors[0]), of_sigmoid), graph.op("Mul", tensors[0], of_input)
        return graph.op("Add", graph.op("Add", *terms), offset)

    return LayerPlan(site.shape, emit, head=head)
