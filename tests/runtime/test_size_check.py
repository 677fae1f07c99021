"""An engine with a range of sizes answers rightly at each of them."""

import csv
import sys

import numpy as np
import pytest

from tests import models
from tests.pipeline.converting import answers, convert
from trtstudio.core import jobs
from trtstudio.core.options import InputShape
from trtstudio.pipeline.dispatch import perform
from trtstudio.runtime.errors import MachineError
from trtstudio.runtime.model import Model
from trtstudio.runtime.runners.onnxruntime import OnnxRunner
from trtstudio.runtime.runners.size_check import ROWS, SizeCheck
from trtstudio.runtime.spec import SizeRange, TensorSpec

SHAPE = (SizeRange(1, 1, 4), SizeRange(1, 100, 100), 16)
CONFUSED = (8, 74, 85)  # the steps at which TensorRT-RTX 1.6 gives the second product the first one's width


def narrowing(add, weight, x):
    x = add("bias1", "Add", add("first", "MatMul", x, weight(16, 16)), weight(16))
    x = add("norm", "LayerNormalization", x, np.ones(16, np.float32), weight(16))
    x = add("bias2", "Add", add("second", "MatMul", x, weight(16, 8)), weight(8))
    return {"y": add("mean", "ReduceMean", x, np.array([1]), keepdims=0)}


GRAPH = models.graph_of([TensorSpec("x", "float32", (None, None, 16))], narrowing)


def sequences(steps, rows=1, seed=0):
    return {"x": np.random.default_rng([steps, seed]).normal(0.5, 1, (rows, steps, 16)).astype(np.float32)}


def right(inputs):
    return {"y": answers(GRAPH, **inputs)}


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    options = {"inputs": (InputShape("x", SHAPE),), "task": "regress", "precision": "fp32", "timing": False}
    return convert(GRAPH, tmp_path_factory.mktemp("narrowing"), **options)


def check_of(export, trusts_made_up=True):
    spec = export.manifest.export_spec
    return SizeCheck(export.folder, spec, spec.segments[0], 0.02, trusts_made_up)


def test_only_the_verified_sizes_are_trusted_at_first(export):
    shapes = [(1, 100), (4, 100), (2, 100), (1, 99), (4, 1)]
    passed = [check_of(export).has_passed(sequences(steps, rows)) for rows, steps in shapes]
    assert passed == [True, True, False, False, False]
    assert not check_of(export, trusts_made_up=False).has_passed(sequences(100))


def test_a_wrong_answer_gives_way_to_the_cpus_for_every_row(export):
    check, inputs = check_of(export), sequences(74, 4)
    for _ in range(ROWS):
        assert np.allclose(check.correction(inputs, {"y": right(inputs)["y"][:, ::-1]})["y"], right(inputs)["y"])
    assert check.has_stood_in and not check.has_passed(inputs)


def test_a_size_is_trusted_after_enough_right_rows_in_a_row(export):
    check, inputs = check_of(export), sequences(50, 4)
    rounded = {"y": right(inputs)["y"].astype(np.float16).astype(np.float32)}
    for outputs in (*[rounded] * 3, {"y": -rounded["y"]}, *[rounded] * 4):
        assert not check.has_passed(inputs)
        assert (check.correction(inputs, outputs) is None) == (outputs is rounded)
    assert check.has_passed(inputs) and not check.has_passed(sequences(50, 2))


def test_one_row_of_many_values_settles_it(tmp_path, monkeypatch):
    graph = models.graph_of([TensorSpec("x", "float32", (None, None, 16))], lambda add, _, x: {"y": add("n", "Neg", x)})
    check, ran, run = check_of(convert(graph, tmp_path, inputs=(InputShape("x", SHAPE),))), [], OnnxRunner.run
    monkeypatch.setattr(OnnxRunner, "run", lambda self, inputs: ran.append(len(inputs["x"])) or run(self, inputs))
    inputs = sequences(50, 4)
    assert [check.correction(inputs, {"y": -inputs["x"]}) for _ in range(3)] == [None] * 3 and ran == [1]


def test_without_onnx_runtime_a_new_size_is_refused_with_the_remedy(export, monkeypatch):
    check, usual, other = check_of(export), sequences(100), sequences(74)
    outputs = right(usual)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert check.correction(usual, outputs) is None
    with pytest.raises(MachineError, match="not verified at needs onnxruntime"):
        check.correction(other, outputs)


def assert_right(got, samples):
    for outputs, inputs in zip(got, samples, strict=True):
        assert np.abs(outputs - right(inputs)["y"]).max() < 0.01 * np.abs(right(inputs)["y"]).max()


@pytest.mark.gpu
@pytest.mark.parametrize("route", ["run", "stream", "arrays on the GPU"])
def test_the_engine_is_right_at_every_size(export, route):
    samples = [sequences(steps, seed=seed) for seed in range(ROWS + 2) for steps in (*CONFUSED, 73, 100)]
    with Model(export.folder) as model:
        if route == "arrays on the GPU":
            torch = pytest.importorskip("torch")
            given = ({"x": torch.as_tensor(inputs["x"]).cuda()} for inputs in samples)
            got = [torch.as_tensor(model.run(inputs)["y"], device="cuda").cpu().numpy() for inputs in given]
        else:
            got = [own["y"] for own in (map(model.run, samples) if route == "run" else model.stream(samples))]
        assert_right(got, samples)
        assert model.engine.size_check.has_passed(sequences(73))
        assert model.cpu_stood_in or not model.engine.trt.api.__version__.startswith("1.6.")


@pytest.mark.gpu
def test_so_is_the_table_of_a_run(export, tmp_path):
    samples = {tmp_path / f"{steps:03}.npy": sequences(steps) for steps in (*CONFUSED, 90)}
    for file, inputs in samples.items():
        np.save(file, inputs["x"][0])
    perform(jobs.RunExport(export.folder, tuple(samples), destination=tmp_path / "results.csv"))
    with (tmp_path / "results.csv").open(encoding="utf-8-sig") as table:
        assert_right([np.array(row[-8:], float) for row in list(csv.reader(table))[1:]], samples.values())
