"""Gives every exported node a layer, and names nodes and tensors after the layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx
from onnx import helper

from trtstudio.core.graph import SourceNode
from trtstudio.ir.graph import all_graphs, arrange, declared, needed_nodes, reads
from trtstudio.ir.provenance import with_inner
from trtstudio.readers.pytorch.child.recorder import UniqueNames, layer_of, role_of


def name_after_layers(
    graph: onnx.GraphProto, known: Mapping[str, str], layers: dict[str, SourceNode], outputs: Sequence[str]
) -> dict[str, str]:
    """The layer of each node, by the node's new name. A layer's first result and its node take its name.

    `known` has the layers of some nodes, by their old names. `layers` gains one for each other node that reads data.
    """
    arrange(graph.node, needed_nodes(graph.node, [value.name for value in graph.output]))
    nodes, inputs = list(graph.node), [value.name for value in graph.input]
    owners = _owners(nodes, known, layers, inputs)
    readers: dict[str, set[str]] = {value.name: {""} for value in graph.output}
    for node, owner in zip(nodes, owners, strict=True):
        for name in reads(node) if node.op_type not in ("Shape", "Size") else ():
            readers.setdefault(name, set()).add(owner)
    data, unique = _data(nodes, inputs), UniqueNames([*inputs, *layers, *outputs])
    renamed: dict[str, str] = {}
    named, result = {*inputs, *outputs}, {}
    for node, owner in zip(nodes, owners, strict=True):
        first = next(filter(None, node.output))
        leaves = first in data and readers.get(first, set()) - {owner}
        for inner in with_inner(node):
            is_result = inner is node and leaves and owner not in named
            inner.name = owner if is_result else unique(f"{owner}/{inner.op_type}")
            named.add(inner.name)
            inner.doc_string, result[inner.name] = "", owner
            del inner.metadata_props[:]
            renamed |= {old: f"{inner.name}:{n}" if n else inner.name for n, old in enumerate(inner.output) if old}
    made = set()
    for value, name in zip(graph.output, outputs, strict=True):
        if value.name in renamed and value.name not in made:
            made.add(value.name)
        else:  # an input, a weight, or an earlier output
            result[copy := unique(f"{name}/Identity")] = owners[-1] if owners else inputs[0]
            graph.node.append(helper.make_node("Identity", [value.name], [copy], copy))
            value.name = copy
        renamed[value.name] = name
    for body in all_graphs(graph):
        for node in body.node:
            node.input[:] = [renamed.get(name, name) for name in node.input]
            node.output[:] = [renamed.get(name, name) for name in node.output]
        for item in declared(body):
            item.name = renamed.get(item.name, item.name)
    return result


def layers_by_weights(graph: onnx.GraphProto, model: Any, prefix: str, layers: dict[str, SourceNode]) -> dict[str, str]:
    """For a run that could not be watched: a node that reads a module's weights is that module. Adds to `layers`."""
    modules, data = dict(model.named_modules()), _data(graph.node, [value.name for value in graph.input])
    unique, owners, holders, previous = UniqueNames(layers), {}, dict[str, str](), ("", "", set[str]())
    for node in graph.node:
        paths = (
            holders.get(name) or name.removeprefix(prefix).rpartition(".")[0] for name in node.input if name not in data
        )
        path = next((path for path in paths if path and path in modules), "")
        if data.isdisjoint(node.output):
            holders |= dict.fromkeys(node.output, path)
        elif path:
            # A matrix product and the sum with its bias are one call.
            if path != previous[0] or previous[2].isdisjoint(node.input) or node.op_type != "Add":
                name = unique(path)
                layers[name] = replace(layer_of(modules[path], path), name=name)
                previous = path, name, set(node.output)
            owners[node.name] = previous[1]
    return owners


def _data(nodes: Sequence[onnx.NodeProto], inputs: Sequence[str]) -> set[str]:
    """The tensors that depend on an input's values, and not just on its shape."""
    data = set(inputs)
    for node in nodes:
        if node.op_type not in ("Shape", "Size") and not data.isdisjoint(reads(node)):
            data.update(node.output)
    return data


def _owners(
    nodes: Sequence[onnx.NodeProto], known: Mapping[str, str], layers: dict[str, SourceNode], inputs: Sequence[str]
) -> list[str]:
    """Constants and arithmetic on sizes go to the first layer that reads them."""
    data, unique = _data(nodes, inputs), UniqueNames(layers)
    owners = [known.get(node.name, "") if data.intersection(node.output) else "" for node in nodes]
    scope: tuple[str, ...] = ()
    for place, node in enumerate(nodes):
        if owners[place]:
            scope = layers[owners[place]].scope
        elif data.intersection(node.output):
            owners[place] = name = unique(".".join((*scope, node.op_type.lower())))
            layers[name] = SourceNode(name, node.op_type, (), role_of(node.op_type), scope)
    first_reader: dict[str, str] = {}
    for place, node in reversed(list(enumerate(nodes))):
        readers = (first_reader[name] for name in node.output if name in first_reader)
        owners[place] = owners[place] or next(readers, inputs[0])
        first_reader |= dict.fromkeys(reads(node), owners[place])
    return owners
