"""Recurrent layers, one way and both ways."""

from __future__ import annotations

import functools
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from trtstudio.readers.keras.architecture import Layer
from trtstudio.readers.keras.failures import DoesNotFit, NotStandard, Unreadable
from trtstudio.readers.keras.layers.cells import (
    SHARED_CELLS,
    Cell,
    RecurrentCall,
    cell_counts,
    dropout_rates,
    joined_gates,
    lstm_step,
    sweep,
)
from trtstudio.readers.keras.layers.convolution import backend_window, filters_first, window_of
from trtstudio.readers.keras.layers.stochastic import refuse_if_random
from trtstudio.readers.keras.layers.table import Counts, Use, layer, weight_counts
from trtstudio.readers.keras.layers.wrappers import fold_time, passed_on, unfold_time
from trtstudio.readers.keras.serial import leaves
from trtstudio.readers.keras.states import LayerState
from trtstudio.readers.keras.tensors.conv_pool import Window, convolve
from trtstudio.readers.keras.tensors.emit import claim
from trtstudio.readers.keras.tensors.reductions import reduce
from trtstudio.readers.keras.tensors.shaping import broadcast, concatenate, flip, move_axis
from trtstudio.readers.keras.tensors.tensor import Tensor, placeholder, unary, where

_GROUP = "Recurrent"
_PLAIN = "SimpleRNN GRU LSTM CuDNNGRU CuDNNLSTM"
_CELLS = "SimpleRNNCell GRUCell LSTMCell"


def _cells_of(layer: Layer) -> list[Layer]:
    if layer.kind in ("RNN", "StackedRNNCells"):
        return [cell for part in layer.parts for cell in _cells_of(part)]
    if layer.kind not in (*_PLAIN.split(), *_CELLS.split(), *SHARED_CELLS):
        raise NotStandard(f"its cell is a {layer.saved_as}")
    return [layer]


def _sum_of_parts(layer: Layer) -> Counts | None:
    counts = [weight_counts(part) for part in layer.parts]
    return None if None in counts else (sum(count[0] for count in counts if count), 0)


def _stepped(use: Use, x: Tensor, states: list[Tensor], run: RecurrentCall) -> list[Tensor]:
    """Stacked cells give the same as one layer after another."""
    layers, arrays, last = _cells_of(use.layer), list(use.weights), []
    for place, each in enumerate(layers):
        cell = SHARED_CELLS.get(each.kind, Cell)(use.inner(each, arrays))
        arrays = arrays[cell.array_count :]
        given, states = states[: cell.state_count], states[cell.state_count :]
        x, *own = cell.run(x, given, run if place == len(layers) - 1 else replace(run, sequence=True))
        last += own
    return [x, *last]


def _convolved(use: Use, x: Tensor, states: list[Tensor], run: RecurrentCall) -> list[Tensor]:
    rank, first = use.rank, use.layer.config.get("data_format") == "channels_first"
    if x.rank != rank + 3:
        raise DoesNotFit(f"it takes a tensor with {rank + 3} axes, and is given {x.rank}")
    if run.training and any(dropout_rates(use)):
        refuse_if_random(use)
    arrays = [filters_first(use, array, rank) if array.ndim > 1 else array for array in use.weights]
    kernel, recurrent, *bias = joined_gates(arrays, np.concatenate) if len(arrays) > 3 else arrays
    if not first:
        x, states = move_axis(x, -1, 2), [move_axis(state, -1, 1) for state in states]
    frames = convolve(fold_time(x.to("float32")), kernel, bias[0] if bias else None, window_of(use, kernel.shape[2:]))
    window = backend_window(use, Window(recurrent.shape[2:], (1,) * rank, (1,) * rank, "same"))
    step = lstm_step(use, lambda state: convolve(state, recurrent, None, window))
    zeros = [broadcast(0.0, (x.shape[0], len(kernel) // 4, *frames.shape[2:]))] * 2
    results = sweep(use, step, unfold_time(frames, x), states or zeros, run, not states)
    return results if first else [move_axis(y, -1 - rank, -1) for y in results]


def _results(use: Use, x: Tensor, states: list[Tensor], run: RecurrentCall, second_way: bool = False) -> list[Tensor]:
    config = use.layer.config
    x = move_axis(x, 0, 1) if config.get("time_major") else x
    work = _convolved if use.layer.kind.startswith("Conv") else _stepped
    results = work(use, x, states, run)
    if not config.get("stateful"):
        return results
    use.context.note("The model is stateful: its memory is carried from each run to the next, until it is reset.")
    fresh = [placeholder([state.fixed(axis) for axis in range(state.rank)]) for state in results[1:]]
    memories = use.context.memories.setdefault((use.layer, second_way), [LayerState(state, state) for state in fresh])
    if [memory.after.shape for memory in memories] != [state.shape for state in fresh]:
        raise DoesNotFit("it is stateful, and is called on batches of different sizes")
    results = work(use, x, _starting_states(use, [memory.after for memory in memories], states), run)
    for memory, state in zip(memories, results[1:], strict=True):
        memory.after = state
        claim([state.laid()], use.context.node)
    return results


def _starting_states(use: Use, carried: list[Tensor], given: list[Tensor]) -> list[Tensor]:
    """Given states always win, except in tf.keras from TensorFlow 2.1 on: there only while the carried are zeros."""
    dialect = use.dialect
    if not given or dialect.major == 3 or dialect.standalone:
        return given or carried
    if dialect.version < (2, 3) and (not dialect.ragged_inputs or use.context.in_tensorflow_1()):
        use.context.depart("a stateful layer that is given a state starts from that on every run")
        return given
    started = functools.reduce(operator.add, (reduce("Max", unary("Abs", state), None) for state in carried)) > 0.0
    return [where(started, *pair) for pair in zip(carried, given, strict=True)]


def _arguments(use: Use, inputs: Any, initial_state: Any, mask: Any) -> tuple[Tensor, list[Tensor], Tensor | None]:
    """Keras 2 saves the initial states among the inputs."""
    x, *states = leaves(inputs, Tensor)
    given = (mask[0] if mask else None) if isinstance(mask, list) else mask
    states = states or list(leaves(initial_state, Tensor))
    overlooked = states and use.dialect.major == 3  # it hands a layer its input's mask only if that is its one tensor
    return x, states, x.mask if given is None and not overlooked else given


@layer(_GROUP, "RNN", _sum_of_parts)
@layer(_GROUP, f"{_PLAIN} ConvLSTM#D", cell_counts)
def _recurrent(
    use: Use,
    inputs: Any,
    initial_state: Any = None,
    mask: Any = None,
    training: Any = False,
    *,
    return_sequences: bool = False,
    return_state: bool = False,
    go_backwards: bool = False,
    zero_output_for_mask: bool = False,
    time_major: bool = False,
) -> Any:
    x, states, mask = _arguments(use, inputs, initial_state, mask)
    y, *last = _results(
        use, x, states, RecurrentCall(mask, go_backwards, zero_output_for_mask, return_sequences, bool(training))
    )
    if return_sequences:
        y = flip(y, 1) if go_backwards else y
        y = (move_axis(y, 0, 1) if time_major else y).masked(passed_on(use, x.mask if mask is None else mask))
    return [y, *last] if return_state else y


@layer(_GROUP, "StackedRNNCells", _sum_of_parts)
@layer(_GROUP, _CELLS, cell_counts)
def _cell(*_: Any) -> Tensor:
    raise Unreadable("It is a recurrent cell that is called by itself, outside an RNN layer.")


def _both_ways(layer: Layer) -> Counts | None:
    counts = _sum_of_parts(layer)
    return counts and (counts[0] * 2 // len(layer.parts), 0)


@layer(_GROUP, "Bidirectional", _both_ways)
def _bidirectional(
    use: Use,
    inputs: Any,
    initial_state: Any = None,
    mask: Any = None,
    training: Any = False,
    *,
    layer: Layer,
    backward_layer: Layer | None = None,
    merge_mode: str | None = "concat",
) -> Any:
    x, states, mask = _arguments(use, inputs, initial_state, mask)
    config, half = layer.config, len(states) // 2
    sequence, backwards = bool(config.get("return_sequences")), bool(config.get("go_backwards"))
    zero_masked = sequence and not use.dialect.standalone and use.dialect.version >= (2, 2)
    if mask is not None and sequence and not zero_masked:
        use.context.depart("Bidirectional repeats its last output at a masked step, and does not give zeros")
    count = sum(weight_counts(layer) or (len(use.weights) // 2,))
    first = use.inner(layer, use.weights[:count]).slotted()
    second = use.inner(backward_layer or layer, use.weights[count:]).slotted()
    other_way = bool(backward_layer.config.get("go_backwards")) if backward_layer else not backwards
    if "." in layer.kind:  # a TCN, which turns its own input round and has no state
        a, b = first.call(x, training), second.call(x, training, go_backwards=other_way)
        outputs = _merged(a, flip(b, 1) if sequence else b, merge_mode)
        return outputs if len(outputs) > 1 else outputs[0]
    run = RecurrentCall(mask, backwards, zero_masked, sequence, bool(training))
    a, *first_states = _results(first, x, states[:half], run)
    b, *second_states = _results(second, x, states[half:], replace(run, backwards=other_way), second_way=True)
    if sequence:  # Keras turns the second sequence round, whichever way each layer ran
        a, b = flip(a, 1) if backwards else a, b if other_way else flip(b, 1)
        a, b = (move_axis(y, 0, 1) if config.get("time_major") else y for y in (a, b))
    kept = passed_on(use, x.mask if mask is None else mask) if sequence else None
    outputs = [y.masked(kept) for y in _merged(a, b, merge_mode)]
    outputs += [*first_states, *second_states] if config.get("return_state") else []
    return outputs if len(outputs) > 1 else outputs[0]


def _merged(a: Tensor, b: Tensor, mode: str | None) -> list[Tensor]:
    match mode:
        case None:
            return [a, b]
        case "concat":
            return [concatenate([a, b], -1)]
        case "mul":
            return [a * b]
    return [{"sum": a + b, "ave": (a + b) * 0.5}[mode]]
