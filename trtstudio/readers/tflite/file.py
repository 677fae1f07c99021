"""Reads the flatbuffer into plain records, and checks that its parts hang together."""

from __future__ import annotations

import functools
import math
import struct
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from trtstudio.core import limits
from trtstudio.core.errors import UserError
from trtstudio.core.graph import Shape
from trtstudio.readers.base import damaged, require_weights_within_limit
from trtstudio.runtime.spec import Array

MALFORMED = (struct.error, TypeError, ValueError, LookupError, AttributeError, ArithmeticError)
_NUMBERS = "bool float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()  # noqa: SIM905
_QUANTISABLE = ("int4", "int8", "uint8", "int16", "int32", "int64")
# In these, the first converter labelled signed weights as unsigned.
_HYBRID = ("CONV_2D", "FULLY_CONNECTED", "EMBEDDING_LOOKUP", "UNIDIRECTIONAL_SEQUENCE_LSTM")


@functools.cache
def names_of(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if name.isupper()}


class Quantization(NamedTuple):
    """A stored number q stands for (q - zero) * scale. Both are shaped to meet the tensor."""

    scale: Array
    zero: Array


@dataclass(frozen=True, eq=False)
class LiteTensor:
    index: int
    name: str
    dtype: str
    shape: tuple[int, ...]  # with 1 for a free size
    declared: Shape
    quantization: Quantization | None
    is_variable: bool
    data: Array | None  # its bytes
    sparsity: Any = None

    @property
    def is_readable(self) -> bool:
        return self.dtype in (*_NUMBERS, "int4")

    @property
    def step(self) -> tuple[str, float, int] | None:
        """Of a tensor that is quantised as a whole: its type, scale and zero."""
        if self.quantization is None or self.quantization.scale.size > 1:
            return None
        return self.dtype, self.quantization.scale.item(), self.quantization.zero.item()

    def stored(self) -> Array:
        assert self.data is not None
        if self.dtype == "int4":
            pairs = self.data.view(np.int8)
            values = np.stack([pairs << 4 >> 4, pairs >> 4], 1).ravel()[: math.prod(self.shape)]
        else:
            values = self.data.view(self.dtype)
        return _densified(values, self.shape, self.sparsity) if self.sparsity else values.reshape(self.shape)

    def steps(self) -> Array:
        assert self.quantization
        return np.asarray(self.stored().astype(np.float32) - self.quantization.zero.astype(np.float32))

    def real(self) -> Array:
        return np.asarray(self.steps() * self.quantization.scale) if self.quantization else self.stored()


@dataclass(frozen=True, eq=False)
class Operator:
    index: int
    name: str  # unique in the file
    op: str  # a built-in operator's name in capitals, or a custom one's own
    inputs: tuple[LiteTensor | None, ...]
    outputs: tuple[LiteTensor, ...]
    options: Any
    custom_options: bytes | None  # None for a built-in operator
    intermediates: tuple[LiteTensor, ...] = ()  # the steps of what a fused layer works out on the way

    @property
    def bodies(self) -> list[int]:
        return [number for key, number in vars(self.options or self).items() if key.endswith("SubgraphIndex")]

    @property
    def hybrid_weights(self) -> list[LiteTensor]:
        """The quantised weights of a layer on floats, for which LiteRT rounds its input anew on every run."""
        if not any(it and it.dtype == "float32" and it.data is None for it in self.inputs):
            return []
        return [it for it in self.inputs if it and it.quantization and it.data is not None]


@dataclass(frozen=True)
class LiteSubgraph:
    inputs: tuple[LiteTensor, ...]
    outputs: tuple[LiteTensor, ...]
    operators: tuple[Operator, ...]
    tensors: tuple[LiteTensor, ...]


class LiteSignature(NamedTuple):
    subgraph: int
    inputs: dict[str, LiteTensor]
    outputs: dict[str, LiteTensor]


@dataclass(frozen=True)
class LiteFile:
    path: Path
    subgraphs: tuple[LiteSubgraph, ...]
    signatures: dict[str, LiteSignature]
    metadata: dict[str, bytes]


def unpack(content: bytes) -> Any:
    """The schema's own objects. Large buffers lie after the flatbuffer, and are brought in."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    for buffer in model.buffers:
        if buffer.offset > 1:
            buffer.data, buffer.offset, buffer.size = np.frombuffer(content, np.uint8, buffer.size, buffer.offset), 0, 0
    return model


def read(path: Path) -> LiteFile:
    require_weights_within_limit(path.name, path.stat().st_size)
    return _read(path, path.stat().st_mtime_ns)


@functools.lru_cache(maxsize=1)
def _read(path: Path, _modified: int) -> LiteFile:
    try:
        model = unpack(path.read_bytes())
        if sum(len(graph.operators or ()) for graph in model.subgraphs) > limits.NODES:
            raise UserError(f"{path.name} has more than {limits.NODES:,} nodes, which is more than TRT Studio takes.")
        if getattr(model, "externalBuffers", None):
            raise UserError(f"{path.name} keeps its weights in another file. Export it again as one file.")
        taken: Counter[str] = Counter()
        graphs = tuple(_subgraph(model, graph, taken) for graph in model.subgraphs)
        signatures = {_text(it.signatureKey): _signature(it, graphs) for it in model.signatureDefs or ()}
        metadata = {_text(it.name): bytes(_items(model.buffers[it.buffer].data)) for it in model.metadata or ()}
        bodies = [number for graph in graphs for operator in graph.operators for number in operator.bodies]
        if not graphs[0].outputs or not all(0 < number < len(graphs) for number in bodies):
            raise ValueError("no outputs, or no such body")
    except MALFORMED as error:
        raise damaged(path.name, "it is cut off, or its parts do not fit together") from error
    return LiteFile(path, graphs, signatures, metadata)


def _text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")


def _items(vector: Any) -> list[int]:
    return [] if vector is None else np.asarray(vector).tolist()


def _signature(signature: Any, graphs: tuple[LiteSubgraph, ...]) -> LiteSignature:
    tensors = graphs[signature.subgraphIndex].tensors
    sides = (signature.inputs, signature.outputs)
    return LiteSignature(
        signature.subgraphIndex, *({_text(it.name): tensors[it.tensorIndex] for it in side or ()} for side in sides)
    )


def _subgraph(model: Any, graph: Any, taken: Counter[str]) -> LiteSubgraph:
    def unique(name: str) -> str:
        """A fused operator's result lists all that went into it, the last first."""
        name = stem = name.partition(";")[0]
        while taken[name]:
            taken[stem] += 1
            name = f"{stem}_{taken[stem] - 1}"
        taken[name] += 1
        return name

    tensors = [_tensor(index, it, model.buffers[it.buffer].data) for index, it in enumerate(graph.tensors or ())]
    for index in _items(graph.inputs):
        tensors[index] = replace(tensors[index], name=unique(tensors[index].name or "input"), data=None)
    operators = []
    for number, operator in enumerate(graph.operators or ()):
        code = model.operatorCodes[operator.opcodeIndex]
        op = names_of(schema.BuiltinOperator).get(kind := max(code.builtinCode, code.deprecatedBuiltinCode), f"#{kind}")
        custom = bytes(_items(operator.customOptions)) if op == "CUSTOM" else None
        inputs, outputs = _items(operator.inputs), tuple(tensors[index] for index in _items(operator.outputs))
        if op in _HYBRID and outputs[0].dtype == "float32":
            for weights in (tensors[index] for index in inputs if index >= 0):
                if weights.dtype == "uint8" and weights.step and not weights.step[2]:
                    tensors[weights.index] = replace(weights, dtype="int8")
        operators.append(
            Operator(
                number,
                unique(outputs[0].name if outputs and outputs[0].name else op.lower()),
                op if custom is None else _text(code.customCode),
                tuple(None if index < 0 else tensors[index] for index in inputs),
                outputs,
                operator.builtinOptions or operator.builtinOptions2,
                custom,
                tuple(tensors[index] for index in _items(operator.intermediates)),
            )
        )
    ends = (tuple(tensors[index] for index in _items(side)) for side in (graph.inputs, graph.outputs))
    return LiteSubgraph(next(ends), next(ends), tuple(operators), tuple(tensors))


def _tensor(index: int, tensor: Any, data: Array | None) -> LiteTensor:
    dtype, shape = names_of(schema.TensorType).get(tensor.type, "unknown").lower(), tuple(_items(tensor.shape))
    declared = tuple(None if size < 0 else size for size in _items(tensor.shapeSignature) or shape)
    quantization, written = None, tensor.quantization
    if written and written.detailsType:
        dtype = f"block-quantised {dtype}"
    elif written and dtype in _QUANTISABLE and any(_items(written.scale)):
        scale, zero = np.asarray(written.scale, np.float32), np.array(_items(written.zeroPoint) or [0])
        if zero.size not in (1, scale.size) or not np.isfinite(scale).all():
            raise ValueError("its scales and zeros do not pair up")
        later = max(len(shape) - 1 - written.quantizedDimension, 0)  # old biases name their filter's axis
        quantization = Quantization(*(it.reshape((-1,) + (1,) * later if it.size > 1 else ()) for it in (scale, zero)))
    if data is not None and not len(data):
        data = None
    if data is not None:
        size = math.prod(shape) * (np.dtype(dtype).itemsize if dtype in _NUMBERS else 0)
        if (
            min(shape, default=0) < 0
            or size > limits.WEIGHT_BYTES
            or (size not in (0, len(data)) and not tensor.sparsity)
        ):
            raise ValueError("its data is of another size")
    name = _text(tensor.name)
    return LiteTensor(index, name, dtype, shape, declared, quantization, tensor.isVariable, data, tensor.sparsity)


def _densified(values: Array, shape: tuple[int, ...], sparsity: Any) -> Array:
    """Each level of the traversal is dense, or lists the places that it has. The last ones lie within a block."""
    order, blocked = _items(sparsity.traversalOrder), _items(sparsity.blockMap)
    places = np.zeros((1, 0), np.int64)
    for level in sparsity.dimMetadata:
        if level.format == schema.DimensionType.DENSE:
            counts, own = np.full(len(places), level.denseSize), None
        else:
            counts, own = np.diff(_items(level.arraySegments.values)), level.arrayIndices.values
        if counts.sum() > math.prod(shape):
            raise ValueError("more places than the tensor has")
        own = np.tile(np.arange(level.denseSize), len(places)) if own is None else own
        places = np.column_stack([np.repeat(places, counts, 0), own])
    index = [places[:, order.index(axis)] for axis in range(len(shape))]
    for inner, axis in enumerate(blocked, len(shape)):
        level = order.index(inner)
        index[axis] = index[axis] * sparsity.dimMetadata[level].denseSize + places[:, level]
    dense = np.zeros(shape, values.dtype)
    dense[tuple(index)] = values
    return dense
