"""Freezes a SavedModel: each variable becomes a constant, read from its checkpoint without running any node."""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace

import numpy as np
import tensorflow as tf

from trtstudio.core import limits
from trtstudio.core.errors import UserError
from trtstudio.core.graph import reach
from trtstudio.readers.tensorflow import files, schema
from trtstudio.readers.tensorflow.convert.kernels import first_line
from trtstudio.readers.tensorflow.files import GraphFile
from trtstudio.readers.tensorflow.graph import VARIABLES, Graph, Node, Port, consumers
from trtstudio.readers.tensorflow.schema import attribute
from trtstudio.runtime.spec import Array

_CARRIERS = frozenset({"Identity", "Switch", "Merge", "Enter", "Exit", "NextIteration"})
_SAME_SAVE = "Check that the files of weights are those that were saved with this graph."


def freeze(model: GraphFile, graph: Graph) -> Graph:
    variables = [node for node in graph.values() if node.op in VARIABLES]
    frozen, users = dict(graph), consumers(graph)
    if variables:
        frozen |= {it.name: it.holding(value) for it, value in zip(variables, _values(model, variables), strict=True)}
    # Some versions of TensorFlow froze a variable, and left the nodes that read it as they were.
    handles = {
        port.node
        for it in graph.values()
        for port, kind in zip(it.inputs, it.input_types, strict=True)
        if kind == schema.RESOURCE
    }
    for variable in (frozen[name] for name in handles if frozen[name].op == "Const"):
        kind = attribute(type=variable.get("dtype"))
        carriers = reach([variable.name], lambda name: [it.name for it in users[name] if _carries(it)])
        for name in carriers - {variable.name}:
            frozen[name] = replace(graph[name], attributes={**graph[name].attributes, "T": kind})
        for node in (user for name in carriers for user in users[name]):
            frozen.update((it.name, it) for it in _reading_a_constant(node))
    return frozen


def _carries(node: Node) -> bool:
    return node.op in _CARRIERS and node.get("T") == schema.RESOURCE


def _reading_a_constant(node: Node) -> list[Node]:
    if node.op == "ReadVariableOp":
        return [node.relaying(node.inputs[0])]
    if not node.op.startswith("ResourceGather"):
        return []
    types = {"Tparams": node.attributes["dtype"], "Tindices": node.attributes["Tindices"]}
    if node.op == "ResourceGatherNd":
        return [node.becomes("GatherNd", node.inputs, **types)]
    depth = node.get("batch_dims")
    axis = Node(f"{node.name}/flow.axis", "Const", origin=node.source).holding(np.array(depth, np.int32))
    axis = replace(axis, controls=(node.inputs[1].node,))  # which keeps it inside the node's loop
    settings = {"Taxis": attribute(type=schema.INT32), "batch_dims": attribute(i=depth)}
    return [axis, node.becomes("GatherV2", [*node.inputs, Port(axis.name)], **types, **settings)]


def _values(model: GraphFile, variables: list[Node]) -> list[Array]:
    keys, stem = files.checkpoint_keys(model), model.source.checkpoint
    assert stem
    values = []
    try:
        with contextlib.chdir(stem.parent):  # TensorFlow would take brackets in the path for a pattern
            reader = tf.compat.v1.train.NewCheckpointReader(f"./{stem.name}")
            shapes = reader.get_variable_to_shape_map()
            for node in variables:
                key, part = keys.get(node.name, (node.get("shared_name") or node.name, ""))
                if key not in shapes:
                    raise UserError(f"The saved weights hold no value for '{node.name}'. {_SAME_SAVE}")
                if math.prod(shapes[key]) > limits.TENSOR_ELEMENTS:
                    raise ValueError(f"'{key}' has more numbers than one tensor can")
                values.append(_fitted(node, _part(np.asarray(reader.get_tensor(key)), part)))
    except (tf.errors.OpError, ValueError, IndexError) as error:
        raise UserError(
            f"The saved weights are damaged or cut off ({first_line(error)}). Download or export them again."
        ) from error
    return values


def _part(whole: Array, part: str) -> Array:
    """A partitioned variable's slice, which is written like "100 8 0,50:-"."""
    spans = [text.partition(",") for text in part.rpartition(" ")[2].split(":")] if part else []
    return np.asarray(whole[tuple(slice(int(a), int(a) + int(n)) if n else slice(None) for a, _, n in spans)])


def _fitted(node: Node, value: Array) -> Array:
    declared = schema.read_shape(node.get("shape")) if node.op != "Variable" else None
    if declared is not None and None not in declared and declared != value.shape:
        raise UserError(f"The saved value of '{node.name}' has another size than the model needs. {_SAME_SAVE}")
    return value.astype(object) if value.dtype.kind == "S" else value
