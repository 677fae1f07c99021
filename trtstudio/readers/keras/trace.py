"""Follows tensors through a model, nested models included, as far as they can be followed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import h5py

from trtstudio.core import limits
from trtstudio.core.errors import UserError
from trtstudio.readers.keras import hdf5
from trtstudio.readers.keras.architecture import Call, Layer, Wiring, holds_model
from trtstudio.readers.keras.context import Context
from trtstudio.readers.keras.failures import FAILURES, damaged
from trtstudio.readers.keras.layers import Use, functions
from trtstudio.readers.keras.layers.wrappers import distributed_result, fold_time
from trtstudio.readers.keras.obstacles import find_obstacle
from trtstudio.readers.keras.operations.static_values import is_plain
from trtstudio.readers.keras.order import in_order
from trtstudio.readers.keras.serial import Link, leaves, substitute
from trtstudio.readers.keras.tensors.emit import claim
from trtstudio.readers.keras.tensors.tensor import Tensor, lift
from trtstudio.runtime.spec import Array


class LayerOutput(NamedTuple):
    """One output of a node."""

    node: str
    output: int = 0

    def __str__(self) -> str:
        return f"{self.node}:{self.output}" if self.output else self.node


@dataclass(eq=False)
class Step:
    """One call of a layer, which is one node of the graph that the user sees."""

    name: str
    layer: Layer
    scope: tuple[str, ...]
    reads: tuple[LayerOutput, ...]
    call: Call | None = None  # with values, where all are known
    results: list[Any] = field(default_factory=list)
    failure: Exception | None = None


@dataclass(frozen=True)
class _Flow:
    port: LayerOutput
    value: Any  # None where it is not known


class Trace:
    """`feeds` gives the values at the inputs, and at any cuts. With no `file`, only shapes are right."""

    def __init__(
        self, model: Layer, context: Context, feeds: Mapping[LayerOutput, Any], file: h5py.File | None = None
    ) -> None:
        assert model.wiring
        self.context, self.feeds, self._file = context, feeds, file
        self.steps: dict[str, Step] = {}
        self.groups: dict[str, list[LayerOutput]] = {}  # the outputs of each nested model
        self._names: Counter[str] = Counter()
        self._arrays: dict[hdf5.Weight, Array] = {}
        if _node_count(model) > limits.NODES:
            raise UserError(f"The model calls more than {limits.NODES:,} layers, which is the limit.")
        flows = self._follow(model.wiring, (), {}, False)
        self.inputs, self.outputs = (
            [flows[link].port for link in leaves(links, Link)] for links in (model.wiring.inputs, model.wiring.outputs)
        )
        self.output_titles = [flows.title(link) for link in leaves(model.wiring.outputs, Link)]

    def value(self, port: LayerOutput) -> Any:
        results = self.steps[port.node].results
        return self.feeds.get(port, results[port.output] if port.output < len(results) else None)

    def _name(self, scope: tuple[str, ...], layer: Layer) -> str:
        name = stem = "/".join((*scope, layer.name)).encode(errors="replace").decode()
        while name in self.steps or name in self.groups:
            self._names[stem] += 1
            name = f"{stem}#{self._names[stem] + 1}"
        return name

    def _follow(self, wiring: Wiring, scope: tuple[str, ...], given: Mapping[Link, _Flow], training: bool) -> _Flows:
        flows = _Flows(self, given)
        for name, number in in_order(wiring, self.context.dialect):
            layer, call = wiring.layers[name], wiring.calls[name][number]
            if Link(name, number, 0) not in given:
                args, kwargs = substitute([call.args, call.kwargs], Link, flows.__getitem__)
                # Keras 3 writes training=False even where the author said nothing.
                unsaid = kwargs.get("training") is None or self.context.dialect.major == 3
                kwargs |= {"training": True} if training and unsaid and layer.kind not in functions.KINDS else {}
                flows.made[name, number] = self._call(layer, scope, Call(args, kwargs))
        return flows

    def _call(self, layer: Layer, scope: tuple[str, ...], call: Call) -> str:
        name = self._name(scope, layer)
        inner_scope = (*scope, name.removeprefix("/".join((*scope, ""))))
        if layer.wiring:
            self.groups[name] = []
            self.groups[name] = self._nested(layer.wiring, inner_scope, call)
        elif holds_model(layer):
            self._distributed(Step(name, layer, scope, ()), inner_scope, call)
        else:
            step = Step(name, layer, scope, tuple(flow.port for flow in leaves([call.args, call.kwargs], _Flow)))
            self.steps[name] = step
            self._apply(step, call)
        return name

    def _nested(self, wiring: Wiring, scope: tuple[str, ...], call: Call) -> list[LayerOutput]:
        links, argument = list(leaves(wiring.inputs, Link)), call.args[0] if call.args else call.kwargs.get("inputs")
        if isinstance(argument, dict) and all(link.layer in argument for link in links):
            argument = [argument[link.layer] for link in links]
        flows = list(leaves(argument, _Flow))
        if len(flows) < len(links):
            raise damaged(f"'{scope[-1]}' lacks an input")
        inner = self._follow(wiring, scope, dict(zip(links, flows, strict=False)), call.kwargs.get("training") == 1)
        return [inner[link].port for link in leaves(wiring.outputs, Link)]

    def _distributed(self, step: Step, scope: tuple[str, ...], call: Call) -> None:
        """TimeDistributed around a model, whose layers are nodes too."""
        inputs = list(leaves(call.args, _Flow))
        self.steps[step.name] = step
        try:
            folded = [_Flow(flow.port, None if flow.value is None else fold_time(flow.value)) for flow in inputs]
        except FAILURES as failure:
            step.failure, folded = failure, [_Flow(flow.port, None) for flow in inputs]
        inner = self._call(step.layer.parts[0], scope, Call([folded], {"training": call.kwargs.get("training")}))
        step.reads = tuple(self.groups.get(inner, [LayerOutput(inner)]))
        self.steps[step.name] = self.steps.pop(step.name)
        results = [self.value(port) for port in step.reads]
        if all(value is not None for value in (*results, *(flow.value for flow in folded))):
            use, self.context.node = Use(step.layer, self.context, []), step.name
            self._record(step, lambda: distributed_result(use, results, [flow.value for flow in inputs]))

    def _apply(self, step: Step, call: Call) -> None:
        layer, self.context.node = step.layer, step.name
        if layer.kind == "InputLayer":
            return
        if all(flow.value is not None for flow in leaves([call.args, call.kwargs], _Flow)):
            keeps_plain = layer.kind in functions.KINDS or (layer.origin and layer.saved_as in functions.KINDS)
            step.call = Call(
                *substitute([call.args, call.kwargs], _Flow, lambda f: f.value if keeps_plain else lift(f.value))
            )
        step.failure = find_obstacle(layer, self.context)
        if (known := step.call) and not step.failure:
            use = Use(layer, self.context, [self._array(weight) for weight in layer.weights])
            self._record(step, lambda: use.call(*known.args, **known.kwargs))

    def _array(self, weight: hdf5.Weight) -> Array:
        if weight not in self._arrays:
            self._arrays[weight] = hdf5.read(self._file, weight)
        return self._arrays[weight]

    def _record(self, step: Step, work: Callable[[], Any]) -> None:
        try:
            result = work()
            results = (
                [result] if is_plain(result) and step.layer.kind not in ("TFOpLambda", "TensorFlowOpLayer") else result
            )
            results = list(leaves(result, Tensor)) or (results if isinstance(results, list) else [results])
            tensors = [lift(it) for it in results if getattr(it, "size", 1)]  # a list of sizes may be empty
        except FAILURES as failure:
            step.failure = failure
            return
        step.results = results
        claim([each.value for x in tensors for each in (x, x.mask) if each is not None], step.name)


class _Flows:
    """The tensors of one model, by the names that its description has for them."""

    def __init__(self, trace: Trace, given: Mapping[Link, _Flow]) -> None:
        self._trace, self._given = trace, given
        self.made: dict[tuple[str, int], str] = {}

    def __getitem__(self, link: Link) -> _Flow:
        if link in self._given:
            return self._given[link]
        name = self.made.get((link.layer, link.call))
        group = self._trace.groups.get(name or "")
        if name is None or (group is not None and link.output >= len(group)):
            raise damaged(f"it uses an output of '{link.layer}' that does not exist")
        port = LayerOutput(name, link.output) if group is None else group[link.output]
        step = self._trace.steps[port.node]
        if step.results and port.output >= len(step.results):
            step.failure = IndexError(f"output {port.output} is used, and it has {len(step.results)}")
        return _Flow(port, self._trace.value(port))

    def title(self, link: Link) -> str:
        return str(LayerOutput(self.made[link.layer, link.call], link.output))


def _node_count(layer: Layer) -> int:
    if layer.wiring:
        return sum(len(layer.wiring.calls[name]) * _node_count(part) for name, part in layer.wiring.layers.items())
    return 1 + sum(map(_node_count, layer.parts))
