"""The operators that work on each element, and those that sum over axes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from trtstudio.readers.keras.failures import Unreadable
from trtstudio.readers.keras.tensors import activations, reductions
from trtstudio.readers.keras.tensors.nodes import literal
from trtstudio.readers.keras.tensors.shaping import expand_dims, move_axis
from trtstudio.readers.keras.tensors.tensor import Tensor, binary, clip, lift, unary, where, with_rank
from trtstudio.readers.tflite.call import Complex, OperatorCall, Result, literal_tensor

_UNARY = {
    "LOGISTIC": "Sigmoid", "TANH": "Tanh", "RELU": "Relu", "HARD_SWISH": "HardSwish", "EXP": "Exp", "LOG": "Log",
    "SQRT": "Sqrt", "SIN": "Sin", "COS": "Cos", "FLOOR": "Floor", "CEIL": "Ceil", "ROUND": "Round", "ABS": "Abs",
    "NEG": "Neg", "SIGN": "Sign",
}  # fmt: skip
_BINARY = {
    "ADD": "Add", "SUB": "Sub", "MUL": "Mul", "DIV": "Div", "POW": "Pow", "MAXIMUM": "Max", "MINIMUM": "Min",
    "EQUAL": "Equal", "LESS": "Less", "LESS_EQUAL": "LessOrEqual", "GREATER": "Greater",
    "GREATER_EQUAL": "GreaterOrEqual", "LOGICAL_AND": "And", "LOGICAL_OR": "Or",
}  # fmt: skip
_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "MEAN": partial(reductions.reduce, "Mean"),
    "SUM": partial(reductions.reduce, "Sum"),
    "REDUCE_PROD": partial(reductions.reduce, "Prod"),
    "REDUCE_MAX": partial(reductions.reduce, "Max"),
    "REDUCE_MIN": partial(reductions.reduce, "Min"),
    "REDUCE_ANY": reductions.any_of,
    "REDUCE_ALL": reductions.all_of,
}


def _unary(op: str, call: OperatorCall) -> Tensor:
    return unary(op, call.x())


def _binary(op: str, call: OperatorCall) -> Tensor:
    return binary(op, call.x(0), call.x(1))


def _reduce(function: Callable[..., Tensor], call: OperatorCall) -> Tensor:
    return function(call.x(), call.integers(1), call.options.keepDims)


def _floor_mod(call: OperatorCall) -> Tensor:
    x, y = call.every()
    return x - unary("Floor", x / y) * y if x.dtype == "float32" else binary("Mod", x, y)


def _squared(x: Tensor) -> Tensor:
    return x * x


def _cast(call: OperatorCall) -> Tensor:
    """It takes the stored numbers, whatever they stand for."""
    source, result = call.tensor(0), call.operator.outputs[0]
    x = _complex(call).real if source.dtype.startswith("complex") else call.held(0)
    x = x + float(source.step[2]) if source.step else x
    return (x.to("int32") - result.step[2]) * result.step[1] if result.step else x


def _dequantize(call: OperatorCall) -> Tensor:
    """Weights stay constants, so that a convolution can take them."""
    return call.x() if not call.held(0).is_constant else literal_tensor(call.array(0))


def _softmax(call: OperatorCall) -> Tensor:
    return reductions.softmax(call.x() if call.options.beta == 1 else call.x() * call.options.beta)


def _gelu(call: OperatorCall) -> Tensor:
    x = call.x()
    if call.options and call.options.approximate:
        return 0.5 * x * (1.0 + unary("Tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return x * (unary("Erf", x / math.sqrt(2)) + 1.0) * 0.5


def _select(call: OperatorCall) -> Tensor:
    """In its first form, a vector chooses whole rows."""
    test, chosen, otherwise = call.every()
    if call.operator.op == "SELECT" and test.rank == 1:
        test = move_axis(with_rank(test, chosen.rank), -1, 0)
    return where(test, chosen, otherwise)


def _cumsum(call: OperatorCall) -> Tensor:
    x, options = call.x(), call.options
    place = literal(x.places[x.axis(call.integers(1)[0])], np.int64)
    return x.map("CumSum", place, exclusive=int(options.exclusive), reverse=int(options.reverse))


def _one_hot(call: OperatorCall) -> Tensor:
    hits = move_axis(reductions.one_hot(call.x(), call.integers(1)[0]), -1, call.options.axis)
    return where(hits > 0.0, call.x(2), call.x(3))


def _fake_quant(call: OperatorCall) -> Tensor:
    options = call.options
    first, last = int(options.narrowRange), 2**options.numBits - 1
    scale: float = (options.max - options.min) / (last - first)
    zero: int = min(max(math.floor(first - options.min / scale + 0.5), first), last)
    return clip(unary("Floor", call.x() / scale + 0.5), float(first - zero), float(last - zero)) * scale


def _bucketize(call: OperatorCall) -> Tensor:
    return reductions.reduce("Sum", expand_dims(call.x(), -1) >= lift(np.asarray(call.options.boundaries)), -1)


def _complex(call: OperatorCall) -> Complex:
    if not isinstance(value := call.values[0], Complex):
        raise Unreadable("It works on complex numbers that no Fourier transform gave, which is not supported.")
    return value


ARITHMETIC: dict[str, Callable[[OperatorCall], Result]] = {
    **{name: partial(_unary, op) for name, op in _UNARY.items()},
    **{name: partial(_binary, op) for name, op in _BINARY.items()},
    **{name: partial(_reduce, function) for name, function in _REDUCTIONS.items()},
    "QUANTIZE": OperatorCall.x,
    "DEQUANTIZE": _dequantize,
    "DENSIFY": OperatorCall.x,
    "FAKE_QUANT": _fake_quant,
    "CAST": _cast,
    "RELU6": lambda call: clip(call.x(), 0.0, 6.0),
    "RELU_N1_TO_1": lambda call: clip(call.x(), -1.0, 1.0),
    "RELU_0_TO_1": lambda call: clip(call.x(), 0.0, 1.0),
    "LEAKY_RELU": lambda call: activations.leaky_relu(call.x(), call.options.alpha),
    "ELU": lambda call: activations.elu(call.x()),
    "GELU": _gelu,
    "SOFTMAX": _softmax,
    "LOG_SOFTMAX": lambda call: reductions.softmax(call.x(), -1, "LogSoftmax"),
    "L2_NORMALIZATION": lambda call: reductions.unit_length(call.x(), -1),
    "RSQRT": lambda call: unary("Reciprocal", unary("Sqrt", call.x())),
    "SQUARE": lambda call: _squared(call.x()),
    "SQUARED_DIFFERENCE": lambda call: _squared(call.x(0) - call.x(1)),
    "FLOOR_DIV": lambda call: unary("Floor", call.x(0) / call.x(1)),
    "FLOOR_MOD": _floor_mod,
    "ATAN2": lambda call: reductions.angle(call.x(0), call.x(1)),
    "ADD_N": lambda call: functools.reduce(operator.add, call.every()),
    "NOT_EQUAL": lambda call: ~_binary("Equal", call),
    "LOGICAL_NOT": lambda call: ~call.x(),
    "SELECT": _select,
    "SELECT_V2": _select,
    "ARG_MAX": lambda call: reductions.arg_reduce("ArgMax", call.held(0), call.integers(1)[0]),
    "ARG_MIN": lambda call: reductions.arg_reduce("ArgMin", call.held(0), call.integers(1)[0]),
    "CUMSUM": _cumsum,
    "ONE_HOT": _one_hot,
    "BUCKETIZE": _bucketize,
    "REAL": lambda call: _complex(call).real,
    "IMAG": lambda call: _complex(call).imaginary,
    "COMPLEX_ABS": lambda call: unary("Sqrt", _squared(_complex(call).real) + _squared(_complex(call).imaginary)),
}
