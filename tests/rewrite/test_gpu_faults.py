"""Operators that TensorRT-RTX takes and then computes wrongly on a GPU are written another way."""

import numpy as np
import pytest

from tests.diagnose.graphs import answers, parsed
from trtstudio.build.engine import build_engine
from trtstudio.ir.graph import attributes
from trtstudio.rewrite.simplify import simplify


def rewritten(model, x):
    wanted = answers(model, {"x": x})
    simplify(model)
    np.testing.assert_allclose(answers(model, {"x": x})[0], wanted[0], rtol=1e-5, atol=1e-6)
    assert build_engine(model)
    return model.graph.node


@pytest.mark.parametrize("pads", ["", ", pads = [1, 1, 1, 1]", ", pads = [0, 2, 1, 2]"])
def test_an_average_that_rounds_up_gets_its_padding_written_out(pads):
    settings = f"kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1, count_include_pad = 1{pads}"
    model = parsed(f"g (float[1, 2, 6, 8] x) => (float[?, ?, ?, ?] y) {{ y = AveragePool <{settings}> (x) }}")
    nodes = rewritten(model, np.random.default_rng(0).random((1, 2, 6, 8), np.float32))
    assert not any("count_include_pad" in attributes(node) for node in nodes)


@pytest.mark.parametrize(
    "node", ["ReduceLogSumExp (x, axes)", "ReduceLogSumExp <keepdims = 0> (x, axes)", "ReduceLogSumExp (x)"]
)
def test_log_sum_exp_never_sees_a_large_value(node):
    shape = "3" if "keepdims" in node else "?, 1"
    model = parsed(f"g (float[3, 8] x) => (float[{shape}] y) {{ y = {node} }}", axes=[1])
    nodes = rewritten(model, 500 * np.random.default_rng(0).random((3, 8), np.float32))
    made_by = {node.output[0]: node.op_type for node in nodes}
    assert [made_by[node.input[0]] for node in nodes if node.op_type == "ReduceLogSumExp"] == ["Sub"]


@pytest.mark.parametrize("pool", ["AveragePool <count_include_pad = 1, ", "AveragePool <", "MaxPool <"])
def test_a_window_larger_than_its_input_shrinks_to_it(pool):
    settings = "kernel_shape = [1280, 3], strides = [1280, 3], ceil_mode = 1"
    model = parsed(f"g (float[1, 2, 6, 8] x) => (float[?, ?, ?, ?] y) {{ y = {pool}{settings}> (x) }}")
    x = np.random.default_rng(0).random((1, 2, 6, 8), np.float32)
    (node,) = rewritten(model, x)
    reduce = np.max if "Max" in pool else np.mean
    assert attributes(node)["kernel_shape"] == [6, 3]
    np.testing.assert_allclose(answers(model, {"x": x})[0][:, :, 0, 2], reduce(x[..., 6:], (2, 3)), rtol=1e-5)
