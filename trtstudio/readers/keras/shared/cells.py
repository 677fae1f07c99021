"""The recurrent cells of TensorFlow Addons that normalise their sums."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from trtstudio.readers.keras.architecture import Layer
from trtstudio.readers.keras.failures import DoesNotFit, Unreadable
from trtstudio.readers.keras.hdf5 import Weight
from trtstudio.readers.keras.layers.cells import (
    SHARED_CELLS,
    RecurrentCall,
    cell_activations,
    cell_counts,
    dropout_rates,
    sweep,
)
from trtstudio.readers.keras.layers.stochastic import refuse_if_random
from trtstudio.readers.keras.layers.table import Use
from trtstudio.readers.keras.shared.addons import ADDONS, from_addons
from trtstudio.readers.keras.shared.table import kind_of, shared
from trtstudio.readers.keras.tensors.reductions import project, standardise
from trtstudio.readers.keras.tensors.shaping import broadcast, split
from trtstudio.readers.keras.tensors.tensor import Tensor, lift

_IDLE = "units activation recurrent_activation use_bias unit_forget_bias dropout recurrent_dropout implementation"


def _of_addons(layer: Layer) -> Sequence[Weight] | None:
    """The RNN around it has the weights."""
    return () if from_addons(layer) and not layer.weights else None


@shared(ADDONS, "LayerNormLSTMCell", _of_addons, needs="norm_epsilon", idle=_IDLE)
@shared(ADDONS, "LayerNormSimpleRNNCell", _of_addons, needs="layernorm_epsilon", idle=_IDLE)
def _outside_an_rnn(*_: Any) -> Tensor:
    raise Unreadable("It is a recurrent cell that is called by itself, outside an RNN layer.")


class NormalisingCell:
    """It takes its own arrays from the front of those that `use` has."""

    def __init__(self, use: Use) -> None:
        self._use, self._is_lstm, plain = use, "LSTM" in use.layer.kind, cell_counts(use.layer)[0]
        self.state_count, self.array_count = (2, plain + 6) if self._is_lstm else (1, plain + 1)
        self._kernel, self._recurrent, *bias = use.weights[:plain]
        self._bias, self._norms = lift(bias[0] if bias else 0.0), list(map(lift, use.weights[plain : self.array_count]))
        use.confirm("units", len(self._recurrent))

    def run(self, x: Tensor, given: list[Tensor], run: RecurrentCall) -> list[Tensor]:
        if x.rank != 3 or x.shape[2] != len(self._kernel):
            raise DoesNotFit(f"it takes a sequence of {len(self._kernel)} values a step")
        if run.training and any(dropout_rates(self._use)):
            refuse_if_random(self._use)
        states = given or [broadcast(0.0, (x.shape[0], len(self._recurrent)))] * self.state_count
        projected = project(x, self._kernel)
        if self._is_lstm:
            return sweep(self._use, self._lstm, self._normalised(projected, 0) + self._bias, states, run, not given)
        return sweep(self._use, self._simple, projected, states, run, not given)

    def _normalised(self, x: Tensor, place: int) -> Tensor:
        scale, shift = self._norms[2 * place : 2 * place + 2]
        return standardise(x, -1, self._use.layer.config["norm_epsilon"]) * scale + shift

    def _lstm(self, x: Tensor, states: list[Tensor]) -> list[Tensor]:
        (act, gate), (output, memory) = cell_activations(self._use), states
        write, keep, candidate, show = split(x + self._normalised(project(output, self._recurrent), 1), 4, 1)
        memory = self._normalised(gate(keep) * memory + gate(write) * act(candidate), 2)
        return [gate(show) * act(memory), memory]

    def _simple(self, x: Tensor, states: list[Tensor]) -> list[Tensor]:
        total = standardise(x + project(states[0], self._recurrent), -1, self._use.layer.config["layernorm_epsilon"])
        return [cell_activations(self._use)[0](total * self._norms[0] + self._bias)]


SHARED_CELLS.update((kind_of(ADDONS, f"LayerNorm{name}Cell"), NormalisingCell) for name in ("LSTM", "SimpleRNN"))
