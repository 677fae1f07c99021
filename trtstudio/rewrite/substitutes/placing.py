"""Pooling, resizing and scattering in forms that TensorRT lacks. Most need fixed sizes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from trtstudio.ir.evaluate import evaluate
from trtstudio.ir.graph import operand, set_attributes
from trtstudio.ir.site import RewriteSite

_MAX_TAPS = 64
_LARGEST_TABLE = 1 << 24  # elements


def _fixed(site: RewriteSite, name: str, start: int = 0) -> list[int] | None:
    """The sizes of the axes from `start` on."""
    shape = site.shapes[name].shape
    return None if shape is None or None in shape[start:] else [size or 0 for size in shape[start:]]


def _max_pool(
    site: RewriteSite,
    kernel_shape: Sequence[int],
    dilations: Sequence[int] = (),
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    storage_order: int = 0,
    **_: Any,
) -> list[str] | None:
    """With gaps, or with the places of its maxima, it compares shifted slices."""
    node, add, number, rank = site.node, site.add, site.constant, len(kernel_shape)
    sizes, counts = _fixed(site, node.input[0], 2), _fixed(site, node.output[0], 2)
    if not (len(node.output) > 1 or max(dilations, default=1) > 1) or not (sizes and counts):
        return None
    is_plain = site.shapes[node.input[0]].element == TensorProto.FLOAT and not storage_order
    if not is_plain or auto_pad.startswith("SAME") or math.prod(kernel_shape) > _MAX_TAPS:
        return None
    gaps, steps, before = (np.array(it) for it in (dilations or [1] * rank, strides or [1] * rank, pads or [0] * rank))
    before, spans = before[:rank], (np.array(counts) - 1) * steps + 1
    after = np.maximum(spans + gaps * (np.array(kernel_shape) - 1) - sizes - before, 0)
    padded = add("Pad", node.input[0], number([0, 0, *before, 0, 0, *after]), number(-np.inf, np.float32))
    taps = [gaps * tap for tap in itertools.product(*map(range, kernel_shape))]
    slices = [add("Slice", padded, *map(number, (at, at + spans, range(2, rank + 2), steps))) for at in taps]
    largest = add("Max", *slices)
    if len(node.output) == 1:
        return [largest]
    pitches = np.cumprod([1, *sizes[:0:-1]])[::-1]
    shift = number(taps[-1] @ pitches)
    for at, part in zip(taps[-2::-1], slices[-2::-1], strict=True):  # the first of equal values wins
        shift = add("Where", add("Equal", part, largest), number(at @ pitches), shift)
    corners = (np.moveaxis(np.indices(counts), 0, -1) * steps - before) @ pitches
    planes = add("Shape", node.input[0], end=2)
    starts = add("Range", number(0), add("ReduceProd", planes, keepdims=0), number(1))
    starts = add(
        "Reshape", add("Mul", starts, number(math.prod(sizes))), add("Concat", planes, number([1] * rank), axis=0)
    )
    return [largest, add("Add", add("Add", shift, number(corners)), starts)]


def _resize(site: RewriteSite, antialias: int = 0, **settings: Any) -> list[str] | None:
    """With antialiasing it is a product with a matrix along each axis."""
    node, x = site.node, site.node.input[0]
    before, after = site.shapes[x].shape, site.shapes[node.output[0]].shape
    scales = site.shapes.values.get(operand(node, 2))
    is_plain = "axes" not in settings and settings.get("coordinate_transformation_mode") != "tf_crop_and_resize"
    if not (antialias and is_plain and before and after) or site.shapes[x].element != TensorProto.FLOAT:
        return None
    if len(before) < 3 or not (sizes := _fixed(site, x, 2)) or not (wanted := _fixed(site, node.output[0], 2)):
        return None
    if before[1] != after[1] or max(sizes) ** 2 > _LARGEST_TABLE:
        return None
    probe = onnx.NodeProto(op_type="Resize", output=["y"], attribute=node.attribute)
    set_attributes(probe, keep_aspect_ratio_policy=None)
    for axis, (old, new) in enumerate(zip(sizes, wanted, strict=True), 2):
        target = [None, np.array([1, 1, old, new])]
        if scales is not None and scales.size:
            target = [np.array([1, 1, 1, scales[axis]], np.float32)]
        if not (found := evaluate(probe, [np.eye(old, dtype=np.float32)[None, None], None, *target])):
            return None
        order = [*range(axis), *range(axis + 1, len(before)), axis]
        x = site.add("MatMul", site.add("Transpose", x, perm=order), site.editor.constant(found[0][0, 0]))
        x = site.add("Transpose", x, perm=np.argsort(order).tolist())
    return [x]


def _columns_to_image(
    site: RewriteSite,
    dilations: Sequence[int] = (1, 1),
    pads: Sequence[int] = (0,) * 4,
    strides: Sequence[int] = (1, 1),
) -> list[str] | None:
    """It is a transposed convolution, whose filters each light one pixel."""
    x, add, number = site.node.input[0], site.add, site.constant
    image, block = (site.shapes.values.get(name) for name in site.node.input[1:])
    if image is None or block is None or len(image) != 2 or block.prod() ** 2 > _LARGEST_TABLE:
        return None
    if site.shapes[x].element != TensorProto.FLOAT:
        return None
    steps, spare = np.divmod(image + pads[:2] + pads[2:] - np.multiply(dilations, block - 1) - 1, strides)
    filters = number(np.eye(block.prod()).reshape(-1, 1, *block), np.float32)
    settings = {"dilations": dilations, "pads": pads, "strides": strides, "output_padding": spare.tolist()}
    y = add("ConvTranspose", add("Reshape", x, number([-1, block.prod(), *(steps + 1)])), filters, **settings)
    return [add("Reshape", y, add("Concat", add("Shape", x, end=1), number([-1, *image]), axis=0))]


def _scatter(site: RewriteSite, reduction: str = "none") -> list[str] | None:
    """One number written under a mask becomes a Where. A sum into rows becomes a product with a table of ones."""
    (data, indices, updates), add, number = site.node.input, site.add, site.constant
    if reduction == "none":
        return _masked(site)
    shape, places = _fixed(site, data), _fixed(site, indices)
    if reduction != "add" or not (shape and places) or site.shapes[data].element != TensorProto.FLOAT:
        return None
    named = shape[: places[-1]]
    rows, count = math.prod(named), math.prod(places[:-1])
    if not 0 < rows * count <= _LARGEST_TABLE:
        return None
    flat = add("Mul", _from_the_front(site, indices, named), number(np.cumprod([1, *named[:0:-1]])[::-1]))
    flat = add("Reshape", add("ReduceSum", flat, number([-1])), number([1, count]))
    table = add("Cast", add("Equal", number(np.arange(rows)[:, None]), flat), to=TensorProto.FLOAT)
    sums = add("MatMul", table, add("Reshape", updates, number([count, -1])))
    return [add("Add", data, add("Reshape", sums, number(shape)))]


def _masked(site: RewriteSite) -> list[str] | None:
    """PyTorch writes `x[mask] = 0` with a list of the mask's places, whose length depends on the data."""
    (data, indices, value), makers = site.node.input, site.editor.producers
    turned = makers.get(indices)
    places = makers.get(turned.input[0]) if turned and turned.op_type == "Transpose" else None
    while site.shapes[value].elements != 1 and value in makers and makers[value].op_type in ("Reshape", "Expand"):
        value = makers[value].input[0]
    if not places or places.op_type != "NonZero" or site.shapes[value].elements != 1:
        return None
    mask, whole = site.shapes[places.input[0]].shape, site.shapes[data].shape
    if not mask or not whole or any(a != b for a, b in zip(mask, whole, strict=False)):
        return None
    chosen = site.add("Cast", places.input[0], to=TensorProto.BOOL)
    if len(whole) > len(mask):
        chosen = site.add("Unsqueeze", chosen, site.constant(range(len(mask), len(whole))))
    return [site.add("Where", chosen, site.add("Reshape", value, site.constant([1])), data)]


def _scatter_elements(site: RewriteSite, axis: int = 0, reduction: str = "none") -> list[str] | None:
    """A sum, a maximum or a minimum is taken over all that could land on each place."""
    (data, indices, updates), add, number = site.node.input, site.add, site.constant
    shape, places = _fixed(site, data), _fixed(site, indices)
    if reduction not in _COMBINED or not (shape and places) or site.shapes[data].element != TensorProto.FLOAT:
        return None
    axis %= len(shape)
    is_whole = all(a == b for at, (a, b) in enumerate(zip(shape, places, strict=True)) if at != axis)
    if not is_whole or not 0 < math.prod(places) * shape[axis] <= _LARGEST_TABLE:
        return None
    targets = number(np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - axis)))
    indices, updates = (
        add("Unsqueeze", it, number([axis])) for it in (_from_the_front(site, indices, shape[axis]), updates)
    )
    over, join, idle = _COMBINED[reduction]
    landed = add("Where", add("Equal", indices, targets), updates, number(idle, np.float32))
    return [add(join, data, add(over, landed, number([axis + 1]), keepdims=0))]


def _from_the_front(site: RewriteSite, indices: str, sizes: int | list[int]) -> str:
    wide = site.add("Cast", indices, to=TensorProto.INT64)
    return site.add(
        "Where", site.add("Less", wide, site.constant(0)), site.add("Add", wide, site.constant(sizes)), wide
    )


_COMBINED = {"add": ("ReduceSum", "Add", 0), "max": ("ReduceMax", "Max", -np.inf), "min": ("ReduceMin", "Min", np.inf)}
SUBSTITUTES: dict[str, Callable[..., list[str] | None]] = {
    "Col2Im": _columns_to_image,
    "MaxPool": _max_pool,
    "Resize": _resize,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter,
}
