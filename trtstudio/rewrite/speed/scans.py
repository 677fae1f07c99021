"""Runs two loops with the same step as one, such as the two directions of a Keras layer that has a mask.

Every tensor of the step gains a first axis, with one lane for each loop.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from trtstudio.ir.graph import attributes, operator
from trtstudio.ir.provenance import sources_of
from trtstudio.ir.shapes import with_stand_in_sizes
from trtstudio.ir.site import RewriteSite
from trtstudio.rewrite.speed.recurrent import flipped
from trtstudio.rewrite.speed.recurrent_layers import MIN_UNITS, depends_on, upstream

_PRODUCTS = ("MatMul", "Gemm")
_BROADCASTS = {"Add", "Sub", "Mul", "Div", "Where", "Greater", "Less", "Min", "Max", *_PRODUCTS}
_UNARY = {"Sigmoid", "HardSigmoid", "Tanh", "Relu", "Softsign", "Neg", "Identity", "Cast", "Clip"}
_WITH_AXES = {"Split", "Unsqueeze", "Slice", "Reshape"}
_SETTINGS = {"body", "num_scan_inputs", "scan_input_directions", "scan_output_directions"}


def merge_scans(site: RewriteSite) -> bool:
    one = site.node
    others = [node for node in site.graph.node if operator(node) == "Scan" and node is not one and node.output]
    others = [node for node in others if one.output and _may_be_as_long(site, one, node)]
    if not others:
        return False
    site = replace(site, shapes=with_stand_in_sizes(site.editor.model))
    if other := next((node for node in others if _are_twins(site, one, node)), None):
        _merge(site, one, other)
    return other is not None


def _may_be_as_long(site: RewriteSite, one: onnx.NodeProto, other: onnx.NodeProto) -> bool:
    """Free lengths that come from different inputs, as a question's and an answer's do, may differ at any run."""
    if all((site.shapes[node.input[-1]].shape or (None,))[0] for node in (one, other)):
        return True
    inputs = {value.name for value in site.graph.input}
    ours, theirs = (upstream(site, node.input[-attributes(node)["num_scan_inputs"] :]) for node in (one, other))
    return inputs & ours == inputs & theirs


def _are_twins(site: RewriteSite, one: onnx.NodeProto, other: onnx.NodeProto) -> bool:
    settings, types = [attributes(one), attributes(other)], [site.shapes[name] for name in one.input]
    return (
        all(_SETTINGS.issuperset(own) for own in settings)
        and settings[0]["num_scan_inputs"] == settings[1]["num_scan_inputs"]
        and all(kind.sized for kind in types)
        and types == [site.shapes[name] for name in other.input]
        and (outline := _outline(site, settings[0]["body"])) is not None
        and outline == _outline(site, settings[1]["body"])
        and not depends_on(site, [*one.input, *other.input], [one, other])
    )


def _outline(site: RewriteSite, body: onnx.GraphProto) -> list[object] | None:
    """All of a step but its names and its weights' values. None where it cannot take a further axis."""
    numbers, weights = {value.name: place for place, value in enumerate(body.input)}, site.editor.weights
    outline: list[object] = []
    for node in body.node:
        kind, rank = operator(node), len(site.shapes[node.output[0]].shape or ())
        data = node.input if kind in _BROADCASTS else node.input[:1]
        settings = [site.editor.value(name) for name in node.input[len(data) :]]
        ranks = {len(site.shapes[name].shape or ()) for name in data if name in numbers or kind == "MatMul"}
        if kind not in _BROADCASTS | _UNARY | _WITH_AXES or any(value is None for value in settings):
            return None
        if not all(name in numbers or name in weights for name in data) or all(name in weights for name in data):
            return None
        if kind in _BROADCASTS and (ranks != {rank} or rank < 1 + (kind == "MatMul")):
            return None
        if kind in _PRODUCTS and (attributes(node) or ((site.shapes[data[0]].shape or (0,))[-1] or 0) < MIN_UNITS):
            return None
        if kind == "Slice" and len(node.input) < 4:
            return None
        operands = [numbers[name] if name in numbers else tuple(weights[name].dims) for name in data]
        outline.append((kind, attributes(node), operands, [np.asarray(it).ravel().tolist() for it in settings]))
        numbers |= {name: len(numbers) + place for place, name in enumerate(node.output)}
    results = [numbers.get(value.name) for value in body.output]
    return None if None in results else [*outline, results]


def _merge(site: RewriteSite, one: onnx.NodeProto, other: onnx.NodeProto) -> None:
    graph, count = site.editor.builder(site.graph), attributes(one)["num_scan_inputs"]
    states = len(one.input) - count

    def in_order(node: onnx.NodeProto, side: str, place: int, tensor: str) -> str:
        directions = attributes(node).get(f"scan_{side}_directions")
        return flipped(graph, tensor) if place >= states and directions and directions[place - states] else tensor

    with graph.source(*sources_of(one, other)):
        operands = []
        for place in range(len(one.input)):
            axis = int(place >= states)
            lanes = (in_order(node, "input", place, node.input[place]) for node in (one, other))
            operands.append(
                graph.op("Concat", *(graph.op("Unsqueeze", x, graph.integers([axis])) for x in lanes), axis=axis)
            )
        body = _step(site, attributes(one)["body"], attributes(other)["body"])
        results = graph.node("Scan", operands, len(one.output), body=body, num_scan_inputs=count)
        for lane, node in enumerate((one, other)):
            for place, (name, both) in enumerate(zip(node.output, results, strict=True)):
                if name:
                    own = graph.op("Gather", both, graph.integers(lane), axis=int(place >= states))
                    graph.node("Identity", [in_order(node, "output", place, own)], [name])
            del node.output[:]


def _step(site: RewriteSite, one: onnx.GraphProto, other: onnx.GraphProto) -> onnx.GraphProto:
    body, editor = helper.make_graph([], "step", [], []), site.editor
    graph = editor.builder(site.graph).nested(body)
    names = {value.name: graph.fresh("step") for value in one.input}
    for node, twin in zip(one.node, other.node, strict=True):
        settings, rank, operands = attributes(node), len(site.shapes[node.output[0]].shape or ()), []
        for place, (name, twin_name) in enumerate(zip(node.input, twin.input, strict=True)):
            if (value := editor.value(name)) is None:
                name = names[name]
            elif node.op_type in _BROADCASTS:
                both = np.stack([value, np.asarray(editor.value(twin_name))])
                name = editor.constant(np.expand_dims(both, tuple(range(1, 1 + rank - value.ndim))))
            elif (node.op_type, place) in (("Unsqueeze", 1), ("Slice", 3)):
                name = editor.constant(value + (value >= 0))
            elif node.op_type == "Reshape":
                name = editor.constant(np.insert(value, 0, 2))
            operands.append(name)
        if node.op_type == "Split":
            settings["axis"] = settings.get("axis", 0) % rank + 1
        with graph.source(*sources_of(node, twin)):
            if node.op_type == "Gemm":
                results = [graph.op("MatMul", *operands[:2])]
                results = [graph.op("Add", *results, operands[2])] if operands[2:] else results
            else:
                results = graph.node(node.op_type, operands, len(node.output), **settings)
        names.update(zip(node.output, results, strict=True))
    for ours, theirs in ((body.input, one.input), (body.output, one.output)):
        ours.extend(helper.make_tensor_value_info(names[v.name], site.shapes[v.name].element, None) for v in theirs)
    return body
