"""Brings a loaded model to our own form: unique, tagged names, our operator set, and 32-bit floats."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change
from trtstudio.ir.builder import IR_VERSION, OPSET
from trtstudio.ir.evaluate import plain_session
from trtstudio.ir.graph import Editor, all_graphs, arrange, attributes
from trtstudio.ir.provenance import all_nodes, tag
from trtstudio.ir.shapes import Shapes
from trtstudio.readers.base import damaged
from trtstudio.readers.onnx.file import TYPE_SETTINGS, tensors
from trtstudio.readers.onnx.opset_downgrade import downgrade
from trtstudio.readers.onnx.opset_upgrade import upgrade
from trtstudio.readers.onnx.validity import check_nodes
from trtstudio.rewrite.operators import rewrite_operators

_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)


def name_nodes(model: onnx.ModelProto) -> None:
    """Make each node its own source. One without a name of its own is called after its result."""
    nodes = list(all_nodes(model.graph))
    taken = {"", *(value.name for value in model.graph.input)}
    unnamed = []
    for node in nodes:
        if node.name in taken:
            unnamed.append(node)
        taken.add(node.name)
    for place, node in enumerate(unnamed):
        name = node.output[0]
        while name in taken:
            name = f"{name or node.op_type}_{place}"
        node.name = name
        taken.add(name)
    for node in nodes:
        tag(node, [node.name])


def drop_declarations(model: onnx.ModelProto) -> None:
    """Weights listed as inputs are not inputs. Inner shapes are often stale, and all are once a size is changed."""
    del model.training_info[:]
    for graph in all_graphs(model.graph):
        weights = {weight.name for weight in graph.initializer}
        arrange(graph.input, [value for value in graph.input if value.name not in weights])
        # ONNX cannot infer what an operator of another domain gives, so there the file's word is all that there is.
        opaque = {name for node in graph.node if node.domain not in ("", "ai.onnx") for name in node.output}
        arrange(graph.value_info, [value for value in graph.value_info if value.name in opaque])


def standard_version(model: onnx.ModelProto) -> int:
    return max((opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")), default=1)


def change_opset(model: onnx.ModelProto, path: Path) -> list[Change]:
    version, target = standard_version(model), OPSET
    if version > onnx.defs.onnx_opset_version():
        raise UserError(
            f"{path.name} uses ONNX operator set {version}, and the newest that is known here is "
            f"{onnx.defs.onnx_opset_version()}. Export it again with operator set {OPSET}."
        )
    _declare(model, version)
    check_nodes(model, path)
    if version > OPSET:
        target = downgrade(model, version)
    elif version < OPSET:
        try:
            upgrade(model, version)
        except (TypeError, ValueError) as error:  # ONNX no longer defines its retired operators, so none was checked
            raise damaged(path.name, f"one of its old operators has the wrong settings ({error})") from None
    _declare(model, target)
    model.ir_version = max(IR_VERSION, helper.find_min_ir_version_for([helper.make_opsetid("", target)]))
    if target == OPSET:
        return []
    if not _onnxruntime_takes(model):
        raise UserError(
            f"{path.name} uses operators of ONNX operator set {target}, which is too new to be run and checked here. "
            f"Export it again with operator set {OPSET}."
        )
    return [Change(f"The graph needs ONNX operator set {target}, so an older TensorRT may not be able to rebuild it.")]


def make_runnable(model: onnx.ModelProto) -> list[Change]:
    """The file's graph is the reference, so it has to run in ONNX Runtime, and give the same answers each time."""
    editor, kinds = Editor(model), ["Dropout", "GRU", "GatherND", "LSTM", "Pad", "RNN", "Range", "ScatterND", "Where"]
    if any("auto_pad" in attributes(node) for _, node in editor.nodes("Conv")):
        kinds.append("Conv")
    changes = rewrite_operators(editor, Shapes(model), kinds) if editor.nodes(*kinds) else []
    editor.finish()
    return changes


def _onnxruntime_takes(model: onnx.ModelProto) -> bool:
    graph = onnx.parser.parse_graph("probe (float[1] x) => (float[1] x) {}")
    probe = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    try:
        plain_session(probe.SerializeToString())
    except Exception:  # ONNX Runtime's errors share no base class
        return False
    return True


def _declare(model: onnx.ModelProto, version: int) -> None:
    declared = {opset.domain: opset.version for opset in model.opset_import}
    used = {node.domain: declared.get(node.domain, 1) for node in all_nodes(model.graph)} | {"": version}
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(domain, used[domain]) for domain in sorted(used))


def has_halves(model: onnx.ModelProto) -> bool:
    declared = (value.type.tensor_type.elem_type for value in (*model.graph.input, *model.graph.output))
    return any(element in _HALVES for element in (*declared, *(tensor.data_type for tensor in tensors(model))))


def widen_types(model: onnx.ModelProto) -> None:
    for graph in all_graphs(model.graph):
        for value in (*graph.input, *graph.output, *graph.value_info):
            if value.type.tensor_type.elem_type in _HALVES:
                value.type.tensor_type.elem_type = TensorProto.FLOAT
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            if attribute.name in TYPE_SETTINGS and attribute.i in _HALVES:
                attribute.i = TensorProto.FLOAT


def widen_weight(tensor: TensorProto) -> None:
    if tensor.data_type in _HALVES:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
