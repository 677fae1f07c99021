"""Arithmetic on each element, and sums and products over axes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from trtstudio.readers.keras.context import Context
from trtstudio.readers.keras.failures import Unreadable
from trtstudio.readers.keras.operations.static_values import as_tensor, dtype_of, from_numpy, is_plain, whole
from trtstudio.readers.keras.operations.table import enter, operation
from trtstudio.readers.keras.tensors import reductions
from trtstudio.readers.keras.tensors.dims import integers
from trtstudio.readers.keras.tensors.nodes import apply, literal
from trtstudio.readers.keras.tensors.reductions import reduce
from trtstudio.readers.keras.tensors.shaping import expand_dims, move_axis, reshape
from trtstudio.readers.keras.tensors.tensor import Tensor, binary, clip, unary, where

_EACH, _SUMS = "Arithmetic", "Sums and products"
_LARGEST = float(np.finfo(np.float32).max)


def _pair(op: str) -> Callable[..., Tensor]:
    return lambda x, y: binary(op, x, as_tensor(y))


def _single(op: str) -> Callable[..., Tensor]:
    return lambda x: unary(op, x)


def _arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: function(*map(np.asarray, values))


def _reals(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: function(*(np.asarray(value, float) for value in values))


def _floor_divide(x: Tensor, y: Any) -> Tensor:
    return unary("Floor", x / y).to((x * y).dtype)


def _power(x: Tensor, y: Any) -> Tensor:
    return x * x if isinstance(y, int | float) and y == 2 else binary("Pow", x, y)


def _whole_power(x: Any, y: Any) -> Any:
    result = np.asarray(x, float) ** np.asarray(y, float)
    return int(result) if isinstance(x, int) and isinstance(y, int) and y >= 0 and abs(result) < 2**53 else result


def _truncate(x: Tensor) -> Tensor:
    return unary("Sign", x) * unary("Floor", unary("Abs", x))


def _by_leading_axes(condition: Any, x: Tensor, y: Any) -> Tensor:
    test = as_tensor(condition)
    return where(expand_dims(test, range(test.rank, x.rank)) if 0 < test.rank < x.rank else test, x, as_tensor(y))


def _where(condition: Any, x: Tensor, y: Any, *, context: Context) -> Tensor:
    """In TensorFlow 1 a vector picks rows, and in 2 columns."""
    if as_tensor(condition).rank == 1 < x.rank and context.in_tensorflow_1():
        return _by_leading_axes(condition, x, y)
    return where(condition, x, as_tensor(y))


@operation(_EACH, "cast convert_to_tensor constant array asarray variable")
def _cast(value: Any, dtype: Any = None, shape: Any = None) -> Any:
    if not is_plain(value):
        return as_tensor(value) if dtype is None else as_tensor(value).to(dtype_of(dtype))
    array = np.asarray(value)
    if dtype is not None and array.dtype == object:
        return value if dtype_of(dtype).startswith("int") else as_tensor(value).to(dtype_of(dtype))
    array = array if dtype is None else array.astype(dtype_of(dtype))
    if shape is not None:
        return np.broadcast_to(array, whole(shape)) if array.size == 1 else array.reshape(whole(shape))
    return from_numpy(array)


enter(
    _EACH,
    {
        "add add_v2": (_pair("Add"), _arrays(operator.add)),
        "subtract sub": (_pair("Sub"), _arrays(operator.sub)),
        "multiply mul scalar_mul": (_pair("Mul"), _arrays(operator.mul)),
        "divide truediv true_divide real_div div": (_pair("Div"), _reals(operator.truediv)),
        "floordiv floor_divide": (_floor_divide, _arrays(operator.floordiv)),
        "mod floormod": (lambda x, y: x - _floor_divide(x, y) * y, _arrays(operator.mod)),
        "fmod": lambda x, y: x - _truncate(x / y) * y,
        "pow power float_power builtins.pow": (_power, _whole_power),
        "K.pow": lambda x, a: _power(x, a),
        "divide_no_nan div_no_nan": lambda x, y: where(binary("Equal", y, 0), 0.0, x / y),
        "squared_difference": lambda x, y: _power(x - y, 2),
        "maximum fmax builtins.max": (_pair("Max"), np.maximum),
        "minimum fmin builtins.min": (_pair("Min"), np.minimum),
        "hypot": lambda x, y: unary("Sqrt", x * x + as_tensor(y) * y),
        "logaddexp": lambda x, y: binary("Max", x, y) + unary("Softplus", -unary("Abs", x - y)),
        "atan2 arctan2": lambda y, x: reductions.angle(as_tensor(y), x),
        "ops.arctan2": lambda x, y: reductions.angle(x, as_tensor(y)),
        "add_n": lambda xs: functools.reduce(operator.add, map(as_tensor, xs)),
        "equal eq": _pair("Equal"),
        "not_equal ne": lambda x, y: ~binary("Equal", x, y),
        "greater": _pair("Greater"),
        "greater_equal": _pair("GreaterOrEqual"),
        "less": _pair("Less"),
        "less_equal": _pair("LessOrEqual"),
        "logical_and and": _pair("And"),
        "logical_or or": _pair("Or"),
        "logical_xor": _pair("Xor"),
        "logical_not not": lambda x: ~x,
        "where select_v2": lambda condition, x, y: where(condition, x, as_tensor(y)),
        "select K.switch": _by_leading_axes,
        "tf.where": _where,
        "clip clip_by_value": lambda x, low, high: clip(x, whole(low), whole(high)),
        "identity copy stop_gradient real conj conjugate": lambda x: x,
        "ensure_shape": lambda x, shape: x,
        "negative neg": (lambda x: -x, _arrays(operator.neg)),
        "abs absolute fabs builtins.abs": (lambda x: x.map("Abs"), np.abs),
        "square": (lambda x: x * x, _arrays(lambda x: x * x)),
        "sqrt": (_single("Sqrt"), _reals(np.sqrt)),
        "K.sqrt": lambda x: unary("Sqrt", unary("Relu", x)),
        "rsqrt": lambda x: 1.0 / unary("Sqrt", x),
        "cbrt": lambda x: unary("Sign", x) * binary("Pow", unary("Abs", x), 1 / 3),
        "reciprocal": lambda x: 1.0 / x,
        "exp": (_single("Exp"), _reals(np.exp)),
        "exp2": lambda x: unary("Exp", x * math.log(2)),
        "expm1": lambda x: unary("Exp", x) - 1.0,
        "log": (_single("Log"), _reals(np.log)),
        "log1p": lambda x: unary("Log", x + 1.0),
        "log2": lambda x: unary("Log", x) / math.log(2),
        "log10": lambda x: unary("Log", x) / math.log(10),
        "floor": (_single("Floor"), _reals(np.floor)),
        "ceil": (_single("Ceil"), _reals(np.ceil)),
        "round rint builtins.round": (
            lambda x, decimals=0: unary("Round", x * 10.0**decimals) / 10.0**decimals,
            lambda x, decimals: np.round(np.asarray(x, float), decimals),
        ),
        "trunc": _truncate,
        "erfc": lambda x: 1.0 - unary("Erf", x),
        "deg2rad": lambda x: x * (math.pi / 180),
        "rad2deg": lambda x: x * (180 / math.pi),
        "is_nan": lambda x: Tensor(unary("IsNaN", x).value, x.shape, "bool", x.order),
        "is_inf": lambda x: unary("Abs", x) > _LARGEST,
        "is_finite": lambda x: unary("Abs", x) <= _LARGEST,
        "K.cast_to_floatx to_float": lambda x: x.to("float32"),
        "K.epsilon": lambda: 1e-7,
        "K.floatx": lambda: "float32",
        **{op.lower(): _single(op) for op in ("Sign", "Erf", "Sin", "Cos", "Tan", "Sinh", "Cosh")},
        **{f"{op.lower()} arc{op[1:]}": _single(op) for op in ("Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh")},
    },
)


def _over_axes(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, axis=None, keepdims=False: function(x, whole(axis), bool(keepdims))


def _reduction(op: str) -> Callable[..., Tensor]:
    return _over_axes(functools.partial(reduce, op))


def _on_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axis, keepdims: function(
        np.asarray(x), axis=tuple(axis) if np.ndim(axis) else axis, keepdims=bool(keepdims)
    )


def _place_of(op: str, usual_axis: int | None) -> Callable[..., Tensor]:
    def function(x: Tensor, axis: Any = usual_axis, keepdims: bool = False) -> Tensor:
        if axis is None and usual_axis is None:
            return reductions.arg_reduce(op, reshape(x, [-1]), 0)
        return reductions.arg_reduce(op, x, whole(axis) or 0, keepdims)

    return function


def _log_sum_exp(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    shifted = unary("Exp", x - reduce("Max", x, axis, True))
    return unary("Log", reduce("Sum", shifted, axis, keepdims)) + reduce("Max", x, axis, keepdims)


@operation(_SUMS, "norm")
def _norm(x: Tensor, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    axis = whole(axis)
    if ord in (None, "euclidean", "fro") or (ord == 2 and not isinstance(axis, list)):
        return unary("Sqrt", reduce("Sum", x * x, axis, bool(keepdims)))
    if isinstance(axis, list) or not ord > 0:
        raise Unreadable(f"It takes a norm of order {ord} over several axes, which is not supported.")
    if ord == math.inf:
        return reduce("Max", unary("Abs", x), axis, bool(keepdims))
    return binary("Pow", reduce("Sum", binary("Pow", unary("Abs", x), ord), axis, bool(keepdims)), 1 / ord)


@operation(_SUMS, "cumsum")
def _running_sum(x: Tensor, axis: Any = 0, exclusive: bool = False, reverse: bool = False) -> Tensor:
    x = reshape(x, [-1]) if axis is None else x.to("int32") if x.dtype == "bool" else x
    place = literal(x.places[x.axis(whole(axis) or 0)], np.int64)
    return x.map("CumSum", place, exclusive=1 if exclusive else 0, reverse=1 if reverse else 0)


@operation(_SUMS, "top_k raw.TopKV2")
def _top(x: Tensor, k: Any = 1) -> list[Tensor]:
    k = min(whole(k), x.fixed(-1))
    values = apply("TopK", x.to("float32").value, integers([k]), axis=x.places[-1])
    values.node.outputs = 2
    shape = (*x.shape[:-1], k)
    return [
        Tensor(values, shape, order=x.order),
        Tensor(values._replace(output=1), shape, "int64", x.order).to("int32"),
    ]


@operation(_SUMS, "matmul raw.BatchMatMul raw.BatchMatMulV2")
def _matmul(
    x: Tensor,
    y: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    adj_x: bool = False,
    adj_y: bool = False,
) -> Tensor:
    x = move_axis(x, -1, -2) if transpose_a or adjoint_a or adj_x else x
    return reductions.matmul(x, move_axis(as_tensor(y), -1, -2) if transpose_b or adjoint_b or adj_y else y)


@operation(_SUMS, "tensordot")
def _tensordot(x: Tensor, y: Any, axes: Any = 2) -> Tensor:
    other, axes = as_tensor(y), whole(axes)
    if isinstance(axes, int):
        axes = list(range(x.rank))[x.rank - axes :], list(range(other.rank))[:axes]
    first, second = list("abcdefgh"[: x.rank]), list("ABCDEFGH"[: other.rank])
    for mine, theirs in zip(*(np.ravel(each) for each in axes), strict=True):
        second[theirs] = first[mine]
    kept = "".join(letter for letter in first + second if (first + second).count(letter) == 1)
    return reductions.einsum(f"{''.join(first)},{''.join(second)}->{kept}", x, other)


enter(
    _SUMS,
    {
        "sum reduce_sum": (_reduction("Sum"), _on_numbers(np.sum)),
        "prod reduce_prod": (_reduction("Prod"), _on_numbers(np.prod)),
        "mean reduce_mean": _reduction("Mean"),
        "average": lambda x, axis=None, weights=None: (
            reduce("Mean", x, axis)
            if weights is None
            else reduce("Sum", x * weights, axis)
            / reduce("Sum", as_tensor(weights), axis if as_tensor(weights).rank > 1 else None)
        ),
        "max amax reduce_max": _reduction("Max"),
        "min amin reduce_min": _reduction("Min"),
        "any reduce_any": _over_axes(reductions.any_of),
        "all reduce_all": _over_axes(reductions.all_of),
        "var reduce_variance": _over_axes(reductions.variance),
        "std reduce_std": _over_axes(lambda *given: unary("Sqrt", reductions.variance(*given))),
        "logsumexp reduce_logsumexp": _over_axes(_log_sum_exp),
        "count_nonzero": _over_axes(lambda x, *given: reduce("Sum", ~binary("Equal", x, 0), *given)),
        "moments": lambda x, axis, keepdims=False: [
            reduce("Mean", x, axis, bool(keepdims)),
            reductions.variance(x, axis, bool(keepdims)),
        ],
        "argmax": _place_of("ArgMax", 0),
        "argmin": _place_of("ArgMin", 0),
        "K.argmax": _place_of("ArgMax", -1),
        "K.argmin": _place_of("ArgMin", -1),
        "ops.argmax": _place_of("ArgMax", None),
        "ops.argmin": _place_of("ArgMin", None),
        "builtins.sum": lambda xs: functools.reduce(operator.add, xs),
        "dot": lambda x, y: _tensordot(x, y, [-1, max(as_tensor(y).rank - 2, 0)]),
        "einsum": lambda equation, *operands: reductions.einsum(equation, *operands),
    },
)
