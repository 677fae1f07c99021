"""The fused recurrent layers. Each run starts from zero states, as the Keras layers that they came from do."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from trtstudio.readers.keras.failures import Unreadable
from trtstudio.readers.keras.tensors.reductions import project, standardise
from trtstudio.readers.keras.tensors.scans import scan
from trtstudio.readers.keras.tensors.shaping import broadcast, move_axis, split
from trtstudio.readers.keras.tensors.tensor import Tensor, clip, unary
from trtstudio.readers.tflite.call import OperatorCall, Result, activated, step_range, to_steps
from trtstudio.readers.tflite.file import LiteTensor
from trtstudio.runtime.spec import Array

# Where each group of an LSTM's operands starts. A group has the input, forget, cell and output gates, in that order.
_KERNELS, _RECURRENT, _BIASES, _NORMS = 1, 5, 12, 20
_INPUT, _FORGET, _CELL, _OUTPUT = range(4)
_PEEPHOLES = {_INPUT: 9, _FORGET: 10, _OUTPUT: 11}
_PROJECTION, _PROJECTION_BIAS, _OUTPUT_STATE, _CELL_STATE = 16, 17, 18, 19


def _over_time(
    call: OperatorCall, kernel: Array, bias: Array | None, states: list[int], step: Callable[..., list[Tensor]]
) -> Tensor:
    """`step` takes the projected input and the states, and gives the new states. The first is the output."""
    x = move_axis(call.x(), 0, 1) if call.options.timeMajor else call.x()

    def turn(carried: list[Tensor], now: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        following = step(*now, *carried)
        return following, [following[0].map("Identity")]

    zeros = [broadcast(0.0, [x.shape[0], size]) for size in states]
    _, (y,) = scan(turn, zeros, [project(x, kernel.T, bias)], backwards=False)
    return move_axis(y, 0, 1) if call.options.timeMajor else y


def _lstm(call: OperatorCall) -> Tensor:
    options, result = call.options, call.operator.outputs[0]
    if options.diagonalRecurrentTensors:
        raise Unreadable("Its recurrent weights are diagonal, which is not supported.")
    gates = [gate for gate in range(4) if call.has(_KERNELS + gate)]
    kernel, recurrent, bias = (
        np.concatenate([call.array(first + gate) for gate in gates]) for first in (_KERNELS, _RECURRENT, _BIASES)
    )
    normalises, cell_state = call.has(_NORMS + _FORGET), call.tensor(_CELL_STATE)
    # LiteRT rounds the hidden state once. The state and the result each read those numbers by their own steps.
    state, inner = call.tensor(_OUTPUT_STATE), call.operator.intermediates[4:]
    written = inner[0] if inner and inner[0].step and not call.has(_PROJECTION) else state
    bound = options.cellClip or np.inf
    if cell_state.step:
        bound = min(bound, step_range(cell_state)[1] * cell_state.step[1])

    def step(x: Tensor, hidden: Tensor, cell: Tensor) -> list[Tensor]:
        sums = dict(zip(gates, split(x + project(hidden, recurrent.T), len(gates), -1), strict=True))

        def gate(number: int, cell: Tensor) -> Tensor:
            y = sums[number]
            if number in _PEEPHOLES and call.has(_PEEPHOLES[number]):
                y = y + cell * call.x(_PEEPHOLES[number])
            if normalises:
                y = standardise(y, -1, 1e-8) * call.x(_NORMS + number) + call.x(_BIASES + number)
            return activated(y, options.fusedActivationFunction) if number == _CELL else unary("Sigmoid", y)

        kept = gate(_FORGET, cell)
        cell = kept * cell + (gate(_INPUT, cell) if _INPUT in gates else 1.0 - kept) * gate(_CELL, cell)
        cell = clip(cell, -bound, bound) if bound < np.inf else cell
        hidden = gate(_OUTPUT, cell) * activated(cell, options.fusedActivationFunction)
        if call.has(_PROJECTION):
            hidden = project(
                hidden, call.array(_PROJECTION).T, call.array(_PROJECTION_BIAS) if call.has(_PROJECTION_BIAS) else None
            )
            hidden = clip(hidden, -options.projClip, options.projClip) if options.projClip else hidden
        return [_reread(hidden, written, state), cell]

    sizes = [recurrent.shape[1], len(recurrent) // len(gates)]
    return _reread(_over_time(call, kernel, None if normalises else bias, sizes, step), state, result)


def _reread(x: Tensor, written: LiteTensor, read: LiteTensor) -> Tensor:
    if not (written.step and read.step):
        return x
    return (to_steps(x, written) + float(written.step[2] - read.step[2])) * read.step[1]


def _rnn(call: OperatorCall) -> Tensor:
    def step(x: Tensor, hidden: Tensor) -> list[Tensor]:
        return [activated(x + project(hidden, call.array(2).T), call.options.fusedActivationFunction)]

    return _over_time(call, call.array(1), call.array(3), [len(call.array(1))], step)


RECURRENT: dict[str, Callable[[OperatorCall], Result]] = {
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
    "UNIDIRECTIONAL_SEQUENCE_RNN": _rnn,
}
