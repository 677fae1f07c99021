"""Operators that are retired, fused or unknown to ONNX, each written in plainer TensorFlow operators.

Each takes the emitter, the node and its inputs. It returns a function of tensors, or None to leave the node as it is.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from trtstudio.readers.tensorflow import schema
from trtstudio.readers.tensorflow.convert import fake_quant, images, recurrent
from trtstudio.readers.tensorflow.convert.emitter import Emitter
from trtstudio.readers.tensorflow.convert.values import Inexpressible, Misfit, Value
from trtstudio.readers.tensorflow.graph import Node

Plain: TypeAlias = Callable[..., Any] | None
DILATION_PAD = "DilationPad"  # our own: pads the axes after the first by its second input less its third


def _wrong_count(wanted: int, have: int) -> Misfit:
    return Misfit(f"It needs {wanted:,} numbers, and gets {have:,}.", wanted / have)


def _one_hot(node: Node, indices: Any, depth: Any, on: Any, off: Any) -> Any:
    """A negative index lights nothing, where ONNX would count it from the end."""
    axis = node.get("axis")
    spare = 0 if axis == -1 else indices.shape.rank - axis
    places = tf.reshape(tf.range(depth), [-1] + [1] * spare)
    return tf.where(tf.equal(tf.expand_dims(tf.cast(indices, tf.int32), axis), places), on, off)


def _segment_sum(node: Node, data: Any, segments: Any, count: Any) -> Any:
    """A negative segment is left out."""
    spread = tf.reshape(
        segments >= 0, tf.concat([tf.shape(segments), np.ones(data.shape.rank - segments.shape.rank, np.int32)], 0)
    )
    shape = tf.concat([[tf.cast(count, tf.int32)], tf.shape(data)[segments.shape.rank :]], 0)
    places = tf.cast(tf.maximum(segments, 0), tf.int32)[..., None]
    return tf.scatter_nd(places, tf.where(spread, data, tf.zeros((), data.dtype)), shape)


def _cross_entropy(logits: Any, labels: Any) -> list[Any]:
    return [-tf.reduce_sum(labels * tf.nn.log_softmax(logits), -1), tf.nn.softmax(logits) - labels]


def _turned(x: Any) -> Any:
    return tf.gather(x, [1, 2, 0], axis=-1)


def _bucket(node: Node, x: Any) -> Any:
    """Counts the boundaries that are not above the value, so NaN is in the last bucket, as in TensorFlow."""
    values = x if x.dtype == tf.float64 else tf.cast(x, tf.float32)
    boundaries = tf.constant(node.get("boundaries"), values.dtype)
    return tf.size(boundaries) - tf.reduce_sum(tf.cast(values[..., None] < boundaries, tf.int32), -1)


_OLD = "Replaced an operator from an old version of TensorFlow with today's."
_RETIRED: dict[str, Callable[..., Any]] = {
    "Inv": lambda node, x: tf.math.reciprocal(x),
    "BiasAddV1": lambda node, x, bias: x + bias,
    "Concat": lambda node, axis, *parts: tf.raw_ops.ConcatV2(values=parts, axis=axis),
    "TopK": lambda node, x: list(tf.math.top_k(x, node.get("k"), node.get("sorted"))),
    "Reverse": lambda node, x, flags: tf.reverse(x, np.flatnonzero(tf.get_static_value(flags))),
    "SpaceToBatch": lambda node, x, pads: tf.space_to_batch_nd(x, [node.get("block_size")] * 2, pads),
    "BatchToSpace": lambda node, x, crops: tf.batch_to_space(x, [node.get("block_size")] * 2, crops),
    "BatchNormWithGlobalNormalization": lambda node, x, mean, var, beta, gamma: tf.nn.batch_normalization(
        x, mean, var, beta, gamma if node.get("scale_after_normalization") else None, node.get("variance_epsilon")
    ),
}
_COMPOSED: dict[str, Callable[..., Any]] = {
    "ZerosLike": lambda node, x: tf.fill(tf.shape(x), tf.zeros((), x.dtype)),
    "OnesLike": lambda node, x: tf.fill(tf.shape(x), tf.ones((), x.dtype)),
    "ToBool": lambda node, x: tf.cast(x, tf.bool) if x.shape.rank == 0 else tf.size(x) > 0,
    "SparseMatMul": lambda node, a, b: tf.matmul(  # its inputs are dense: the name is a hint that many are zero
        tf.cast(a, tf.float32), tf.cast(b, tf.float32), node.get("transpose_a"), node.get("transpose_b")
    ),
    "LinSpace": lambda node, start, stop, count: tf.linspace(start, stop, count),
    "AddN": lambda node, *terms: functools.reduce(tf.add, terms),
    "SoftmaxCrossEntropyWithLogits": lambda node, logits, labels: _cross_entropy(logits, labels),
    "SparseSoftmaxCrossEntropyWithLogits": lambda node, logits, labels: _cross_entropy(
        logits, tf.one_hot(labels, tf.shape(logits)[1], dtype=logits.dtype)
    ),
    "FakeQuantWithMinMaxArgs": lambda node, x: fake_quant.faked(
        node, x, *map(tf.constant, map(node.get, ("min", "max")))
    ),
    "Log1p": lambda node, x: tf.math.log(x + 1),
    "Expm1": lambda node, x: tf.exp(x) - 1,
    "Erfc": lambda node, x: 1 - tf.math.erf(x),
    "MulNoNan": lambda node, x, y: tf.where(tf.equal(y, 0), y, x * y),
    "Xdivy": lambda node, x, y: tf.where(tf.equal(x, 0), x, x / y),
    "Xlogy": lambda node, x, y: tf.where(tf.equal(x, 0), x, x * tf.math.log(y)),
    "Xlog1py": lambda node, x, y: tf.where(tf.equal(x, 0), x, x * tf.math.log(y + 1)),
    "EuclideanNorm": lambda node, x, axes: tf.sqrt(tf.reduce_sum(x * x, axes, node.get("keep_dims"))),
    "Cross": lambda node, a, b: _turned(a * _turned(b) - _turned(a) * b),
    "L2Loss": lambda node, x: tf.reduce_sum(x * x) / 2,
    "ClipByValue": lambda node, x, low, high: tf.maximum(tf.minimum(x, high), low),
    "ShapeN": lambda node, *tensors: [tf.raw_ops.Shape(input=x, out_type=node.get("out_type")) for x in tensors],
    **dict.fromkeys(("Mod", "TruncateMod"), lambda node, x, y: tf.sign(x) * (tf.abs(x) % tf.abs(y))),
    "UnsortedSegmentSum": _segment_sum,
    "OneHot": _one_hot,
    "Bucketize": _bucket,
    **dict.fromkeys(("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel"), fake_quant.faked),
    **{f"QuantizeAndDequantizeV{version}": fake_quant.there_and_back for version in (2, 3, 4)},
    "ExtractImagePatches": images.patches,
    "LSTMBlockCell": recurrent.lstm_cell,
    "GRUBlockCell": recurrent.gru_cell,
    **dict.fromkeys(("BlockLSTM", "BlockLSTMV2"), recurrent.lstm_sequence),
    "CropAndResize": images.crop_and_resize,
    "FusedPadConv2D": images.padded_convolution,
    "FusedResizeAndPadConv2D": images.resized_convolution,
}


def _always(function: Callable[..., Any], note: str = "") -> Callable[..., Plain]:
    def expansion(e: Emitter, node: Node, *inputs: Value) -> Plain:
        if note:
            e.note(note)
        return lambda *tensors: function(node, *tensors)

    return expansion


def batch_norm(e: Emitter, node: Node, x: Value, *statistics: Value) -> Plain:
    """With `is_training` it uses the batch's own mean and variance, as pix2pix does on purpose."""
    if not node.get("is_training") and x.dtype == statistics[0].dtype:
        return None
    layout = node.get("data_format")
    axes = [axis for axis, letter in enumerate(layout) if letter != "C"]
    along_channels = [-1 if letter == "C" else 1 for letter in layout]
    if node.get("is_training"):
        e.note("This batch norm uses the statistics of each batch, as in training. It was kept so, as the file has it.")

    def plain(given: Any, *parameters: Any) -> list[Any]:
        values = tf.cast(given, tf.float32)
        scale, offset, mean, variance = (
            tf.reshape(part, along_channels) if part.shape != [0] else part for part in parameters
        )
        unbiased = variance
        if node.get("is_training"):
            mean, variance = tf.nn.moments(values, axes, keepdims=True)
            count = tf.cast(tf.size(values) // tf.size(scale), tf.float32)
            unbiased = variance * count / tf.maximum(count - 1, 1)
        result = (values - mean) * (tf.math.rsqrt(variance + node.get("epsilon")) * scale) + offset
        return [tf.cast(result, given.dtype), tf.reshape(mean, [-1]), tf.reshape(unbiased, [-1])]

    return plain


def bias(e: Emitter, node: Node, x: Value, added: Value) -> Plain:
    if not node.get("data_format").startswith("NC"):
        return None
    return lambda tensor, vector: tensor + tf.reshape(vector, [-1] + [1] * (len(x.sizes) - 2))


def select(e: Emitter, node: Node, test: Value, yes: Value, no: Value) -> Plain:
    if test.constant is not None and yes.is_static and yes.shape == no.shape and test.constant.size == 1:
        takes_yes = test.constant.item()
        if len(test.sizes) <= len(yes.sizes):
            return lambda _, first, second: first if takes_yes else second
    if node.op == "Select":  # a vector picks whole rows
        spare = len(yes.sizes) - 1 if len(test.sizes) == 1 else 0
        return lambda rows, first, second: tf.where(
            tf.reshape(rows, [-1] + [1] * spare) if spare else rows, first, second
        )
    if yes.dtype == schema.BOOL:
        return lambda chosen, first, second: (chosen & first) | (~chosen & second)
    return None


def running_product(e: Emitter, node: Node, x: Value, axis: Value) -> Plain:
    """Each step doubles how far back the product reaches. TensorRT fails on the loop that tf2onnx writes."""
    place = int(axis.known) % len(x.sizes)
    if not (length := x.sizes[place]):
        return None

    def shifted(y: Any, by: int) -> Any:
        margins = [[0, 0]] * len(x.sizes)
        margins[place] = [0, by] if node.get("reverse") else [by, 0]
        kept = slice(by, None) if node.get("reverse") else slice(length)
        return tf.pad(y, margins, constant_values=1)[(slice(None),) * place + (kept,)]

    def plain(y: Any, _: Any) -> Any:
        y = shifted(y, 1) if node.get("exclusive") else y
        return functools.reduce(lambda z, step: z * shifted(z, 1 << step), range((length - 1).bit_length()), y)

    return plain


def diagonal(e: Emitter, node: Node, x: Value, *others: Value) -> Plain:
    """Makes or sets the main diagonal of square matrices. tf2onnx's form fails with a free batch."""
    is_set = node.op == "MatrixSetDiagV3"
    settings = [value.known.tolist() for value in others[is_set:]]
    side = x.sizes[-1]
    if not side or settings not in ([0], [0, -1, -1, 0]) or (is_set and x.sizes[-2] != side):
        return None
    on_it = np.eye(side, dtype=bool)
    if is_set:
        return lambda matrices, values, _: tf.where(on_it, values[..., None], matrices)
    return lambda values, *rest: tf.where(on_it, values[..., None], rest[-1])


def squeeze(e: Emitter, node: Node, x: Value) -> Plain:
    """With no axes given, a free size would make the rank unknown. It stays, so that the next MatMul still fits."""
    if node.get("squeeze_dims") or x.shape is None:
        return None
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    return lambda tensor: tf.squeeze(tensor, ones) if ones else tensor


def reshape(e: Emitter, node: Node, x: Value, shape: Value) -> Plain:
    """Only checks. Flattening an image of the wrong size would quietly turn its surplus into more images."""
    if not x.is_static or shape.constant is None or shape.constant.ndim != 1:
        return None
    sizes, target = [size or 0 for size in x.sizes], shape.constant.tolist()
    have, wanted = math.prod(sizes), abs(math.prod(target))
    flattens = len(sizes) == 4 and len(target) == 2 and target[0] == -1 and wanted > sizes[3] > 0 == wanted % sizes[3]
    if have and wanted and (have % wanted if -1 in target else have != wanted):
        per_example = have // sizes[0] if target[0] == -1 and len(sizes) > 1 else have
        raise _wrong_count(wanted, per_example)
    if flattens and have and math.prod(sizes[1:]) > wanted != math.prod(sizes[2:]):
        raise _wrong_count(wanted, math.prod(sizes[1:]))
    return None


def product(e: Emitter, node: Node, left: Value, right: Value) -> Plain:
    """Only checks, to say by how much a size is out."""
    if left.shape and right.shape and not node.get("transpose_a"):
        have, wanted = left.shape[-1], right.shape[-1 if node.get("transpose_b") else 0]
        if have and wanted and have != wanted:
            raise _wrong_count(wanted, have)
    return None


def dilation_pad(e: Emitter, node: Node, x: Value, pads: Value, crops: Value) -> Plain:
    rest = [[0, 0]] * (len(x.sizes) - 1 - (pads.sizes[0] or 0))
    if pads.constant is None or crops.constant is None:
        return lambda tensor, wide, cut: tf.pad(tensor, tf.concat([[[0, 0]], wide - cut, np.reshape(rest, (-1, 2))], 0))
    margins = np.array([[0, 0], *(pads.constant - crops.constant), *rest])
    kept = tuple(slice(max(-start, 0), min(end, 0) or None) for start, end in margins.tolist())
    return lambda tensor, *_: (tf.pad(tensor, margins.clip(0)) if margins.max() else tensor)[kept]


def nms(e: Emitter, node: Node, *inputs: Value) -> Plain:
    """The later versions add the kept scores, a count and padding to the third."""
    if node.op == "NonMaxSuppressionV5" and inputs[5].known != 0:
        raise Inexpressible("Soft suppression has no counterpart in ONNX or TensorRT.")

    def plain(boxes: Any, scores: Any, max_boxes: Any, iou: Any, min_score: Any, *_: Any) -> list[Any]:
        kept = tf.raw_ops.NonMaxSuppressionV3(
            boxes=boxes, scores=scores, max_output_size=max_boxes, iou_threshold=iou, score_threshold=min_score
        )
        results, count = [kept, tf.gather(scores, kept)][: len(node.output_types) - 1], tf.size(kept)
        if node.get("pad_to_max_output_size"):
            results = [tf.reshape(tf.pad(result, [[0, max_boxes - count]]), [max_boxes]) for result in results]
        return [*results, count]

    return plain


EXPANSIONS: dict[str, Callable[..., Plain]] = {
    **{op: _always(function, _OLD) for op, function in _RETIRED.items()},
    **{op: _always(function) for op, function in _COMPOSED.items()},
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"), batch_norm),
    **dict.fromkeys(("Select", "SelectV2"), select),
    **dict.fromkeys(("NonMaxSuppressionV4", "NonMaxSuppressionV5"), nms),
    **dict.fromkeys(("ResizeBicubic", "ResizeArea", "ScaleAndTranslate"), images.resize_by_weights),
    "ResizeNearestNeighbor": images.resize_by_picking,
    "MirrorPad": images.mirror_pad,
    "MaxPool": images.pool_of_channels,
    "BiasAdd": bias,
    "Squeeze": squeeze,
    "Cumprod": running_product,
    **dict.fromkeys(("MatrixDiagV3", "MatrixSetDiagV3"), diagonal),
    "Reshape": reshape,
    "MatMul": product,
    DILATION_PAD: dilation_pad,
}
