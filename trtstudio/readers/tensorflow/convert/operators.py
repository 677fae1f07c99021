"""The operators that we write as ONNX ourselves, because tf2onnx gets them wrong or in a form that TensorRT refuses.

Each takes the emitter, the node, what is known of its first result, and its inputs, and returns its outputs' names,
or None to leave these settings to tf2onnx.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from onnx import TensorProto, helper

from trtstudio.ir.padding import same_pads
from trtstudio.readers.tensorflow import schema
from trtstudio.readers.tensorflow.convert.emitter import Emitter
from trtstudio.readers.tensorflow.convert.values import Inexpressible, Value
from trtstudio.readers.tensorflow.graph import Node

_END = 2**31 - 1


def _is_channels_first(node: Node) -> bool:
    return bool(node.get("data_format", "").startswith("NC"))


def _spatial(node: Node, sizes: Sequence[Any]) -> list[Any]:
    return list(sizes[2:] if _is_channels_first(node) else sizes[1:-1])


def _in_channels_first(e: Emitter, node: Node, x: Value, rank: int, step: Callable[[str], str]) -> str:
    if _is_channels_first(node):
        return step(e.name(x))
    turned = e.builder.op("Transpose", e.name(x), perm=[0, rank - 1, *range(1, rank - 1)])
    return e.builder.op("Transpose", step(turned), perm=[0, *range(2, rank), 1])


def _channels_first_op(e: Emitter, node: Node, x: Value, rank: int, op_type: str, *more: str, **values: Any) -> str:
    return _in_channels_first(e, node, x, rank, lambda name: e.builder.op(op_type, name, *more, **values))


def _int64(e: Emitter, value: Value) -> str:
    if value.constant is not None:
        return e.builder.integers(value.constant)
    return value.name if value.dtype == schema.INT64 else e.builder.op("Cast", value.name, to=TensorProto.INT64)


class _ConvGeometry:
    """A convolution's geometry along its spatial axes."""

    def __init__(self, node: Node, weights: Value) -> None:
        if not weights.is_static:
            raise Inexpressible("The size of its filter is only known when the model runs.")
        self.node, self.rank = node, len(weights.sizes)
        self.kernel = [size or 0 for size in weights.sizes[:-2]]
        self.strides, self.dilations = _spatial(node, node.get("strides")), _spatial(node, node.get("dilations"))
        self.spans = [(size - 1) * gap + 1 for size, gap in zip(self.kernel, self.dilations, strict=True)]

    def pads(self, wide: Value) -> list[int] | None:
        """The padding of the wide side, starts then ends. None where it depends on a free size."""
        if self.node.get("padding") == "EXPLICIT":
            flat = self.node.get("explicit_paddings")
            return [*_spatial(self.node, flat[::2]), *_spatial(self.node, flat[1::2])]
        if self.node.get("padding") != "SAME":
            return [0] * 2 * len(self.spans)
        pads = same_pads(self.sizes(wide), self.spans, self.strides)
        return None if pads is None else [pair[side] for side in (0, 1) for pair in pads]

    def sizes(self, value: Value) -> list[int | None]:
        return _spatial(self.node, value.shape or [None] * self.rank)

    def attributes(self) -> dict[str, Any]:
        return {"kernel_shape": self.kernel, "strides": self.strides, "dilations": self.dilations}


def _filters_first(e: Emitter, weights: Value) -> str:
    rank = len(weights.sizes)
    return e.name(e.call(lambda w: tf.transpose(w, [rank - 1, rank - 2, *range(rank - 2)]), weights)[0])


def convolution(e: Emitter, node: Node, result: Value, x: Value, weights: Value) -> str:
    window, per_group = _ConvGeometry(node, weights), weights.sizes[-2] or 1
    channels = (x.shape[1 if _is_channels_first(node) else -1] if x.shape else None) or per_group
    if node.op == "DepthwiseConv2dNative":
        weights, per_group = e.call(lambda w: tf.reshape(w, [*window.kernel, 1, -1]), weights)[0], 1
    pads = window.pads(x)
    padding = {"auto_pad": "SAME_UPPER"} if pads is None else {"pads": pads}
    attributes = {"group": channels // per_group, **window.attributes(), **padding}
    return _channels_first_op(e, node, x, window.rank, "Conv", _filters_first(e, weights), **attributes)


def transposed_convolution(e: Emitter, node: Node, result: Value, sizes: Value, weights: Value, x: Value) -> str:
    window, b = _ConvGeometry(node, weights), e.builder
    filters, count = _filters_first(e, weights), len(window.kernel)
    wide, narrow, pads = window.sizes(result), window.sizes(x), window.pads(result)
    if pads is not None and None not in (*wide, *narrow):
        columns = zip(narrow, window.strides, window.spans, strict=True)
        full = [((size or 0) - 1) * stride + span for size, stride, span in columns]
        ends = [whole - start - size for whole, start, size in zip(full, pads, wide, strict=False)]
        exact = {"pads": pads[:count] + [max(end, 0) for end in ends], "output_padding": [max(-end, 0) for end in ends]}
        return _channels_first_op(e, node, x, window.rank, "ConvTranspose", filters, **window.attributes(), **exact)

    def bounds(wanted: Any) -> list[Any]:
        size = wanted[2:] if _is_channels_first(node) else wanted[1:-1]
        start = tf.maximum(np.array(window.spans, np.int32) - 1 - (size - 1) % window.strides, 0) // 2
        start = start if pads is None else tf.constant(pads[:count])
        return [start, start + size]

    def whole_then_cropped(name: str) -> str:
        spare = [stride - 1 for stride in window.strides]
        whole = b.op("ConvTranspose", name, filters, output_padding=spare, **window.attributes())
        return b.op("Slice", whole, *(_int64(e, it) for it in e.call(bounds, sizes)), b.integers(range(2, window.rank)))

    return _in_channels_first(e, node, x, window.rank, whole_then_cropped)


def batch_norm(e: Emitter, node: Node, result: Value, x: Value, *statistics: Value) -> list[str]:
    names, rank = [e.name(value) for value in statistics], len(node.get("data_format"))
    normalised = _channels_first_op(e, node, x, rank, "BatchNormalization", *names, epsilon=node.get("epsilon"))
    return [normalised, *names[2:] * 2]


def resize(e: Emitter, node: Node, result: Value, x: Value, size: Value) -> str:
    b, is_nearest = e.builder, node.op == "ResizeNearestNeighbor"
    unaligned = "half_pixel" if node.get("half_pixel_centers") else "asymmetric"
    grid = "align_corners" if node.get("align_corners") else unaligned
    rounding = {"nearest_mode": "floor" if grid == "asymmetric" else "round_prefer_ceil"} if is_nearest else {}
    e.note("Wrote a resize in a mode that TensorRT takes, on the same grid of points as TensorFlow's.")

    def resized(name: str) -> str:
        if result.is_static:
            sizes = b.integers([result.sizes[axis] or 0 for axis in (0, 3, 1, 2)])
        else:
            batch_and_channels = b.op("Slice", b.op("Shape", name), b.integers([0]), b.integers([2]))
            sizes = b.op("Concat", batch_and_channels, _int64(e, size), axis=0)
        mode = "nearest" if is_nearest else "linear"
        return b.op("Resize", name, "", "", sizes, mode=mode, coordinate_transformation_mode=grid, **rounding)

    if x.dtype != result.dtype:
        x = e.call(lambda pixels: tf.cast(pixels, tf.float32), x)[0]
    return _in_channels_first(e, node, x, 4, resized)


def reshape(e: Emitter, node: Node, result: Value, x: Value, shape: Value) -> str:
    if result.shape is not None and result.shape.count(None) <= 1 and 0 not in result.shape:
        return e.builder.op("Reshape", e.name(x), e.builder.integers([size or -1 for size in result.shape]))
    return e.builder.op("Reshape", e.name(x), _int64(e, shape), allowzero=1)  # 0 would mean "as the input"


def strided_slice(e: Emitter, node: Node, result: Value, x: Value, begin: Value, end: Value, strides: Value) -> str:
    b, steps = e.builder, strides.known.tolist()
    masks = {name: node.get(f"{name}_mask") for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")}
    flags = [{name for name, mask in masks.items() if mask >> place & 1} for place in range(len(steps))]
    places: dict[int, int] = {}  # each sliced axis's place in begin and end
    dropped: list[int] = []
    added: list[int] = []
    axis = 0
    for place, flagged in enumerate(flags):
        if "ellipsis" in flagged:
            axis += len(x.sizes) - sum(not other & {"ellipsis", "new_axis"} for other in flags)
        elif "new_axis" in flagged:
            added.append(axis - len(dropped) + len(added))
        else:
            if "shrink_axis" in flagged:
                dropped.append(axis)
            if flagged != {"begin", "end"} or steps[place] != 1:
                places[axis] = place
            axis += 1
    name = e.name(x)
    if places:
        cuts = [(place, flags[place], 1 if axis in dropped else steps[place]) for axis, place in places.items()]
        bounds = [_int64(e, value) for value in _slice_bounds(e, cuts, begin, end)]
        name = b.op("Slice", name, *bounds, b.integers(list(places)), b.integers([step for *_, step in cuts]))
    if dropped:
        name = b.op("Squeeze", name, b.integers(dropped))
    return b.op("Unsqueeze", name, b.integers(added)) if added else b.op("Identity", name)


def _slice_bounds(e: Emitter, cuts: list[tuple[int, set[str], int]], begin: Value, end: Value) -> list[Value]:
    def bounds(first: Any, last: Any, pick: Callable[[Any, int], Any], choose: Callable[..., Any]) -> list[list[Any]]:
        pairs = []
        for place, flagged, step in cuts:
            start = pick(first, place)
            if "shrink_axis" in flagged:
                pairs.append((start, choose(start)))
            else:
                head, tail = (0, _END) if step > 0 else (_END, -_END)
                pairs.append((head if "begin" in flagged else start, tail if "end" in flagged else pick(last, place)))
        return [list(side) for side in zip(*pairs, strict=True)]

    if begin.constant is not None and end.constant is not None:
        sides = bounds(begin.constant, end.constant, lambda it, at: int(it[at]), lambda start: start + 1 or _END)
        return [Value.of(side, np.int64) for side in sides]

    def after(start: Any) -> Any:
        return tf.where(tf.equal(start, -1), tf.cast(_END, start.dtype), start + 1)

    return e.call(lambda first, last: [tf.stack(side) for side in bounds(first, last, tf.gather, after)], begin, end)


def nms(e: Emitter, node: Node, result: Value, boxes: Value, scores: Value, max_boxes: Value, *limits: Value) -> str:
    b = e.builder
    limits = limits or (Value.of(node.get("iou_threshold"), np.float32),)
    batch = b.op("Unsqueeze", e.name(boxes), b.integers([0])), b.op("Unsqueeze", e.name(scores), b.integers([0, 1]))
    settings = [b.op("Reshape", name, b.integers([1])) for name in (_int64(e, max_boxes), *map(e.name, limits))]
    chosen = b.op("Gather", b.op("NonMaxSuppression", *batch, *settings), b.integers(2), axis=1)
    return b.op("Cast", chosen, to=TensorProto.INT32)


def floor_mod(e: Emitter, node: Node, result: Value, x: Value, y: Value) -> str:
    b, top, bottom = e.builder, e.name(x), e.name(y)
    if x.dtype in schema.FLOATS:
        return b.op("Sub", top, b.op("Mul", b.op("Floor", b.op("Div", top, bottom)), bottom))
    # Two truncating remainders give the floored one in plain arithmetic, which TensorRT can also do on sizes.
    rest = b.op("Add", b.op("Sub", top, b.op("Mul", b.op("Div", top, bottom), bottom)), bottom)
    return b.op("Sub", rest, b.op("Mul", b.op("Div", rest, bottom), bottom))


def floor_div(e: Emitter, node: Node, result: Value, x: Value, y: Value) -> str:
    b = e.builder
    if x.dtype in schema.FLOATS:
        return b.op("Floor", b.op("Div", e.name(x), e.name(y)))
    return b.op("Div", b.op("Sub", e.name(x), floor_mod(e, node, result, x, y)), e.name(y))


def cast(e: Emitter, node: Node, result: Value, x: Value) -> str:
    dtype = np.dtype(schema.PLAIN_TYPES[result.dtype])
    return e.builder.op("Cast", e.name(x), to=helper.np_dtype_to_tensor_dtype(dtype))


def gather(e: Emitter, node: Node, result: Value, x: Value, indices: Value, axis: Value | None = None) -> str | None:
    if node.get("batch_dims") or indices.dtype not in (schema.INT32, schema.INT64):
        return None
    return e.builder.op("Gather", e.name(x), e.name(indices), axis=int(axis.known) if axis else 0)


def plain_slice(e: Emitter, node: Node, result: Value, x: Value, begin: Value, size: Value) -> str:
    (end,) = e.call(lambda first, count: tf.where(count < 0, tf.cast(_END, count.dtype), first + count), begin, size)
    return e.builder.op("Slice", e.name(x), _int64(e, begin), _int64(e, end))


def scatter_sum(e: Emitter, node: Node, result: Value, indices: Value, updates: Value, shape: Value) -> str:
    (zeros,) = e.call(lambda sizes: tf.fill(sizes, tf.zeros((), updates.dtype)), shape)
    places = None if indices.constant is None else indices.constant.reshape(-1, indices.constant.shape[-1])
    adding = {} if places is not None and len(np.unique(places, axis=0)) == len(places) else {"reduction": "add"}
    return e.builder.op("ScatterND", e.name(zeros), _int64(e, indices), e.name(updates), **adding)


OPERATORS: dict[str, Callable[..., str | list[str] | None]] = {
    **dict.fromkeys(("Conv2D", "Conv3D", "DepthwiseConv2dNative"), convolution),
    **dict.fromkeys(("Conv2DBackpropInput", "Conv3DBackpropInputV2"), transposed_convolution),
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"), batch_norm),
    **dict.fromkeys(("ResizeBilinear", "ResizeNearestNeighbor"), resize),
    **dict.fromkeys(("NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3"), nms),
    **dict.fromkeys(("Gather", "GatherV2"), gather),
    "Cast": cast,
    "Reshape": reshape,
    "ScatterNd": scatter_sum,
    "Slice": plain_slice,
    "StridedSlice": strided_slice,
    "FloorMod": floor_mod,
    "FloorDiv": floor_div,
    "SelectV2": lambda e, node, result, *inputs: e.builder.op("Where", *map(e.name, inputs)),
}
