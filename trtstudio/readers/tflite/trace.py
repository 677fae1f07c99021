"""Follows a subgraph operator by operator, through its loops, branches and variables."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from trtstudio.core import limits
from trtstudio.core.graph import Shape, reach
from trtstudio.readers.keras.failures import FAILURES, DoesNotFit, Unreadable
from trtstudio.readers.keras.tensors.emit import claim
from trtstudio.readers.keras.tensors.nodes import PendingValue
from trtstudio.readers.keras.tensors.scans import scan
from trtstudio.readers.keras.tensors.shaping import reshape
from trtstudio.readers.keras.tensors.tensor import Tensor, lift, placeholder, where
from trtstudio.readers.tflite import call as calls
from trtstudio.readers.tflite.arithmetic import ARITHMETIC
from trtstudio.readers.tflite.arrays import ARRAYS, MOVES
from trtstudio.readers.tflite.call import EMPTY, Complex, InSteps, OperatorCall, Result, Value, held_type
from trtstudio.readers.tflite.file import LiteFile, LiteSubgraph, LiteTensor, Operator
from trtstudio.readers.tflite.known import KnownValues
from trtstudio.readers.tflite.layers import LAYERS
from trtstudio.readers.tflite.recurrent import RECURRENT
from trtstudio.runtime.spec import STATE_IN, STATE_OUT, State, TensorSpec

OPERATORS = {**ARITHMETIC, **ARRAYS, **LAYERS, **RECURRENT}
CONTROL = ("WHILE", "IF", "STABLEHLO_COMPOSITE", "CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")
_PICKS = {
    *MOVES, "MAX_POOL_2D", "RESIZE_NEAREST_NEIGHBOR", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "SPACE_TO_BATCH_ND",
    "BATCH_TO_SPACE_ND", "REDUCE_MAX", "REDUCE_MIN", "MAXIMUM", "MINIMUM", "DENSIFY",
}  # fmt: skip
_AVERAGES = {"AVERAGE_POOL_2D", "RESIZE_BILINEAR"}
_MOST_TURNS = 100_000
_MOST_UNROLLED = 1_000


class Unsupported(Unreadable):
    """No operator of this name is read."""


def needed(
    graph: LiteSubgraph, ends: Iterable[LiteTensor], given: Collection[int], is_body: bool = False
) -> list[Operator]:
    """The operators that lead from the `given` tensors to `ends`, and those that set a variable which they read."""
    operators = [_as_set_item(operator, graph) for operator in graph.operators] if is_body else graph.operators
    makers = {it.index: operator for operator in operators for it in operator.outputs if it.index not in given}

    def before(operator: Operator) -> list[Operator]:
        return [makers[it.index] for it in operator.inputs if it and it.index in makers]

    found = reach([makers[it.index] for it in ends if it.index in makers], before)
    if is_body or any(operator.op == "VAR_HANDLE" for operator in found):
        found |= reach([it for it in operators if it.op in ("ASSIGN_VARIABLE", "CALL_ONCE")], before)
    return [operator for operator in operators if operator in found]


def _as_set_item(operator: Operator, graph: LiteSubgraph) -> Operator:
    """A loop writes into a list by joining the part before an item, the item and the rest, whose sizes change."""
    if operator.op != "CONCATENATION" or len(operator.inputs) != 3 or getattr(operator.options, "axis", 1) != 0:
        return operator
    slices = {it.outputs[0]: it for it in graph.operators if it.op == "SLICE" and len(it.inputs) == 3 and it.outputs}
    head, item, tail = operator.inputs
    if head not in slices or tail not in slices or slices[head].inputs[0] is not slices[tail].inputs[0]:
        return operator
    whole, start, _ = slices[tail].inputs
    if not (start and start.data is None and item and item.shape[:1] == (1,)):
        return operator
    return replace(operator, op="set item", inputs=(whole, item, start))


class LiteTrace:
    """An operator that fails gives tensors of the sizes that the file declares, so that all failures are found."""

    def __init__(self, file: LiteFile) -> None:
        self._file, self._known, self._depth, self._turns = file, KnownValues(), 0, 0
        self.failures: dict[Operator, Exception] = {}
        self.shapes: dict[str, tuple[Shape | None, ...]] = {}
        self._constants: dict[LiteTensor, Value] = {}
        self._variables: dict[str, Tensor] = {}  # the stored numbers
        self._starts: dict[str, tuple[Tensor, State]] = {}

    def run(self, operators: Sequence[Operator], given: Mapping[int, Value], ends: Sequence[LiteTensor]) -> list[Value]:
        values = dict(given)
        for operator in operators:
            try:
                results = self._results(operator, [self._value(it, values) if it else None for it in operator.inputs])
            except (*FAILURES, struct.error) as error:
                if self._depth:
                    raise
                if not (self.failures and isinstance(error, DoesNotFit)):  # which may follow from a guessed size
                    self.failures[operator] = error
                results = [_stand_in(tensor) for tensor in operator.outputs]
            parts = [x for it in results for x in (it if isinstance(it, Complex) else [it]) if isinstance(x, Tensor)]
            claim((x.value for x in parts), operator.name)
            self.shapes[operator.name] = tuple(
                tuple(it if isinstance(it, int) else None for it in x.shape) for x in parts
            )
            values.update(
                (it.index, x) for it, x in zip(operator.outputs, results, strict=True) if it.index not in given
            )
        return [self._value(tensor, values) for tensor in ends]

    def states(self) -> list[tuple[State, PendingValue]]:
        """With its next value. A state starts as zeros, so it holds the variable's distance from its first value."""
        return [(state, (self._variables[name] - first).laid()) for name, (first, state) in self._starts.items()]

    def _value(self, tensor: LiteTensor, values: Mapping[int, Value]) -> Value:
        if tensor.index in values:
            return values[tensor.index]
        if tensor.is_variable or 0 in tensor.shape:
            return EMPTY
        if tensor.data is None:
            raise ValueError(f"nothing gives '{tensor.name}'")
        if tensor not in self._constants:
            self._constants[tensor] = calls.constant(tensor)
        return self._constants[tensor]

    def _results(self, operator: Operator, values: Sequence[Value | None]) -> list[Value]:
        op, outputs = operator.op, operator.outputs
        if op in CONTROL:
            return self._control(OperatorCall(operator, values, self._known))
        if op not in OPERATORS:
            raise Unsupported(op)
        if len(outputs) == 1 and 0 in outputs[0].shape:
            return [EMPTY]
        steps = {it.step for it in (*operator.inputs, *outputs) if it and it.quantization}
        in_steps = len(steps) == 1 and bool(outputs[0].step) and op in _PICKS | _AVERAGES
        in_steps &= any(it and it.step for it in operator.inputs)
        call = OperatorCall(operator, values, self._known, in_steps)
        if isinstance(values[0], Complex) and op in MOVES and op not in ("CONCATENATION", "PACK"):
            parts = [OPERATORS[op](replace(call, values=[part, *values[1:]])) for part in values[0]]
            return [Complex(*(x for x in parts if isinstance(x, Tensor)))]
        result = OPERATORS[op](call)
        results: list[Result] = [*result] if isinstance(result, list) else [result]
        return [_finished(call, it, tensor) for it, tensor in zip(results, outputs, strict=True)]

    def _control(self, call: OperatorCall) -> list[Value]:
        op, options = call.operator.op, call.options
        values = [value for value in call.values if value is not None]
        if op == "VAR_HANDLE":
            return [f"{options.container}/{options.sharedName}"]
        if op == "READ_VARIABLE":
            return [self._read(str(values[0]), call.operator.outputs[0])]
        if op == "ASSIGN_VARIABLE":
            self._variables[str(values[0])] = _plus(call.held(1), call.tensor(1), 1)
            claim([self._variables[str(values[0])].value], call.operator.name)
            return []
        if op == "WHILE":
            return self._while(options.condSubgraphIndex, options.bodySubgraphIndex, values)
        if op != "IF":
            return self._inner(call.operator.bodies[0], values)
        branches = options.elseSubgraphIndex, options.thenSubgraphIndex
        if (test := self._known.array(call.x())) is not None:
            return self._inner(branches[bool(test.item())], values[1:])
        if any(isinstance(value, str) for value in values):
            raise Unreadable("One of its branches may change a variable, which is not supported.")
        otherwise, chosen = (_tensors(self._inner(branch, values[1:])) for branch in branches)
        if [x.shape for x in otherwise] != [x.shape for x in chosen]:
            raise Unreadable("Its branches give results of different sizes, which is not supported.")
        return [where(reshape(call.x(), []), *pair) for pair in zip(chosen, otherwise, strict=True)]

    def _read(self, name: str, tensor: LiteTensor) -> Tensor:
        """What is read before the run has set it comes from the last run."""
        value = self._variables[name]
        if name not in self._starts and self._known.array(value) is not None:
            number, shape = len(self._starts), tuple(value.fixed(axis) for axis in range(value.rank))
            state = State(TensorSpec(f"{STATE_IN}{number}", value.dtype, shape), f"{STATE_OUT}{number}")
            self._starts[name] = value, state
            self._variables[name] = value + placeholder(shape, value.dtype, name=state.input.name)
        return _plus(self._variables[name], tensor, -1)

    def _inner(self, number: int, values: Sequence[Value], wanted: Iterable[int] | None = None) -> list[Value]:
        graph = self._file.subgraphs[number]
        if self._depth >= limits.NESTING:
            raise Unreadable("It calls itself, or is nested too deeply.")
        given = dict(zip((it.index for it in graph.inputs), values, strict=True))
        ends = graph.outputs if wanted is None else [graph.outputs[place] for place in wanted]
        self._depth += 1
        try:
            return self.run(needed(graph, ends, given, is_body=True), given, ends)
        finally:
            self._depth -= 1

    def _while(self, test: int, body: int, values: list[Value]) -> list[Value]:
        """The counters are worked out first. Then it is a Scan over them or, failing that, written out turn by turn."""
        graph = self._file.subgraphs[body]
        counters = self._counters(test, body)
        turns, current = [], list(values)
        while True:
            if (goes_on := self._known.array(_tensors(self._inner(test, current))[0])) is None:
                raise Unreadable("How often it repeats depends on its input's values or on a free size.")
            if not goes_on.item():
                break
            self._turns += 1
            if self._turns > _MOST_TURNS:
                raise Unreadable(f"It repeats more than {_MOST_TURNS:,} times.")
            turns.append(list(current))
            for place, x in zip(counters, _tensors(self._inner(body, current, counters)), strict=True):
                current[place] = x if (number := self._known.array(x)) is None else calls.literal_tensor(number)
        changing = [place for place, (a, b) in enumerate(zip(graph.inputs, graph.outputs, strict=True)) if a is not b]
        if len(turns) > 1 and not any(isinstance(value, str) for value in values):
            with contextlib.suppress(Unreadable, DoesNotFit):
                return self._scan(body, turns, current, counters, changing)
        if len(turns) > _MOST_UNROLLED:
            raise Unreadable(f"Its sizes change from turn to turn, and it has more than {_MOST_UNROLLED:,} turns.")
        for _ in turns:
            values = self._inner(body, values)
        return values

    def _counters(self, test: int, body: int) -> list[int]:
        """The places of what the test reads, of what that is computed from, and of other whole numbers that count."""

        def read_by(graph: LiteSubgraph, end: LiteTensor) -> list[int]:
            used = {end, *(it for operator in needed(graph, [end], ()) for it in operator.inputs)}
            return [place for place, tensor in enumerate(graph.inputs) if tensor in used]

        graph, condition = self._file.subgraphs[body], self._file.subgraphs[test]
        sources = [read_by(graph, end) for end in graph.outputs]
        whole = {place for place, it in enumerate(graph.inputs) if it.dtype in ("int32", "int64") and not it.shape}
        counting = [place for place in whole if whole.issuperset(reach([place], sources.__getitem__))]
        found = reach([*read_by(condition, condition.outputs[0]), *counting], sources.__getitem__)
        return [place for place in sorted(found) if graph.inputs[place] is not graph.outputs[place]]

    def _scan(
        self, body: int, turns: list[list[Value]], last: list[Value], counters: list[int], changing: list[int]
    ) -> list[Value]:
        first, carried = turns[0], [place for place in changing if place not in counters]
        counts = [[self._known.array(x) for x in _tensors(turn[place] for turn in turns)] for place in counters]
        if not carried or not counters or any(count is None for column in counts for count in column):
            raise Unreadable("It has no plain counter.")
        sequences = [lift(np.array([column], np.float32)) for column in counts]
        starts = dict(
            zip((*carried, *counters), _tensors(first[place] for place in (*carried, *counters)), strict=True)
        )

        def step(states: list[Tensor], now: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            values = list(first)
            for (place, start), x in zip(starts.items(), (*states, *now), strict=True):
                values[place] = reshape(x, start.shape).to(start.dtype)
            return [x.to("float32").map("Identity") for x in _tensors(self._inner(body, values, carried))], []

        ends, _ = scan(step, [starts[place].to("float32") for place in carried], sequences, backwards=False)
        results = {place: x.to(starts[place].dtype) for place, x in zip(carried, ends, strict=True)}
        return [results.get(place, value) for place, value in enumerate(last)]


def _tensors(values: Iterable[Value]) -> list[Tensor]:
    given = list(values)
    if not all(isinstance(value, Tensor) for value in given):
        raise Unreadable("It hands on something other than a tensor of numbers, which is not supported.")
    return [value for value in given if isinstance(value, Tensor)]


def _plus(x: Tensor, tensor: LiteTensor, sign: int) -> Tensor:
    """From steps to the stored numbers, or back."""
    return x + float(sign * tensor.step[2]) if tensor.step and tensor.step[2] else x


def _finished(call: OperatorCall, result: Result, tensor: LiteTensor) -> Value:
    """With the operator's own activation, and in the tensor's type or steps."""
    op = call.operator.op
    activation = 0 if op in RECURRENT else getattr(call.options, "fusedActivationFunction", 0)
    if isinstance(result, InSteps):
        return calls.rounded(result.value, tensor, activation)
    if not isinstance(result, Tensor):
        assert not isinstance(result, list)
        return result
    if not tensor.is_readable or (tensor.quantization and not tensor.step and not result.is_constant):
        raise Unreadable(f"It gives {tensor.dtype} values, which are not supported.")
    if not (call.in_steps and tensor.step):
        return calls.to_steps(result, tensor, activation).to(held_type(tensor))
    if op in _AVERAGES:
        return calls.rounded(calls.past_ties(result, tensor.step[2]), tensor, activation)
    return calls.rounded(result, tensor, activation) if activation else result


def _stand_in(tensor: LiteTensor) -> Value:
    with contextlib.suppress(*FAILURES):
        return placeholder(tensor.shape, held_type(tensor))
    return EMPTY
