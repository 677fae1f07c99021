"""One step of each recurrent layer, and its run along a sequence."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtstudio.readers.keras.architecture import Layer
from trtstudio.readers.keras.failures import DoesNotFit
from trtstudio.readers.keras.layers.activation import activation_name, activation_of
from trtstudio.readers.keras.layers.stochastic import refuse_if_random
from trtstudio.readers.keras.layers.table import Counts, Use
from trtstudio.readers.keras.tensors.activations import hard_sigmoid_slope
from trtstudio.readers.keras.tensors.dims import fit_together
from trtstudio.readers.keras.tensors.nodes import PendingNode, PendingValue, literal
from trtstudio.readers.keras.tensors.noise import dropout_mask
from trtstudio.readers.keras.tensors.reductions import project
from trtstudio.readers.keras.tensors.scans import scan
from trtstudio.readers.keras.tensors.shaping import broadcast, concatenate, expand_dims, split, squeeze, subscript
from trtstudio.readers.keras.tensors.tensor import Tensor, where
from trtstudio.runtime.spec import Array

Step = Callable[[Tensor, list[Tensor]], list[Tensor]]  # from the projected input and the states, the new states
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_ONNX_ACTIVATIONS = {"tanh": "Tanh", "sigmoid": "Sigmoid", "relu": "Relu"}
SHARED_CELLS: dict[str, Callable[[Use], Any]] = {}  # by kind, each with the members of a Cell


@dataclass(frozen=True)
class RecurrentCall:
    """How a sequence is stepped through."""

    mask: Tensor | None
    backwards: bool
    zero_masked: bool  # the output at a masked step; otherwise the output before it is repeated
    sequence: bool  # the output of every step is wanted, and not just the last
    training: bool  # dropout was left on


def family(layer: Layer) -> str:
    return next(name for name in ("LSTM", "GRU", "RNN") if name in layer.kind)


def cell_counts(layer: Layer) -> Counts:
    if layer.config.get("gates_apart"):
        return 3 * _GATES[family(layer)], 0
    return 2 + bool(layer.config.get("use_bias", True)), 0


def joined_gates(arrays: list[Array], join: Callable[[list[Array]], Array]) -> list[Array]:
    """Keras 1 keeps three arrays for each gate, and has an LSTM's in the order i, c, f, o."""
    gates = (0, 2, 1, 3) if len(arrays) == 12 else (0, 1, 2)
    kernels = [join([arrays[3 * gate + part] for gate in gates]) for part in (0, 1)]
    return [*kernels, np.concatenate([arrays[3 * gate + 2] for gate in gates])]


def lstm_step(use: Use, recur: Callable[[Tensor], Tensor]) -> Step:
    """Gates lie on axis 1."""
    act, gate = cell_activations(use)

    def step(x: Tensor, states: list[Tensor]) -> list[Tensor]:
        output, memory = states
        write, keep, candidate, show = split(x + recur(output), 4, 1)
        memory = gate(keep) * memory + gate(write) * act(candidate)
        return [gate(show) * act(memory), memory]

    return step


def dropout_rates(use: Use) -> list[float]:
    """On the input, and on the state."""
    return [use.layer.config.get(key) or 0.0 for key in ("dropout", "recurrent_dropout")]


def _through_masks(x: Tensor, masks: list[Tensor], kernel: Array, bias: Array | None = None) -> Tensor:
    """Project, with an equal share of the gates seeing `x` through each mask."""
    if not masks:
        return project(x, kernel, bias)
    parts = zip(masks, np.hsplit(kernel, len(masks)), strict=True)
    y = concatenate([project(x * mask, part) for mask, part in parts], -1)
    return y if bias is None else y + bias


def _settings(use: Use) -> tuple[Any, Any]:
    return use.layer.config.get("activation", "tanh"), use.layer.config.get("recurrent_activation", "sigmoid")


def cell_activations(use: Use) -> list[Callable[[Tensor], Tensor]]:
    return [activation_of(setting, use.context) for setting in _settings(use)]


def sweep(use: Use, step: Step, x: Tensor, states: list[Tensor], run: RecurrentCall, from_zero: bool) -> list[Tensor]:
    """The output, and then the last states. A sequence is in its input's order of time, even if run backwards."""
    # Before any unmasked step Keras gives zeros, where it once gave the initial state.
    holds_output = run.mask is not None and not (from_zero or run.zero_masked or use.dialect.version < (2, 3))
    wants_steps = run.sequence or (run.mask is not None and run.zero_masked)

    def body(carried: list[Tensor], steps: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        following = step(steps[0], carried[: len(states)])
        output = following[0]
        if run.mask is not None:
            kept = expand_dims(steps[1], range(1, 1 + output.rank - steps[1].rank)) > 0.5
            following = [where(kept, new, old) for new, old in zip([*following, output], carried, strict=False)]
            output = where(kept, output, 0.0) if run.zero_masked else following[-1 if holds_output else 0]
        return following, [output] if wants_steps else []

    first = [*states, *([broadcast(0.0, states[0].shape)] if holds_output else [])]
    if run.mask is not None and (run.mask.rank < 2 or not all(map(fit_together, run.mask.shape, x.shape[:2]))):
        raise DoesNotFit("its mask is not as long as its input")
    last, outputs = scan(body, first, [x] if run.mask is None else [x, run.mask], run.backwards)
    if not wants_steps:
        return [last[-1 if holds_output else 0], *last[: len(states)]]
    output = outputs[0] if run.sequence else subscript(outputs[0], [slice(None), 0 if run.backwards else -1])
    return [output, *last[: len(states)]]


class Cell:
    """A SimpleRNN, GRU or LSTM, from any Keras and from cuDNN. It takes its arrays from the front of those given."""

    def __init__(self, use: Use) -> None:
        self._use, self._family = use, family(use.layer)
        self.array_count = cell_counts(use.layer)[0]
        arrays, gates = list(use.weights[: self.array_count]), _GATES[self._family]
        kernel, recurrent, *biases = joined_gates(arrays, np.hstack) if len(arrays) > 3 else arrays
        self._units, width = recurrent.shape
        if (kernel.ndim, kernel.shape[-1], width) != (2, width, gates * self._units):
            raise ValueError(f"kernels of shape {kernel.shape} and {recurrent.shape}")
        use.confirm("units", self._units)
        bias = biases[0] if biases else np.zeros(width, np.float32)
        if bias.shape == (2 * width,):  # cuDNN's, which has each gate's matrix in column order
            kernel = np.hstack([part.T.reshape(part.shape, order="F") for part in np.hsplit(kernel, gates)])
            recurrent = np.hstack([part.T for part in np.hsplit(recurrent, gates)])
        twice = bias.size == 2 * width
        self._reset_after = self._family == "GRU" and (twice or bool(use.layer.config.get("reset_after")))
        self._kernel, self._recurrent = kernel, recurrent
        biases = list(bias.reshape(2, width)) if twice else [bias.reshape(width), np.zeros(width)]
        self._bias: Array = biases[0]
        self._recurrent_bias: Array = biases[1]
        self.state_count = 2 if self._family == "LSTM" else 1

    def run(self, x: Tensor, given: list[Tensor], run: RecurrentCall) -> list[Tensor]:
        if x.rank != 3 or x.shape[2] != len(self._kernel):
            raise DoesNotFit(f"it takes a sequence of {len(self._kernel)} values a step")
        shape = (x.shape[0], self._units)
        if given and [state.shape for state in given] != [shape] * self.state_count:
            raise DoesNotFit(f"it takes {self.state_count} initial states of {self._units} values")
        random = run.training and any(dropout_rates(self._use)) and self._use.context.stays_random()
        if run.mask is None and not random and (attributes := self._onnx_activations()):
            return self._as_operator(x, given, run, attributes)
        bias = self._bias if self._reset_after else self._bias + self._recurrent_bias
        states = given or [broadcast(0.0, shape)] * self.state_count
        on_input, on_state = self._dropout_masks(x, states[0]) if random else ([], [])
        projected = _through_masks(x, on_input, self._kernel, bias)
        return sweep(self._use, self._step(on_state), projected, states, run, not given)

    def _dropout_masks(self, x: Tensor, state: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """One for each gate, which holds for a whole sequence. Keras's second implementation shares one among them."""
        rate, state_rate = dropout_rates(self._use)
        gates, dialect = _GATES[self._family], self._use.dialect
        apart = self._use.layer.config.get("implementation", 2) != 2 or (state_rate and dialect.version >= (2, 4))
        if state_rate and not apart and self._family == "GRU":  # it then drops the state that is carried on, too
            refuse_if_random(self._use)

        def masks(like: Tensor, chance: float, shape: list[int | None] | None) -> list[Tensor]:
            drawn = [dropout_mask(like, chance, shape) for _ in range(gates if apart else 1)]
            return drawn * (gates // len(drawn)) if chance else []

        if not state_rate and self._is_fused():
            return [dropout_mask(x, rate)], []
        return masks(x, rate, [None, 1, None]), masks(state, state_rate, None)

    def _is_fused(self) -> bool:
        """Whether TensorFlow 2 runs the layer as cuDNN would, where each step of the input has a mask of its own."""
        use, config = self._use, self._use.layer.config
        usual = _settings(use) == ("tanh", "sigmoid") and config.get("use_bias", True) and not config.get("unroll")
        fusable = usual and (use.layer.kind == "LSTM" or (use.layer.kind == "GRU" and self._reset_after))
        return (
            bool(fusable)
            and use.dialect.major == 2
            and not use.dialect.standalone
            and not use.context.in_tensorflow_1()
        )

    def _step(self, masks: list[Tensor]) -> Step:
        (act, gate), recurrent = cell_activations(self._use), self._recurrent
        if self._family == "LSTM":
            return lstm_step(self._use, lambda state: _through_masks(state, masks, recurrent))
        if self._family == "RNN":
            return lambda x, states: [act(x + _through_masks(states[0], masks, recurrent))]
        sizes = [2 * self._units, self._units]

        def gru_step(x: Tensor, states: list[Tensor]) -> list[Tensor]:
            state, (gates, candidate) = states[0], split(x, sizes, 1)
            if self._reset_after:
                own_gates, own_candidate = split(
                    _through_masks(state, masks, recurrent, self._recurrent_bias), sizes, 1
                )
            else:
                own_gates = _through_masks(state, masks[:2], recurrent[:, : sizes[0]])
            keep, reset = map(gate, split(gates + own_gates, 2, 1))
            past = (
                reset * own_candidate
                if self._reset_after
                else _through_masks(reset * state, masks[2:], recurrent[:, sizes[0] :])
            )
            return [keep * state + (1.0 - keep) * act(candidate + past)]

        return gru_step

    def _onnx_activations(self) -> dict[str, Any] | None:
        """None for activations on which runtimes differ, or that they lack."""
        act, gate = (activation_name(setting, self._use.context) or "" for setting in _settings(self._use))
        if act not in _ONNX_ACTIVATIONS or gate not in ("sigmoid", "hard_sigmoid"):
            return None
        if self._family == "RNN":
            return {"activations": [_ONNX_ACTIVATIONS[act]]}
        others = [_ONNX_ACTIVATIONS[act]] * self.state_count
        if gate == "sigmoid":
            return {"activations": ["Sigmoid", *others]}
        slope = hard_sigmoid_slope(self._use.dialect)
        return {"activations": ["HardSigmoid", *others], "activation_alpha": [slope], "activation_beta": [0.5]}

    def _as_operator(
        self, x: Tensor, given: list[Tensor], run: RecurrentCall, attributes: dict[str, Any]
    ) -> list[Tensor]:
        def in_onnx_order(array: Array) -> Array:
            gates = np.split(array, _GATES[self._family], -1)
            return np.concatenate([gates[place] for place in (0, 3, 1, 2)] if self._family == "LSTM" else gates, -1)

        weights = [in_onnx_order(array).T for array in (self._kernel, self._recurrent)]
        weights.append(np.concatenate([in_onnx_order(bias) for bias in (self._bias, self._recurrent_bias)]))
        states = [None, *(expand_dims(state.to("float32"), 0).laid() for state in given)] if given else []
        attributes |= {"hidden_size": self._units, "direction": "reverse" if run.backwards else "forward"}
        if self._family == "GRU":
            attributes["linear_before_reset"] = int(self._reset_after)
        inputs = (x.to("float32").laid((1, 0, 2)), *(literal(array[None]) for array in weights), *states)
        node = PendingNode(self._family, inputs, attributes, 1 + self.state_count)
        (batch, length, _), units = x.shape, self._units
        last = [
            squeeze(Tensor(PendingValue(node, 1 + place), (1, batch, units)), 0) for place in range(self.state_count)
        ]
        steps = squeeze(Tensor(PendingValue(node), (batch, length, 1, units), order=(1, 2, 0, 3)), 2)
        return [steps if run.sequence else last[0], *last]
