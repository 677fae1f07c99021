"""Layers whose fused Add or Mul reads what the last layer has just written. Left alone, Hopper can get them wrong."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests import models
from tests.pipeline.converting import answers
from trtstudio.build.engine import build_engine
from trtstudio.rewrite.fp16 import to_fp16
from trtstudio.runtime.cuda import open_gpu
from trtstudio.runtime.runners.tensorrt import EngineRunner
from trtstudio.runtime.spec import SizeRange, TensorSpec

pytestmark = pytest.mark.gpu
RUNS = 40


def convolver(add, weight):
    def conv(name, x, given, made, size=1):
        return add(name, "Conv", x, weight(made, given, size, size), weight(made), pads=[size // 2] * 4)

    return conv


def shortcut(add, weight, x):
    conv = convolver(add, weight)
    x = add("relu1", "Relu", conv("first", x, 256, 256))
    main = conv("widen", add("relu2", "Relu", conv("middle", x, 256, 256, 3)), 256, 512)
    joined = add("join", "Add", main, conv("shortcut", x, 256, 512))
    return {"y": conv("last", add("relu3", "Relu", joined), 512, 16)}


def gate(add, weight, x):
    conv = convolver(add, weight)
    x = add("relu1", "Relu", conv("first", x, 64, 64))
    gated = add("gated", "Mul", conv("values", x, 64, 256), add("sigmoid", "Sigmoid", conv("gate", x, 64, 256)))
    return {"y": conv("last", add("relu2", "Relu", gated), 256, 16)}


def residual_product(add, weight, x):
    def dense(name, x):
        return add(f"{name}_bias", "Add", add(name, "MatMul", x, weight(32, 32)), weight(32))

    x = add("relu1", "Relu", dense("first", x))
    return {"y": dense("last", add("relu2", "Relu", add("join", "Add", x, dense("second", x))))}


def shortcut_and_branch(add, weight, x):
    """No CUDA graph can hold it."""
    y = shortcut(add, weight, x)["y"]

    def branch(op):
        output = helper.make_tensor_value_info(op, TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(op, [y], [op])], op, [], [output])

    positive = add("positive", "Greater", add("top", "ReduceMax", y, keepdims=0), np.float32(0))
    return {"y": add("choice", "If", positive, then_branch=branch("Abs"), else_branch=branch("Neg"))}


CASES = {
    "shortcut": (shortcut, (1, 256, 28, 28)),
    "gate in fp16": (gate, (1, 64, 56, 56)),
    "product": (residual_product, (8, 4096, 32)),
    "branch": (shortcut_and_branch, (1, 256, 28, 28)),
}


def assert_right_every_time(model, got, inputs):
    assert len({own["y"].tobytes() for own in got}) == len(inputs)
    for own, given in zip(got, inputs, strict=False):
        wanted = answers(model, **given)
        assert np.abs(own["y"] - wanted).max() < 1e-2 * np.abs(wanted).max()


@pytest.mark.parametrize("graphs", ["with graphs", "as under PyCUDA"])
@pytest.mark.parametrize("case", CASES)
def test_every_run_gives_the_same_right_answer(case, graphs, monkeypatch):
    make, shape = CASES[case]
    model, gpu = models.graph_of([TensorSpec("x", "float32", shape)], make), open_gpu()
    if graphs != "with graphs":
        monkeypatch.setattr(type(gpu), "records_graphs", False)
        monkeypatch.setattr("trtstudio.runtime.with_cuda_bindings.BindingsStream.record", lambda *_: None)
    inputs = [{"x": x} for x in np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)]
    with EngineRunner(build_engine(to_fp16(model) if "fp16" in case else model), gpu) as runner:
        got = [*map(runner.run, inputs * RUNS), *runner.stream(inputs * RUNS)]
    assert_right_every_time(model, got, inputs)


def test_so_does_a_shape_that_changes_with_every_run():
    model = models.graph_of([TensorSpec("x", "float32", (1, 256, None, 28))], shortcut)
    engine = build_engine(model, [TensorSpec("x", "float32", (1, 256, SizeRange(24, 28, 28), 28))])
    inputs = [{"x": np.random.default_rng(0).normal(size=(1, 256, rows, 28)).astype(np.float32)} for rows in (24, 28)]
    with EngineRunner(engine, open_gpu()) as runner:
        assert_right_every_time(model, [*map(runner.run, inputs * RUNS)], inputs)


def test_a_recorded_graph_keeps_its_order_without_the_events():
    from cuda.bindings import driver

    from trtstudio.runtime.kernel_order import drop_events
    from trtstudio.runtime.with_cuda_bindings import checked

    open_gpu()
    graph, event, chain = checked(driver.cuGraphCreate(0)), checked(driver.cuEventCreate(0)), []
    for is_event in (True, False, True, True, False, True):
        place = graph, chain[-1:], len(chain[-1:])
        added = driver.cuGraphAddEventRecordNode(*place, event) if is_event else driver.cuGraphAddEmptyNode(*place)
        chain.append(checked(added))
    drop_events(int(graph))
    _, sources, targets, *_, count = driver.cuGraphGetEdges(graph, 1)
    assert (driver.cuGraphGetNodes(graph)[-1], count) == (2, 1)
    assert (int(sources[0]), int(targets[0])) == (int(chain[1]), int(chain[4]))
