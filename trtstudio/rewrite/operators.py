"""Rewrites single nodes that TensorRT refuses, or that belong to training, as others with the same answers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from string import ascii_lowercase
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from trtstudio.core.findings import Change
from trtstudio.ir.graph import Editor, attributes, become, operand, set_attributes
from trtstudio.ir.padding import same_pads
from trtstudio.ir.provenance import sources_of
from trtstudio.ir.shapes import POOLS, Shapes, shortened_axes
from trtstudio.ir.site import RewriteSite


def _dropout(site: RewriteSite, **_: Any) -> str | None:
    """Is switched off, even in training mode."""
    node = site.node
    flag = site.shapes.values.get(operand(node, 2))
    if len(node.output) > 1 and node.output[1]:
        site.add("Expand", site.constant(True, bool), site.add("Shape", node.input[0]), output=node.output[1])
    in_training = bool(operand(node, 2)) and (flag is None or flag.any())
    del node.output[1:]
    become(node, "Identity", node.input[:1])
    return "Switched off dropout, which is only for training." if in_training else None


def _resize(
    site: RewriteSite,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    **_: Any,
) -> str | None:
    """TensorFlow's nearest-neighbour mode becomes one that picks the same pixels."""
    if (coordinate_transformation_mode, mode, nearest_mode) != ("tf_half_pixel_for_nn", "nearest", "floor"):
        return None
    # floor((x + 0.5) / scale) is (x + 0.5) / scale - 0.5, rounded half up.
    set_attributes(site.node, coordinate_transformation_mode="half_pixel", nearest_mode="round_prefer_ceil")
    return "Wrote a nearest-neighbour resize in a form that TensorRT takes. It picks the same pixels."


def _any_or_all(site: RewriteSite, **_: Any) -> None:
    """Booleans are reduced as whole numbers."""
    if site.shapes[site.node.input[0]].element == TensorProto.BOOL:
        site.node.input[0] = site.add("Cast", site.node.input[0], to=TensorProto.INT32)
        site.finish_with(0, "Greater", site.constant(0, np.int32))


def _vector_times_matrices(site: RewriteSite, **_: Any) -> None:
    """A vector that multiplies a stack of matrices becomes a row."""
    first, second = (site.shapes[name].shape or () for name in site.node.input)
    if len(first) == 1 and len(second) > 2:
        site.node.input[0] = site.add("Unsqueeze", site.node.input[0], site.constant([0]))
        site.finish_with(0, "Squeeze", site.constant([-2]))


def _einsum(site: RewriteSite, equation: str = "", **_: Any) -> None:
    """Capitals in the equation become small letters."""
    letters = sorted(set(filter(str.isalpha, equation)))  # without an arrow, their order is that of the result
    if equation != equation.lower() and len(letters) <= len(ascii_lowercase):
        small = dict(zip(map(ord, letters), ascii_lowercase, strict=False))
        set_attributes(site.node, equation=equation.translate(small))


def _relu(site: RewriteSite, **_: Any) -> None:
    """On whole numbers it becomes a maximum."""
    if (element := site.shapes[site.node.input[0]].element) in (TensorProto.INT32, TensorProto.INT64):
        become(site.node, "Max", [site.node.input[0], site.constant(0, helper.tensor_dtype_to_np_dtype(element))])


def _where(site: RewriteSite, **_: Any) -> None:
    """Between booleans it becomes logic, as ONNX Runtime lacks it."""
    test, chosen, other = site.node.input
    if site.shapes[chosen].element == TensorProto.BOOL:
        become(site.node, "Or", [site.add("And", test, chosen), site.add("And", site.add("Not", test), other)])


def _triangle(site: RewriteSite, upper: int = 1, **_: Any) -> None:
    """Its default side is written out, as TensorRT's default is the other one."""
    set_attributes(site.node, upper=upper)


def _conv(site: RewriteSite, auto_pad: str = "", dilations: Sequence[int] = (), **settings: Any) -> None:
    """With gaps, its `SAME` padding is written out, as ONNX Runtime refuses the two together."""
    if not auto_pad.startswith("SAME") or max(dilations, default=1) == 1:
        return
    rank = len(dilations)
    sizes, weights = (site.shapes[name].shape or (None,) * (rank + 2) for name in site.node.input[:2])
    kernels, strides = settings.get("kernel_shape", weights[2:]), settings.get("strides", [1] * rank)
    if not (len(sizes) - 2 == len(kernels) == len(strides) == rank and all(kernels) and all(strides)):
        return
    spans = [gap * (kernel - 1) + 1 for kernel, gap in zip(kernels, dilations, strict=True)]
    if pads := same_pads(sizes[2:], spans, strides):
        sides = (0, 1) if auto_pad == "SAME_UPPER" else (1, 0)
        set_attributes(site.node, auto_pad=None, pads=[pair[side] for side in sides for pair in pads])


def _pool(site: RewriteSite, **_: Any) -> None:
    """A last window that would start in the padding is cut off, and a window larger than its input shrinks to it."""
    shape, settings = site.shapes[site.node.input[0]].shape, attributes(site.node)
    if counts := shortened_axes(site.node, shape):
        site.finish_with(0, "Slice", *map(site.constant, ([0] * len(counts), [*counts.values()], [*counts])))
    is_plain = not any(settings.get("pads", ())) and max(settings.get("dilations", [1])) == 1
    if shape and is_plain and settings.get("ceil_mode") and settings.get("auto_pad", "NOTSET") == "NOTSET":
        kernels = [
            min(kernel, size or kernel) for kernel, size in zip(settings["kernel_shape"], shape[2:], strict=True)
        ]
        set_attributes(site.node, kernel_shape=kernels)


def _average_pool(
    site: RewriteSite, ceil_mode: int = 0, count_include_pad: int = 0, pads: Sequence[int] = (), **settings: Any
) -> None:
    """A last window that hangs over the edge is cut off or counted as ONNX says, which TensorRT does not do."""
    _pool(site)
    if ceil_mode and count_include_pad and not settings.get("auto_pad", "").startswith("SAME"):
        if any(pads):
            half = len(pads) // 2
            widths = site.constant([0, 0, *pads[:half], 0, 0, *pads[half:]])
            site.node.input[0] = site.add("Pad", site.node.input[0], widths)
        set_attributes(site.node, count_include_pad=None, pads=None)


def _log_sum_exp(site: RewriteSite, keepdims: int = 1, noop_with_empty_axes: int = 0, **_: Any) -> None:
    """The largest value is taken off first and added back, as TensorRT overflows without that."""
    data, *axes = site.node.input
    element = site.shapes[data].element
    if element != TensorProto.FLOAT or noop_with_empty_axes:
        return
    limits = (site.constant(limit, np.float32) for limit in (-3e38, 3e38))  # infinity less itself is NaN
    largest = site.add("Clip", site.add("ReduceMax", data, *axes), *limits)
    site.node.input[0] = site.add("Sub", data, largest)
    site.finish_with(0, "Add", site.add("ReduceMax", largest, *axes, keepdims=keepdims))


def _pad(site: RewriteSite, **_: Any) -> None:
    """Axes in int32 become int64, the only type that ONNX's inference reads."""
    if (axes := site.editor.value(operand(site.node, 3))) is not None and axes.dtype == np.int32:
        site.node.input[3] = site.constant(axes)


def _by_indices(site: RewriteSite, **_: Any) -> None:
    """Indices in int32, which PyTorch can write and the standard forbids, become int64."""
    if site.shapes[site.node.input[1]].element == TensorProto.INT32:
        site.node.input[1] = site.add("Cast", site.node.input[1], to=TensorProto.INT64)


def _range(site: RewriteSite, **_: Any) -> None:
    """Operands that are lists of one number become scalars."""
    for index, name in enumerate(list(site.node.input)):
        if site.shapes[name].shape == (1,):
            site.node.input[index] = site.add("Squeeze", name)


def _recurrent(site: RewriteSite, layout: int = 0, **_: Any) -> None:
    """A layer with the batch first is transposed: ONNX Runtime refuses it, and TensorRT can hang on it."""
    if not layout:
        return
    node = site.node
    set_attributes(node, layout=None)
    for index in (0, 5, 6):
        if operand(node, index):
            node.input[index] = site.add("Transpose", node.input[index], perm=[1, 0, 2])
    for index, name in enumerate(list(node.output)):
        if name:
            site.finish_with(index, "Transpose", perm=[1, 0, 2] if index else [2, 0, 1, 3])


# Each takes the node's attributes, and returns what to tell the user, if anything. docs/onnx.md quotes the docstrings.
_REWRITES: dict[str, Callable[..., str | None]] = {
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent),
    **dict.fromkeys(("ReduceMax", "ReduceMin"), _any_or_all),
    **dict.fromkeys(("GatherND", "ScatterND"), _by_indices),
    **dict.fromkeys(POOLS, _pool),
    "AveragePool": _average_pool,
    "Conv": _conv,
    "Dropout": _dropout,
    "Einsum": _einsum,
    "MatMul": _vector_times_matrices,
    "Pad": _pad,
    "Range": _range,
    "ReduceLogSumExp": _log_sum_exp,
    "Relu": _relu,
    "Resize": _resize,
    "Trilu": _triangle,
    "Where": _where,
}


def rewrite_operators(editor: Editor, shapes: Shapes, kinds: Collection[str] = tuple(_REWRITES)) -> list[Change]:
    changed: dict[str, list[onnx.NodeProto]] = {}
    for graph, node in editor.nodes(*kinds):
        if text := _REWRITES[node.op_type](RewriteSite(editor, shapes, graph, node), **attributes(node)):
            changed.setdefault(text, []).append(node)
    return [Change(text, sources_of(*nodes)) for text, nodes in changed.items()]
