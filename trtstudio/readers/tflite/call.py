"""One operator with its operands, and the rounding of a quantised tensor.

Such a tensor is held in steps: its stored numbers less their zero, as floats.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from trtstudio.readers.keras.failures import DoesNotFit, Unreadable
from trtstudio.readers.keras.tensors.dims import Dim, Span
from trtstudio.readers.keras.tensors.nodes import literal
from trtstudio.readers.keras.tensors.tensor import Tensor, clip, lift, unary, where
from trtstudio.readers.tflite.file import LiteTensor, Operator
from trtstudio.readers.tflite.known import KnownValues
from trtstudio.runtime.spec import Array

_RANGES = {1: (0.0, np.inf), 2: (-1.0, 1.0), 3: (0.0, 6.0)}  # by ActivationFunctionType
_TANH = 4
_PAST_A_TIE = 2.0**-12


class InSteps(NamedTuple):
    """A result that is in its tensor's steps already, but not rounded."""

    value: Tensor


class Complex(NamedTuple):
    real: Tensor
    imaginary: Tensor


class Empty:
    """A tensor with no elements, which shape arithmetic is full of."""


Value: TypeAlias = Tensor | Complex | Empty | str  # a text is a variable's name
Result: TypeAlias = Value | InSteps | list[Value]
EMPTY = Empty()


def held_type(tensor: LiteTensor) -> str:
    if tensor.quantization or tensor.dtype.startswith("float"):
        return "float32"
    return "bool" if tensor.dtype == "bool" else "int64" if tensor.dtype in ("int64", "uint32", "uint64") else "int32"


def constant(tensor: LiteTensor) -> Value:
    if not tensor.is_readable:
        raise Unreadable(f"It takes {tensor.dtype} values, which are not supported.")
    if 0 in tensor.shape:
        return EMPTY
    values = tensor.steps() if tensor.step else tensor.real()
    return literal_tensor(values.astype(held_type(tensor), copy=False))


def literal_tensor(values: Array) -> Tensor:
    return Tensor(literal(values, values.dtype), values.shape, values.dtype.name)


def real(x: Tensor, tensor: LiteTensor) -> Tensor:
    if not tensor.step:
        return x
    return (
        lift(x.value.node.attributes["value"] * np.float32(tensor.step[1]))
        if tensor.data is not None
        else x * tensor.step[1]
    )


def activated(x: Tensor, activation: int) -> Tensor:
    if activation == _TANH:
        return unary("Tanh", x)
    if activation == 1:
        return x.map("Relu")
    return clip(x, *_RANGES[activation]) if activation else x


def step_range(tensor: LiteTensor, activation: int = 0) -> tuple[float, float]:
    assert tensor.step
    dtype, scale, zero = tensor.step
    ends = np.round(np.divide(_RANGES[activation] if activation else (-np.inf, np.inf), scale))
    low, high = ends.clip(np.iinfo(dtype).min - zero, np.iinfo(dtype).max - zero).tolist()
    return low, high


def rounded(steps: Tensor, tensor: LiteTensor, activation: int = 0) -> Tensor:
    return clip(unary("Round", steps), *step_range(tensor, activation))


def to_steps(x: Tensor, tensor: LiteTensor, activation: int = 0) -> Tensor:
    return rounded(x / tensor.step[1], tensor, activation) if tensor.step else activated(x, activation)


def past_ties(steps: Tensor, zero: int) -> Tensor:
    """An average often lies halfway, and then goes away from the stored number 0. Round would go to the even one."""
    return steps + where(steps < float(-zero), -_PAST_A_TIE, _PAST_A_TIE)


@dataclass
class OperatorCall:
    operator: Operator
    values: Sequence[Value | None]
    known: KnownValues
    in_steps: bool = False  # its operands and results share their steps, so it works on those

    @property
    def options(self) -> Any:
        return self.operator.options

    def has(self, place: int) -> bool:
        return place < len(self.values) and self.values[place] is not None and self.values[place] is not EMPTY

    def tensor(self, place: int) -> LiteTensor:
        if (tensor := self.operator.inputs[place]) is None:
            raise ValueError(f"input {place} is missing")
        return tensor

    def held(self, place: int) -> Tensor:
        if not isinstance(value := self.values[place], Tensor):
            kind = "an empty tensor" if value is EMPTY else f"{self.tensor(place).dtype} values"
            raise Unreadable(f"It works on {kind}, which is not supported.")
        return value

    def x(self, place: int = 0) -> Tensor:
        return self.held(place) if self.in_steps else real(self.held(place), self.tensor(place))

    def every(self) -> list[Tensor]:
        return [self.x(place) for place in range(len(self.values)) if self.has(place)]

    def array(self, place: int) -> Array:
        if (values := self.known.array(self.x(place))) is None:
            raise Unreadable("It takes weights or settings that the model computes from its input.")
        return values

    def sizes(self, place: int) -> list[Dim]:
        if (numbers := self.known.numbers(self.held(place)) if self.has(place) else []) is None:
            raise Unreadable("It takes a size from its input's values, so no engine can know its result's size.")
        return numbers

    def integers(self, place: int) -> list[int]:
        if any(isinstance(size, Span) for size in self.sizes(place)):
            raise DoesNotFit("it needs one fixed size, not a range")
        return [size for size in self.sizes(place) if isinstance(size, int)]

    def weighted(
        self, layer: Callable[[Tensor, Array, Array | None], Tensor], places: tuple[int, int, int], axis: int = 0
    ) -> Tensor | InSteps:
        """`places` are those of the data, the weights and the bias. `axis` is the weights' for the result's channels.

        A quantised layer multiplies whole numbers, which TF32 and FP32 hold exactly, so every device rounds alike.
        """
        data, weights, bias = places
        source, kernel, result = self.tensor(data), self.tensor(weights), self.operator.outputs[0]
        if not (source.step and kernel.quantization and result.step):
            return layer(self.x(data), self.array(weights), self.array(bias) if self.has(bias) else None)
        steps = self.known.array(self.held(weights)) if kernel.data is None else kernel.steps()
        if steps is None:
            raise Unreadable("It takes weights that the model computes from its input.")
        factor = np.float32(source.step[1]) * kernel.quantization.scale.ravel() / np.float32(result.step[1])
        # The factor's power of two goes into the weights, which changes no digit and keeps the sums within FP16.
        fraction, exponent = np.frexp(factor)
        steps = np.ldexp(steps, np.expand_dims(exponent, [it for it in range(steps.ndim) if it != axis]))
        sums = np.ldexp(self.tensor(bias).stored().astype(np.float32), exponent) if self.has(bias) else None
        # Without the Clip between them, the fraction would be folded into the weights too.
        bound = 2 * max(map(abs, step_range(result)))
        return InSteps(clip(layer(self.held(data), steps, sums), -bound, bound) * fraction)
