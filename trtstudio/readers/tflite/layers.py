"""The operators with weights or windows. Their tensors have the channels last."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from trtstudio.readers.keras.failures import Unreadable
from trtstudio.readers.keras.tensors import conv_pool, resizing
from trtstudio.readers.keras.tensors.conv_pool import Window, per_axis
from trtstudio.readers.keras.tensors.dims import Dim, Span, integers, product, vary
from trtstudio.readers.keras.tensors.nodes import apply
from trtstudio.readers.keras.tensors.reductions import matmul, project
from trtstudio.readers.keras.tensors.shaping import cut, move_axis, pad, reshape, transpose
from trtstudio.readers.keras.tensors.tensor import Tensor, unary, where
from trtstudio.readers.tflite.call import Complex, OperatorCall, Result
from trtstudio.runtime.spec import Array

_PADDINGS = ("same", "valid")


def _on_channels(x: Tensor, work: Callable[[Tensor], Tensor]) -> Tensor:
    return conv_pool.channels_first(x, x.rank - 2, None, work)


def _window(call: OperatorCall, size: Sequence[int]) -> Window:
    options, axes, rank = call.options, "DHW"[-len(size) :], len(size)
    strides = [getattr(options, f"stride{axis}") for axis in axes]
    dilations = [getattr(options, f"dilation{axis}Factor", 1) for axis in axes]
    return Window(*(per_axis(it, rank) for it in (size, strides, dilations)), padding=_PADDINGS[options.padding])  # type: ignore[misc, arg-type]


def _convolution(call: OperatorCall, order: tuple[int, ...]) -> Result:
    """`order` brings the weights to filters x channels x window."""

    def layer(x: Tensor, weights: Array, bias: Array | None) -> Tensor:
        kernel = weights.transpose(order)
        window, groups = _window(call, kernel.shape[2:]), max(x.fixed(-1) // kernel.shape[1], 1)
        return _on_channels(x, lambda x: conv_pool.convolve(x, kernel, bias, window, groups))

    return call.weighted(layer, (0, 1, 2), order[0])


def _transposed(x: Tensor, kernel: Array, bias: Array | None, window: Window, sizes: Sequence[Dim]) -> Tensor:
    """The padding is that of the convolution which would lead back from `sizes`."""
    crops = []
    for size, given, reach, stride in zip(sizes, x.shape[1:-1], window.reaches, window.strides, strict=True):
        spare = vary(lambda full, wanted: full - wanted, (given - 1) * stride + reach, size)
        if isinstance(spare, Span):
            raise Unreadable("Its padding changes with the input's size. Give the input one fixed size.")
        before = max(spare, 0) // 2 if window.padding == "same" else 0
        crops.append((before, spare - before))
    return _on_channels(x, lambda x: conv_pool.convolve_transposed(x, kernel, bias, window, crops))


def _transposed_convolution(call: OperatorCall, order: tuple[int, ...]) -> Result:
    def layer(x: Tensor, weights: Array, bias: Array | None) -> Tensor:
        kernel = weights.transpose(order)
        return _transposed(x, kernel, bias, _window(call, kernel.shape[2:]), call.sizes(0)[1:-1])

    return call.weighted(layer, (2, 1, 3), order[1])


def _mediapipe_transposed(call: OperatorCall) -> Tensor:
    padding, across, down = struct.unpack_from("<3i", call.operator.custom_options or b"")
    x, kernel = call.x(), call.array(1).transpose(3, 0, 1, 2)
    window = Window(kernel.shape[2:], per_axis((down, across), 2), (1, 1), _PADDINGS[padding - 1])
    axes = zip(x.shape[1:3], window.strides, window.size, strict=True)
    sizes = [dim * stride + (window.padding == "valid") * (size - stride) for dim, stride, size in axes]
    return _transposed(x, kernel, call.array(2), window, sizes)


def _fully_connected(call: OperatorCall) -> Result:
    if call.options.weightsFormat:
        raise Unreadable("Its weights are shuffled for one kind of processor, which is not supported.")

    def rows(x: Tensor, width: int) -> Tensor:
        return x if call.options.keepNumDims else reshape(x, [-1, width])

    if call.known.array(weights := call.x(1)) is None:  # as in attention
        y = matmul(rows(call.x(), weights.fixed(1)), move_axis(weights, 0, 1))
        return y + call.x(2) if call.has(2) else y
    return call.weighted(lambda x, kernel, bias: project(rows(x, kernel.shape[1]), kernel.T, bias), (0, 1, 2))


def _batch_matmul(call: OperatorCall) -> Tensor:
    sides = (call.x(0), call.options.adjX), (call.x(1), call.options.adjY)
    return matmul(*(move_axis(x, -1, -2) if turned else x for x, turned in sides))


def _pool(call: OperatorCall, op: str, x: Tensor | None = None) -> Tensor:
    window = _window(call, (call.options.filterHeight, call.options.filterWidth))
    return _on_channels(call.x() if x is None else x, lambda x: conv_pool.pool(op, x, window))


def _resize(call: OperatorCall, method: str) -> Tensor:
    options = call.options
    grid: resizing.Grid = "asymmetric"
    if options and (options.alignCorners or options.halfPixelCenters):
        grid = "align_corners" if options.alignCorners else "half_pixel"
    return _on_channels(call.x(), lambda x: resizing.resize(x, call.sizes(1), method, grid))


def _prelu(call: OperatorCall) -> Tensor:
    x, scaled = call.x(), call.x() * call.x(1)
    if scaled.shape != x.shape or scaled.value.node.inputs[0] != x.value:
        return where(x < 0.0, scaled, x)
    return x.map("PRelu", scaled.value.node.inputs[1])


def _local_response(call: OperatorCall) -> Tensor:
    options, x = call.options, call.x()
    squares = pad(x * x, {x.rank - 1: (options.radius, options.radius)})
    band = np.arange(squares.fixed(-1))[:, None] - np.arange(x.fixed(-1))
    sums = project(squares, ((band >= 0) & (band <= 2 * options.radius)).astype(np.float32))
    return x * unary("Exp", unary("Log", sums * options.alpha + options.bias) * -options.beta)


def _depth_to_space(call: OperatorCall) -> Tensor:
    x, block = move_axis(call.x(), -1, 1), call.options.blockSize
    shape = (x.shape[0], x.shape[1] // block**2, x.shape[2] * block, x.shape[3] * block)
    return move_axis(Tensor(apply("DepthToSpace", x.laid(), blocksize=block), shape, x.dtype), 1, -1)


def _space_to_depth(call: OperatorCall) -> Tensor:
    x, block = move_axis(call.x(), -1, 1), call.options.blockSize
    shape = (x.shape[0], x.shape[1] * block**2, x.shape[2] // block, x.shape[3] // block)
    return move_axis(Tensor(apply("SpaceToDepth", x.laid(), blocksize=block), shape, x.dtype), 1, -1)


def pairs(numbers: Sequence[Dim], first_axis: int = 0) -> dict[int, Sequence[Dim]]:
    return dict(enumerate(zip(numbers[::2], numbers[1::2], strict=True), first_axis))


def _space_to_batch(call: OperatorCall) -> Tensor:
    blocks, x = call.integers(1), pad(call.x(), pairs(call.sizes(2), 1))
    count, (batch, *sizes) = len(blocks), x.shape
    coarse, rest = [size // block for size, block in zip(sizes, blocks, strict=False)], sizes[count:]
    x = reshape(x, [batch, *(size for pair in zip(coarse, blocks, strict=True) for size in pair), *rest])
    x = transpose(x, [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, x.rank)])
    return reshape(x, [batch * product(blocks), *coarse, *rest])


def _batch_to_space(call: OperatorCall) -> Tensor:
    blocks, (batch, *sizes) = call.integers(1), call.x().shape
    count, batch = len(blocks), batch // product(blocks)
    x = reshape(call.x(), [*blocks, batch, *sizes])
    paired = (axis for inner in range(count) for axis in (count + 1 + inner, inner))
    x = transpose(x, [count, *paired, *range(2 * count + 1, x.rank)])
    x = reshape(x, [batch, *(size * block for size, block in zip(sizes, blocks, strict=False)), *sizes[count:]])
    crops = pairs(call.sizes(2), 1)
    return cut(x, {axis: slice(start, x.shape[axis] - end if end else None) for axis, (start, end) in crops.items()})


def _fourier(call: OperatorCall) -> Complex:
    rows, columns = call.integers(1)
    x = reshape(call.x(), [*call.x().shape, 1])
    for axis, length, is_real in ((x.rank - 2, columns, 1), (x.rank - 3, rows, 0)):
        if is_real or length > 1 or x.shape[axis] != 1:
            shape = (*x.shape[:axis], length // 2 + 1 if is_real else length, *x.shape[axis + 1 : -1], 2)
            size = reshape(Tensor(integers([length]), (1,), "int64"), []).value
            x = Tensor(apply("DFT", x.laid(), size, axis=axis, onesided=is_real), shape)
    return Complex(*(reshape(cut(x, {-1: slice(part, part + 1)}), x.shape[:-1]) for part in (0, 1)))


LAYERS: dict[str, Callable[[OperatorCall], Result]] = {
    "CONV_2D": partial(_convolution, order=(0, 3, 1, 2)),
    "CONV_3D": partial(_convolution, order=(4, 3, 0, 1, 2)),
    "DEPTHWISE_CONV_2D": partial(_convolution, order=(3, 0, 1, 2)),
    "TRANSPOSE_CONV": partial(_transposed_convolution, order=(3, 0, 1, 2)),
    "CONV_3D_TRANSPOSE": partial(_transposed_convolution, order=(4, 3, 0, 1, 2)),
    "Convolution2DTransposeBias": _mediapipe_transposed,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    "MAX_POOL_2D": partial(_pool, op="MaxPool"),
    "AVERAGE_POOL_2D": partial(_pool, op="AveragePool"),
    "L2_POOL_2D": lambda call: unary("Sqrt", _pool(call, "AveragePool", call.x() * call.x())),
    "RESIZE_BILINEAR": partial(_resize, method="bilinear"),
    "RESIZE_NEAREST_NEIGHBOR": partial(_resize, method="nearest"),
    "PRELU": _prelu,
    "LOCAL_RESPONSE_NORMALIZATION": _local_response,
    "DEPTH_TO_SPACE": _depth_to_space,
    "SPACE_TO_DEPTH": _space_to_depth,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "RFFT2D": _fourier,
}
