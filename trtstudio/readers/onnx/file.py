"""Loads an ONNX file, and refuses one that is damaged or past the limits before anything relies on it."""

from __future__ import annotations

import graphlib
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from trtstudio.core import limits
from trtstudio.core.errors import UserError
from trtstudio.ir.provenance import all_nodes, subgraphs
from trtstudio.rewrite.editing import all_graphs, reads, sort_nodes

_PROTOBUF_BYTES = 2**31 - 1


def damaged(path: Path, fault: str) -> UserError:
    return UserError(f"{path.name} is damaged: {fault}. Download or export it again.")


def load(path: Path) -> onnx.ModelProto:
    """The model with its functions inlined and its nodes in running order. Weights in other files stay there."""
    if path.stat().st_size > _PROTOBUF_BYTES:
        raise _too_heavy(path)
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        raise damaged(path, "it is cut off or garbled") from None
    # The list of operator sets comes after the graph, so a file that ends just there still parses.
    if not model.graph.output or (model.ir_version >= 3 and not model.opset_import):
        raise damaged(path, "it is cut off, or its graph has no outputs")
    if _node_count(model, path) > limits.NODES:
        raise UserError(f"{path.name} has more than the {limits.NODES:,} nodes that can be read. Export a part of it.")
    _require_text(model, path)
    if model.functions:
        model = _inlined(model, path)
    for graph in all_graphs(model.graph):
        _densify(graph, path)
    require_bearable(model, path)
    _check_wiring(model.graph, [], path)
    return model


def _too_heavy(path: Path) -> UserError:
    return UserError(
        f"{path.name} has more than the {limits.WEIGHT_BYTES / 1e9:.0f} GB of weights that can be converted. "
        "Export a smaller model, or a part of this one."
    )


def tensors(model: onnx.ModelProto) -> Iterator[TensorProto]:
    for graph in all_graphs(model.graph):
        yield from graph.initializer
        yield from (attribute.t for node in graph.node for attribute in node.attribute if attribute.HasField("t"))


def byte_size(tensor: TensorProto) -> int:
    return math.prod(tensor.dims) * int(helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize)


def require_bearable(model: onnx.ModelProto, path: Path) -> None:
    """Judge the weights by their declared sizes, as they will be once half-precision ones are widened."""
    total = 0
    for tensor in tensors(model):
        if tensor.data_type not in helper.get_all_tensor_dtypes() or min(tensor.dims, default=0) < 0:
            raise damaged(path, f"the tensor '{tensor.name}' has no valid type or shape")
        total += byte_size(tensor) * (2 if tensor.data_type in (TensorProto.FLOAT16, TensorProto.BFLOAT16) else 1)
    if total > limits.WEIGHT_BYTES:
        raise _too_heavy(path)


def check_contents(tensor: TensorProto, path: Path) -> None:
    try:
        numpy_helper.to_array(tensor)
    except (ValueError, TypeError):
        raise damaged(path, f"the tensor '{tensor.name}' does not hold as many numbers as its shape says") from None


def _node_count(model: onnx.ModelProto, path: Path) -> int:
    """As it will be with every function inlined, which a small file can make enormous."""
    bodies = {(function.domain, function.name): function.node for function in model.functions}
    counts: dict[tuple[str, str], int] = {}

    def kinds(nodes: Iterable[onnx.NodeProto]) -> list[tuple[str, str]]:
        inner = [item for node in nodes for body in subgraphs(node) for item in all_nodes(body)]
        return [(node.domain, node.op_type) for node in (*nodes, *inner)]

    calls = {key: kinds(nodes) for key, nodes in bodies.items()}
    try:
        for key in graphlib.TopologicalSorter(calls).static_order():
            counts[key] = min(1 + sum(counts[kind] for kind in calls.get(key, ())), limits.NODES + 1)
    except graphlib.CycleError:
        raise damaged(path, "one of its functions calls itself") from None
    return sum(counts.get(kind, 1) for kind in kinds(model.graph.node))


def _require_text(model: onnx.ModelProto, path: Path) -> None:
    """Protobuf hands over bytes in place of a name that is not UTF-8."""
    for graph in all_graphs(model.graph):
        names = [value.name for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info)]
        for node in graph.node:
            names += (node.name, node.op_type, node.domain, *node.input, *node.output)
            names += (attribute.name for attribute in node.attribute)
        if not all(isinstance(name, str) for name in (*names, *(opset.domain for opset in model.opset_import))):
            raise damaged(path, "some of its names are garbled")


def _inlined(model: onnx.ModelProto, path: Path) -> onnx.ModelProto:
    known = {opset.domain for opset in model.opset_import}
    for opset in (opset for function in model.functions for opset in function.opset_import):
        if opset.domain not in known:
            known.add(opset.domain)
            model.opset_import.append(opset)
    try:
        return onnx.inliner.inline_local_functions(model, convert_version=True)
    except (RuntimeError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise damaged(path, f"its functions do not fit their calls ({error})") from None


def _densify(graph: onnx.GraphProto, path: Path) -> None:
    for sparse in graph.sparse_initializer:
        if math.prod(sparse.dims) * 8 > limits.WEIGHT_BYTES:
            raise _too_heavy(path)
        if TensorProto.EXTERNAL in (sparse.values.data_location, sparse.indices.data_location):
            raise UserError(f"{path.name} keeps sparse weights in another file. Export it with dense weights.")
        try:
            values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
            dense = np.zeros(tuple(sparse.dims), values.dtype)
            dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
        except (ValueError, IndexError, TypeError):
            raise damaged(path, f"the sparse tensor '{sparse.values.name}' is garbled") from None
        graph.initializer.append(numpy_helper.from_array(dense, sparse.values.name))
    del graph.sparse_initializer[:]


def _check_wiring(graph: onnx.GraphProto, around: list[set[str]], path: Path) -> None:
    if stuck := sort_nodes(graph):
        raise damaged(path, f"'{stuck[0].name or stuck[0].op_type}' depends on its own result")
    own = {value.name for value in (*graph.input, *graph.initializer)}
    scopes = [*around, own]
    for node in graph.node:
        if not node.output or (node.op_type == "Constant" and len(node.attribute) != 1):
            raise damaged(path, f"a {node.op_type} node has no result")
        for body in subgraphs(node):
            _check_wiring(body, scopes, path)
        _require_made(reads(node), scopes, path)
        for name in filter(None, node.output):
            if name in own:
                raise damaged(path, f"two nodes make the tensor '{name}'")
            own.add(name)
    _require_made([value.name for value in graph.output], scopes, path)


def _require_made(names: Iterable[str], scopes: list[set[str]], path: Path) -> None:
    for name in names:
        if not any(name in scope for scope in scopes):
            raise damaged(path, f"nothing makes the tensor '{name}'")


def check_nodes(model: onnx.ModelProto, path: Path) -> None:
    """Hold each standard node to its operator's definition. One that ONNX does not define is left to the diagnosis."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = versions = {opset.domain: opset.version for opset in model.opset_import}
    for node in all_nodes(model.graph):
        if node.domain not in versions or not onnx.defs.has(node.op_type, versions[node.domain], node.domain):
            continue
        try:
            if any(subgraphs(node)):
                _check_bodies(node)
            elif not onnx.defs.get_schema(node.op_type, versions[node.domain], node.domain).deprecated:
                onnx.checker.check_node(node, context)
        except onnx.checker.ValidationError as error:
            raise damaged(path, f"'{node.name}' is not a valid {node.op_type} ({str(error).splitlines()[0]})") from None


def _check_bodies(node: onnx.NodeProto) -> None:
    bodies = {attribute.name: attribute.g for attribute in node.attribute if attribute.HasField("g")}
    sizes = {name: (len(body.input), len(body.output)) for name, body in bodies.items()}
    inputs, outputs = len(node.input), len(node.output)
    expected = {
        "If": {"then_branch": (inputs - 1, outputs), "else_branch": (0, outputs)},
        "Loop": {"body": (max(inputs, 2), outputs + 1)},
        "Scan": {"body": (inputs, outputs)},
    }
    if sizes != expected.get(node.op_type, sizes):
        raise onnx.checker.ValidationError("its body does not match its inputs and outputs")
