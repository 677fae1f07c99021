"""Exports that give their inputs back, so that a test sees exactly what a model was given."""

import numpy as np
import onnx
from onnx import helper

from trtstudio.runtime.data_options import DataOptions
from trtstudio.runtime.datasets.chunks import chunks_of
from trtstudio.runtime.datasets.listing import list_files
from trtstudio.runtime.model import Model
from trtstudio.runtime.prediction import Prediction, Skipped
from trtstudio.runtime.predictor import Predictor
from trtstudio.runtime.spec import STATE_IN, STATE_OUT, ExportSpec, Segment, SizeRange, State, TensorSpec
from trtstudio.runtime.streaming import stream_chunks

BATCH = SizeRange(1, 8, 32)


def _port(name, dtype):
    kind = onnx.TensorProto.STRING if dtype == "string" else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, None)


def _opened(folder, nodes, ports, inputs, outputs, **more):
    graph = helper.make_graph(nodes, "g", *([_port(*port) for port in side] for side in ports))
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), folder / "echo.onnx")
    segment = Segment("onnxruntime", "echo.onnx", *(tuple(name for name, _ in side) for side in ports))
    return Model(folder, cpu=True, export_spec=ExportSpec(inputs, outputs, (segment,), **more))


def echo(folder, *shape, dtype="float32", inputs=None, batched=True, **more):
    """The output for an input `x` is `x!`."""
    inputs = tuple(inputs or [TensorSpec("x", dtype, shape)])
    outputs = tuple(TensorSpec(f"{spec.name}!", spec.dtype, spec.shape) for spec in inputs)
    nodes = [helper.make_node("Identity", [spec.name], [f"{spec.name}!"]) for spec in inputs]
    ports = [[(spec.name, spec.dtype) for spec in side] for side in (inputs, outputs)]
    return _opened(folder, nodes, ports, inputs, outputs, batched=batched, **more)


def summing(folder, *shape):
    """Stateful: `x!` is the sum of every `x` so far."""
    before, after = f"{STATE_IN}0", f"{STATE_OUT}0"
    nodes = [helper.make_node("Add", ["x", before], ["x!"]), helper.make_node("Identity", ["x!"], [after])]
    ports = [[(name, "float32") for name in side] for side in (("x", before), ("x!", after))]
    x, y, state = (TensorSpec(name, "float32", shape) for name in ("x", "x!", before))
    return _opened(folder, nodes, ports, (x,), (y,), batched=True, states=(State(state, after),))


def averaging(folder, length):
    """`x!` is the mean of each sample."""
    axes = helper.make_node("Constant", [], ["axes"], value_ints=[1])
    nodes = [axes, helper.make_node("ReduceMean", ["x", "axes"], ["x!"])]
    x, y = TensorSpec("x", "float32", (BATCH, length)), TensorSpec("x!", "float32", (BATCH, 1))
    return _opened(folder, nodes, [[("x", "float32")], [("x!", "float32")]], (x,), (y,), batched=True)


def looking_up(folder):
    """`x!` is ten times an index from 0 to 2. Any other makes the model fail."""
    table = helper.make_node("Constant", [], ["table"], value_floats=[0.0, 10.0, 20.0])
    nodes = [table, helper.make_node("Gather", ["table", "x"], ["x!"])]
    x, y = TensorSpec("x", "int64", (BATCH, 1)), TensorSpec("x!", "float32", (BATCH, 1))
    return _opened(folder, nodes, [[("x", "int64")], [("x!", "float32")]], (x,), (y,), batched=True)


class Ran:
    """All that comes of some files. `done` is how many parts of the one file an earlier run finished."""

    def __init__(self, model, *paths, done=0, **options):
        predictor, files = Predictor(model, DataOptions(**options)), list_files(paths)
        items = list(stream_chunks(chunks_of(files, predictor, {files[0].name: done}), [predictor], list))
        answers = [answer for item in items if isinstance(item, list) for answer in item]
        self.parts = sum(not isinstance(item, list) for item in items)
        self.found = [answer for answer in answers if isinstance(answer, Prediction)]
        self.skipped = [answer for answer in answers if isinstance(answer, Skipped)]
        self.reasons = [str(answer.error) for answer in self.skipped]
        self.remarks = " ".join(predictor.remarks)

    def given(self, name="x"):
        assert self.found, self.reasons
        return np.concatenate([found.outputs[f"{name}!"] for found in self.found])

    def places(self, key):
        return [found.place[key] for found in self.found]

    @property
    def question(self):
        (only,) = self.skipped
        assert not self.found
        return only.error.option, only.error.proposal
