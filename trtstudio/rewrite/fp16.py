"""Writes FP16 into the graph, which is the only way that a strongly typed TensorRT takes it.

FP16 begins at the layers that gain from it and follows the data from there. So sizes, indices and the scaling of
inputs, which FP16 would round, stay in FP32 without a rule of their own.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from trtstudio.ir.builder import OPSET, GraphBuilder
from trtstudio.ir.provenance import all_nodes, sources_of, subgraphs, with_inner
from trtstudio.ir.shapes import Shapes
from trtstudio.rewrite import decode, fourier

FP16_MAX = float(np.finfo(np.float16).max)
_HALF_TINY = 6e-7  # below this, FP16 has lost all but one digit
PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "LSTM", "GRU", "RNN"}
_ALWAYS_SINGLE = {"Cast", "CastLike", "CumSum", "GridSample", "NonMaxSuppression", "RoiAlign", "Range", "OneHot"}
_SINGLE_WHEN_LAST = {"Softmax", "LogSoftmax", "Sigmoid", "Exp"}  # small probabilities would become 0


def element_types(model: onnx.ModelProto) -> dict[str, int]:
    return {name: kind.element for name, kind in Shapes(model).types.items() if kind.element}


@functools.cache
def _takes_half(op_type: str, position: int) -> bool:
    """Whether this input's type follows the data's. Resize's scales, for one, are FP32 whatever it resizes."""
    schema = onnx.defs.get_schema(op_type, OPSET)
    formal = schema.inputs[min(position, len(schema.inputs) - 1)]
    return "tensor(float16)" in formal.types and not (op_type == "Resize" and position > 0)


def half_positions(node: onnx.NodeProto, types: Mapping[str, int]) -> list[int]:
    """Those of its inputs that are of 16 bits when it runs in 16 bits."""
    floats = (position for position, name in enumerate(node.input) if types.get(name) == TensorProto.FLOAT)
    return [position for position in floats if _takes_half(node.op_type, position)]


def fp16_nodes(model: onnx.ModelProto, any_range: bool = False) -> list[str]:
    """The names of the nodes that can run in FP16 or, with `any_range`, in BF16. They are in running order."""
    return list(_plan(model, element_types(model), (), any_range))


def _plan(
    model: onnx.ModelProto, types: Mapping[str, int], keep: Collection[str], any_range: bool = False
) -> dict[str, list[int]]:
    """For each node that runs in FP16, the positions of its FP16 inputs."""
    graph = model.graph
    unfit = {weight.name for weight in graph.initializer if not any_range and _loses_meaning(weight)}
    outputs = {value.name for value in graph.output}
    downstream: set[str] = set()
    plan = {}
    for node in graph.node:
        if node.domain or any(subgraphs(node)) or node.name.startswith((decode.PREFIX, fourier.PREFIX)):
            continue
        positions = half_positions(node, types)
        names = [node.input[position] for position in positions]
        if not names or not (node.op_type in PRODUCTS or downstream.intersection(names)):
            continue
        downstream.update(node.output)
        if (
            node.name not in keep
            and node.op_type not in _ALWAYS_SINGLE
            and not (node.op_type in _SINGLE_WHEN_LAST and node.output[0] in outputs)
            and not unfit.intersection(names)
            and all(name in types for name in (*node.input, *node.output) if name)
        ):
            plan[node.name] = positions
    return plan


def _loses_meaning(weight: TensorProto) -> bool:
    """A constant that would overflow, or vanish, such as an epsilon of 1e-12."""
    if weight.data_type != TensorProto.FLOAT:
        return False
    values = numpy_helper.to_array(weight)
    largest = max(float(values.max(initial=0)), -float(values.min(initial=0)))
    return FP16_MAX < largest < np.inf or 0 < largest < _HALF_TINY


def _shell(model: onnx.ModelProto) -> tuple[onnx.ModelProto, GraphBuilder]:
    """A model with the same inputs and outputs, and a builder that avoids every name of the old one."""
    shell = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, producer_name="trtstudio")
    shell.graph.name = model.graph.name
    shell.graph.input.extend(model.graph.input)
    shell.graph.output.extend(model.graph.output)
    builder = GraphBuilder(shell.graph)
    builder.reserve(*(weight.name for weight in model.graph.initializer))
    for node in all_nodes(model.graph):
        builder.reserve(node.name, *node.output)
    return shell, builder


def to_fp16(model: onnx.ModelProto, keep: Collection[str] = (), imitate: bool = False) -> onnx.ModelProto:
    """A copy in FP16, but for the nodes named in `keep`. Its inputs and outputs keep their types.

    With `imitate`, every node computes in FP32 and only its inputs and outputs are rounded. ONNX Runtime would skip
    that rounding in a true FP16 graph, and so hide its overflows.
    """
    types = element_types(model)
    plan = _plan(model, types, keep)
    half, builder = _shell(model)
    weights = {weight.name: weight for weight in model.graph.initializer}
    stored = np.float32 if imitate else np.float16
    as_half: dict[str, str] = {}  # a tensor's own name always means its FP32 form
    only_half: set[str] = set()

    def need_single(name: str) -> None:
        if name in only_half:
            only_half.remove(name)
            builder.node("Cast", [as_half[name]], [name], to=TensorProto.FLOAT)
        elif name in weights and name not in copied:
            copied.add(name)
            half.graph.initializer.append(weights[name])

    def rounded(name: str) -> str:
        name = builder.op("Cast", name, to=TensorProto.FLOAT16)
        return builder.op("Cast", name, to=TensorProto.FLOAT) if imitate else name

    def need_half(name: str) -> str:
        if name not in as_half:
            if name in weights:
                as_half[name] = builder.constant(numpy_helper.to_array(weights[name]).astype(np.float16), stored)
            else:
                as_half[name] = rounded(name)
        return as_half[name]

    copied: set[str] = set()
    for original in model.graph.node:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        positions = plan.get(node.name, [])
        with builder.source(*sources_of(node)):
            for position, name in enumerate(original.input):
                if position in positions:
                    node.input[position] = need_half(name)
                else:
                    need_single(name)
            for name in (name for inner in with_inner(node)[1:] for name in inner.input):
                need_single(name)
            floats = [i for i, name in enumerate(node.output) if positions and types.get(name) == TensorProto.FLOAT]
            for index in floats:
                node.output[index] = builder.fresh("half")
            half.graph.node.append(node)
            for index in floats:
                as_half[original.output[index]] = rounded(node.output[index]) if imitate else node.output[index]
                only_half.add(original.output[index])
    for value in model.graph.output:
        need_single(value.name)
    return half
