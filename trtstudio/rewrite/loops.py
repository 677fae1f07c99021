"""Makes loops fit TensorRT, which needs a loop's exact number of turns to size what it collects."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

from trtstudio.core.findings import Change
from trtstudio.ir.evaluate import MOVES
from trtstudio.ir.graph import (
    Editor,
    arrange,
    attributes,
    needed_nodes,
    operand,
    operator,
    reads,
    redirect,
    set_attributes,
)
from trtstudio.ir.provenance import all_nodes, sources_of
from trtstudio.ir.shapes import Shapes
from trtstudio.ir.site import RewriteSite

ENDLESS = 2**31 - 1  # TensorRT reads a count from here up as no count at all
_MIN_INNER = 8  # TensorRT-RTX 1.6 never finishes building some smaller cells for a batch of 1
_INTEGERS = (TensorProto.INT32, TensorProto.INT64)
# For each comparison: which operand counts up, and what to add to the other to make it a strict bound.
_BOUNDS = {"Less": (0, 0), "LessOrEqual": (0, 1), "Greater": (1, 0), "GreaterOrEqual": (1, 1)}


class TripBound(NamedTuple):
    """The loop goes on after turn k while start + k * step + offset < limit."""

    start: str  # empty for the turn's own number
    step: int
    offset: int
    limit: str


def drop_idle_states(editor: Editor, _: Shapes) -> None:
    """Read what a loop only hands on from outside it, and stop carrying what nothing reads."""
    for graph, loop in editor.nodes("Loop"):
        body = attributes(loop)["body"]
        carried = range(len(loop.input) - 2)
        fixed = [i for i in carried if _origin(editor, body.output[i + 1].name) == body.input[i + 2].name]
        redirect(all_nodes(body), {body.input[i + 2].name: loop.input[i + 2] for i in fixed})
        kept = _results_in_use(editor, loop, body, set(fixed))
        if not kept or len(kept) == len(loop.output):
            continue
        for index in fixed:
            if loop.output[index]:
                editor.add(graph, loop, "Identity", loop.input[index + 2], output=loop.output[index])
        states = [index for index in kept if index in carried]
        loop.input[2:] = [loop.input[index + 2] for index in states]
        loop.output[:] = [loop.output[index] for index in kept]
        arrange(body.input, [*body.input[:2], *(body.input[index + 2] for index in states)])
        arrange(body.output, [body.output[0], *(body.output[index + 1] for index in kept)])


def _results_in_use(editor: Editor, loop: onnx.NodeProto, body: onnx.GraphProto, fixed: set[int]) -> list[int]:
    used = {index for index, name in enumerate(loop.output) if name and editor.uses[name]} - fixed
    while True:
        results = [body.output[0].name, *(body.output[index + 1].name for index in used)]
        holder = needed_nodes(body.node, results)
        read = {name for node in holder for name in reads(node)}
        fed_back = {index for index, value in enumerate(body.input[2:]) if value.name in read}
        if fed_back <= used:
            return sorted(used)
        used |= fed_back


def _origin(editor: Editor, name: str) -> str:
    while (node := editor.producers.get(name)) and operator(node) == "Identity":
        name = node.input[0]
    return name


def infer_trip_counts(editor: Editor, shapes: Shapes) -> list[Change]:
    repaired: list[onnx.NodeProto] = []
    for graph, loop in editor.nodes("Loop"):
        body = attributes(loop)["body"]
        limit = shapes.integer(operand(loop, 0))
        endless = not operand(loop, 0) or (limit is not None and limit >= ENDLESS)
        if not operand(loop, 1):  # TensorRT then leaves the body's own condition undefined
            loop.input[1:2] = [editor.constant(np.array(True))]
        bounds = _Condition(editor, shapes, loop, body).bounds(body.output[0].name)
        if bounds or (bounds is not None and not endless):
            _set_count(RewriteSite(editor, shapes, graph, loop), bounds, endless)
            repaired += [loop] if endless else []
        elif endless and editor.uses[body.input[0].name]:
            # Without a count TensorRT does not number the turns, so the number becomes a state of the loop.
            counter, body.input[0].name = body.input[0].name, editor.fresh("turn")
            editor.add_counter(loop, body, counter, len(loop.input) - 2)
            repaired.append(loop)
    text = "Rewrote how a loop counts its turns, as TensorRT cannot take an open-ended count."
    return [Change(text, sources_of(*repaired))] if repaired else []


def widen_small_cells(editor: Editor, shapes: Shapes) -> None:
    """TensorRT's builder can run for ever on a recurrent cell with only a few features. Zeros make them more."""
    looped = {inner.name for _, loop in editor.nodes("Loop", "Scan") for inner in all_nodes(attributes(loop)["body"])}
    for graph, node in editor.nodes("MatMul", "Gemm"):
        rows, inner = shapes[node.input[0]].shape, shapes[node.input[1]].shape or ()
        if node.name not in looped or not rows or len(inner) != 2 or not 1 < (inner[0] or 0) < _MIN_INNER:
            continue
        if attributes(node).get("transA") or attributes(node).get("transB"):
            continue
        site, spare = RewriteSite(editor, shapes, graph, node), _MIN_INNER - (inner[0] or 0)
        node.input[0] = site.add("Pad", node.input[0], site.constant([0] * (2 * len(rows) - 1) + [spare]))
        if (matrix := editor.value(node.input[1])) is None:
            node.input[1] = site.add("Pad", node.input[1], site.constant([0, 0, spare, 0]))
        else:
            node.input[1] = editor.constant(np.pad(matrix, ((0, spare), (0, 0))))
    for graph, node in editor.nodes("GRU", "LSTM", "RNN"):  # these get further units, which nothing reads
        site, units = RewriteSite(editor, shapes, graph, node), attributes(node).get("hidden_size", 0)
        _copy_states(site)
        weights = {index: editor.value(node.input[index]) for index in (1, 2, 3, 7) if operand(node, index)}
        known = {index: value for index, value in weights.items() if value is not None and value.ndim > 1}
        if not 1 < units < _MIN_INNER or len(known) < len(weights) or any(v.shape[1] % units for v in known.values()):
            continue
        spare = _MIN_INNER - units
        for index, value in known.items():
            gates = value.reshape(len(value), -1, units, *value.shape[2:])
            widths = [(0, 0), (0, 0), (0, spare), (0, spare if index == 2 else 0)][: gates.ndim]
            wide = np.pad(gates, widths)
            node.input[index] = editor.constant(wide.reshape(len(value), -1, *wide.shape[3:]))
        for index in (5, 6):
            if operand(node, index):
                node.input[index] = site.add("Pad", node.input[index], site.constant([0, 0, 0, 0, 0, spare]))
        set_attributes(node, hidden_size=_MIN_INNER)
        for index in [index for index, name in enumerate(node.output) if name]:
            site.finish_with(index, "Slice", *map(site.constant, ([0], [units], [-1])))


def _copy_states(site: RewriteSite) -> None:
    """TensorRT's compiler fails on a second layer whose first state is cut from a larger tensor. A Clip copies it."""
    for index in (5, 6):
        maker = site.editor.producers.get(name := operand(site.node, index))
        if maker and maker.op_type in (*MOVES, "Split") and site.shapes[name].element == TensorProto.FLOAT:
            site.node.input[index] = site.add("Clip", name, *(site.constant(it, np.float32) for it in (-3e38, 3e38)))


class _Condition:
    """Reads a loop's condition as bounds on its counters."""

    def __init__(self, editor: Editor, shapes: Shapes, loop: onnx.NodeProto, body: onnx.GraphProto) -> None:
        self.editor, self.shapes, self.loop, self.body = editor, shapes, loop, body
        self.inputs = [value.name for value in body.input]
        self.inner = {name for node in body.node for name in node.output} | set(self.inputs)

    def bounds(self, condition: str) -> list[TripBound] | None:
        """None where the condition is anything but such bounds."""
        found, terms = [], [condition]
        while terms:
            name = _origin(self.editor, terms.pop())
            node, value = self.editor.producers.get(name), self.shapes.values.get(name)
            if name == self.inputs[1] or (value is not None and value.all()):
                continue
            if node and operator(node) == "And":
                terms += node.input
            elif node and operator(node) in _BOUNDS and (bound := self._bound(node)):
                found.append(bound)
            else:
                return None
        return found

    def _bound(self, comparison: onnx.NodeProto) -> TripBound | None:
        side, slack = _BOUNDS[comparison.op_type]
        counter, offset = self._less_constants(comparison.input[side])
        limit = _origin(self.editor, comparison.input[1 - side])
        if limit in self.inner or counter not in self.inputs or self.shapes[limit].element not in _INTEGERS:
            return None
        if self.shapes[limit].shape != () or self.shapes[counter].shape != ():
            return None
        if (index := self.inputs.index(counter)) == 0:
            return TripBound("", 1, offset - slack, limit)
        stepped, step = self._less_constants(self.body.output[index - 1].name)
        counts_up = stepped == counter and step > 0
        return TripBound(self.loop.input[index], step, offset - slack, limit) if counts_up else None

    def _less_constants(self, name: str) -> tuple[str, int]:
        """Split an integer into another tensor and a constant that is added to it."""
        offset = 0
        while (node := self.editor.producers.get(name)) and name in self.inner:
            if self.shapes[operand(node, 0)].element not in _INTEGERS:
                break
            unknown = [item for item in node.input if item not in self.shapes.values]
            if operator(node) not in ("Add", "Cast", "Identity") or len(unknown) != 1:
                break
            offset += sum(int(self.shapes.values[item].sum()) for item in node.input if item not in unknown)
            name = unknown[0]
        return name, offset


def _set_count(site: RewriteSite, bounds: list[TripBound], endless: bool) -> None:
    editor, loop, add, number = site.editor, site.node, site.add, site.constant

    def wide(name: str) -> str:
        return add("Cast", name, to=TensorProto.INT64)

    counts = [] if endless else [loop.input[0]]
    for start, step, offset, limit in bounds:
        distance = add("Sub", wide(limit), wide(start)) if start else wide(limit)
        further = add("Div", add("Add", distance, number(step - 1 - offset)), number(step))
        counts.append(add("Add", add("Max", further, number(0)), number(1)))
    loop.input[:2] = [add("Mul", add("Min", *counts), wide(loop.input[1])), ""]
    body, true = attributes(loop)["body"], editor.constant(np.array(True))
    redirect(all_nodes(body), {body.input[1].name: true})
    body.output[0].CopyFrom(
        helper.make_tensor_value_info(editor.add(body, loop, "Identity", true), TensorProto.BOOL, [])
    )
