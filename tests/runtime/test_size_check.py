"""An engine with a range of sizes answers rightly at each of them."""

import contextlib
import csv
import sys

import numpy as np
import pytest

from tests import models
from tests.pipeline.converting import answers, convert
from tests.runtime import confused_gpu
from trtstudio.core import jobs
from trtstudio.core.options import InputShape
from trtstudio.pipeline.dispatch import perform
from trtstudio.runtime import flavours
from trtstudio.runtime.errors import MachineError
from trtstudio.runtime.gpu.resident import on_host
from trtstudio.runtime.gpu_arrays import GpuArray, layout_at
from trtstudio.runtime.manifest import passed_made_up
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


def converted(folder, **options):
    inputs = (InputShape("x", SHAPE),)
    return convert(GRAPH, folder, inputs=inputs, task="regress", precision="fp32", timing=False, **options)


@pytest.fixture
def export(tmp_path_factory):
    return converted(tmp_path_factory.mktemp("narrowing"))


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


@pytest.fixture
def negating(tmp_path):
    graph = models.graph_of([TensorSpec("x", "float32", (None, None, 16))], lambda add, _, x: {"y": add("n", "Neg", x)})
    return convert(graph, tmp_path, inputs=(InputShape("x", SHAPE),))


def test_one_row_of_many_values_settles_it(negating, monkeypatch):
    check, ran, run = check_of(negating), [], OnnxRunner.run
    monkeypatch.setattr(OnnxRunner, "run", lambda self, inputs: ran.append(len(inputs["x"])) or run(self, inputs))
    inputs = sequences(50, 4)
    assert [check.correction(inputs, {"y": -inputs["x"]}) for _ in range(3)] == [None] * 3 and ran == [1]


def test_a_first_row_that_is_right_hides_no_others(negating):
    inputs = sequences(50, 4)
    outputs = {"y": np.concatenate([-inputs["x"][:1], inputs["x"][1:]])}
    assert np.array_equal(check_of(negating).correction(inputs, outputs)["y"], -inputs["x"])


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


@pytest.fixture(params=["stand-in", pytest.param("GPU", marks=pytest.mark.gpu)])
def is_confused(request, monkeypatch):
    """Whether the engine is known to be wrong at those steps."""
    if request.param == "GPU":
        return flavours.installed_build("rtx")[1][:2] == (1, 6)
    confused_gpu.install(monkeypatch, lambda inputs: inputs["x"].size // 16 in CONFUSED)
    return True


def through_gpu_memory(model, inputs):
    stream = model.gpu.stream()
    with contextlib.closing(stream):
        stream.upload(address := stream.allocate(inputs["x"].nbytes), inputs["x"])
        stream.wait()
        return on_host(model.run({"x": GpuArray(layout_at(address, inputs["x"].shape, "<f4", None), 0)}))


ROUTES = {
    "run": lambda model, samples: map(model.run, samples),
    "stream": Model.stream,
    "arrays on the GPU": lambda model, samples: (through_gpu_memory(model, inputs) for inputs in samples),
}


@pytest.mark.parametrize("route", ROUTES)
def test_the_engine_is_right_at_every_size(export, route, is_confused):
    samples = [sequences(steps, seed=seed) for seed in range(ROWS + 2) for steps in (*CONFUSED, 73, 100)]
    with Model(export.folder) as model:
        assert_right([outputs["y"] for outputs in ROUTES[route](model, samples)], samples)
        assert model.engine.size_check.has_passed(sequences(73))
        assert model.cpu_stood_in or not is_confused


def saved(folder, lengths):
    samples = {folder / f"{steps:03}.npy": sequences(steps) for steps in sorted(lengths)}
    for file, inputs in samples.items():
        np.save(file, inputs["x"][0])
    return samples


def test_so_is_the_table_of_a_run(export, tmp_path, is_confused):
    samples = saved(tmp_path, (*CONFUSED, 90))
    perform(jobs.RunExport(export.folder, tuple(samples), destination=tmp_path / "results"))
    with (tmp_path / "results/results.csv").open(encoding="utf-8-sig") as table:
        assert_right([np.array(row[-8:], float) for row in list(csv.reader(table))[1:]], samples.values())
    assert "ran on the CPU" in (tmp_path / "results/run.json").read_text("utf-8") or not is_confused


def test_a_sample_of_such_a_size_does_not_spoil_the_verdict(tmp_path, is_confused):
    results = converted(tmp_path, samples=tuple(saved(tmp_path, (20, 40, 60, 74, 90)))).manifest.results
    assert results.verdict == "verified"
    assert "such sizes" in results.engine.comparison.remark or not is_confused


@pytest.mark.parametrize("how", ["kept in the export", "given to verify"])
def test_the_usual_size_is_checked_where_the_verdict_rests_on_samples_of_other_sizes(tmp_path, monkeypatch, how):
    samples = tuple(saved(tmp_path, (20, 40, 60)))
    export = converted(tmp_path, samples=samples, keep_samples=how == "kept in the export")
    confused_gpu.install(monkeypatch, lambda inputs: inputs["x"].shape[1] == 100)
    assert perform(jobs.Verify(export.folder, samples=samples)).manifest.results.verdict == "verified"
    with Model(export.folder) as model:
        assert_right([model.run(sequences(100))["y"]], [sequences(100)])


@pytest.mark.parametrize("is_right", [True, False])
def test_made_up_inputs_that_passed_beside_the_samples_spare_the_usual_size_its_check(tmp_path, monkeypatch, is_right):
    confused_gpu.install(monkeypatch, lambda inputs: inputs["x"].shape[1] == 100 and not is_right)
    export = converted(tmp_path, samples=tuple(saved(tmp_path, (20, 40, 60))))
    with Model(export.folder) as model:
        assert model.engine.size_check.has_passed(sequences(100)) == is_right
        assert_right([model.run(sequences(100))["y"]], [sequences(100)])
    assert not passed_made_up(export.folder, "another GPU")


@pytest.mark.parametrize(
    "errs",
    [
        pytest.param(lambda x: np.array_equal(x, sequences(74)["x"]), id="one sample"),
        pytest.param(lambda x: x.shape[1] in (60, 74), id="many sizes"),
        pytest.param(lambda x: x.shape[1] == 100, id="the usual size"),
    ],
)
def test_any_other_fault_still_does(tmp_path, monkeypatch, errs):
    confused_gpu.install(monkeypatch, lambda inputs: errs(inputs["x"]))
    export = converted(tmp_path, samples=tuple(saved(tmp_path, (20, 40, 60, 74, 100))), accept_mismatch=True)
    assert export.manifest.results.verdict == "mismatch"
