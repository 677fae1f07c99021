"""Finds the type and shape of every tensor, in one walk that never reads or copies a weight.

ONNX's own whole-graph inference stops at each computed shape and at each loop. This asks it about one node at a time,
and computes small values on the way, so shapes that are made by arithmetic come out as numbers.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from trtstudio.core.graph import Shape, common_shape, sharpest_shape
from trtstudio.ir.evaluate import MOVES, evaluate, is_computable
from trtstudio.ir.graph import attributes, operand, operator
from trtstudio.ir.provenance import all_nodes
from trtstudio.ir.symbolic_sizes import Term, difference, terms_of, total
from trtstudio.ir.type_inference import CONTRIBUTED, UNKNOWN, TensorType, ask_onnx, ask_onnxruntime, read_type
from trtstudio.runtime.spec import Array, Size, SizeRange, TensorSpec, has_ranges

SMALL = 256  # elements; a larger tensor is not a shape


def _common(one: TensorType, other: TensorType) -> TensorType:
    """What holds of a tensor that may be either."""
    return TensorType(one.element or other.element, common_shape(one.shape, other.shape), one.container)


def _completed(found: TensorType, hint: TensorType) -> TensorType:
    shape = sharpest_shape(found.shape, hint.shape)
    return TensorType(found.element or hint.element, shape, found.container or hint.container)


class Shapes:
    """The types of a model whose nodes are in running order. `given` fixes the shapes of its inputs."""

    def __init__(self, model: onnx.ModelProto, given: Mapping[str, Shape | None] | None = None) -> None:
        self.types: dict[str, TensorType] = {}
        self.values: dict[str, Array] = {}  # of small tensors that no input's values affect
        self.misfits: dict[str, str] = {}  # by node name: why its inputs do not fit it
        self._partial: dict[str, Array] = {}  # shapes that hold terms, not only numbers
        self._filled: dict[str, tuple[Term, ...]] = {}  # the shapes of tensors that were made to such a shape
        self._opsets = tuple((opset.domain, opset.version) for opset in model.opset_import)
        self._computes = dict(self._opsets).get("", 0) >= 13  # older operators take their settings otherwise
        self._named: dict[str, int] = {}
        for value in model.graph.input:
            self.types[value.name] = declared = read_type(value.type)
            if (shape := (given or {}).get(value.name)) is not None:
                self.types[value.name] = declared._replace(shape=shape)
                for dim, size in zip(value.type.tensor_type.shape.dim, shape, strict=False):
                    if dim.dim_param and size is not None:
                        self._named[dim.dim_param] = size
        self._walk(model.graph)

    def __getitem__(self, name: str) -> TensorType:
        return self.types.get(name, UNKNOWN)

    def integer(self, name: str) -> int | None:
        """The value of a tensor that is known to hold one whole number."""
        value = self.values.get(name)
        return int(value.item()) if value is not None and value.size == 1 and value.dtype.kind in "iu" else None

    def _walk(self, graph: onnx.GraphProto) -> list[TensorType]:
        for weight in graph.initializer:
            self._take_constant(weight.name, weight)
        declared = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        for node in graph.node:
            self.misfits.pop(node.name, None)
            found = self._outputs(node)
            for index, name in enumerate(node.output):
                kind = found[index] if index < len(found) else UNKNOWN
                # A declared shape may be false, so it only fills what inference leaves open.
                if name in declared and not (kind.sized and kind.element):
                    kind = _completed(kind, read_type(declared[name], self._named))
                self.types[name] = kind
                self.values.pop(name, None)
                self._partial.pop(name, None)
                self._filled.pop(name, None)
            if self._computes:
                self._compute(node)
        self.types.pop("", None)
        return [self[value.name] for value in graph.output]

    def _take_constant(self, name: str, tensor: onnx.TensorProto) -> None:
        self.types[name] = TensorType(tensor.data_type, tuple(tensor.dims))
        if math.prod(tensor.dims) <= SMALL and tensor.data_location != TensorProto.EXTERNAL:
            self.values[name] = numpy_helper.to_array(tensor)

    def _outputs(self, node: onnx.NodeProto) -> list[TensorType]:
        kind = operator(node)
        if kind in ("If", "Loop", "Scan"):
            return {"If": self._if, "Loop": self._loop, "Scan": self._scan}[kind](node)
        if kind == "Constant" and node.attribute and node.attribute[0].name == "value":
            return [TensorType(node.attribute[0].t.data_type, tuple(node.attribute[0].t.dims))]
        if node.domain not in ("", "ai.onnx.ml", CONTRIBUTED):
            return []
        data = tuple(
            (value.dtype, value.shape, value.tobytes()) if value is not None and _steers(node, value) else None
            for value in map(self.values.get, node.input)
        )
        pattern = onnx.NodeProto(op_type=node.op_type, domain=node.domain, attribute=node.attribute)
        pattern.output.extend(name and f"out{index}" for index, name in enumerate(node.output))
        inputs = tuple(self[name] if name else None for name in node.input)
        if kind == "STFT" and inputs[0] and inputs[0].shape and len(inputs[0].shape) == 2:  # as PyTorch writes it
            inputs = (inputs[0]._replace(shape=(*inputs[0].shape, 1)), *inputs[1:])
        if node.domain == CONTRIBUTED:
            return list(ask_onnxruntime(pattern.SerializeToString(), inputs, self._opsets))
        found = ask_onnx(pattern.SerializeToString(), inputs, data, self._opsets)
        if isinstance(found, str):
            if all(kind is None or (kind.element and kind.shape is not None) for kind in inputs):
                self.misfits[node.name] = found
            shapeless = tuple(kind and kind._replace(shape=None) for kind in inputs)
            found = ask_onnx(pattern.SerializeToString(), shapeless, (None,) * len(inputs), self._opsets)
            return [] if isinstance(found, str) else list(found)
        return self._refined(node, list(found))

    def _refined(self, node: onnx.NodeProto, found: list[TensorType]) -> list[TensorType]:
        """Add what ONNX does not infer."""
        first = self[operand(node, 0)]
        if node.op_type in _SHAPE_OPERANDS and not found[0].sized:
            target = operand(node, _SHAPE_OPERANDS[node.op_type])
            if target in self._partial:
                sizes = [
                    size if isinstance(size, int) and size > (node.op_type == "Expand") else None
                    for size in self._partial[target].flat
                ]
                found[0] = _completed(found[0], TensorType(shape=tuple(sizes)))
            elif node.op_type == "Reshape" and (rank := self[target].elements) is not None and rank <= SMALL:
                found[0] = _completed(found[0], TensorType(shape=(None,) * rank))
        elif node.op_type == "Reshape" and first.sized and first.elements != found[0].elements:
            self.misfits[node.name] = f"{first.elements} numbers cannot be reshaped to {found[0].shape}"
        elif node.op_type in _WINDOWED and first.sized and first.elements and found[0].shape:
            too_small = not found[0].elements or self._overhangs(node, first.shape or ())
            if too_small:
                self.misfits[node.name] = f"{first.shape} is smaller than the window"
        if node.op_type in POOLS and (counts := shortened_axes(node, first.shape)):
            shape = tuple(counts.get(axis, size) for axis, size in enumerate(found[0].shape or ()))
            found = [kind._replace(shape=shape) for kind in found]
        if node.op_type in ("Pad", "Concat") and not found[0].sized:
            sizes = [size if isinstance(size, int) and size >= 0 else None for size in self._summed(node)]
            found[0] = _completed(found[0], TensorType(shape=tuple(sizes) or None))
        if node.op_type in _KEEPS_TYPE:
            found[0] = _completed(found[0], first)
        if node.op_type in _KEEPS_RANK and found[0].shape is None and first.shape is not None:
            found[0] = found[0]._replace(shape=(None,) * len(first.shape))
        return found

    def _overhangs(self, node: onnx.NodeProto, shape: Shape) -> bool:
        """ONNX rounds towards zero, and so counts one window where none fits. ONNX Runtime pools with it as it is."""
        settings, second = attributes(node), self[operand(node, 1)].shape or ()
        if node.op_type == "STFT":
            return (self[operand(node, 2)].elements or self.integer(operand(node, 3)) or 0) > (shape[1] or 0)
        if node.op_type != "Conv" or settings.get("auto_pad", "").startswith("SAME"):
            return False
        rank = len(shape) - 2
        pads = settings.get("pads", [0] * 2 * rank)
        columns = zip(shape[2:], second[2:], settings.get("dilations", [1] * rank), pads, pads[rank:], strict=False)
        return any(size + before + after <= gap * ((kernel or 1) - 1) for size, kernel, gap, before, after in columns)

    def _terms(self, name: str) -> tuple[Term, ...]:
        return self._filled.get(name) or terms_of(name, self[name].shape or ())

    def _summed(self, node: onnx.NodeProto) -> list[Term]:
        """The shape that a Pad or a Concat gives, or nothing where too little is known."""
        first = self._terms(node.input[0])
        if node.op_type == "Pad":
            if self[operand(node, 1)].shape != (2 * len(first),) or operand(node, 3):
                return []
            pads = self._as_partial(node.input[1])
            return list(map(total, first, pads, pads[len(first) :]))
        parts, axis = list(map(self._terms, node.input)), attributes(node).get("axis", 0)
        if not first or any(len(part) != len(first) for part in parts):
            return []
        return [total(*sizes) if at == axis % len(first) else None for at, sizes in enumerate(zip(*parts, strict=True))]

    def _compute(self, node: onnx.NodeProto) -> None:
        kind, result = operator(node), node.output[0] if node.output else ""
        source = self[operand(node, 0)]
        if kind == "Constant" and node.attribute and node.attribute[0].name == "value":
            self._take_constant(result, node.attribute[0].t)
        elif kind == "Shape" and source.shape is not None:
            limits = attributes(node)
            self._record(result, np.array(self._terms(node.input[0])[limits.get("start") : limits.get("end")], object))
        elif kind == "Size" and source.sized:
            self.values[result] = np.array(source.elements, np.int64)
        elif (target := self._fill_target(node)) in self._partial:
            self._filled[result] = tuple(self._partial[target].flat)
        elif any(name in self._partial for name in node.input):
            self._compute_partly(node)
        elif all(name in self.values for name in node.input if name) and is_computable(node):
            sizes = [self[name].elements for name in node.output if name]
            if all(size is not None and size <= SMALL for size in sizes) or kind in ("NonZero", "Unique", "Compress"):
                outputs = evaluate(node, [self.values.get(name) for name in node.input]) or []
                for name, value in zip(node.output, outputs, strict=False):
                    self.types[name] = self[name]._replace(shape=value.shape)
                    if name:
                        self.values[name] = value

    def _fill_target(self, node: onnx.NodeProto) -> str:
        """The shape that the node fills with one number, if that is what it does."""
        if operator(node) == "Expand" and self[node.input[0]].shape == ():
            return operand(node, 1)
        return operand(node, 0) if operator(node) == "ConstantOfShape" else ""

    def _compute_partly(self, node: onnx.NodeProto) -> None:
        kind, result = operator(node), node.output[0]
        if self[result].element not in (TensorProto.INT32, TensorProto.INT64):
            return
        if kind == "Cast":
            self._record(result, self._partial[node.input[0]])
        elif kind in ("Add", "Sub") and self[result].sized and (self[result].elements or 0) <= SMALL:
            combine = np.frompyfunc(total if kind == "Add" else difference, 2, 1)
            self._record(result, np.asarray(combine(*map(self._as_partial, node.input)), object))
        elif kind in MOVES:
            moved = len(node.input) if kind == "Concat" else 1
            if all(name in self.values for name in node.input[moved:] if name) and self[result].sized:
                inputs = [*map(self._as_partial, node.input[:moved]), *map(self.values.get, node.input[moved:])]
                for value in evaluate(node, inputs) or []:
                    self._record(result, value)

    def _as_partial(self, name: str) -> Array:
        if name in self.values:
            return self.values[name].astype(object)
        shape = [size or 0 for size in self[name].shape or ()]
        return self._partial.get(name, np.broadcast_to(np.array(None), shape))

    def _record(self, name: str, sizes: Array) -> None:
        if sizes.size > SMALL:
            return
        if not all(isinstance(size, int) for size in sizes.flat):
            self._partial[name] = sizes
        else:
            self.values[name] = sizes.astype(helper.tensor_dtype_to_np_dtype(self[name].element or TensorProto.INT64))

    def _enter(self, body: onnx.GraphProto, inputs: Sequence[TensorType]) -> list[TensorType]:
        for value, kind in zip(body.input, inputs, strict=False):
            declared = read_type(value.type, self._named)
            self.types[value.name] = kind if kind.element or kind.container else declared
        return self._walk(body)

    def _if(self, node: onnx.NodeProto) -> list[TensorType]:
        bodies = attributes(node)
        branches = [bodies["then_branch"], bodies["else_branch"]]
        then, otherwise = (self._enter(branch, ()) for branch in branches)
        if (condition := self.values.get(node.input[0])) is not None:
            for idle in all_nodes(branches.pop(int(condition.all()))):
                self.misfits.pop(idle.name, None)
        reasons = [[self.misfits[it.name] for it in branch.node if it.name in self.misfits] for branch in branches]
        if all(reasons):
            self.misfits[node.name] = reasons[0][0]
        if condition is not None:
            return then if condition.all() else otherwise
        return [_common(one, other) for one, other in zip(then, otherwise, strict=False)]

    def _loop(self, node: onnx.NodeProto) -> list[TensorType]:
        body = attributes(node)["body"]
        counters = [TensorType(TensorProto.INT64, ()), TensorType(TensorProto.BOOL, ())]
        states = [self[name] for name in node.input[2:]]
        while True:  # a state may change its shape from turn to turn; each round gives up at least one size
            results = self._enter(body, counters + states)[1:]
            settled = [_common(state, result) for state, result in zip(states, results, strict=False)]
            if settled == states:
                break
            states = settled
        turns = self.integer(operand(node, 0))
        count = max(turns, 0) if turns is not None and not operand(node, 1) else None
        return states + [_stacked(result, 0, count) for result in results[len(states) :]]

    def _scan(self, node: onnx.NodeProto) -> list[TensorType]:
        values = attributes(node)
        carried = len(node.input) - values["num_scan_inputs"]
        inputs, count = [self[name] for name in node.input], None
        for index, axis in enumerate(values.get("scan_input_axes", [0] * values["num_scan_inputs"]), carried):
            if shape := list(inputs[index].shape or ()):
                count = shape.pop(axis)
                inputs[index] = inputs[index]._replace(shape=tuple(shape))
        if count == 0:  # ONNX Runtime divides by it
            self.misfits[node.name] = "there is nothing to go through"
        results = self._enter(values["body"], inputs)
        axes = values.get("scan_output_axes", [0] * len(results))
        return results[:carried] + [_stacked(r, axis, count) for r, axis in zip(results[carried:], axes, strict=False)]


_SHAPE_OPERANDS = {"Reshape": 1, "Expand": 1, "ConstantOfShape": 0, "Resize": 3}
POOLS = ("AveragePool", "LpPool", "MaxPool")
_WINDOWED = {"Conv", "STFT", *POOLS}
_KEEPS_TYPE = {"GroupNormalization", "MeanVarianceNormalization"}
_KEEPS_RANK = {"Slice", "Pad", "Tile", "Resize", "Split", "TopK"}
# No value of an input changes these operators' shapes, so leaving values out lets more answers be reused.
_NEVER_STEERED = {"Add", "Sub", "Mul", "Div", "Conv", "ConvTranspose", "BatchNormalization", "MatMul", "Gemm"}


def shortened_axes(pool: onnx.NodeProto, shape: Shape | None) -> dict[int, int]:
    """The number of windows along each axis on which rounding up would start one in the padding.

    PyTorch and ONNX Runtime drop that window; ONNX's inference does so only from operator set 22.
    """
    settings = attributes(pool)
    if not settings.get("ceil_mode") or settings.get("auto_pad", "NOTSET").startswith("SAME") or not shape:
        return {}
    rank, counts = len(shape) - 2, {}
    pads, ones = settings.get("pads", [0] * 2 * rank), [1] * rank
    strides, dilations = settings.get("strides", ones), settings.get("dilations", ones)
    columns = settings["kernel_shape"], strides, dilations, pads, pads[rank:]
    for axis, (size, kernel, stride, gap, before, after) in enumerate(zip(shape[2:], *columns, strict=False), 2):
        if size is not None and stride > 0:
            last = -((gap * (kernel - 1) + 1 - size - before - after) // stride)
            if last * stride >= size + before:
                counts[axis] = last
    return counts


def _steers(node: onnx.NodeProto, value: Array) -> bool:
    return value.dtype.kind in "iuf" and node.op_type not in _NEVER_STEERED


def _stacked(kind: TensorType, axis: int, count: int | None) -> TensorType:
    if kind.shape is None:
        return kind
    axis %= len(kind.shape) + 1
    return kind._replace(shape=(*kind.shape[:axis], count, *kind.shape[axis:]))


def dtype_name(element: int) -> str:
    if element == TensorProto.STRING:
        return "string"
    return helper.tensor_dtype_to_np_dtype(element).name if element else "object"


class Sizes:
    """Every tensor's sizes for given inputs, as numbers or ranges. None is a size that depends on the data."""

    def __init__(self, model: onnx.ModelProto, inputs: Sequence[TensorSpec]) -> None:
        def at(end: str) -> Shapes:
            shapes = {spec.name: spec.shape for spec in inputs if spec.shape is not None}
            return Shapes(model, {name: tuple(getattr(s, end, s) for s in shape) for name, shape in shapes.items()})

        self.opt = at("opt")
        self.ends = (at("min"), at("max")) if has_ranges(inputs) else ()

    def spec(self, name: str) -> TensorSpec:
        opt = self.opt[name]
        shapes = [opt.shape, *(end[name].shape for end in self.ends)]
        if any(shape is None or len(shape) != len(opt.shape or ()) for shape in shapes):
            return TensorSpec(name, dtype_name(opt.element), None)
        return TensorSpec(name, dtype_name(opt.element), tuple(map(_span, zip(*shapes, strict=True))))

    def sized(self, name: str) -> bool:
        return self.opt[name].sized and all(end[name].sized for end in self.ends)


def _span(sizes: tuple[int, ...]) -> Size | None:
    if None in sizes:
        return None
    return sizes[0] if min(sizes) == max(sizes) else SizeRange(min(sizes), sizes[0], max(sizes))


def with_stand_in_sizes(model: onnx.ModelProto) -> Shapes:
    """With a number of its own for each free size, which shows what a Reshape does, and which sizes are equal."""
    numbers: dict[str, int] = {}
    given = {
        value.name: tuple(
            size.dim_value or numbers.setdefault(size.dim_param or str(axis), 61 + 6 * len(numbers))
            for axis, size in enumerate(value.type.tensor_type.shape.dim)
        )
        for value in model.graph.input
    }
    return Shapes(model, given)
